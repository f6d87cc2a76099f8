//! What is known of past snapshots, for `INFO` and for deciding when the next is due.

use std::time::Duration;

/// How snapshots have gone. Times are the keyspace's clock's.
#[derive(Clone, Default)]
pub struct SaveStatus {
    pub log_is_on: bool,
    /// From the request for a snapshot to its end.
    pub saves_under_way: usize,
    pub saves: u64,
    pub last_save: u64,
    pub last_attempt: u64,
    pub last_duration: Option<Duration>,
    pub last_failed: bool,
    pub saved_changes: u64,
    /// The size of the filters in the last snapshot.
    pub snapshot_bytes: u64,
    pub log_bytes: u64,
    pub(in crate::persist) requested: bool,
}
