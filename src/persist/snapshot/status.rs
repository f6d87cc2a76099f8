//! What is known of past snapshots, for `INFO` and for deciding when the next is due.

use std::time::Duration;

/// The state of snapshots and the log. Times are milliseconds on the keyspace's clock.
#[derive(Clone, Default)]
pub struct SaveStatus {
    pub log_is_on: bool,
    /// The number of snapshots that are running or requested.
    pub saves_under_way: usize,
    pub saves: u64,
    pub last_save: u64,
    pub last_attempt: u64,
    pub last_duration: Option<Duration>,
    pub last_failed: bool,
    /// The keyspace's count of changes that the last snapshot includes.
    pub saved_changes: u64,
    /// Whether a full sync has replaced the keys and not the files.
    pub lacks_installed_keys: bool,
    /// The size of the values in the last snapshot.
    pub snapshot_bytes: u64,
    pub log_bytes: u64,
    /// Whether a background snapshot has been requested and has not started yet.
    pub(in crate::persist) requested: bool,
}

impl SaveStatus {
    /// How many of the keyspace's `changes` the last snapshot lacks. A full sync counts as one.
    pub fn unsaved_changes(&self, changes: u64) -> u64 {
        changes.saturating_sub(self.saved_changes) + u64::from(self.lacks_installed_keys)
    }
}
