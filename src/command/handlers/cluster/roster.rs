//! Which nodes a client is told of, and at which addresses.

use std::net::Ipv4Addr;
use std::sync::Arc;

use super::mode::require_cluster;
use crate::command::handlers::prelude::*;
use crate::command::routing::prefers_tls;
use crate::state::{ClientAddress, ClusterView};
use crate::topology::{Node, Shard};

/// The cluster as one connection is to see it.
pub(super) struct Roster {
    pub view: Arc<ClusterView>,
    /// Stands in for the host of a single node whose options name none.
    local_host: String,
    prefers_tls: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Listing<'a> {
    pub id: &'a str,
    pub node: &'a Node,
    pub shard: &'a Shard,
    pub host: &'a str,
    pub port: u16,
    pub is_myself: bool,
    pub is_present: bool,
}

impl Listing<'_> {
    pub fn is_primary(&self) -> bool {
        self.shard.primary == self.id
    }

    /// Whether it would answer a client's commands itself.
    pub fn is_online(&self) -> bool {
        self.is_present && self.node.is_in_sync()
    }
}

impl Roster {
    pub fn new(context: &Context<'_, '_>) -> Result<Self> {
        let local_host = match context.session.client.peer.local {
            ClientAddress::Tcp(address) => address.ip().to_canonical(),
            ClientAddress::Unix(_) => Ipv4Addr::LOCALHOST.into(),
        };
        Ok(Self {
            view: require_cluster(context.state)?.view(),
            local_host: local_host.to_string(),
            prefers_tls: prefers_tls(context.state, context.session),
        })
    }

    /// Fails until this node has joined. After an error a client asks another node, while it might
    /// keep an empty list for good.
    pub fn of_joined(context: &Context<'_, '_>) -> Result<Self> {
        let roster = Self::new(context)?;
        roster.myself()?;
        Ok(roster)
    }

    pub fn myself(&self) -> Result<Listing<'_>> {
        let myself = self.view.shard().and_then(|it| self.nodes_of(it).find(|it| it.is_myself));
        myself.ok_or(errors::NOT_JOINED)
    }

    pub fn shards(&self) -> impl ExactSizeIterator<Item = &Shard> {
        self.view.topology.shards.values()
    }

    /// The primary comes first.
    pub fn nodes_of<'a>(&'a self, shard: &'a Shard) -> impl Iterator<Item = Listing<'a>> {
        let nodes = std::iter::once((&shard.primary, shard.primary())).chain(shard.replicas());
        nodes.map(move |(id, node)| Listing {
            id,
            node,
            shard,
            host: if node.address.host.is_empty() { &self.local_host } else { &node.address.host },
            port: node.address.port_for(self.prefers_tls),
            is_myself: self.view.my_id.as_ref() == Some(id),
            is_present: self.view.is_present(node),
        })
    }

    /// The nodes of `CLUSTER NODES`.
    ///
    /// node-redis ignores their flags. It waits without end for a node that is dead, and reads the
    /// whole list again whenever a replica that is out of sync redirects it. So only an owner of
    /// slots is listed although it does not serve, and only while no other has its address.
    pub fn listed_nodes(&self) -> Vec<Listing<'_>> {
        let all = Vec::from_iter(self.shards().flat_map(|shard| self.nodes_of(shard)));
        let is_reachable = |it: &Listing<'_>| it.is_myself || it.is_online();
        let is_displaced = |it: &Listing<'_>| {
            all.iter().any(|other| is_reachable(other) && other.node.address == it.node.address)
        };
        let is_listed = |it: &&Listing<'_>| match it.is_primary() {
            true => it.is_present || (!it.shard.slots.is_empty() && !is_displaced(it)),
            false => is_reachable(it),
        };
        let mut listed = Vec::from_iter(all.iter().filter(is_listed).copied());
        // redis-cli warns of a replica whose primary it does not know.
        let primaries = Vec::from_iter(listed.iter().filter(|it| it.is_primary()).map(|it| it.id));
        listed.retain(|it| it.is_myself || primaries.contains(&it.shard.primary.as_str()));
        listed
    }
}
