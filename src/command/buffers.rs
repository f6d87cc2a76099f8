//! A connection's working memory for running commands.

use super::context::HandlerBuffers;
use super::errors::Error;
use super::spec::Command;
use crate::keyspace::WriteEffects;
use crate::resp::{Replies, RequestQueue};

/// A connection's working memory. Outside a transaction it holds nothing between turns.
#[derive(Default)]
pub struct CommandBuffers {
    pub effects: WriteEffects,
    pub(super) handler_buffers: HandlerBuffers,
    pub(super) queue: RequestQueue,
    /// The queue in batches: the command of each, and its number of requests.
    pub(super) queued_batches: Vec<QueuedBatch>,
}

impl CommandBuffers {
    /// The place in the log that the turn's replies wait for, if any of them is a write's.
    pub fn take_commit_lsn(&mut self) -> Option<u64> {
        self.effects.log_end.take().filter(|_| !self.handler_buffers.uncommitted.is_empty())
    }

    /// Settles the replies of the turn's writes: they stand, or all become this error.
    pub fn finish_commit(
        &mut self,
        replies: &mut Replies,
        failure: Option<impl std::fmt::Display>,
    ) {
        if let Some(failure) = failure {
            let uncommitted = self.handler_buffers.uncommitted.iter();
            let ranges = Vec::from_iter(uncommitted.map(|each| (each.bytes.clone(), each.count)));
            replies.replace_with_errors(&ranges, &Error::writes_refused(failure).0);
        }
        self.handler_buffers.uncommitted.clear();
    }

    pub(super) fn clear_queue(&mut self) {
        self.queue.clear();
        self.queued_batches.clear();
    }

    /// The bytes of input that a transaction holds.
    pub fn queued_bytes(&self) -> usize {
        self.queue.size() + size_of_val(&self.queued_batches[..])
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
