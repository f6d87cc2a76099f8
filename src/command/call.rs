//! Calling a handler, which is the same for a client, a transaction and a script.

use super::context::Context;
use super::flags::WRITE;
use super::handlers::bloom::items;
use super::monitor::show_to_monitors;
use super::spec::{Command, Handler};
use crate::resp::{Replies, Requests};

/// Calls the handler of one command, or of one batch.
#[inline]
pub fn call(
    context: &mut Context<'_, '_>,
    command: &'static Command,
    requests: Requests<'_>,
    replies: &mut Replies,
) {
    show_to_monitors(&context.shared.monitors, context.session, context.caller, command, requests);
    let Handler::Plain(function) = command.handler else {
        return items::run(context, command, requests, replies);
    };
    context.session.last_command = Some(command.name);
    let start = replies.unsent().len();
    if let Err(error) = function(context, requests.get(0).skip(command.name_words()), replies) {
        replies.error(&error.0);
    }
    if command.has(WRITE) {
        context.mark_uncommitted(start..replies.unsent().len(), 1);
    }
}
