//! Opening and dropping transactions, and watches. Queueing and `EXEC` are part of dispatch.

use super::prelude::*;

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
    let held = context.session.memory();
    let watch = context.session.watch.get_or_insert_default();
    // A watch is some forty times the size of the argument that asks for it.
    if held + args.iter().map(crate::keyspace::Watch::cost).sum::<usize>()
        > context.shared.clients.memory_limit()
    {
        return Err(errors::TOO_MANY_WATCHES);
    }
    args.iter().for_each(|key| watch.add(context.keys, context.session.db, key));
    replies.ok();
    Ok(())
}

pub fn unwatch(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    context.session.watch = None;
    replies.ok();
    Ok(())
}
