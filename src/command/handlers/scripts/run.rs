//! Runs a script and the commands that it calls.
//!
//! A script's shards stay locked while it runs, so it is atomic and its writes are logged as one
//! unit.

use std::cell::Cell;

use super::convert;
use super::locking::ScriptLocks;
use super::stack::{Host, ReplyKind, Stack};
use super::vm::{Invocation, LuaVm};
use super::watchdog::Watchdog;
use crate::command::call::call;
use crate::command::context::{Caller, Context};
use crate::command::definition::Command;
use crate::command::errors::{self, Error, Result};
use crate::command::flags::WRITE;
use crate::command::shortage::explain_shortage;
use crate::command::table::find_command;
use crate::command::timer::CommandTimer;
use crate::command::{gate, routing};
use crate::keyspace::DatabaseWriter;
use crate::resp::{Protocol, Replies, RequestQueue};

thread_local! {
    /// A running script takes it out, so that a panic drops it instead of leaving it half unwound.
    static WORKSPACE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) };
}

/// What a thread keeps from one script to the next.
struct Workspace {
    vm: LuaVm,
    buffers: ScriptBuffers,
}

#[derive(Default)]
struct ScriptBuffers {
    /// The request of the current `redis.call`.
    request: RequestQueue,
    /// The reply of the current `redis.call`, and in the end the script's own.
    reply: Replies,
}

/// Larger buffers are freed after a script.
const MAX_KEPT_BUFFER_BYTES: usize = 64 << 10;
/// Beyond `lua-memory-limit`, a script's changes are charged in steps of this size.
const CHANGE_CHARGE_BYTES: usize = 4 << 20;
/// Uncharged changes may take only this fraction of the memory beside the filters, because nothing
/// checks that the machine has room for them.
const UNCHARGED_CHANGES_DIVISOR: usize = 16;

/// Runs a script and writes its reply or its error. An error does not undo the script's writes,
/// except that a script which is cut short leaves no key that it has created.
pub fn run_script(
    context: &mut Context<'_, '_>,
    invocation: Invocation<'_>,
    replies: &mut Replies,
) -> Result {
    let mut workspace = match WORKSPACE.take() {
        Some(workspace) => workspace,
        None => Box::new(Workspace { vm: LuaVm::new()?, buffers: ScriptBuffers::default() }),
    };
    let Workspace { vm, buffers } = &mut *workspace;
    let (watchdog, max_bytes) = {
        let config = context.state.config();
        (Watchdog::new(context, &config), config.lua_memory_limit.0 as usize)
    };
    // Arguments may take half of the script's own memory. The rest is borrowed from `maxmemory`,
    // if that has room.
    let allowance = invocation.script.memory_allowance(max_bytes);
    let borrowed = invocation.short_argument_memory().saturating_sub(allowance / 2);
    let charge = (borrowed > 0)
        .then(|| {
            context.charges().charge_temporarily("passing the arguments", borrowed as u64).ok()
        })
        .flatten();
    // A refusal is no error, so its cause must not be reported for a later one.
    context.charges().take_shortage();
    let allowance = allowance + charge.as_ref().map_or(0, |_| borrowed);
    // The script's commands change these three, and the client must not see that.
    let outer_caller = context.caller;
    let outer_db = context.session.db;
    let outer_command = context.session.last_command;

    context.guard.track_created();
    let room = context.state.store.keyspace.budget().room_beside_filters();
    let uncharged_bytes = max_bytes.min(room as usize / UNCHARGED_CHANGES_DIVISOR);
    let mut script_run = ScriptRun {
        allowed_change_bytes: context.guard.change_bytes() + uncharged_bytes,
        uncharged_bytes,
        context,
        watchdog,
        locks: ScriptLocks::default(),
        may_write: invocation.may_write,
        max_bytes,
        has_returned: false,
        buffers,
    };
    let outcome = script_run.evaluate(vm, invocation, allowance, replies.protocol);
    let ScriptRun { has_returned, watchdog, locks, .. } = script_run;
    invocation.script.note_run(locks.has_met_effect);
    drop(locks);
    if watchdog.is_long() {
        context.begin_long_work();
    }
    // An application may take a filter that exists for one that is fully loaded.
    let created = context.guard.take_created();
    if !has_returned
        && (watchdog.ending().is_some() || outcome.as_ref().is_err_and(is_lack_of_room))
    {
        created.for_each(|(db, key)| _ = DatabaseWriter::new(context.guard, db).delete(&key));
    }
    let start = replies.unsent().len();
    context.caller = outer_caller;
    context.session.db = outer_db;
    if outer_caller == Caller::Transaction {
        context.session.earlier_scripts = watchdog.for_next_script();
    }
    context.session.last_command = outer_command;
    let must_run_again = watchdog.ending() == Some(errors::HELD_UP);
    match outcome {
        _ if must_run_again => context.session.attempts.conflicts += 1,
        Ok(()) => replies.append(&mut buffers.reply),
        Err(error) => replies.error(&error.0),
    }
    if buffers.request.memory() + buffers.reply.memory() > MAX_KEPT_BUFFER_BYTES {
        *buffers = ScriptBuffers::default();
    }
    WORKSPACE.set(Some(workspace));
    if watchdog.has_written() {
        context.mark_uncommitted(start..replies.unsent().len(), 1);
    }
    if must_run_again { Err(errors::HELD_UP) } else { Ok(()) }
}

