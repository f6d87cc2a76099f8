//! From requests to handlers: the gate, the locks, and the gathering of batches and transactions.

use std::ops::Range;

use tracing::debug;

use super::errors::{self, Error, Result};
use super::handlers::items::{self, Batch};
use super::spec::{Command, Handler, IMMEDIATE, NO_AUTH, NO_MULTI, WRITE};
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
}

impl Scratch {
    /// Settles the replies of the turn's writes: they stand, or all become this error.
    pub fn settle(&mut self, replies: &mut Replies, failure: Option<impl std::fmt::Display>) {
        if let Some(failure) = failure {
            replies.retract(&self.batch.provisional, &Error::writes_refused(failure).0);
        }
        self.batch.provisional.clear();
    }

    /// The bytes of input that a transaction holds.
    pub fn queued_bytes(&self) -> usize {
        self.queue.size() + size_of_val(&self.queued[..])
    }

    pub fn memory(&self) -> usize {
        self.batch.memory()
            + self.effects.memory()
            + self.queue.memory()
            + self.queued.capacity() * size_of::<&Command>()
    }
}

/// Runs `requests` in order, and returns how many it took. It stops early once `pause_at` bytes of
/// replies are unsent, or the connection has something to do: an action, garbage, or closing.
pub fn execute(
    shared: &Shared,
    session: &mut Session,
    scratch: &mut Scratch,
    requests: Requests<'_>,
    replies: &mut Replies,
    pause_at: usize,
) -> usize {
    replies.protocol = session.protocol;
    let mut dispatcher = Dispatcher { shared, session, scratch, replies };
    let mut done = 0;
    while done < requests.len()
        && dispatcher.replies.unsent().len() < pause_at
        && !dispatcher.is_interrupted()
    {
        done += dispatcher.step(requests.slice(done..requests.len()));
    }
    done
}

struct Dispatcher<'a> {
    shared: &'a Shared,
    session: &'a mut Session,
    scratch: &'a mut Scratch,
    replies: &'a mut Replies,
}

impl Dispatcher<'_> {
    fn is_interrupted(&self) -> bool {
        self.session.closing
            || self.session.action.is_some()
            || !self.scratch.effects.garbage.is_empty()
            || self.replies.overflowed()
    }

    /// Takes the first request, and any that can go along with it. Returns how many that was.
    fn step(&mut self, requests: Requests<'_>) -> usize {
        let args = requests.get(0);
        let command = match self.admit(args) {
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
            self.scratch.queue.clear();
            self.scratch.queued.clear();
        }
        taken
    }

    /// The gate, with Redis's order of refusals.
    #[inline]
    fn admit(&self, args: Args<'_>) -> Result<&'static Command> {
        let command = Command::resolve(args)?;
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
            self.scratch.queue.clear();
            self.scratch.queued.clear();
            error = error.aborting_transaction();
        } else if let Some(transaction) = &mut self.session.transaction {
            transaction.doomed = true;
        }
        self.replies.error(&error.0);
    }

    /// Runs one command, or one batch of adds and checks, under one hold.
    fn run(&mut self, command: &'static Command, requests: Requests<'_>) -> (Result, usize) {
        let Scratch { effects, batch, gathered, .. } = self.scratch;
        gathered.clear();
        gathered.push(command);
        let mode = if command.is_batched() { gather(requests, gathered) } else { command.mode() };
        let store = &self.shared.store;
        let mut keys =
            store.keyspace.lock(command.shards(&store.keyspace, requests.get(0)), mode, effects);
        // Asked under the lock, because a failed log stops recording only when all shards are free.
        if mode == Mode::Write
            && let Some(failure) = store.log.failure()
        {
            gathered.truncate(gathered.iter().take_while(|command| !command.has(WRITE)).count());
            if gathered.is_empty() {
                return (Err(Error::writes_refused(failure)), 1);
            }
        }
        let mut context =
            Context { shared: self.shared, session: self.session, keys: &mut keys, batch };
        call(&mut context, gathered, requests.slice(0..gathered.len()), self.replies);
        (Ok(()), gathered.len())
    }

    /// Queues the first request, and the adds and checks that follow it.
    fn enqueue(&mut self, command: &'static Command, requests: Requests<'_>) -> usize {
        let Scratch { gathered, queue, queued, .. } = self.scratch;
        gathered.clear();
        gathered.push(command);
        let mode = if command.is_batched() { gather(requests, gathered) } else { command.mode() };
        queue.extend(requests.slice(0..gathered.len()));
        queued.extend_from_slice(gathered);
        if let Some(transaction) = &mut self.session.transaction {
            transaction.length = queued.len();
            transaction.mode = transaction.mode.max(mode);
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
        let Scratch { effects, batch, queue, queued, .. } = self.scratch;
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
        let mut context =
            Context { shared: self.shared, session: self.session, keys: &mut keys, batch };
        let requests = queue.requests();
        let mut done = 0;
        while done < queued.len() {
            let range = next_batch(queued, requests, done);
            call(&mut context, &queued[range.clone()], requests.slice(range.clone()), self.replies);
            done = range.end;
        }
        // The log takes all of it or none, so its reply stands or falls as one.
        context.batch.provisional.truncate(earlier_writes);
        context.mark_provisional(start..self.replies.unsent().len(), 1);
        self.session.traffic.commands += queued.len() as u64;
        Ok(())
    }
}

/// Extends `commands`, which holds the first request's row, with those of the well-formed adds and
/// checks of the same key that follow it. Returns the lock that they need.
#[inline]
fn gather(requests: Requests<'_>, commands: &mut Vec<&'static Command>) -> Mode {
    let first = requests.get(0);
    let (mut command, mut name, key) = (commands[0], &first[0], &first[1]);
    let mut mode = command.mode();
    for args in requests.iter().skip(1) {
        if args.get(1) != Some(key) {
            break;
        }
        if args[0] != *name {
            let Some(other) = Command::named(&args[0]).filter(|other| other.is_batched()) else {
                break;
            };
            (command, name) = (other, args.get(0).unwrap_or_default());
        }
        if !command.accepts(args.len()) {
            break;
        }
        mode = mode.max(command.mode());
        commands.push(command);
    }
    mode
}

/// The queued commands from `start` on that can run together.
fn next_batch(commands: &[&Command], requests: Requests<'_>, start: usize) -> Range<usize> {
    let key = requests.get(start).get(1);
    let joins = |&at: &usize| {
        commands[start].is_batched() && commands[at].is_batched() && requests.get(at).get(1) == key
    };
    start..start + 1 + (start + 1..commands.len()).take_while(joins).count()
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
