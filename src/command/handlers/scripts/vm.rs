//! A thread's Lua state, with its memory limit.

use std::cell::Cell;
use std::rc::Rc;

use ahash::AHashMap;
use mlua::chunk::ChunkMode;
use mlua::{Function, Lua, LuaOptions, LuaString, RegistryKey, StdLib, Table};
use tracing::{debug, info, trace, warn};

use super::stack::builtin::create_library;
use super::stack::{Host, Stack, Value, install_callbacks, protect};
use super::{bit, cjson, convert};
use crate::command::errors::{Error, Result};
use crate::resp::Args;
use crate::state::{Digest, Script};

/// If Lua uses more memory than this after a script, its garbage is collected at once.
const GC_THRESHOLD_BYTES: usize = 2 << 20;
/// A thread keeps this much bytecode loaded. Its Lua values must stay well below
/// [`GC_THRESHOLD_BYTES`].
const MAX_LOADED_BYTES: usize = 128 << 10;
/// What a loaded script counts as, at least.
const MIN_LOADED_BYTES: usize = 512;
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
    lua: Lua,
    /// Two functions of `sandbox.lua`, for a script that fails.
    locate: RegistryKey,
    describe: RegistryKey,
    randomseed: Function,
    /// The random numbers follow from a seed that the next script must not inherit.
    needs_seed: Rc<Cell<bool>>,
    /// The globals of all scripts. Only `KEYS` and `ARGV` change, and only between scripts.
    globals: RegistryKey,
    /// The scripts that have run on this thread, as Lua functions.
    loaded: AHashMap<Digest, RegistryKey>,
    loaded_bytes: usize,
}

impl LuaVm {
    pub fn new() -> mlua::Result<Self> {
        let libraries = StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::DEBUG;
        // A panic must not be caught by a script, since it may have happened under a write lock.
        let lua = Lua::new_with(libraries, LuaOptions::new().catch_rust_panics(false))?;
        let sha1hex =
            lua.create_function(|_, text: LuaString| Ok(Digest::of(&text.as_bytes()).to_string()))?;
        let (call, pcall) = install_callbacks(&lua)?;
        let sandbox = lua.load(include_str!("sandbox.lua")).set_name("=sandbox");
        let needs_seed = Rc::new(Cell::new(true));
        let note_seed = lua.create_function({
            let needs_seed = needs_seed.clone();
            move |_, ()| Ok(needs_seed.replace(true))
        })?;
        let bit = create_library(&lua, bit::LIBRARY)?;
        let cjson = create_library(&lua, cjson::LIBRARY)?;
        cjson.set("null", mlua::Value::NULL)?;
        let (globals, locate, describe, randomseed): (Table, Function, Function, Function) =
            sandbox.call((
                call,
                pcall,
                sha1hex,
                lua.create_function(log)?,
                note_seed,
                bit,
                cjson,
            ))?;
        Ok(Self {
            locate: lua.create_registry_value(locate)?,
            describe: lua.create_registry_value(describe)?,
            randomseed,
            needs_seed,
            globals: lua.create_registry_value(globals)?,
            lua,
            loaded: AHashMap::new(),
            loaded_bytes: 0,
        })
    }

    /// Runs a script, which may take `memory_limit` bytes. `start` is called once the arguments
    /// have been passed, and `finish` with the script's result on top of the stack.
    pub fn run<H: Host>(
        &mut self,
        invocation: Invocation<'_>,
        memory_limit: usize,
        host: &mut H,
        start: impl FnOnce(&mut H),
        finish: impl FnOnce(&mut H, &mut Stack) -> Result,
    ) -> Result {
        let Invocation { script, .. } = invocation;
        self.load(script)?;
        if self.needs_seed.take() {
            self.randomseed.call::<()>(fastrand::i32(..))?;
        }
        let lua = &self.lua;
        lua.set_memory_limit(lua.used_memory() + memory_limit)?;
        let outcome = protect(lua, |stack| {
            self.pass_arguments(stack, invocation);
            stack.push_registered(&self.locate);
            stack.push_registered(&self.loaded[&script.digest]);
            start(host);
            let succeeded = stack.run_script(host);
            // Reading the result needs a little memory, and the script may have used all of its own.
            lua.set_memory_limit(0)?;
            if succeeded {
                return finish(host, stack);
            }
            stack.push_registered(&self.describe);
            stack.push_copy(-2);
            stack.call(1, 2);
            let Value::Number(line) = stack.get(-2) else { unreachable!("a line is a number") };
            let text = convert::raised_error(stack).0;
            Err(Error::new(format!("{text} script: {}, on @user_script:{line}.", script.digest)))
        });
        self.clean_up()?;
        outcome?
    }

    fn load(&mut self, script: &Script) -> mlua::Result<()> {
        if self.loaded.contains_key(&script.digest) {
            return Ok(());
        }
        let bytes = script.bytecode.len().max(MIN_LOADED_BYTES);
        if self.loaded_bytes + bytes > MAX_LOADED_BYTES {
            self.unload_all();
        }
        let chunk = self.lua.load(&script.bytecode[..]).set_mode(ChunkMode::Binary);
        let chunk = chunk.set_environment(self.lua.registry_value(&self.globals)?);
        let function = chunk.set_name("@user_script").into_function()?;
        self.loaded.insert(script.digest, self.lua.create_registry_value(function)?);
        self.loaded_bytes += bytes;
        Ok(())
    }

    fn unload_all(&mut self) {
        self.loaded.clear();
        self.loaded_bytes = 0;
        self.lua.expire_registry_values();
    }

    fn pass_arguments(&self, stack: &mut Stack, invocation: Invocation<'_>) {
        let Invocation { keys_and_arguments, key_count, .. } = invocation;
        let mut texts = keys_and_arguments.iter();
        stack.push_registered(&self.globals);
        stack.set_frozen(false);
        for (name, count) in [(c"KEYS", key_count), (c"ARGV", texts.len() - key_count)] {
            stack.push_table(count);
            for (position, text) in (1..=count).zip(&mut texts) {
                stack.push_string(text);
                stack.set_element(position);
            }
            stack.set_field(name);
        }
        stack.set_frozen(true);
    }

    /// Lifts the memory limit, and frees what a large script has left.
    fn clean_up(&mut self) -> mlua::Result<()> {
        self.lua.set_memory_limit(0)?;
        if self.loaded_bytes > MAX_LOADED_BYTES {
            self.unload_all();
        }
        if self.lua.used_memory() > GC_THRESHOLD_BYTES {
            protect(&self.lua, |stack| {
                stack.push_registered(&self.globals);
                stack.set_frozen(false);
                for name in [c"KEYS", c"ARGV"] {
                    stack.push_boolean(false);
                    stack.set_field(name);
                }
                stack.set_frozen(true);
            })?;
            self.lua.gc_collect()?;
        }
        Ok(())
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