/// Whether a script has failed at `lua-memory-limit`, at `maxmemory` or on a full disk.
fn is_lack_of_room(error: &Error) -> bool {
    ["OOM ", "MISCONF ", &errors::SCRIPT_OUT_OF_MEMORY.0]
        .iter()
        .any(|start| error.0.starts_with(start))
}

/// The state of a running script.
struct ScriptRun<'g, 'a, 'k> {
    context: &'g mut Context<'a, 'k>,
    watchdog: Watchdog,
    locks: ScriptLocks<'a>,
    may_write: bool,
    max_bytes: usize,
    /// How large the guard's `change_bytes` may get without a further charge.
    allowed_change_bytes: usize,
    /// The part of that for which nothing is charged.
    uncharged_bytes: usize,
    /// The script has run to its end, although its reply may still fail.
    has_returned: bool,
    buffers: &'g mut ScriptBuffers,
}

impl ScriptRun<'_, '_, '_> {
    /// Leaves the script's reply in the buffers, unless it fails.
    fn evaluate(
        &mut self,
        vm: &mut LuaVm,
        invocation: Invocation<'_>,
        memory_limit: usize,
        protocol: Protocol,
    ) -> Result {
        let start = |run: &mut Self| run.watchdog.start();
        let outcome = vm.run(invocation, memory_limit, self, start, |run, stack| {
            run.has_returned = run.watchdog.ending().is_none();
            let reply = &mut run.buffers.reply;
            reply.restart(protocol, run.max_bytes);
            convert::write_reply(stack, &mut || run.watchdog.check(run.context), 0, reply)
        });
        self.watchdog.ending().map_or(outcome, Err)
    }

    /// Runs the command whose arguments are on the stack, and leaves its reply in the buffers.
    fn run_command(&mut self, stack: &Stack) -> Result {
        let ScriptBuffers { request, reply } = self.buffers;
        convert::build_request(stack, self.max_bytes, request)?;
        let context = &mut *self.context;
        let requests = request.requests();
        let args = requests.get(0);
        let command =
            Command::resolve(find_command(&args[0]), args).map_err(|_| errors::CALL_UNKNOWN)?;
        let has_written = self.watchdog.has_written();
        context.caller = Caller::Script { may_write: self.may_write, has_written };
        let admitted = gate::admit(context.state, context.session, context.caller, command, args)?;
        self.locks
            .prepare(context, &mut self.watchdog, command, args)
            .map_err(|error| self.watchdog.end(error))?;
        routing::check_in_script(context.state, context.session, command, args)?;
        if command.has(WRITE) {
            while context.guard.change_bytes() > self.allowed_change_bytes {
                if let Err(error) = context
                    .charges()
                    .charge_for_script(CHANGE_CHARGE_BYTES as u64, self.uncharged_bytes as u64)
                {
                    let key = command.keys(args).next().unwrap_or_default();
                    let error = explain_shortage(context, key, error.into());
                    return Err(self.watchdog.end(error));
                }
                self.allowed_change_bytes += CHANGE_CHARGE_BYTES;
            }
            self.watchdog.begin_write()?;
        }
        reply.restart(Protocol::Resp2, self.max_bytes);
        let mut timer = CommandTimer::new(context.state, requests);
        let uncommitted_before = context.buffers.uncommitted.len();
        timer.start(command, 0..1, &context.session.client, reply);
        call(context, admitted, requests, reply);
        timer.stop(&context.session.client, reply);
        // The new ranges point into `reply`, which the client never sees. `run_script` marks the
        // script's own reply instead.
        context.buffers.uncommitted.truncate(uncommitted_before);
        context.session.traffic.commands += 1;
        if reply.overflowed() { Err(errors::SCRIPT_OUT_OF_MEMORY) } else { Ok(()) }
    }
}

impl Host for ScriptRun<'_, '_, '_> {
    fn call_command(&mut self, stack: &mut Stack) -> ReplyKind {
        if let Err(error) = self.watchdog.ending().map_or_else(|| self.run_command(stack), Err) {
            self.buffers.reply.restart(Protocol::Resp2, usize::MAX);
            self.buffers.reply.error(&error.0);
        }
        let mut reply = self.buffers.reply.unsent();
        let kind = if reply.starts_with(b"-") { ReplyKind::Error } else { ReplyKind::Value };
        convert::push_reply(stack, &mut reply);
        kind
    }

    fn must_end(&mut self) -> bool {
        self.watchdog.check(self.context).is_err()
    }

    fn max_bytes(&self) -> usize {
        self.max_bytes
    }
}
