//! A replica's or a backup's position in the backlog.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Log;

/// Keeps the frames from its position on in memory, until it falls `repl-buffer-limit` behind.
pub struct BacklogReader {
    log: Arc<Log>,
    id: u64,
}

impl BacklogReader {
    /// Starts at `offset`, if the frames from there on are still kept.
    pub fn new(log: &Arc<Log>, offset: u64) -> Option<Self> {
        let mut backlog = log.backlog();
        let id = backlog.serves_replicas.then(|| backlog.add_reader(offset))??;
        Some(Self { log: log.clone(), id })
    }

    /// Starts at the end, and feeds the backlog until [`Log::stop_feeding_if_unused`]. Call only
    /// while all shards are locked.
    pub fn for_backup(log: &Arc<Log>) -> Self {
        log.feeding.store(true, Relaxed);
        Self { log: log.clone(), id: log.backlog().add_reader_at_end() }
    }

    /// `None` once the reader has fallen too far behind.
    pub fn next_offset(&self) -> Option<u64> {
        self.log.backlog().next_offset_of(self.id)
    }

    /// How far the reader is behind, and how far it may be.
    pub(super) fn lag_and_limit(&self) -> Option<(u64, u64)> {
        let backlog = self.log.backlog();
        Some((backlog.end() - backlog.next_offset_of(self.id)?, backlog.max_lag_bytes()))
    }

    /// Puts the next bytes before `until` into `out`. They need not end at a frame's end. Returns
    /// `None` once the reader has fallen too far behind.
    pub fn read(&self, until: u64, out: &mut Vec<u8>) -> Option<()> {
        self.log.backlog().read(self.id, until, out)
    }
}

impl Drop for BacklogReader {
    fn drop(&mut self) {
        self.log.backlog().remove_reader(self.id);
    }
}
