//! Snapshots, shutdown and the server's other own commands.

use std::time::SystemTime;

use super::prelude::*;
use crate::command::Action;
use crate::config::DebugAccess;
use crate::persist::FinalSave;

pub fn save(context: &mut Context<'_, '_>, _: Args<'_>, _: &mut Replies) -> Result {
    context.session.action = Some(Action::Save);
    Ok(())
}

pub fn background_save(
    context: &mut Context<'_, '_>,
    args: Args<'_>,
    replies: &mut Replies,
) -> Result {
    let schedules = args.len() == 1 && keyword(&args[0]) == "SCHEDULE";
    if !args.is_empty() && !schedules {
        return Err(errors::SYNTAX);
    }
    match (context.shared.store.request_save(schedules), schedules) {
        (true, _) => replies.status("Background saving started"),
        (false, true) => replies.status("Background saving scheduled"),
        (false, false) => return Err(errors::SAVE_UNDER_WAY),
    }
    Ok(())
}

pub fn fold_log(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    replies.status(if context.shared.store.request_save(true) {
        "Background append only file rewriting started"
    } else {
        "Background append only file rewriting scheduled"
    });
    Ok(())
}

pub fn last_save(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    replies.integer(context.shared.store.status().last_save / 1_000);
    Ok(())
}

pub fn reload(context: &mut Context<'_, '_>, _: Args<'_>, _: &mut Replies) -> Result {
    match context.shared.config().enable_debug_command {
        DebugAccess::Yes => {}
        DebugAccess::Local
            if context.session.client.peer.remote.ip().to_canonical().is_loopback() => {}
        _ => return Err(errors::DEBUG_DISABLED),
    }
    context.session.action = Some(Action::Reload);
    Ok(())
}

pub fn shutdown(context: &mut Context<'_, '_>, args: Args<'_>, _: &mut Replies) -> Result {
    let (mut save, mut force) = (FinalSave::IfNeeded, false);
    for option in args.iter() {
        match keyword(option).as_str() {
            "SAVE" if save != FinalSave::Never => save = FinalSave::Always,
            "NOSAVE" if save != FinalSave::Always => save = FinalSave::Never,
            "FORCE" => force = true,
            // It skips the wait for replicas.
            "NOW" => {}
            "ABORT" if args.len() == 1 => return Err(errors::NO_SHUTDOWN),
            _ => return Err(errors::SYNTAX),
        }
    }
    context.session.action = Some(Action::Shutdown { save, force });
    Ok(())
}

pub fn time(_: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    replies.bulks(&[now.as_secs().to_string(), now.subsec_micros().to_string()]);
    Ok(())
}

pub fn no_cluster(_: &mut Context<'_, '_>, _: Args<'_>, _: &mut Replies) -> Result {
    Err(errors::NO_CLUSTER)
}
