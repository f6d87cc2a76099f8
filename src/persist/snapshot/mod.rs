//! Snapshots: writing one while clients go on, and installing one that has been received.

mod incoming;
mod snapshotter;
mod status;
mod writer;

pub use incoming::INCOMING;
pub use snapshotter::{Locking, SegmentNumbering};
pub use status::SaveStatus;
pub use writer::SnapshotWriter;
