//! Calls a handler, in the same way for a client, a transaction and a script.

use super::context::{Caller, Context};
use super::definition::{Command, Handler};
use super::errors::HELD_UP;
use super::flags::{DELETE, NO_TOUCH, READ, SCRIPT, WRITE};
use super::gate::Admitted;
use super::monitor::show_to_monitors;
use super::session::HeldUp;
use super::shortage::explain_shortage;
use crate::resp::{Args, Replies, Requests};

/// A larger request takes more than a few milliseconds.
pub const MAX_QUICK_BYTES: usize = 4 << 20;
/// Commands that work on no keys, such as `COMMAND DOCS`, spend far longer on each argument.
const MAX_QUICK_NAMES: usize = 256;

/// Calls the handler of one command, or of one batch.
#[inline(always)]
pub fn call(
    context: &mut Context<'_, '_>,
    admitted: Admitted,
    requests: Requests<'_>,
    replies: &mut Replies,
) {
    let command = admitted.command();
    if is_long(command, requests) {
        if context.admit_long_work().is_err() {
            return context.session.held_up = Some(HeldUp::MaybeLong);
        }
        context.begin_long_work();
    }
    if !context.session.attempts.was_shown_to_monitors || context.caller != Caller::Client {
        show_to_monitors(
            &context.state.monitors,
            context.session,
            context.caller,
            command,
            requests,
        );
    }
    // On a replica the handler does this, for the adds that it does not refuse.
    if command.has(WRITE) && !context.state.role.is_replica() {
        context.guard.note_own_write();
    }
    let start = replies.unsent().len();
    match command.handler {
        Handler::Batched(function) => {
            let scattered =
                command.scattered_handler.filter(|_| !context.buffers.key_hashes.is_empty());
            scattered.unwrap_or(function)(context, requests, replies);
        }
        Handler::Plain(function) => {
            context.session.last_command = Some(command.name);
            let (hits, misses) = look_up_keys(context, command, requests.get(0));
            let outcome =
                function(context, requests.get(0).skip(command.name_argument_count()), replies);
            if command.has(READ) && outcome != Err(HELD_UP) {
                context.session.traffic.count_lookups(hits, misses);
            }
            match outcome {
                Ok(()) if context.buffers.continuation.is_some() => return,
                Ok(()) => {}
                Err(error) if error == HELD_UP => return context.session.retry_later(),
                Err(error) => {
                    let key = command.keys(requests.get(0)).next().unwrap_or_default();
                    replies.error(&explain_shortage(context, key, error).0);
                }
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

/// Resets the idle time of the command's keys, and returns how many exist and how many do not. Adds
/// and checks do both themselves, to save a lookup.
fn look_up_keys(context: &Context<'_, '_>, command: &Command, args: Args<'_>) -> (usize, usize) {
    if !command.has(READ | WRITE) || command.has(DELETE) {
        return (0, 0);
    }
    let clock = context.access_clock().filter(|_| !command.has(NO_TOUCH));
    let mut hits = 0;
    for entry in command.keys(args).filter_map(|key| context.get(key)) {
        hits += 1;
        if let Some(clock) = clock {
            clock.renew(&entry.usage.last_access);
        }
    }
    (hits, command.keys(args).len() - hits)
}

#[inline(always)]
fn is_long(command: &Command, requests: Requests<'_>) -> bool {
    requests.extent() > MAX_QUICK_BYTES
        || (!command.has(READ | WRITE | SCRIPT) && requests.get(0).len() > MAX_QUICK_NAMES)
}
