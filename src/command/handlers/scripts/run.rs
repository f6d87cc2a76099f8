//! Runs a script and the commands that it calls.
//!
//! All shards stay locked while a script runs, so it is atomic and its writes are logged as one
//! unit.

use std::cell::RefCell;
use std::rc::Rc;

use mlua::{Table, Value};

use super::convert;
use super::vm::{Invocation, LuaVm, ScriptOutcome};
use super::watchdog::Watchdog;
use crate::command::call::call;
use crate::command::context::{Caller, Context};
use crate::command::definition::Command;
use crate::command::errors::{self, Error, Result};
use crate::command::flags::WRITE;
use crate::command::gate;
use crate::command::shortage::explain_shortage;
use crate::command::table::find_command;
use crate::command::timer::CommandTimer;
use crate::keyspace::DatabaseWriter;
use crate::resp::{Protocol, Replies, RequestQueue};

thread_local! {
    static VM: mlua::Result<LuaVm> = LuaVm::new();
}

/// Beyond `lua-memory-limit`, a script's changes are charged in steps of this size.
const CHANGE_CHARGE_BYTES: usize = 4 << 20;
/// Uncharged changes may take only this fraction of the memory beside the filters, because nothing
/// checks that the machine has room for them.
const UNCHARGED_CHANGES_DIVISOR: usize = 16;

/// Runs a script and writes its reply or its error. An error does not undo the script's writes,
/// except that a script which is cut short leaves no filter that it has created.
pub fn run_script(
    context: &mut Context<'_, '_>,
    invocation: Invocation<'_>,
    replies: &mut Replies,
) -> Result {
    let max_bytes = context.state.config().lua_memory_limit.0 as usize;
    // Arguments may take half of the script's own memory. The rest is borrowed from `maxmemory`,
    // if that has room.
    let allowance = invocation.script.memory_allowance(max_bytes);
    let borrowed = invocation.short_argument_memory().saturating_sub(allowance / 2);
    let charge = (borrowed > 0)
        .then(|| context.guard.charge_temporarily("passing the arguments", borrowed as u64).ok())
        .flatten();
    // A refusal is no error, so its cause must not be reported for a later one.
    context.guard.take_shortage();
    let allowance = allowance + charge.as_ref().map_or(0, |_| borrowed);
    // The script's commands change these three, and the client must not see that.
    let outer_caller = context.caller;
    let outer_db = context.session.db;
    let outer_command = context.session.last_command;

    let watchdog = Rc::new(RefCell::new(Watchdog::new(context)));
    context.guard.track_created();
    let room = context.state.store.keyspace.budget().room_beside_filters();
    let uncharged_bytes = max_bytes.min(room as usize / UNCHARGED_CHANGES_DIVISOR);
    let mut script_run = ScriptRun {
        allowed_change_bytes: context.guard.change_bytes() + uncharged_bytes,
        uncharged_bytes,
        context,
        watchdog: &watchdog,
        may_write: invocation.may_write,
        max_bytes,
        has_returned: false,
        request: RequestQueue::default(),
    };
    let mut reply = Replies::limited(replies.protocol, max_bytes);
    let outcome = VM.with(|vm| {
        let vm = vm.as_ref().map_err(Clone::clone)?;
        vm.with_memory_limit(allowance, || script_run.evaluate(vm, invocation, &mut reply))
    });
    let outcome = outcome.unwrap_or_else(|error| Err(error_from_mlua(&error)));
    let has_returned = script_run.has_returned;
    let watchdog = watchdog.borrow();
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
    match outcome {
        Ok(()) => replies.append(reply),
        Err(error) => replies.error(&error.0),
    }
    if watchdog.has_written() {
        context.mark_uncommitted(start..replies.unsent().len(), 1);
    }
    Ok(())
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
    watchdog: &'g Rc<RefCell<Watchdog>>,
    may_write: bool,
    max_bytes: usize,
    /// How large the guard's `change_bytes` may get without a further charge.
    allowed_change_bytes: usize,
    /// The part of that for which nothing is charged.
    uncharged_bytes: usize,
    /// The script has run to its end, although its reply may still fail.
    has_returned: bool,
    /// The buffer for the request of the current `redis.call`.
    request: RequestQueue,
}

impl ScriptRun<'_, '_, '_> {
    fn evaluate(&mut self, vm: &LuaVm, invocation: Invocation<'_>, reply: &mut Replies) -> Result {
        let watchdog = self.watchdog;
        let outcome = vm.run(invocation, watchdog, |arguments, count| {
            let mut reply = Replies::limited(Protocol::Resp2, self.max_bytes);
            if let Err(error) = self.call_command(arguments, count, &mut reply) {
                reply = Replies::default();
                reply.error(&error.0);
            }
            convert::reply_to_lua(&vm.lua, reply.unsent())
        });
        let ending = watchdog.borrow().ending();
        match (outcome, ending) {
            (_, Some(error)) => Err(error),
            (Ok(ScriptOutcome::Returned(value)), None) => {
                self.has_returned = true;
                convert::write_reply(watchdog, &value, 0, reply)
            }
            (Err(error), None) => Err(error_from_mlua(&error)),
            (Ok(ScriptOutcome::Raised { error, line }), None) => {
                let text = error_from_lua_value(&error).0;
                let digest = invocation.script.digest;
                Err(Error::new(format!("{text} script: {digest}, on @user_script:{line}.")))
            }
        }
    }

    /// Runs one command for `redis.call` or `redis.pcall`.
    fn call_command(&mut self, arguments: &Table, count: usize, reply: &mut Replies) -> Result {
        convert::build_request(arguments, count, self.max_bytes, &mut self.request)?;
        let context = &mut *self.context;
        let requests = self.request.requests();
        let args = requests.get(0);
        let command =
            Command::resolve(find_command(&args[0]), args).map_err(|_| errors::CALL_UNKNOWN)?;
        let has_written = self.watchdog.borrow().has_written();
        context.caller = Caller::Script { may_write: self.may_write, has_written };
        let admitted = gate::admit(context.state, context.session, context.caller, command, args)?;
        if command.has(WRITE) {
            while context.guard.change_bytes() > self.allowed_change_bytes {
                if let Err(error) = context
                    .guard
                    .charge_for_script(CHANGE_CHARGE_BYTES as u64, self.uncharged_bytes as u64)
                {
                    let key = command.keys(args).next().unwrap_or_default();
                    let error = explain_shortage(context, key, error.into());
                    return Err(self.watchdog.borrow_mut().end(error));
                }
                self.allowed_change_bytes += CHANGE_CHARGE_BYTES;
            }
            self.watchdog.borrow_mut().begin_write()?;
        }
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

/// Converts a value that a script raised to an error reply.
fn error_from_lua_value(raised: &Value) -> Error {
    match raised {
        Value::Table(table) => convert::text_field(table, "err").map_or_else(
            |error| error,
            |text| Error::new(text.unwrap_or("ERR unknown error".into())),
        ),
        Value::Error(error) => error_from_mlua(error),
        Value::String(text) if text == "not enough memory" => errors::SCRIPT_OUT_OF_MEMORY,
        Value::String(text) => Error::new(format!("ERR {}", text.to_string_lossy())),
        other => Error::new(format!("ERR {}", other.to_string().unwrap_or_default())),
    }
}

fn error_from_mlua(error: &mlua::Error) -> Error {
    match error {
        mlua::Error::CallbackError { cause, .. } => error_from_mlua(cause),
        mlua::Error::MemoryError(_) => errors::SCRIPT_OUT_OF_MEMORY,
        other => Error::new(format!("ERR {other}")),
    }
}
