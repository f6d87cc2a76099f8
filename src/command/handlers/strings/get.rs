//! `GET`, `MGET`, `GETDEL`, `GETRANGE` and `STRLEN`.

use super::access::{
    admit_reply, length_of, range_within, read_string, write_or_null, write_range,
};
use crate::command::handlers::prelude::*;

pub fn get(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    admit_reply(context, length_of(context, &args[0])?)?;
    write_or_null(context, &args[0], replies);
    Ok(())
}

/// As in Redis, a key of another type is answered with null.
pub fn get_many(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    admit_reply(context, args.iter().filter_map(|key| length_of(context, key).ok()).sum())?;
    replies.array(args.len());
    args.iter().for_each(|key| write_or_null(context, key, replies));
    Ok(())
}

pub fn get_and_delete(
    context: &mut Context<'_, '_>,
    args: Args<'_>,
    replies: &mut Replies,
) -> Result {
    get(context, args, replies)?;
    context.writer().delete(&args[0]);
    Ok(())
}

pub fn get_range(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let (key, first, last) = (&args[0], integer(&args[1])?, integer(&args[2])?);
    let range = range_within(length_of(context, key)?, first, last);
    admit_reply(context, range.len())?;
    read_string(context, key, |string| write_range(string, range, replies))?
        .unwrap_or_else(|| replies.bulk(""));
    Ok(())
}

pub fn length(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    replies.integer(length_of(context, &args[0])?);
    Ok(())
}
