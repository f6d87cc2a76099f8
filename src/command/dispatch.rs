//! From requests to handlers: the gate, the locks, and transactions.

use std::ops::Range;

use tracing::debug;

use super::errors::{self, Error, Result};
use super::gather::{LastName, Lookahead, gather};
use super::handlers::items::{self, Batch};
use super::spec::{Command, Handler, IMMEDIATE, NO_AUTH, NO_MULTI, READ, WRITE};
use super::{Context, Session, Shared};
use crate::keyspace::{Effects, Mode};
use crate::resp::{Args, Replies, RequestQueue, Requests};

/// A connection's working memory. Outside a transaction it holds nothing between turns.
#[derive(Default)]
pub struct Scratch {
    pub effects: Effects,
    batch: Batch,
    /// The rows of the batch that is being gathered.
    gathered: Vec<&'static Command>,
    queue: RequestQueue,
    queued: Vec<&'static Command>,
    /// The lengths of the batches that `queued` was gathered in.
    queued_batches: Vec<u32>,
}

impl Scratch {
    /// Settles the replies of the turn's writes: they stand, or all become this error.
    pub fn settle(&mut self, replies: &mut Replies, failure: Option<impl std::fmt::Display>) {
        if let Some(failure) = failure {
            replies.retract(&self.batch.provisional, &Error::writes_refused(failure).0);
        }
        self.batch.provisional.clear();
    }

    fn clear_queue(&mut self) {
        self.queue.clear();
        self.queued.clear();
        self.queued_batches.clear();
    }

    /// The bytes of input that a transaction holds.
    pub fn queued_bytes(&self) -> usize {
        self.queue.size() + size_of_val(&self.queued[..]) + size_of_val(&self.queued_batches[..])
    }

    pub fn memory(&self) -> usize {
        self.batch.memory()
            + self.effects.memory()
            + self.queue.memory()
            + self.queued.capacity() * size_of::<&Command>()
            + self.queued_batches.capacity() * size_of::<u32>()
    }
}

/// Runs `requests` in order, and returns how many it took. It stops early once `pause_at` bytes of
/// replies are unsent, or the connection has something to do: an action, freeing, or closing.
pub fn execute(
    shared: &Shared,
    session: &mut Session,
    scratch: &mut Scratch,
    requests: Requests<'_>,
    replies: &mut Replies,
    pause_at: usize,
) -> usize {
    replies.protocol = session.protocol;
    let mut dispatcher =
        Dispatcher { shared, session, scratch, replies, lookahead: Lookahead::default() };
    let (mut done, mut last_name) = (0, LastName::default());
    while done < requests.len()
        && dispatcher.replies.unsent().len() < pause_at
        && !dispatcher.is_interrupted()
    {
        done += dispatcher
            .step(last_name.find(requests.get(done)), requests.slice(done..requests.len()));
    }
    done
}

struct Dispatcher<'a> {
    shared: &'a Shared,
    session: &'a mut Session,
    scratch: &'a mut Scratch,
    replies: &'a mut Replies,
    lookahead: Lookahead,
}

