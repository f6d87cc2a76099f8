//! Calls a handler, in the same way for a client, a transaction and a script.

use super::context::Context;
use super::definition::Handler;
use super::flags::WRITE;
use super::gate::Admitted;
use super::monitor::show_to_monitors;
use super::shortage::explain_shortage;
use crate::resp::{Replies, Requests};

/// Calls the handler of one command, or of one batch.
#[inline(always)]
pub fn call(
    context: &mut Context<'_, '_>,
    admitted: Admitted,
    requests: Requests<'_>,
    replies: &mut Replies,
) {
    let command = admitted.command();
    show_to_monitors(&context.state.monitors, context.session, context.caller, command, requests);
    let start = replies.unsent().len();
    match command.handler {
        Handler::Batched(function) => function(context, requests, replies),
        Handler::Plain(function) => {
            context.session.last_command = Some(command.name);
            if let Err(error) =
                function(context, requests.get(0).skip(command.name_argument_count()), replies)
            {
                let key = command.keys(requests.get(0)).next().unwrap_or_default();
                replies.error(&explain_shortage(context, key, error).0);
            }
        }
        Handler::Exec | Handler::None => unreachable!(
            "the dispatcher runs EXEC itself, and a command's arity demands its subcommand"
        ),
    }
    if command.has(WRITE) {
        context.session.note_write(context.state);
        context.mark_uncommitted(start..replies.unsent().len(), requests.len());
    }
}
