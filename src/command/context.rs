//! What a handler works with.

use std::mem::discriminant;
use std::ops::Range;

use super::deferred::{Deferred, DeferredCall};
use super::errors;
use super::session::Session;
use crate::filter::bloom::BatchBuffers;
use crate::keyspace::{DatabaseReader, DatabaseWriter, Entry, ShardGuard};
use crate::resp::{Replies, Span};
use crate::state::ServerState;

/// What a handler works with.
pub struct Context<'a, 'k> {
    pub state: &'a ServerState,
    pub session: &'a mut Session,
    /// The shards that the command's row in the table asks for.
    pub guard: &'a mut ShardGuard<'k>,
    pub buffers: &'a mut HandlerBuffers,
    pub caller: Caller,
}

/// Where a request comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// Straight from the connection, to be run or to be queued after `MULTI`.
    Client,
    /// From the queue, at `EXEC`.
    Transaction,
    /// From `redis.call`. `may_write` is false for `EVAL_RO`.
    Script { may_write: bool, has_written: bool },
}

impl<'k> Context<'_, 'k> {
    /// The key's entry in the client's database, unless it is missing or has expired.
    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&Entry> {
        self.guard.get(self.session.db, key)
    }

    /// The client's database. The command must have the flag `ALL_KEYS`.
    pub fn reader(&self) -> DatabaseReader<'_, 'k> {
        DatabaseReader::new(self.guard, self.session.db)
    }

    /// The client's database. The command must have the flag `WRITE`.
    #[inline]
    pub fn writer(&mut self) -> DatabaseWriter<'_, 'k> {
        DatabaseWriter::new(self.guard, self.session.db)
    }

    pub fn filter(&self, key: &[u8]) -> errors::Result<&Entry> {
        self.get(key).ok_or(errors::FILTER_NOT_FOUND)
    }

    /// Leaves `operation`, and its reply, until the locks are released. A transaction's reply cannot
    /// wait for that, so there the reply is `OK` at once.
    pub fn defer(&mut self, operation: Deferred, replies: &mut Replies) {
        let has_replied = self.caller != Caller::Client;
        if has_replied {
            replies.ok();
        }
        // Only a transaction can defer twice, and then only operations without arguments, which
        // need to run once.
        let is_same =
            |call: &DeferredCall| discriminant(&call.operation) == discriminant(&operation);
        if !self.session.deferred.iter().any(is_same) {
            self.session.deferred.push(DeferredCall { operation, has_replied });
        }
    }

    /// Notes `count` replies of writes, which must not be sent unless the log takes the writes.
    #[inline]
    pub fn mark_uncommitted(&mut self, bytes: Range<usize>, count: usize) {
        if self.guard.is_recording() {
            self.buffers.uncommitted.push(UncommittedReplies { bytes, count });
        }
    }
}

/// Working memory, kept from one batch to the next.
#[derive(Default)]
pub struct HandlerBuffers {
    /// The turn's replies that wait for the log: their bytes, and how many replies those are.
    pub uncommitted: Vec<UncommittedReplies>,
    pub items: Vec<Span>,
    pub answers: Vec<bool>,
    pub probes: BatchBuffers,
}

impl HandlerBuffers {
    pub fn memory(&self) -> usize {
        size_of_val(&self.uncommitted[..])
            + self.items.capacity() * size_of::<Span>()
            + self.answers.capacity()
            + self.probes.memory()
    }
}

/// Consecutive replies to writes that the log has not committed yet.
pub struct UncommittedReplies {
    /// Where the replies are in the connection's unsent output.
    pub bytes: Range<usize>,
    /// How many replies there are. Each becomes one error if the commit fails.
    pub count: usize,
}
