//! `SUBSCRIBE`, `UNSUBSCRIBE` and `PUBLISH`.

use super::prelude::*;
use crate::command::Session;
use crate::state::Subscriptions;

pub fn subscribe(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    if !context.session.try_charge(args.iter().map(Subscriptions::cost).sum(), context.state) {
        return Err(errors::TOO_MANY_CHANNELS);
    }
    for channel in args.iter() {
        context.state.channels.subscribe(
            &context.session.client,
            &mut context.session.subscriptions,
            channel,
        );
        confirm("subscribe", Some(channel), context.session, replies);
    }
    Ok(())
}

pub fn unsubscribe(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let all = if args.is_empty() { context.session.subscriptions.names() } else { Vec::new() };
    if args.is_empty() && all.is_empty() {
        confirm("unsubscribe", None, context.session, replies);
    }
    for channel in args.iter().chain(all.iter().map(Vec::as_slice)) {
        context.state.channels.unsubscribe(
            &context.session.client,
            &mut context.session.subscriptions,
            channel,
        );
        // Deliver queued messages first. After the confirmation, the client would mistake one for
        // the next command's reply.
        context.session.deliver_pushes(replies);
        confirm("unsubscribe", Some(channel), context.session, replies);
    }
    Ok(())
}

pub fn publish(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    replies.integer(context.state.channels.publish(&args[0], &args[1]));
    Ok(())
}

/// Writes the confirmation of a subscribe or unsubscribe, with the client's number of
/// subscriptions.
fn confirm(kind: &str, channel: Option<&[u8]>, session: &Session, replies: &mut Replies) {
    replies.push_header(3);
    replies.bulk(kind);
    match channel {
        Some(channel) => replies.bulk(channel),
        None => replies.null(),
    }
    replies.integer(session.subscriptions.len());
}
