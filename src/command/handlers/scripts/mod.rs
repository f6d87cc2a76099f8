//! `EVAL` and related commands.
//!
//! The handlers are in this file. `compile` turns a script into cached bytecode. `run` runs it and
//! dispatches the commands that it calls, for which `locking` takes the locks. `convert` translates
//! values between Lua and RESP. `vm` holds the Lua state, `stack` reaches into it, `watchdog` keeps
//! the time, and `sandbox.lua` defines what a script can reach. That includes the libraries `bit`
//! and `cjson`.

mod bit;
mod cjson;
mod compile;
mod convert;
mod locking;
mod run;
mod stack;
mod vm;
mod watchdog;

use std::sync::Arc;

use super::prelude::*;
use crate::state::{Retention, Script, ScriptCache, ServerState};
use compile::compile;
use run::run_script;
use vm::Invocation;

pub fn eval<const MAY_WRITE: bool>(
    context: &mut Context<'_, '_>,
    args: Args<'_>,
    replies: &mut Replies,
) -> Result {
    eval_with(
        context,
        |scripts| compile(scripts, &args[0], Retention::Evictable),
        MAY_WRITE,
        args,
        replies,
    )
}

pub fn eval_sha<const MAY_WRITE: bool>(
    context: &mut Context<'_, '_>,
    args: Args<'_>,
    replies: &mut Replies,
) -> Result {
    eval_with(
        context,
        |scripts| scripts.find(&args[0]).ok_or(errors::NO_SUCH_SCRIPT),
        MAY_WRITE,
        args,
        replies,
    )
}

pub fn load(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    replies.bulk(
        compile(enabled_cache(context.state)?, &args[0], Retention::UntilFlushed)?
            .digest
            .to_string(),
    );
    Ok(())
}

pub fn exists(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let scripts = enabled_cache(context.state)?;
    replies.array(args.len());
    args.iter().for_each(|digest| replies.integer(scripts.find(digest).is_some()));
    Ok(())
}

pub fn flush(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    if args.len() > 1 || args.iter().any(|mode| !matches!(keyword(mode).as_str(), "SYNC" | "ASYNC"))
    {
        return Err(errors::BAD_SCRIPT_FLUSH);
    }
    enabled_cache(context.state)?.clear();
    replies.ok();
    Ok(())
}

pub fn kill(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    context.state.long_scripts.kill()?;
    replies.ok();
    Ok(())
}

/// Runs the script that `get_script` returns. `args` are the script or its digest, `numkeys`, the
/// keys and the other arguments.
fn eval_with(
    context: &mut Context<'_, '_>,
    get_script: impl FnOnce(&ScriptCache) -> Result<Arc<Script>>,
    may_write: bool,
    args: Args<'_>,
    replies: &mut Replies,
) -> Result {
    let scripts = enabled_cache(context.state)?;
    let keys_and_arguments = args.skip(2);
    let key_count = usize::try_from(integer(&args[1])?).map_err(|_| errors::NEGATIVE_KEY_COUNT)?;
    if key_count > keys_and_arguments.len() {
        return Err(errors::EXCESS_KEY_COUNT);
    }
    run_script(
        context,
        Invocation { script: &*get_script(scripts)?, keys_and_arguments, key_count, may_write },
        replies,
    )
}

/// Returns the script cache, or an error if scripting is turned off.
fn enabled_cache(state: &ServerState) -> Result<&ScriptCache> {
    if state.config().enable_scripts { Ok(&state.scripts) } else { Err(errors::SCRIPTS_DISABLED) }
}
