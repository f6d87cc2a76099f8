//! A connection's working memory for running commands.

use super::context::Batch;
use super::errors::Error;
use super::spec::Command;
use crate::keyspace::WriteEffects;
use crate::resp::{Replies, RequestQueue};

/// A connection's working memory. Outside a transaction it holds nothing between turns.
#[derive(Default)]
pub struct CommandBuffers {
    pub effects: WriteEffects,
    pub(super) batch: Batch,
    pub(super) queue: RequestQueue,
    /// The queue in batches: the command of each, and its number of requests.
    pub(super) queued: Vec<(&'static Command, usize)>,
}

impl CommandBuffers {
    /// The place in the log that the turn's replies wait for, if any of them is a write's.
    pub fn take_awaited(&mut self) -> Option<u64> {
        self.effects.log_end.take().filter(|_| !self.batch.uncommitted.is_empty())
    }

    /// Settles the replies of the turn's writes: they stand, or all become this error.
    pub fn settle(&mut self, replies: &mut Replies, failure: Option<impl std::fmt::Display>) {
        if let Some(failure) = failure {
            replies.retract(&self.batch.uncommitted, &Error::writes_refused(failure).0);
        }
        self.batch.uncommitted.clear();
    }

    pub(super) fn clear_queue(&mut self) {
        self.queue.clear();
        self.queued.clear();
    }

    /// The bytes of input that a transaction holds.
    pub fn queued_bytes(&self) -> usize {
        self.queue.size() + size_of_val(&self.queued[..])
    }

    pub fn memory(&self) -> usize {
        self.batch.memory()
            + self.effects.memory()
            + self.queue.memory()
            + self.queued.capacity() * size_of::<(&Command, usize)>()
    }
}
