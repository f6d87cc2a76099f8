//! A thread's Lua state, with its memory limit.

use std::cell::RefCell;
use std::rc::Rc;

use mlua::chunk::ChunkMode;
use mlua::{Function, Lua, LuaOptions, LuaString, StdLib, Table, Value, VmState};
use sha1_smol::Sha1;
use tracing::{debug, info, trace, warn};

use super::watchdog::Watchdog;
use crate::resp::Args;
use crate::state::Script;

/// If Lua uses more memory than this after a script, its garbage is collected at once.
const GC_THRESHOLD_BYTES: usize = 2 << 20;
/// `redis.log` truncates a message to this length.
const MAX_LOGGED_BYTES: usize = 1 << 10;

/// A script, and the arguments of one call of it.
#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    pub script: &'a Script,
    /// The keys, and then the other arguments.
    pub keys_and_arguments: Args<'a>,
    pub key_count: usize,
    pub may_write: bool,
}

impl Invocation<'_> {
    /// The memory that Lua needs for the short arguments. It is twice their size, because Lua lets
    /// as much garbage pile up as it has live data. Long arguments get no extra memory: one
    /// instruction on a huge string could run far past the time limit.
    pub fn short_argument_memory(&self) -> usize {
        const MAX_SHORT_BYTES: usize = 1 << 10;
        // A string's header and rounding, and its slots in the table and among Lua's strings.
        const OVERHEAD: usize = 64;
        let lengths = self.keys_and_arguments.iter().map(<[u8]>::len);
        lengths
            .filter(|&length| length <= MAX_SHORT_BYTES)
            .map(|length| 2 * (length + OVERHEAD))
            .sum()
    }
}

pub struct LuaVm {
    pub lua: Lua,
    /// The function that `sandbox.lua` returns, which runs a script in the sandbox.
    runner: Function,
    /// The running script's watchdog. Shared with Lua's interrupt callback.
    watchdog: Rc<RefCell<Option<Rc<RefCell<Watchdog>>>>>,
}

pub enum ScriptOutcome {
    Returned(Value),
    /// The script raised `error`, which can be any Lua value, and did not catch it.
    Raised {
        error: Value,
        line: u32,
    },
}

impl LuaVm {
    pub fn new() -> mlua::Result<Self> {
        let libraries = StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::DEBUG;
        // A panic must not be caught by a script, since it may have happened under a write lock.
        let lua = Lua::new_with(libraries, LuaOptions::new().catch_rust_panics(false))?;
        let sha1hex = lua.create_function(|_, text: LuaString| {
            Ok(Sha1::from(&*text.as_bytes()).digest().to_string())
        })?;
        let sandbox = lua.load(include_str!("sandbox.lua")).set_name("=sandbox");
        let runner = sandbox.call((sha1hex, lua.create_function(log)?))?;
        let vm = Self { lua, runner, watchdog: Rc::default() };
        let watchdog = vm.watchdog.clone();
        // A script that catches this error gets it again at its next call, loop or return.
        vm.lua.set_interrupt(move |_| match &*watchdog.borrow() {
            Some(watchdog) if watchdog.borrow_mut().check().is_err() => {
                Err(mlua::Error::runtime("the script must end"))
            }
            _ => Ok(VmState::Continue),
        });
        Ok(vm)
    }

    /// Calls `work` while Lua is limited to `memory_limit` bytes more than it uses now.
    pub fn with_memory_limit<T>(
        &self,
        memory_limit: usize,
        work: impl FnOnce() -> T,
    ) -> mlua::Result<T> {
        self.lua.set_memory_limit(self.lua.used_memory() + memory_limit)?;
        let result = work();
        self.watchdog.take();
        self.lua.set_memory_limit(0)?;
        if self.lua.used_memory() > GC_THRESHOLD_BYTES {
            self.lua.gc_collect()?;
        }
        Ok(result)
    }

    /// Runs a script. `call_command` receives each command that the script calls, as a table of
    /// arguments and their count.
    pub fn run(
        &self,
        invocation: Invocation<'_>,
        watchdog: &Rc<RefCell<Watchdog>>,
        mut call_command: impl FnMut(&Table, usize) -> mlua::Result<Value>,
    ) -> mlua::Result<ScriptOutcome> {
        let lua = &self.lua;
        let bytecode = &invocation.script.bytecode[..];
        let chunk = lua.load(bytecode).set_mode(ChunkMode::Binary).set_name("@user_script");
        let (keys, arguments) = self.argument_tables(invocation)?;
        watchdog.borrow_mut().start();
        self.watchdog.replace(Some(watchdog.clone()));
        let (succeeded, value, line): (bool, Value, u32) = lua.scope(|scope| {
            let call_command =
                scope.create_function_mut(|_, (request, count): (Table, usize)| {
                    call_command(&request, count)
                })?;
            self.runner.call((
                chunk.into_function()?,
                call_command,
                keys,
                arguments,
                fastrand::i32(..),
            ))
        })?;
        // Lift the memory limit: reading the result needs a little Lua stack, and the script may
        // have used all its memory.
        lua.set_memory_limit(0)?;
        Ok(if succeeded {
            ScriptOutcome::Returned(value)
        } else {
            ScriptOutcome::Raised { error: value, line }
        })
    }

    /// Builds `KEYS` and `ARGV`. The memory limit is checked here instead of by mlua, which makes
    /// garbage for each call under a limit. Whether the arguments fit would then depend on when
    /// Lua happens to collect it.
    fn argument_tables(&self, invocation: Invocation<'_>) -> mlua::Result<(Table, Table)> {
        let lua = &self.lua;
        let Invocation { keys_and_arguments, key_count, .. } = invocation;
        let keys = lua.create_table_with_capacity(key_count, 0)?;
        let arguments = lua.create_table_with_capacity(keys_and_arguments.len() - key_count, 0)?;
        let limit = lua.set_memory_limit(0)?;
        for (index, argument) in keys_and_arguments.iter().enumerate() {
            if lua.used_memory() + argument.len() > limit {
                return Err(mlua::Error::MemoryError("the arguments do not fit".into()));
            }
            (if index < key_count { &keys } else { &arguments })
                .raw_push(lua.create_string(argument)?)?;
        }
        lua.set_memory_limit(limit)?;
        Ok((keys, arguments))
    }
}

fn log(_: &Lua, (level, text): (u8, LuaString)) -> mlua::Result<()> {
    let text = text.as_bytes();
    let text = String::from_utf8_lossy(&text[..text.len().min(MAX_LOGGED_BYTES)]);
    match level {
        0 => trace!("a script says {text:?}"),
        1 => debug!("a script says {text:?}"),
        2 => info!("a script says {text:?}"),
        _ => warn!("a script says {text:?}"),
    }
    Ok(())
}
