//! Snapshots: taking one while clients are served, and installing one received from a primary.
//!
//! `writer` encodes the file. `snapshotter` and `incoming` order the steps around it, and report to
//! `status`.

mod incoming;
mod snapshotter;
mod status;
mod writer;

pub use incoming::{IncomingSnapshot, InstallError};
pub use snapshotter::{SegmentCounter, ShardLocking, Snapshotter};
pub use status::SaveStatus;
pub use writer::{SNAPSHOT_BUFFER_BYTES, SnapshotWriter, encode_values};
