//! Durability: the log, snapshots and recovery. docs/file-format.md describes the files.
//!
//! A directory holds at most one snapshot, and the log's segments. The snapshot names the segment
//! position where it ends, and each segment but the last is sealed, so a gap is always detected.
//! Everything here blocks; the server decides on which thread.
//!
//! - `disk` abstracts the file system. `directory` is the real one, and `simulated` is for tests.
//! - `frame` and `files` define the formats, and `recover` loads them.
//! - `log` and `snapshot` write them, and `space` shares a small disk between the two.
//! - `store` ties these to a keyspace for a server, and `repair` for `mayhold verify`.
//! - `backup` copies and checks a snapshot outside a data directory.
//! - `node_file` and `provenance` let a node of a cluster prove that its data are whole.

mod backup;
mod directory;
mod disk;
mod error;
mod files;
mod frame;
mod log;
mod node_file;
mod provenance;
mod read_ahead;
mod recover;
mod repair;
#[cfg(any(test, feature = "internals"))]
pub mod simulated;
mod snapshot;
mod space;
mod store;
#[cfg(test)]
mod tests;

pub use backup::{backup_header, check_snapshot, copy_snapshot, lock_for_backup, verify_file};
pub use directory::Directory;
#[cfg(any(test, feature = "internals"))]
pub use disk::Disk;
pub use disk::FileIdentity;
pub use error::Error;
pub use files::FORMAT_VERSION;
pub use frame::{TransferError, UnitBuffer, UnitInfo, UnitKind, append_unit};
pub use log::{BacklogReader, Log, LogFailure, PROBE_UNIT, SpoolingReader};
pub use node_file::{NODE_FILE, NodeFileStorage};
pub use provenance::{DataEnd, Loaded};
pub use repair::{repair, unlogged_keyspace, verify};
pub use snapshot::{IncomingSnapshot, InstallError, SNAPSHOT_BUFFER_BYTES, encode_values};
pub use store::{FinalSave, Store};
