//! What a node tells its `Member`, and what it is told to do.
//!
//! All times are readings of the node's own monotonic clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::map::Move;
use super::shard::Address;
use crate::slot::SlotSet;

/// A node's part in its shard.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Part {
    /// It has not joined, or has no primary to follow.
    #[default]
    Idle,
    Primary,
    ReplicaOf(Address),
}

/// A node must have put this into effect before it proposes anything, or decides again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Duty {
    pub part: Part,
    /// The shard's term. A primary takes no link of another.
    pub term: String,
    /// No command on keys may begin from this time on.
    pub deadline: Duration,
    /// The shard's slots.
    pub owned: SlotSet,
    /// On a replica, these are served only to clients that have sent `READONLY`.
    pub served: SlotSet,
    /// Commands on these wait, since it will soon be known who serves them.
    pub held: SlotSet,
    /// A primary deletes the keys of all other slots.
    pub kept: SlotSet,
    /// The run ids of the nodes that must have a write before a primary acknowledges it.
    pub awaited: BTreeSet<String>,
    /// A primary closes the links of its replicas, and takes none, so that one of them takes over.
    pub drops_replicas: bool,
    /// The move whose slots a primary is to send when it is asked to.
    pub export: Option<Move>,
    /// Those slots are no longer served, so their last changes may be sent.
    pub may_end_export: bool,
    /// The move whose slots a primary is to fetch.
    pub import: Option<Move>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportStage {
    Copying,
    /// Few changes are left to send.
    CaughtUp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ImportStage {
    Copying,
    /// The last change has been applied and logged.
    Received,
    Failed(String),
}

/// What a node sees of itself and of its links.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// For each replica that is linked and past its full sync, by run id: a time after which it
    /// still followed this primary, and before which it lacks no write.
    pub replicas: BTreeMap<String, Duration>,
    /// When a replica last got records or a heartbeat.
    pub primary_heard_at: Duration,
    /// The run ids of the nodes that seem to run. No promise rests on this.
    pub present: BTreeSet<String>,
    /// The transfers under way, each with the id of its move.
    pub export: Option<(u64, ExportStage)>,
    pub import: Option<(u64, ImportStage)>,
    pub is_log_failing: bool,
    pub is_stopping: bool,
}
