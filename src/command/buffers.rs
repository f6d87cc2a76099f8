//! A connection's working memory for running commands.

use super::context::HandlerBuffers;
use super::definition::Command;
use super::errors::{self, Error};
use super::flags::{DENY_OOM, WRITE};
use crate::filter::ItemHash;
use crate::filter::cuckoo::RECORD_BYTES_PER_ADD;
use crate::keyspace::WriteEffects;
use crate::persist::LogFailure;
use crate::resp::{Replies, RequestQueue};

/// Why a turn's writes cannot be acknowledged.
pub enum CommitFailure {
    Log(LogFailure),
    /// The replicas that must have them do not.
    Unconfirmed,
}

/// Buffers that are reused from one command to the next. Between turns, their only live contents
/// are the queue of an open transaction.
#[derive(Default)]
pub struct CommandBuffers {
    /// What writes leave for the connection to commit or free after the shards are unlocked.
    pub effects: WriteEffects,
    pub(super) handler_buffers: HandlerBuffers,
    /// The requests queued since `MULTI`.
    pub(super) queue: RequestQueue,
    /// How `queue` divides into batches.
    pub(super) queued_batches: Vec<QueuedBatch>,
}

impl CommandBuffers {
    /// Returns the LSN that the log must commit before the turn's replies are sent, or `None` if no
    /// reply depends on the log.
    pub fn take_commit_lsn(&mut self) -> Option<u64> {
        self.effects.log_end.take().filter(|_| !self.handler_buffers.uncommitted.is_empty())
    }

    /// Ends the turn's commit. If it failed, each reply to a write is replaced with an error.
    /// Returns how many were.
    pub fn finish_commit(&mut self, replies: &mut Replies, failure: Option<CommitFailure>) -> u64 {
        let mut replaced = 0;
        if let Some(failure) = failure {
            let error = match failure {
                CommitFailure::Log(failure) => Error::writes_refused(failure),
                CommitFailure::Unconfirmed => errors::UNCONFIRMED,
            };
            let uncommitted = self.handler_buffers.uncommitted.iter();
            let ranges = Vec::from_iter(uncommitted.map(|each| (each.bytes.clone(), each.count)));
            replies.replace_with_errors(&ranges, &error.0);
            replaced = ranges.iter().map(|(_, count)| *count as u64).sum();
        }
        self.handler_buffers.uncommitted.clear();
        replaced
    }

    pub(super) fn clear_queue(&mut self) {
        self.queue.clear();
        self.queued_batches.clear();
    }

    /// The bytes of input that an open transaction has queued.
    pub fn queued_bytes(&self) -> usize {
        self.queue.size() + size_of_val(&self.queued_batches[..])
    }

    /// Frees what is kept only for reuse.
    pub fn shrink(&mut self) {
        let uncommitted = std::mem::take(&mut self.handler_buffers.uncommitted);
        self.handler_buffers = HandlerBuffers { uncommitted, ..HandlerBuffers::default() };
        self.effects.shrink();
        if self.queued_batches.is_empty() {
            self.queue = RequestQueue::default();
            self.queued_batches = Vec::new();
        }
    }

    pub fn memory(&self) -> usize {
        self.handler_buffers.memory()
            + self.effects.memory()
            + self.queue.memory()
            + self.queued_batches.capacity() * size_of::<QueuedBatch>()
    }
}

/// Consecutive requests in a transaction's queue that go to their handler in one call.
pub(super) struct QueuedBatch {
    pub command: &'static Command,
    /// The number of requests. It is 1 unless the command is an add or a check.
    pub length: usize,
}

/// Estimates the bytes of records that the writes of a transaction will log.
pub(super) fn estimate_records(queue: &RequestQueue, batches: &[QueuedBatch]) -> u64 {
    const BYTES_PER_BATCH: usize = 64;
    const BYTES_PER_STRING_ARGUMENT: usize = 16;
    const BYTES_PER_BITMAP_ARGUMENT: usize = 5;
    let mut requests = queue.requests().iter();
    let mut total = 0;
    for &QueuedBatch { command, length } in batches {
        let mut key_bytes = 0;
        let mut item_bytes = 0;
        for args in requests.by_ref().take(length) {
            key_bytes = args.get(1).map_or(0, <[u8]>::len);
            let items = args.skip(2);
            item_bytes += match command.group {
                "string" => items.iter().map(|it| it.len() + BYTES_PER_STRING_ARGUMENT).sum(),
                "bitmap" => items.len() * BYTES_PER_BITMAP_ARGUMENT,
                "cf" => items.len() * RECORD_BYTES_PER_ADD as usize,
                _ => items.len() * size_of::<ItemHash>(),
            };
        }
        if command.has(DENY_OOM) || (command.is_batched() && command.has(WRITE)) {
            total += BYTES_PER_BATCH + key_bytes + item_bytes;
        }
    }
    total as u64
}
