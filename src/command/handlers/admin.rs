//! Server administration: snapshots, shutdown, the slow log, `MONITOR`, `DEBUG` and `TIME`.

use std::time::SystemTime;

use super::prelude::*;
use crate::command::deferred::Deferred;
use crate::config::DebugAccess;
use crate::persist::FinalSave;
use crate::state::ClientState;

pub fn save(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    context.defer(Deferred::Save, replies);
    Ok(())
}

pub fn background_save(
    context: &mut Context<'_, '_>,
    args: Args<'_>,
    replies: &mut Replies,
) -> Result {
    let may_schedule = args.len() == 1 && keyword(&args[0]) == "SCHEDULE";
    if !args.is_empty() && !may_schedule {
        return Err(errors::SYNTAX);
    }
    let has_started = context.state.store.request_save(may_schedule);
    if has_started {
        replies.status("Background saving started");
    } else if may_schedule {
        replies.status("Background saving scheduled");
    } else {
        return Err(errors::SAVE_IN_PROGRESS);
    }
    Ok(())
}

pub fn rewrite_log(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    replies.status(if context.state.store.request_save(true) {
        "Background append only file rewriting started"
    } else {
        "Background append only file rewriting scheduled"
    });
    Ok(())
}

pub fn last_save(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    replies.integer(context.state.store.status().last_save / 1_000);
    Ok(())
}

pub fn reload(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    check_debug_allowed(context)?;
    context.defer(Deferred::Reload, replies);
    Ok(())
}

pub fn panic(context: &mut Context<'_, '_>, _: Args<'_>, _: &mut Replies) -> Result {
    check_debug_allowed(context)?;
    panic!("client {} sent DEBUG PANIC", context.session.client.id)
}

pub fn no_fencing(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    check_debug_allowed(context)?;
    let cluster = context.state.cluster.as_ref().ok_or(errors::NO_CLUSTER)?;
    cluster.ignores_deadline.store(true, std::sync::atomic::Ordering::Relaxed);
    replies.ok();
    Ok(())
}

pub fn slow_log(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let max_entries = match args.get(0).map(parse_integer) {
        _ if args.len() > 1 => return Err(Error::arity("slowlog|get")),
        None => 10,
        Some(Some(-1)) => usize::MAX,
        Some(Some(count @ 0..)) => count as usize,
        Some(_) => return Err(errors::BAD_SLOWLOG_COUNT),
    };
    context.state.slow_log.write(max_entries, replies);
    Ok(())
}

pub fn slow_log_length(
    context: &mut Context<'_, '_>,
    _: Args<'_>,
    replies: &mut Replies,
) -> Result {
    replies.integer(context.state.slow_log.len());
    Ok(())
}

pub fn clear_slow_log(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    context.state.slow_log.clear();
    replies.ok();
    Ok(())
}

pub fn monitor(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    if !std::mem::replace(&mut context.session.is_monitor, true) {
        context.state.monitors.add(&context.session.client);
    }
    replies.ok();
    Ok(())
}

pub fn shutdown(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let mut save = FinalSave::IfNeeded;
    let mut force = false;
    let mut now = false;
    for option in args.iter() {
        match keyword(option).as_str() {
            "SAVE" if save != FinalSave::Never => save = FinalSave::Always,
            "NOSAVE" if save != FinalSave::Always => save = FinalSave::Never,
            "FORCE" => force = true,
            "NOW" => now = true,
            "ABORT" if args.len() == 1 => return Err(errors::NO_SHUTDOWN),
            _ => return Err(errors::SYNTAX),
        }
    }
    if now {
        // Shutdown waits for replicas to catch up. `NOW` skips that by disconnecting them.
        let replicas = context.state.role.state().replicas;
        replicas.iter().for_each(|replica| replica.client.advance_to(ClientState::Closing));
    }
    context.defer(Deferred::Shutdown { save, force }, replies);
    Ok(())
}

pub fn time(_: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    replies.bulks(&[now.as_secs().to_string(), now.subsec_micros().to_string()]);
    Ok(())
}

fn check_debug_allowed(context: &Context<'_, '_>) -> Result {
    match context.state.config().enable_debug_command {
        DebugAccess::Yes => Ok(()),
        DebugAccess::Local if context.session.client.peer.remote.is_local() => Ok(()),
        _ => Err(errors::DEBUG_DISABLED),
    }
}
