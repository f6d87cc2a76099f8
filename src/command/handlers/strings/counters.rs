//! `INCR`, `INCRBY`, `DECR` and `DECRBY`.

use super::access::{apply, change_string};
use crate::command::handlers::prelude::*;
use crate::value::StringRecord;

pub fn increment(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    add(context, &args[0], args.get(1).map_or(Ok(1), integer)?, replies)
}

pub fn decrement(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let amount = args.get(1).map_or(Ok(1), integer)?;
    add(context, &args[0], amount.checked_neg().ok_or(errors::DECREMENT_OVERFLOW)?, replies)
}

fn add(context: &mut Context<'_, '_>, key: &[u8], amount: i64, replies: &mut Replies) -> Result {
    // An empty string that exists is no number.
    let is_new = context.get(key).is_none();
    let sum = change_string(context, key, |string, recorder| {
        let old = if is_new { Some(0) } else { string.as_short().and_then(parse_integer) };
        let sum = old.ok_or(errors::NOT_AN_INTEGER)?.checked_add(amount);
        let sum = sum.ok_or(errors::COUNTER_OVERFLOW)?;
        let mut digits = itoa::Buffer::new();
        apply(string, StringRecord::Replace { bytes: digits.format(sum).as_bytes() }, recorder)?;
        Ok(sum)
    })?;
    replies.integer(sum);
    Ok(())
}
