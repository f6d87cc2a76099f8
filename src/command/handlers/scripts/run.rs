//! Runs a script and the commands that it calls.
//!
//! All shards stay locked while a script runs, so it is atomic and its writes are logged as one
//! unit.

use std::time::Duration;

use mlua::{Table, Value};

use super::convert;
use super::vm::{Invocation, LuaVm, ScriptOutcome};
use crate::command::call::call;
use crate::command::context::{Caller, Context};
use crate::command::definition::Command;
use crate::command::errors::{self, Error, Result};
use crate::command::flags::WRITE;
use crate::command::gate;
use crate::command::table::find_command;
use crate::command::timer::CommandTimer;
use crate::resp::{Protocol, Replies, RequestQueue};

thread_local! {
    static VM: mlua::Result<LuaVm> = LuaVm::new();
}

/// Runs a script and writes its reply or its error. An error does not undo the script's writes.
pub fn run_script(
    context: &mut Context<'_, '_>,
    invocation: Invocation<'_>,
    replies: &mut Replies,
) {
    let config = context.state.config();
    let time_limit = Duration::from_millis(config.lua_time_limit);
    let max_bytes = config.lua_memory_limit.0 as usize;
    drop(config);
    // The script's commands change these three, and the client must not see that.
    let outer_caller = context.caller;
    let outer_db = context.session.db;
    let outer_command = context.session.last_command;

    let mut script_run = ScriptRun {
        context,
        may_write: invocation.may_write,
        has_written: false,
        max_bytes,
        written_bytes: 0,
        request: RequestQueue::default(),
    };
    let mut reply = Replies::limited(replies.protocol, max_bytes);
    let outcome = VM.with(|vm| {
        let vm = vm.as_ref().map_err(Clone::clone)?;
        vm.with_limits(time_limit, invocation.script.memory_allowance(max_bytes), || {
            script_run.evaluate(vm, invocation, &mut reply)
        })
    });
    let has_written = script_run.has_written;
    let start = replies.unsent().len();
    context.caller = outer_caller;
    context.session.db = outer_db;
    context.session.last_command = outer_command;
    match outcome.unwrap_or_else(|error| Err(error_from_mlua(&error))) {
        Ok(()) => replies.append(reply),
        Err(error) => replies.error(&error.0),
    }
    if has_written {
        context.mark_uncommitted(start..replies.unsent().len(), 1);
    }
}

/// The state of a running script.
struct ScriptRun<'g, 'a, 'k> {
    context: &'g mut Context<'a, 'k>,
    may_write: bool,
    has_written: bool,
    max_bytes: usize,
    /// The total size of the script's write requests. It approximates the size of their records,
    /// which stay in memory until the script ends.
    written_bytes: usize,
    /// The buffer for the request of the current `redis.call`.
    request: RequestQueue,
}

impl ScriptRun<'_, '_, '_> {
    fn evaluate(&mut self, vm: &LuaVm, invocation: Invocation<'_>, reply: &mut Replies) -> Result {
        let outcome = vm.run(invocation, |arguments, count| {
            let mut reply = Replies::limited(Protocol::Resp2, self.max_bytes);
            if let Err(error) = self.call_command(arguments, count, &mut reply) {
                reply = Replies::default();
                reply.error(&error.0);
            }
            convert::reply_to_lua(&vm.lua, reply.unsent())
        });
        match outcome {
            Ok(ScriptOutcome::Returned(value)) => convert::write_reply(vm, &value, 0, reply),
            _ if vm.is_out_of_time() => Err(errors::SCRIPT_TIMED_OUT),
            Err(error) => Err(error_from_mlua(&error)),
            Ok(ScriptOutcome::Raised { error, line }) => {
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
        self.written_bytes += if command.has(WRITE) { self.request.size() } else { 0 };
        if self.written_bytes > self.max_bytes {
            return Err(errors::SCRIPT_OUT_OF_MEMORY);
        }
        context.caller =
            Caller::Script { may_write: self.may_write, has_written: self.has_written };
        let admitted = gate::admit(context.state, context.session, context.caller, command, args)?;
        self.has_written |= command.has(WRITE);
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
