//! Counts of keys and changes, for `INFO`.

use super::shard::ShardData;

#[derive(Clone, Default)]
pub struct KeyspaceStats {
    pub changes: u64,
    pub expired_keys: u64,
    pub databases: Vec<DatabaseStats>,
}

#[derive(Clone, Copy, Default)]
pub struct DatabaseStats {
    /// As in Redis, this includes expired keys that have not been removed yet.
    pub keys: usize,
    pub with_deadline: usize,
    deadline_sum: u128,
}

impl KeyspaceStats {
    pub(super) fn add_shard(&mut self, data: &ShardData) {
        self.changes += data.changes;
        self.expired_keys += data.expired_keys;
        self.databases.resize(data.databases.len(), DatabaseStats::default());
        for (stats, database) in self.databases.iter_mut().zip(&data.databases) {
            stats.keys += database.table().len();
            stats.with_deadline += database.keys_with_deadline();
            stats.deadline_sum += database.deadline_sum();
        }
    }
}

impl DatabaseStats {
    pub fn mean_ttl(self, now: u64) -> u64 {
        let mean_deadline = self.deadline_sum.checked_div(self.with_deadline as u128).unwrap_or(0);
        (mean_deadline as u64).saturating_sub(now)
    }
}
