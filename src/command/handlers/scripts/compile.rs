//! Compiles scripts to bytecode, and caches the result.

use std::sync::Arc;

use mlua::chunk::Compiler;

use crate::command::errors::{self, Error, Result};
use crate::state::{Digest, Retention, Script, ScriptCache};

/// Compiling cannot be interrupted, so its time is bounded by limiting the source.
const MAX_SOURCE_BYTES: usize = 256 << 10;

/// Returns the script from the cache, or compiles and caches it. A full cache is an error only if
/// the script must be kept until `SCRIPT FLUSH`.
pub fn compile(scripts: &ScriptCache, source: &[u8], retention: Retention) -> Result<Arc<Script>> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(errors::SCRIPT_TOO_LONG);
    }
    let digest = Digest::of(source);
    let cached = scripts.get(digest);
    let script = match cached {
        Some(script) if retention == Retention::Evictable => return Ok(script),
        Some(script) => script,
        None => Arc::new(Script::new(digest, compile_to_bytecode(source)?)),
    };
    if scripts.insert(&script, retention) || retention == Retention::Evictable {
        Ok(script)
    } else {
        Err(errors::SCRIPT_CACHE_FULL)
    }
}

fn compile_to_bytecode(source: &[u8]) -> Result<Vec<u8>> {
    // Optimization is off, because constant folding can build strings of any size, and the time and
    // memory limits do not apply to the compiler. It would also round `x ^ 3` unlike Redis.
    Compiler::new().set_optimization_level(0).compile(source).map_err(|error| {
        let message = match error {
            mlua::Error::SyntaxError { message, .. } => message,
            other => other.to_string(),
        };
        Error::new(format!("ERR Error compiling script (new function): user_script:{message}"))
    })
}
