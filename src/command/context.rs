//! The context that every handler receives.

use std::mem::discriminant;
use std::ops::Range;

use super::deferred::{Deferred, DeferredCall};
use super::errors;
use super::session::Session;
use crate::filter::bloom::BatchBuffers;
use crate::keyspace::{
    AccessClock, Charges, DatabaseReader, DatabaseWriter, Entry, KeyHash, ShardGuard, WriteEffects,
};
use crate::resp::{Args, Replies, Span};
use crate::state::{Replica, ServerState};

/// A handler's access to the server, the connection and the locked shards.
pub struct Context<'a, 'k> {
    pub state: &'a ServerState,
    pub session: &'a mut Session,
    /// Locks at least the shards that the command's entry in the table asks for.
    pub guard: &'a mut ShardGuard<'k>,
    pub buffers: &'a mut HandlerBuffers,
    pub caller: Caller,
}

/// What a [`Continuation`] works with: a [`Context`] without locked shards.
pub struct Unlocked<'a> {
    pub state: &'a ServerState,
    pub session: &'a mut Session,
    pub effects: &'a mut WriteEffects,
    pub buffers: &'a mut HandlerBuffers,
}

/// The rest of a handler's work, which runs once its shards are unlocked, and writes the reply. It
/// receives the handler's arguments again.
pub type Continuation =
    Box<dyn FnOnce(Unlocked<'_>, Args<'_>, &mut Replies) -> errors::Result + Send>;

/// Where a request comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// Straight from the connection, to be run or to be queued after `MULTI`.
    Client,
    /// From the queue, at `EXEC`.
    Transaction,
    /// From `redis.call`. `may_write` is false for `EVAL_RO`, and `has_written` is true once the
    /// script has called a write command.
    Script { may_write: bool, has_written: bool },
}

impl<'a, 'k> Context<'a, 'k> {
    /// The key's entry in the client's database, unless it is missing or has expired.
    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&Entry> {
        self.guard.get(self.session.db, key)
    }

    /// The client's database, in the shards that are locked.
    pub fn reader(&self) -> DatabaseReader<'_, 'k> {
        DatabaseReader::new(self.guard, self.session.db)
    }

    /// The client's database. The command must have the flag `WRITE`.
    #[inline]
    pub fn writer(&mut self) -> DatabaseWriter<'_, 'k> {
        DatabaseWriter::new(self.guard, self.session.db)
    }

    #[inline]
    pub fn charges(&mut self) -> Charges<'_, 'k> {
        Charges::new(self.guard)
    }

    /// The clock for resetting the idle time of keys, unless the client has turned that off.
    #[inline]
    pub fn access_clock(&self) -> Option<&'a AccessClock> {
        (!self.session.no_touch).then(|| self.state.store.keyspace.access_clock())
    }

    /// Like [`Self::get`], but a missing key is RedisBloom's "not found" error.
    pub fn get_or_not_found(&self, key: &[u8]) -> errors::Result<&Entry> {
        self.get(key).ok_or(errors::FILTER_NOT_FOUND)
    }

    /// Fails if a replica reads only a format older than `format`. Call with a shard locked, so that
    /// no new replica can begin its snapshot meanwhile.
    pub fn require_replica_format(&self, format: u32) -> errors::Result {
        let is_older = |replica: &Replica| replica.format < format.into();
        // Every replica reads the first format.
        if format > 1 && self.state.role.state().replicas.iter().any(is_older) {
            Err(errors::OLD_REPLICA)
        } else {
            Ok(())
        }
    }

    /// Call before work that may take more than a few milliseconds. The thread's other connections
    /// then go on elsewhere, and commands that need these shards wait without blocking a thread.
    #[cold]
    pub fn begin_long_work(&mut self) {
        self.guard.hold_long();
        self.session.begin_long_work(self.state);
    }

    /// Call before long work that could as well be done later. After an error, which is
    /// [`errors::HELD_UP`], the handler must return without having changed anything.
    #[cold]
    pub fn admit_long_work(&mut self) -> errors::Result {
        let must_wait = self.caller == Caller::Client
            && (self.guard.would_starve_writer()
                || !self.session.take_long_work_permit(self.state));
        if must_wait { Err(errors::HELD_UP) } else { Ok(()) }
    }

    /// Leaves `operation`, and its reply, to the connection, which runs it after the locks are
    /// released. A transaction's reply cannot wait that long, so within a transaction the reply is
    /// an immediate `OK`.
    pub fn defer(&mut self, operation: Deferred, replies: &mut Replies) {
        let has_replied = self.caller != Caller::Client;
        if has_replied {
            replies.ok();
        }
        if let Deferred::Feed(feed) = &operation {
            self.session.feed_command = Some(feed.command());
        }
        // Only a transaction can defer more than one operation. Those that it can defer have no
        // arguments, so each kind needs to run only once.
        let is_same =
            |call: &DeferredCall| discriminant(&call.operation) == discriminant(&operation);
        if !self.session.deferred.iter().any(is_same) {
            self.session.deferred.push(DeferredCall { operation, has_replied });
        }
    }

    /// Marks `count` replies, at `bytes` of the unsent output, as replies to writes. They must not
    /// be sent unless the log commits the writes.
    #[inline]
    pub fn mark_uncommitted(&mut self, bytes: Range<usize>, count: usize) {
        if self.guard.is_recording() {
            self.buffers.uncommitted.push(UncommittedReplies { bytes, count });
        }
    }
}

/// Buffers that handlers reuse from one batch to the next.
#[derive(Default)]
pub struct HandlerBuffers {
    /// The turn's replies that wait for the log, in the order of the output.
    pub uncommitted: Vec<UncommittedReplies>,
    /// The items of a batch, collected from all its requests.
    pub items: Vec<Span>,
    /// The hash of each request's key in a scattered batch. It is empty in any other batch.
    pub key_hashes: Vec<KeyHash>,
    /// The result of the add or check for each item of a batch.
    pub answers: Vec<bool>,
    pub batch_buffers: BatchBuffers,
    pub continuation: Option<Continuation>,
}

impl HandlerBuffers {
    pub fn memory(&self) -> usize {
        size_of_val(&self.uncommitted[..])
            + self.items.capacity() * size_of::<Span>()
            + self.key_hashes.capacity() * size_of::<KeyHash>()
            + self.answers.capacity()
            + self.batch_buffers.memory()
    }
}

/// Consecutive replies to writes that the log has not committed yet.
pub struct UncommittedReplies {
    /// Where the replies are in the connection's unsent output.
    pub bytes: Range<usize>,
    /// How many replies there are. Each becomes one error if the commit fails.
    pub count: usize,
}
