//! What the nodes of a cluster have said at one time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::cli::Result;
use crate::state::NodeStatus;
use crate::topology::{Node, NodeId, Shard, Topology};

pub struct Overview {
    /// The latest that any node has told of.
    pub topology: Topology,
    /// The run ids of the nodes that etcd has heard from lately.
    pub present: BTreeSet<String>,
    /// For each node, its status or why there is none.
    pub answers: BTreeMap<NodeId, std::result::Result<NodeStatus, String>>,
}

impl Overview {
    pub fn shard(&self, name: &str) -> Result<&Shard> {
        let shards = &self.topology.shards;
        Ok(shards.get(name).ok_or_else(|| {
            let names = Vec::from_iter(shards.keys().map(String::as_str)).join(", ");
            format!("there is no shard {name:?}. The cluster has: {names}")
        })?)
    }

    pub fn status(&self, id: &str) -> Option<&NodeStatus> {
        self.answers.get(id)?.as_ref().ok()
    }

    /// The shard's nodes that have answered.
    pub fn answering<'a>(
        &'a self,
        shard: &'a Shard,
    ) -> impl Iterator<Item = (&'a NodeId, &'a Node, &'a NodeStatus)> {
        shard.nodes.iter().filter_map(|(id, node)| Some((id, node, self.status(id)?)))
    }

    /// A node may run although this tool cannot reach it.
    pub fn is_running(&self, id: &str, node: &Node) -> bool {
        self.status(id).is_some() || self.present.contains(&node.run_id)
    }

    /// Whether the primary answers, knows that it is the primary, and may serve.
    pub fn is_served(&self, shard: &Shard) -> bool {
        self.status(&shard.primary).is_some_and(|status| {
            let own_view = status.topology.shards.get(&status.shard);
            status.is_serving && own_view.is_some_and(|own| own.epoch == shard.epoch)
        })
    }

    /// The shards that have slots, and do not serve them.
    pub fn down_shards(&self) -> impl Iterator<Item = (&String, &Shard)> {
        let shards = self.topology.shards.iter();
        shards.filter(|(_, shard)| !shard.slots.is_empty() && !self.is_served(shard))
    }

    /// The best informed of the nodes that reach etcd.
    pub fn spokesman(&self) -> Option<(&NodeId, &NodeStatus)> {
        let statuses = self.answers.iter().filter_map(|(id, it)| Some((id, it.as_ref().ok()?)));
        statuses.filter(|(_, it)| it.reaches_etcd).max_by_key(|(_, it)| it.topology.version)
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&NodeId, &Node)> {
        self.topology.shards.values().flat_map(|shard| &shard.nodes)
    }

    pub fn uses_etcd(&self) -> bool {
        self.answers.values().flatten().all(|status| status.uses_etcd)
    }

    /// A failover takes about two timeouts. The rest is for a slow etcd.
    pub fn longest_failover(&self) -> Duration {
        let timeout = self.nodes().map(|(_, node)| node.timeout()).max().unwrap_or_default();
        timeout * 4 + Duration::from_secs(3)
    }
}
