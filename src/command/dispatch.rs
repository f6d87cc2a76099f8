//! Runs a connection's requests: finds each command, passes it through the gate, locks its shards
//! and calls its handler. Also queues and executes transactions.

use tracing::debug;

use super::buffers::{CommandBuffers, QueuedBatch, estimate_records};
use super::call::{MAX_QUICK_BYTES, call};
use super::context::{Caller, Context, Unlocked};
use super::definition::{Command, Handler};
use super::errors::{self, Error};
use super::first_locks::first_locks;
use super::flags::{Flags, IMMEDIATE, MAY_BE_LONG, READ};
use super::gate::{self, Admitted, Denied};
use super::gather::{CommandCache, Prefetcher, gather, gather_scattered, key_of_large_add};
use super::monitor::show_to_monitors;
use super::revocation::refresh_user;
use super::routing;
use super::session::{Attempts, EarlierScripts, HeldUp, Session};
use super::shortage::explain_shortage;
use super::timer::{CommandTimer, TimeSlice};
use crate::keyspace::{HashedKey, ShardSet, lock_and_prefetch_items, prefetch_items};
use crate::resp::{Args, Replies, Requests};
use crate::state::{ClientState, ServerState};

/// The records of a smaller transaction are not charged in advance, because they are few.
const MAX_UNPAID_QUEUE_BYTES: usize = 256 << 10;

/// Runs `requests` in order, and returns how many it consumed. It stops early once `pause_at` bytes
/// of replies are unsent, or the connection must first run a deferred operation, free memory,
/// close, or let others go first.
pub fn execute(
    state: &ServerState,
    session: &mut Session,
    command_buffers: &mut CommandBuffers,
    requests: Requests<'_>,
    replies: &mut Replies,
    pause_at: usize,
) -> usize {
    replies.protocol = session.protocol;
    let timer = CommandTimer::new(state, requests);
    let prefetcher = Prefetcher::default();
    let mut dispatcher = Dispatcher {
        state,
        session,
        command_buffers,
        replies,
        timer,
        prefetcher,
        has_failed_to_scatter: false,
        consumed: 0,
    };
    let mut command_cache = CommandCache::default();
    let mut time_slice = TimeSlice::default();
    while dispatcher.consumed < requests.len()
        && dispatcher.replies.unsent().len() < pause_at
        && !dispatcher.must_pause()
    {
        let rest = requests.slice(dispatcher.consumed..requests.len());
        let top_level = command_cache.find(rest.get(0));
        let count = dispatcher.dispatch_batch(top_level, rest);
        dispatcher.consumed += count;
        if count > 0 {
            dispatcher.session.attempts = Attempts::default();
        }
        // Reading the clock would slow adds and checks down, and their handler notices long work.
        if dispatcher.consumed < requests.len()
            && !top_level.is_some_and(Command::is_batched)
            && time_slice.is_over(state)
        {
            break;
        }
    }
    dispatcher.stop_timer();
    dispatcher.session.long_work_permit = None;
    dispatcher.consumed
}

/// The state of one call of [`execute`].
struct Dispatcher<'a> {
    state: &'a ServerState,
    session: &'a mut Session,
    command_buffers: &'a mut CommandBuffers,
    replies: &'a mut Replies,
    timer: CommandTimer<'a>,
    prefetcher: Prefetcher,
    /// Another attempt in this turn would likely fail too, and each one hashes many keys.
    has_failed_to_scatter: bool,
    /// How many requests have been run, queued or rejected so far.
    consumed: usize,
}

