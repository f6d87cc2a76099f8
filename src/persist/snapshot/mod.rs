//! Snapshots: writing one while clients go on, and installing one that has been received.

mod incoming;
mod snapshotter;
mod status;
mod writer;

pub use incoming::{IncomingSnapshot, InstallError};
pub use snapshotter::{SegmentCounter, ShardLocking, Snapshotter};
pub use status::SaveStatus;
pub use writer::{SnapshotWriter, encode_values};
