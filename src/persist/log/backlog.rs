//! The replication backlog: the latest frames of the log, kept in memory and shared by all
//! replicas.
//!
//! Offsets here are replication offsets. They count the bytes of frames that a primary has fed to
//! its replicas.

use std::collections::{BTreeMap, VecDeque};

/// The backlog is a queue of blocks of this size, so that an append never copies older frames.
const BLOCK_BYTES: usize = 128 << 10;

#[derive(Default)]
pub struct Backlog {
    /// All blocks but the last are full.
    blocks: VecDeque<Vec<u8>>,
    /// The offset of the first byte of the first block.
    start: u64,
    end: u64,
    /// The next offset of each reader, by reader id. A reader that lags too far is removed.
    readers: BTreeMap<u64, u64>,
    last_reader_id: u64,
    /// How much is kept even if no reader needs it (`repl-backlog-size`).
    min_bytes: u64,
    /// Whether a replica has connected. Otherwise only backups read, and they never resume.
    pub(super) serves_replicas: bool,
    /// How far a reader may fall behind (`repl-buffer-limit`).
    max_lag_bytes: u64,
}

impl Backlog {
    pub fn end(&self) -> u64 {
        self.end
    }

    /// The next offset of the slowest reader, if that has used up half of the lag that it may have.
    pub fn lagging_offset(&self) -> Option<u64> {
        self.readers.values().copied().min().filter(|next| self.end - next > self.max_lag_bytes / 2)
    }

    pub(super) fn max_lag_bytes(&self) -> u64 {
        self.max_lag_bytes
    }

    pub fn memory(&self) -> usize {
        self.blocks.len() * BLOCK_BYTES
    }

    pub(in crate::persist) fn set_limits(&mut self, min_bytes: u64, max_lag_bytes: u64) {
        self.min_bytes = min_bytes;
        self.max_lag_bytes = max_lag_bytes.max(min_bytes);
        self.trim();
    }

    /// Drops all frames and all readers.
    pub(super) fn restart_at(&mut self, offset: u64) {
        self.blocks = VecDeque::new();
        self.readers = BTreeMap::new();
        self.start = offset;
        self.end = offset;
    }

    pub(super) fn push(&mut self, mut frames: &[u8]) {
        if frames.len() as u64 > self.max_lag_bytes {
            return self.restart_at(self.end + frames.len() as u64);
        }
        self.end += frames.len() as u64;
        while !frames.is_empty() {
            match self.blocks.back_mut().filter(|block| block.len() < BLOCK_BYTES) {
                Some(block) => {
                    let (head, rest) = frames.split_at(frames.len().min(BLOCK_BYTES - block.len()));
                    block.extend_from_slice(head);
                    frames = rest;
                }
                None => self.blocks.push_back(Vec::with_capacity(BLOCK_BYTES)),
            }
        }
        self.trim();
    }

    /// Registers a reader at `offset` and returns its id, if the frames from there on are still
    /// kept.
    pub(super) fn add_reader(&mut self, offset: u64) -> Option<u64> {
        (self.start..=self.end).contains(&offset).then(|| self.insert_reader(offset))
    }

    pub(super) fn add_reader_at_end(&mut self) -> u64 {
        self.insert_reader(self.end)
    }

    fn insert_reader(&mut self, offset: u64) -> u64 {
        self.last_reader_id += 1;
        self.readers.insert(self.last_reader_id, offset);
        self.last_reader_id
    }

    pub(super) fn has_readers(&self) -> bool {
        !self.readers.is_empty()
    }

    pub(super) fn remove_reader(&mut self, id: u64) {
        self.readers.remove(&id);
        self.trim();
    }

    pub(super) fn next_offset_of(&self, id: u64) -> Option<u64> {
        self.readers.get(&id).copied()
    }

    /// Replaces `out` with the reader's next bytes, up to `until` or the end of a block. Returns
    /// `None` if the reader has been removed.
    pub(super) fn read(&mut self, id: u64, until: u64, out: &mut Vec<u8>) -> Option<()> {
        let next = self.readers.get_mut(&id)?;
        let distance = (*next - self.start) as usize;
        let block = self
            .blocks
            .get(distance / BLOCK_BYTES)
            .map_or(&[][..], |block| &block[distance % BLOCK_BYTES..]);
        out.clear();
        out.extend_from_slice(&block[..(until - *next).min(block.len() as u64) as usize]);
        *next += out.len() as u64;
        self.trim();
        Some(())
    }

    /// Removes the readers that lag too far, and then the blocks that are no longer needed.
    fn trim(&mut self) {
        let min_bytes = if self.serves_replicas { self.min_bytes } else { 0 };
        let mut needed_from = self.end.saturating_sub(min_bytes);
        self.readers.retain(|_, next| self.end - *next <= self.max_lag_bytes);
        needed_from = self.readers.values().copied().fold(needed_from, u64::min);
        while self.start + BLOCK_BYTES as u64 <= needed_from {
            self.blocks.pop_front();
            self.start += BLOCK_BYTES as u64;
        }
    }
}
