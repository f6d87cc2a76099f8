//! The reply of `MAYHOLD.CLUSTER STATUS`, which `mayhold cluster` reads.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::topology::{NodeId, Topology};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub topology: Topology,
    /// The run ids of the nodes that seem to run.
    pub present: BTreeSet<String>,
    pub shard: String,
    /// `None` until the node has joined.
    pub id: Option<NodeId>,
    pub uses_etcd: bool,
    /// Also true for a node that uses none.
    pub reaches_etcd: bool,
    /// Whether the node is before its deadline.
    pub is_serving: bool,
    pub keys: u64,
    pub used_memory: u64,
    /// 0 if there is no limit.
    pub max_memory: u64,
    /// Of the latest move to this node.
    pub imported_bytes: u64,
    /// Of the latest move from this node.
    pub last_hold_microseconds: u64,
}
