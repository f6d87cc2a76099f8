//! The subcommands of `OBJECT`. All return null for a missing key.

use super::prelude::*;
use crate::value::{StringValue, Value};

const MAX_EMBSTR_BYTES: usize = 44;

pub fn encoding(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    match context.get(&args[0]) {
        Some(entry) => replies.bulk(encoding_of(&entry.value.read())),
        None => replies.null(),
    }
    Ok(())
}

/// What Redis says of a module's value, or of a string that `SET` has stored.
fn encoding_of(value: &Value) -> &'static str {
    match value.string().ok().and_then(StringValue::as_short) {
        Some(bytes) if parse_integer(bytes).is_some() => "int",
        Some(bytes) if bytes.len() <= MAX_EMBSTR_BYTES => "embstr",
        _ => "raw",
    }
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
