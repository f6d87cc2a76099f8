//! What the nodes of a cluster agree on, and what each of them decides from it. Nothing here does
//! I/O or reads a clock, so a simulation can run all of it.
//!
//! - `map` has the [`Topology`], which etcd keeps under one key, and every change that it allows.
//! - `member` decides for one node. It is told what has been read and observed, and answers with a
//!   [`Duty`] and perhaps a next topology to propose. `leader` and `follower` decide for a primary
//!   and a replica, and `moves` for the two ends of a move of slots.
//!
//! docs/cluster-internals.md explains why these rules never deny an acknowledged item.

mod duty;
mod follower;
mod leader;
mod map;
mod member;
mod moves;
mod shard;
#[cfg(test)]
mod simulation;
mod situation;
#[cfg(test)]
mod tests;

pub use duty::{Duty, ExportStage, ImportStage, Observed, Part};
pub use map::{Applicant, JoinError, Move, Request, RequestError, TOPOLOGY_FORMAT, Topology};
pub use member::{Decision, Member};
pub use shard::{Address, Node, NodeId, Shard, SyncState};
