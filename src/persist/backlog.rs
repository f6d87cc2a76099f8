//! The latest frames of the log, in memory, for replicas. All of them share the one copy.
//!
//! An offset counts the bytes of frames in a primary's history.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::Log;

/// Blocks never move, so no append has to copy what is there.
const BLOCK_BYTES: usize = 128 << 10;

#[derive(Default)]
pub struct Backlog {
    /// All but the last are full.
    blocks: VecDeque<Vec<u8>>,
    start: u64,
    end: u64,
    /// The next offset of each follower that has not been dropped.
    followers: BTreeMap<u64, u64>,
    last_follower: u64,
    kept_bytes: u64,
    most_behind: u64,
}

impl Backlog {
    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn memory(&self) -> usize {
        self.blocks.len() * BLOCK_BYTES
    }

    pub(super) fn set_limits(&mut self, kept_bytes: u64, most_behind: u64) {
        (self.kept_bytes, self.most_behind) = (kept_bytes, most_behind.max(kept_bytes));
        self.trim();
    }

    /// Drops all frames and all followers.
    pub(super) fn restart_at(&mut self, offset: u64) {
        (self.blocks, self.followers) = Default::default();
        (self.start, self.end) = (offset, offset);
    }

    pub(super) fn push(&mut self, mut frames: &[u8]) {
        if frames.len() as u64 > self.most_behind {
            return self.restart_at(self.end + frames.len() as u64);
        }
        self.end += frames.len() as u64;
        while !frames.is_empty() {
            match self.blocks.back_mut().filter(|block| block.len() < BLOCK_BYTES) {
                Some(block) => {
                    let (piece, rest) =
                        frames.split_at(frames.len().min(BLOCK_BYTES - block.len()));
                    block.extend_from_slice(piece);
                    frames = rest;
                }
                None => self.blocks.push_back(Vec::with_capacity(BLOCK_BYTES)),
            }
        }
        self.trim();
    }

    fn trim(&mut self) {
        let mut needed_from = self.end.saturating_sub(self.kept_bytes);
        self.followers.retain(|_, next| self.end - *next <= self.most_behind);
        needed_from = self.followers.values().copied().fold(needed_from, u64::min);
        while self.start + BLOCK_BYTES as u64 <= needed_from {
            self.blocks.pop_front();
            self.start += BLOCK_BYTES as u64;
        }
    }
}

/// Keeps the frames that one replica still needs, up to a limit.
pub struct Follower {
    log: Arc<Log>,
    id: u64,
}

impl Follower {
    /// Starts at `offset`, if the frames from there on are still kept.
    pub fn new(log: &Arc<Log>, offset: u64) -> Option<Self> {
        let backlog = &mut *log.backlog();
        (log.is_feeding() && (backlog.start..=backlog.end).contains(&offset)).then(|| {
            backlog.last_follower += 1;
            backlog.followers.insert(backlog.last_follower, offset);
            Self { log: log.clone(), id: backlog.last_follower }
        })
    }

    /// Nothing, once the follower has fallen too far behind.
    pub fn next_offset(&self) -> Option<u64> {
        self.log.backlog().followers.get(&self.id).copied()
    }

    /// Puts the next bytes before `until` into `out`. They need not end with a frame.
    pub fn read(&self, until: u64, out: &mut Vec<u8>) -> Option<()> {
        let backlog = &mut *self.log.backlog();
        let next = backlog.followers.get_mut(&self.id)?;
        let skipped = (*next - backlog.start) as usize;
        let block = backlog
            .blocks
            .get(skipped / BLOCK_BYTES)
            .map_or(&[][..], |block| &block[skipped % BLOCK_BYTES..]);
        out.clear();
        out.extend_from_slice(&block[..(until - *next).min(block.len() as u64) as usize]);
        *next += out.len() as u64;
        backlog.trim();
        Some(())
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let mut backlog = self.log.backlog();
        backlog.followers.remove(&self.id);
        backlog.trim();
    }
}