impl Dispatcher<'_> {
    fn is_interrupted(&self) -> bool {
        self.session.closing
            || self.session.action.is_some()
            || self.scratch.effects.are_pressing()
            || self.replies.overflowed()
    }

    /// Takes the first request, and any that can go along with it. Returns how many that was.
    fn step(&mut self, named: Option<&'static Command>, requests: Requests<'_>) -> usize {
        let args = requests.get(0);
        let command = match self.admit(named, args) {
            Ok(command) => command,
            Err(error) => {
                self.refuse(args, error);
                return 1;
            }
        };
        self.session.last_command = Some(command.name);
        if self.session.transaction.is_some() && !command.has(IMMEDIATE) {
            return self.enqueue(command, requests);
        }
        let (result, taken) = match command.handler {
            Handler::Exec => (self.exec(), 1),
            _ => self.run(command, requests),
        };
        self.session.traffic.commands += taken as u64;
        if let Err(error) = result {
            self.replies.error(&error.0);
        }
        if self.session.transaction.is_none() && !self.scratch.queued.is_empty() {
            self.scratch.clear_queue();
        }
        taken
    }

    /// The gate, with Redis's order of refusals.
    #[inline]
    fn admit(&self, named: Option<&'static Command>, args: Args<'_>) -> Result<&'static Command> {
        let command = Command::resolve(named, args)?;
        if !command.accepts(args.len()) {
            Err(Error::arity(command.name))
        } else if !self.session.is_authenticated(self.shared) && !command.has(NO_AUTH) {
            Err(errors::NO_AUTH)
        } else if self.session.transaction.is_some() && command.has(NO_MULTI) {
            Err(errors::BARRED_FROM_MULTI)
        } else {
            Ok(command)
        }
    }

    fn refuse(&mut self, args: Args<'_>, mut error: Error) {
        let is = |name: &[u8]| args[0].eq_ignore_ascii_case(name);
        // A web page can make a browser post commands to a local port.
        if is(b"post") || is(b"host:") {
            debug!("closing client {}: it speaks HTTP", self.session.client.id);
            self.session.closing = true;
            return;
        }
        if is(b"exec") {
            (self.session.transaction, self.session.watch) = (None, None);
            self.scratch.clear_queue();
            error = error.aborting_transaction();
        } else if let Some(transaction) = &mut self.session.transaction {
            transaction.doomed = true;
        }
        self.replies.error(&error.0);
    }

    /// Runs one command, or one batch of adds or checks, under one hold.
    fn run(&mut self, command: &'static Command, requests: Requests<'_>) -> (Result, usize) {
        let Scratch { effects, batch, gathered, .. } = self.scratch;
        let store = &self.shared.store;
        gather(command, requests, gathered);
        if let Some(window) = self.lookahead.next_window(command, gathered.len(), requests) {
            store.keyspace.prefetch(self.session.db, window, effects);
        }
        let mut keys = store.keyspace.lock(
            command.shards(&store.keyspace, requests.get(0)),
            command.mode(),
            effects,
        );
        // Asked under the lock, because a failed log stops recording only when all shards are free.
        if command.has(WRITE)
            && let Some(failure) = store.log.failure()
        {
            return (Err(Error::writes_refused(failure)), 1);
        }
        let mut context = Context {
            shared: self.shared,
            session: self.session,
            keys: &mut keys,
            batch,
            within_exec: false,
        };
        call(&mut context, gathered, requests.slice(0..gathered.len()), self.replies);
        (Ok(()), gathered.len())
    }

    /// Queues one command, or one batch of adds or checks.
    fn enqueue(&mut self, command: &'static Command, requests: Requests<'_>) -> usize {
        let Scratch { gathered, queue, queued, queued_batches, .. } = self.scratch;
        gather(command, requests, gathered);
        queue.extend(requests.slice(0..gathered.len()));
        queued.extend_from_slice(gathered);
        queued_batches.push(gathered.len() as u32);
        if let Some(transaction) = &mut self.session.transaction {
            transaction.length = queued.len();
            transaction.mode = transaction.mode.max(command.mode());
            transaction.shards = transaction
                .shards
                .with(command.shards(&self.shared.store.keyspace, requests.get(0)));
        }
        self.replies.queued(gathered.len());
        gathered.len()
    }

    fn exec(&mut self) -> Result {
        let transaction = self.session.transaction.take().ok_or(errors::EXEC_WITHOUT_MULTI)?;
        let watch = self.session.watch.take();
        if transaction.doomed {
            return Err(errors::DOOMED_TRANSACTION);
        }
        let Scratch { effects, batch, queue, queued, queued_batches, .. } = self.scratch;
        let store = &self.shared.store;
        let shards =
            transaction.shards.with(watch.as_ref().map(|watch| watch.shards()).unwrap_or_default());
        let mut keys = store.keyspace.lock(shards, transaction.mode, effects);
        if transaction.mode == Mode::Write
            && let Some(failure) = store.log.failure()
        {
            return Err(Error::writes_refused(failure).aborting_transaction());
        }
        if watch.is_some_and(|watch| watch.is_tripped(&keys)) {
            self.replies.null_array();
            return Ok(());
        }
        let (start, earlier_writes) = (self.replies.unsent().len(), batch.provisional.len());
        self.replies.array(queued.len());
        let mut context = Context {
            shared: self.shared,
            session: self.session,
            keys: &mut keys,
            batch,
            within_exec: true,
        };
        let requests = queue.requests();
        let (mut done, mut lookahead) = (0, Lookahead::default());
        for &length in queued_batches.iter() {
            let range = done..done + length as usize;
            if let Some(window) =
                lookahead.next_window(queued[done], range.len(), requests.slice(done..queued.len()))
            {
                context.keys.prefetch(context.session.db, window);
            }
            done = range.end;
            // A client whose replies overflowed is being closed, but its writes are still all or none.
            if !(self.replies.overflowed() && queued[range.start].has(READ)) {
                call(&mut context, &queued[range.clone()], requests.slice(range), self.replies);
            }
        }
        // The log takes all of it or none, so its reply stands or falls as one.
        context.batch.provisional.truncate(earlier_writes);
        context.mark_provisional(start..self.replies.unsent().len(), 1);
        self.session.traffic.commands += queued.len() as u64;
        Ok(())
    }
}

/// Calls the handler of one command, or of one batch.
#[inline]
fn call(
    context: &mut Context<'_, '_>,
    commands: &[&'static Command],
    requests: Requests<'_>,
    replies: &mut Replies,
) {
    let command = commands[0];
    let Handler::Plain(function) = command.handler else {
        return items::run(context, commands, requests, replies);
    };
    context.session.last_command = Some(command.name);
    let start = replies.unsent().len();
    if let Err(error) = function(context, requests.get(0).skip(command.name_words()), replies) {
        replies.error(&error.0);
    }
    if command.has(WRITE) {
        context.mark_provisional(start..replies.unsent().len(), 1);
    }
}

impl Context<'_, '_> {
    /// Notes `count` replies of writes, which must not be sent unless the log takes the writes.
    #[inline]
    pub(super) fn mark_provisional(&mut self, bytes: Range<usize>, count: usize) {
        if self.keys.is_recording() {
            self.batch.provisional.push((bytes, count));
        }
    }
}