impl Dispatcher<'_> {
    /// Whether the connection has something to do before the next command may run.
    fn must_pause(&self) -> bool {
        self.session.close_after_replies
            || self.session.held_up.is_some()
            || self.session.did_long_work
            || !self.session.deferred.is_empty()
            || self.command_buffers.effects.need_cleanup()
            || self.replies.overflowed()
            || self.session.client.state() == ClientState::Closing
    }

    fn stop_timer(&mut self) {
        self.timer.stop(&self.session.client, self.replies);
    }

    /// Runs, queues or rejects the batch that starts with the first request, and returns the
    /// batch's length, or 0 if it is held up. `top_level` is the command that the request's first
    /// argument names, if there is one.
    fn dispatch_batch(
        &mut self,
        top_level: Option<&'static Command>,
        requests: Requests<'_>,
    ) -> usize {
        refresh_user(self.state, self.session);
        let args = requests.get(0);
        let admitted = Command::resolve(top_level, args).and_then(|command| {
            gate::admit(self.state, self.session, Caller::Client, command, args)
        });
        let admitted = match admitted {
            Ok(admitted) => admitted,
            Err(error) => {
                self.stop_timer();
                if let Ok(command) = Command::resolve(top_level, args) {
                    self.state.stats.count_rejected(command.name);
                }
                self.reject(args, error);
                return 1;
            }
        };
        let command = admitted.command();
        self.session.last_command = Some(command.name);
        let batch_length = gather(command, requests);
        if self.session.transaction.is_some() && !command.has(IMMEDIATE) {
            self.stop_timer();
            self.enqueue(command, requests.slice(0..batch_length));
            return batch_length;
        }
        if let Some(length) = gather_scattered(command, batch_length, requests)
            && self.try_scattered(admitted, requests.slice(0..length))
        {
            self.session.traffic.commands += length as u64;
            return length;
        }
        self.timer.start(
            command,
            self.consumed..self.consumed + batch_length,
            &self.session.client,
            self.replies,
        );
        if let Handler::Exec = command.handler {
            match self.exec() {
                Ok(()) => {}
                Err(Denied::HeldUp) => return self.hold_up(MAY_BE_LONG, batch_length),
                Err(Denied::Refused(error)) => self.replies.error(&error.0),
            }
            let exec = requests.slice(0..1);
            show_to_monitors(&self.state.monitors, self.session, Caller::Client, command, exec);
        } else {
            match self.run_batch(admitted, batch_length, requests) {
                Ok(()) => {}
                Err(Denied::HeldUp) => return self.hold_up(command.flags, batch_length),
                Err(Denied::Refused(error)) => {
                    self.timer.reject(batch_length, &self.session.client, self.replies);
                    (0..batch_length).for_each(|_| self.replies.error(&error.0));
                }
            }
        }
        self.session.traffic.commands += batch_length as u64;
        // The queue is stale once `EXEC`, `DISCARD` or `RESET` has ended the transaction.
        if self.session.transaction.is_none() && !self.command_buffers.queued_batches.is_empty() {
            self.command_buffers.clear_queue();
        }
        batch_length
    }

    /// Ends the turn before a batch that must wait. Returns how many requests that consumes.
    #[cold]
    fn hold_up(&mut self, flags: Flags, batch_length: usize) -> usize {
        self.timer.cancel(batch_length);
        self.session.held_up.get_or_insert(if flags & MAY_BE_LONG == 0 {
            HeldUp::Quick
        } else {
            HeldUp::MaybeLong
        });
        0
    }

    /// Replies to a request that is unknown or did not pass the gate. Within a transaction, this
    /// makes `EXEC` fail.
    fn reject(&mut self, args: Args<'_>, mut error: Error) {
        let is_named = |name: &[u8]| args[0].eq_ignore_ascii_case(name);
        // A web page can make a browser send an HTTP request to a local port, with commands in its
        // body. As in Redis, the connection closes before those can run.
        if is_named(b"post") || is_named(b"host:") {
            debug!("closing client {}: it speaks HTTP", self.session.client.id);
            self.session.close_after_replies = true;
            return;
        }
        if is_named(b"exec") {
            self.session.transaction = None;
            self.session.watch = None;
            self.command_buffers.clear_queue();
            error = error.aborting_transaction();
        } else if let Some(transaction) = &mut self.session.transaction {
            transaction.has_errors = true;
        }
        self.replies.error(&error.0);
    }

    /// Runs the first `batch_length` requests under one lock acquisition. An error means that the
    /// gate denied them all, and that no reply has been written.
    fn run_batch(
        &mut self,
        admitted: Admitted,
        batch_length: usize,
        requests: Requests<'_>,
    ) -> Result<(), Denied> {
        let command = admitted.command();
        let CommandBuffers { effects, handler_buffers, .. } = self.command_buffers;
        let keyspace = &self.state.store.keyspace;
        if let Some(lookahead) = self.prefetcher.next_lookahead(command, batch_length, requests) {
            lock_and_prefetch_items(keyspace, self.session.db, lookahead, effects);
        }
        // If other threads add to this shard too, prefetch before locking it, to hold it less long.
        let shared_key =
            key_of_large_add(command, requests.get(0)).filter(|&key| keyspace.note_large_add(key));
        if let Some((last_key, prefetcher)) = self.session.add_prefetcher
            && shared_key.is_some_and(|key| key.hash() == last_key)
        {
            prefetcher.prefetch(requests.get(0).skip(2).iter());
        }
        let (shards, flags) = first_locks(self.state, self.session, command, requests.get(0));
        self.session.slot = routing::slot_of(self.state, command, requests.get(0))?;
        let _permit = gate::script_permit(self.state, command.flags)?;
        let mut guard = gate::lock(self.state, self.session, shards, flags, effects)?;
        gate::check_claims(self.state, command, requests.get(0))?;
        let mut context = Context {
            state: self.state,
            session: self.session,
            guard: &mut guard,
            buffers: handler_buffers,
            caller: Caller::Client,
        };
        call(&mut context, admitted, requests.slice(0..batch_length), self.replies);
        if let Some(key) = shared_key {
            let entry = context.get(&requests.get(0)[1]);
            let prefetcher =
                entry.and_then(|entry| entry.value.read().bloom().ok()?.add_prefetcher());
            self.session.add_prefetcher = prefetcher.map(|prefetcher| (key.hash(), prefetcher));
        }
        drop(guard);
        if let Some(continuation) = handler_buffers.continuation.take() {
            let unlocked = Unlocked {
                state: self.state,
                session: self.session,
                effects,
                buffers: handler_buffers,
            };
            let args = requests.get(0).skip(command.name_argument_count());
            match continuation(unlocked, args, self.replies) {
                Ok(()) => {}
                Err(error) if error == errors::HELD_UP => self.session.retry_later(),
                Err(error) => self.replies.error(&error.0),
            }
        }
        if let Some(held_up) = self.session.held_up.take() {
            let denied = gate::held_up(self.state);
            self.session.held_up = matches!(denied, Denied::HeldUp).then_some(held_up);
            return Err(denied);
        }
        Ok(())
    }

    /// Runs a scattered batch with all its shards locked. Returns false, with nothing done, if any
    /// request might be refused or have to wait. They must then run key by key.
    fn try_scattered(&mut self, admitted: Admitted, requests: Requests<'_>) -> bool {
        let command = admitted.command();
        let state = self.state;
        if self.has_failed_to_scatter
            || requests.extent() > MAX_QUICK_BYTES
            || !gate::admits_scattered(self.session, admitted, requests)
        {
            return false;
        }
        let CommandBuffers { effects, handler_buffers, .. } = self.command_buffers;
        let mut shards = ShardSet::NONE;
        handler_buffers.key_hashes.extend(requests.iter().map(|args| {
            let key = HashedKey::new(&args[1]);
            shards = shards.with(key.into());
            key.hash()
        }));
        self.session.slot = None;
        let guard =
            gate::lock(state, self.session, shards, command.flags, effects).ok().filter(|_| {
                requests.iter().all(|args| gate::check_claims(state, command, args).is_ok())
                    && routing::serves_all(state, self.session, command.flags, requests)
            });
        self.has_failed_to_scatter = guard.is_none();
        if let Some(mut guard) = guard {
            let range = self.consumed..self.consumed + requests.len();
            self.timer.start(command, range, &self.session.client, self.replies);
            self.prefetcher.skip(requests.len());
            let mut context = Context {
                state,
                session: self.session,
                guard: &mut guard,
                buffers: handler_buffers,
                caller: Caller::Client,
            };
            call(&mut context, admitted, requests, self.replies);
        }
        handler_buffers.key_hashes.clear();
        !self.has_failed_to_scatter
    }

    /// Queues one command, or one batch of adds or checks.
    fn enqueue(&mut self, command: &'static Command, requests: Requests<'_>) {
        self.command_buffers.queue.extend(requests);
        self.command_buffers.queued_batches.push(QueuedBatch { command, length: requests.len() });
        if let Some(transaction) = &mut self.session.transaction {
            transaction.length += requests.len();
            transaction.flags |= command.flags;
            if let Ok(Some(slot)) = routing::slot_of(self.state, command, requests.get(0)) {
                transaction.spans_slots |= *transaction.slot.get_or_insert(slot) != slot;
            }
            transaction.shards = transaction
                .shards
                .with(command.shards(&self.state.store.keyspace, requests.get(0)));
        }
        self.replies.queued(requests.len());
    }

    /// Runs the queued transaction, with the shards of all its commands and watched keys locked
    /// throughout.
    fn exec(&mut self) -> Result<(), Denied> {
        let transaction = self.session.transaction.take().ok_or(errors::EXEC_WITHOUT_MULTI)?;
        let watch = self.session.watch.take();
        if transaction.has_errors {
            return Err(errors::TRANSACTION_HAS_ERRORS.into());
        } else if transaction.spans_slots {
            return Err(errors::CROSS_SLOT.into());
        }
        self.session.slot = transaction.slot;
        let CommandBuffers { effects, handler_buffers, queue, queued_batches } =
            &mut *self.command_buffers;
        let state = self.state;
        let replies = &mut *self.replies;
        let shards =
            transaction.shards.with(watch.as_ref().map(|watch| watch.shards()).unwrap_or_default());
        let locked = gate::script_permit(state, transaction.flags).and_then(|permit| {
            let flags = transaction.flags | MAY_BE_LONG;
            let guard = gate::lock(state, self.session, shards, flags, effects)?;
            if queue.size() > MAX_QUICK_BYTES && !self.session.take_long_work_permit(state) {
                return Err(gate::held_up(state));
            }
            let mut next = 0;
            for &QueuedBatch { command, length } in queued_batches.iter() {
                gate::check_claims(state, command, queue.requests().get(next))?;
                next += length;
            }
            Ok((permit, guard))
        });
        let (_permit, mut guard) = match locked {
            Ok(locked) => locked,
            Err(Denied::Refused(error)) if routing::is_about_slot(&error) => {
                return Err(error.into());
            }
            Err(Denied::Refused(error)) => return Err(error.aborting_transaction().into()),
            Err(Denied::HeldUp) => {
                self.session.transaction = Some(transaction);
                self.session.watch = watch;
                return Err(Denied::HeldUp);
            }
        };
        if watch.is_some_and(|watch| watch.is_dirty(&guard)) {
            replies.null_array();
            return Ok(());
        }
        let mut context = Context {
            state,
            session: self.session,
            guard: &mut guard,
            buffers: handler_buffers,
            caller: Caller::Transaction,
        };
        if queue.size() > MAX_QUICK_BYTES {
            context.begin_long_work();
        }
        if queue.size() > MAX_UNPAID_QUEUE_BYTES {
            context.charges().prepay_records(estimate_records(queue, queued_batches)).map_err(
                |error| explain_shortage(&mut context, b"", error.into()).aborting_transaction(),
            )?;
        }
        let start = replies.unsent().len();
        let uncommitted_before = context.buffers.uncommitted.len();
        replies.array(transaction.length);
        let requests = queue.requests();
        let mut consumed = 0;
        let mut prefetcher = Prefetcher::default();
        let mut timer = CommandTimer::new(state, requests);
        let mut time_slice = TimeSlice::default();
        context.session.earlier_scripts = EarlierScripts::default();
        for &QueuedBatch { command, length } in queued_batches.iter() {
            if !command.is_batched() && time_slice.is_over(state) {
                context.begin_long_work();
            }
            let range = consumed..consumed + length;
            timer.start(command, range.clone(), &context.session.client, replies);
            if let Some(lookahead) =
                prefetcher.next_lookahead(command, length, requests.slice(consumed..requests.len()))
            {
                prefetch_items(context.guard, context.session.db, lookahead);
            }
            consumed = range.end;
            match gate::admit(
                state,
                context.session,
                Caller::Transaction,
                command,
                requests.get(range.start),
            ) {
                Err(error) => range.for_each(|_| replies.error(&error.0)),
                // A client whose replies overflowed is about to be closed, so its reads are
                // skipped. Its writes still run, to keep the transaction atomic.
                Ok(_) if replies.overflowed() && command.has(READ) => {}
                Ok(admitted) => call(&mut context, admitted, requests.slice(range), replies),
            }
        }
        timer.stop(&context.session.client, replies);
        // The log commits the transaction as one unit. If that fails, a single error must replace
        // the whole reply of `EXEC`.
        if context.buffers.uncommitted.len() > uncommitted_before {
            context.buffers.uncommitted.truncate(uncommitted_before);
            context.mark_uncommitted(start..replies.unsent().len(), 1);
        }
        self.session.traffic.commands += transaction.length as u64;
        Ok(())
    }
}
