//! `MOVE` and `SWAPDB`: commands that work on two databases.

use super::connection::database;
use super::prelude::*;
use crate::keyspace::DatabaseWriter;

/// The first format version that has the records of these commands.
const MIN_FORMAT: u32 = 2;

pub fn move_key(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    if context.state.cluster.is_some() {
        return Err(errors::MOVE_IN_CLUSTER);
    }
    let key = &args[0];
    let to = database(context.state, &args[1])?;
    if to == context.session.db {
        return Err(errors::SAME_OBJECT);
    }
    let can_move = context.get(key).is_some() && context.guard.get(to, key).is_none();
    if can_move {
        context.require_replica_format(MIN_FORMAT)?;
        context.writer().move_to(key, to);
    }
    replies.integer(can_move);
    Ok(())
}

pub fn swap(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    if context.state.cluster.is_some() {
        return Err(errors::SWAPDB_IN_CLUSTER);
    }
    for (argument, error) in args.iter().zip([errors::BAD_FIRST_DB, errors::BAD_SECOND_DB]) {
        parse_integer(argument).and_then(|index| i32::try_from(index).ok()).ok_or(error)?;
    }
    let (first, second) = (database(context.state, &args[0])?, database(context.state, &args[1])?);
    if first != second {
        context.require_replica_format(MIN_FORMAT)?;
        DatabaseWriter::new(context.guard, first).swap_with(second);
    }
    replies.ok();
    Ok(())
}
