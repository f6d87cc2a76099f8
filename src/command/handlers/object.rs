//! The subcommands of `OBJECT`. All return null for a missing key.

use super::prelude::*;

pub fn encoding(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    match context.get(&args[0]) {
        // Redis says this of every module's values.
        Some(_) => replies.bulk("raw"),
        None => replies.null(),
    }
    Ok(())
}

pub fn idle_time(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let clock = context.state.store.keyspace.access_clock();
    match context.get(&args[0]) {
        Some(entry) => replies.integer(clock.seconds_since(&entry.usage.last_access)),
        None => replies.null(),
    }
    Ok(())
}

pub fn reference_count(
    context: &mut Context<'_, '_>,
    args: Args<'_>,
    replies: &mut Replies,
) -> Result {
    match context.get(&args[0]) {
        Some(_) => replies.integer(1),
        None => replies.null(),
    }
    Ok(())
}

pub fn frequency(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    if context.get(&args[0]).is_some() {
        return Err(errors::NO_LFU_POLICY);
    }
    replies.null();
    Ok(())
}
