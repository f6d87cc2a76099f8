//! `MULTI`, `DISCARD`, `WATCH` and `UNWATCH`. Queueing and `EXEC` are in `dispatch`.

use super::prelude::*;
use crate::keyspace::Watch;

pub fn multi(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    if context.session.transaction.is_some() {
        return Err(errors::NESTED_MULTI);
    }
    context.session.transaction = Some(Default::default());
    replies.ok();
    Ok(())
}

pub fn discard(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    context.session.transaction.take().ok_or(errors::DISCARD_WITHOUT_MULTI)?;
    unwatch(context, args, replies)
}

pub fn watch(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    if context.session.transaction.is_some() {
        return Err(errors::WATCH_IN_MULTI);
    }
    // Charge first, because a watch takes about forty times the memory of the argument that asks
    // for it.
    if !context.session.try_charge(args.iter().map(Watch::cost).sum(), context.state) {
        return Err(errors::TOO_MANY_WATCHES);
    }
    let watch = context.session.watch.get_or_insert_default();
    args.iter().for_each(|key| watch.add(context.guard, context.session.db, key));
    replies.ok();
    Ok(())
}

pub fn unwatch(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    context.session.watch = None;
    replies.ok();
    Ok(())
}
