//! A shard of a cluster: one primary, its replicas, and the slots that they own.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::slot::SlotSet;

/// Has 40 hexadecimal digits. A node keeps its id over a restart only if its data are provably
/// whole, so an id also vouches for the data.
pub type NodeId = String;

/// Where clients and other nodes reach a node. A port is 0 if the node has none of that kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub host: String,
    pub port: u16,
    pub tls_port: u16,
}

impl Address {
    /// The port of the preferred kind, or else the other one.
    pub fn port_for(&self, prefers_tls: bool) -> u16 {
        if (prefers_tls && self.tls_port != 0) || self.port == 0 {
            self.tls_port
        } else {
            self.port
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port_for(false))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SyncState {
    /// It has every acknowledged write, so it may serve and be promoted. A primary always is.
    InSync,
    /// It was in sync until the topology's version `since`, and may not have noticed yet.
    Fenced { since: u64 },
    /// It serves nothing.
    OutOfSync,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// Names the process, and changes at every start.
    pub run_id: String,
    pub address: Address,
    /// The node's `cluster-node-timeout`: for how long it serves after a confirmation.
    pub timeout_ms: u64,
    pub sync: SyncState,
}

impl Node {
    pub fn is_in_sync(&self) -> bool {
        self.sync == SyncState::InSync
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms)
    }

    /// After this long, the node has passed any deadline that it had, even if its clock is slower
    /// than ours by a tenth.
    pub fn fencing_time(&self) -> Duration {
        self.timeout() * 10 / 9
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// Has 40 hexadecimal digits.
    pub id: String,
    /// The topology's version at which the primary was promoted, or last started.
    pub epoch: u64,
    /// A key of `nodes`.
    pub primary: NodeId,
    /// The replica in sync to which the primary has been asked to hand over.
    pub successor: Option<NodeId>,
    pub slots: SlotSet,
    pub nodes: BTreeMap<NodeId, Node>,
    /// Why the latest move from this shard was given up, if it was.
    pub move_error: Option<String>,
}

impl Shard {
    pub fn primary(&self) -> &Node {
        &self.nodes[&self.primary]
    }

    pub fn replicas(&self) -> impl Iterator<Item = (&NodeId, &Node)> {
        self.nodes.iter().filter(|(id, _)| **id != self.primary)
    }

    /// Names one process's time as the primary. A link between nodes works only within one term.
    pub fn term(&self) -> String {
        format!("{}-{}", self.epoch, self.primary().run_id)
    }

    pub(super) fn is_consistent(&self) -> bool {
        let is_in_sync = |id| self.nodes.get(id).is_some_and(Node::is_in_sync);
        is_in_sync(&self.primary) && self.successor.iter().all(is_in_sync)
    }

    pub(super) fn set_sync(&mut self, id: &str, sync: SyncState) {
        if let Some(node) = self.nodes.get_mut(id) {
            node.sync = sync;
        }
        self.successor.take_if(|successor| successor == id && sync != SyncState::InSync);
    }
}
