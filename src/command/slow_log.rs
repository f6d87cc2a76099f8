//! Which requests go into the slow log, and how they are shortened for it.

use std::time::Duration;

use super::arguments::redacted;
use super::definition::{Command, Handler};
use super::errors::truncated_text;
use crate::resp::{Args, Requests};
use crate::state::{Client, SlowLog};

// As in Redis.
const MAX_ARGUMENTS: usize = 32;
const MAX_ARGUMENT_BYTES: usize = 128;

/// Logs each request whose share of `elapsed` reaches the threshold. Requests that were timed
/// together share the time in proportion to their numbers of arguments. `EXEC` is skipped, because
/// its commands are timed individually.
pub fn log_if_slow(
    slow_log: &SlowLog,
    client: &Client,
    command: &Command,
    requests: Requests<'_>,
    elapsed: Duration,
) {
    let threshold = u128::from(slow_log.threshold());
    let elapsed = elapsed.as_micros();
    if elapsed < threshold || matches!(command.handler, Handler::Exec) {
        return;
    }
    let total_arguments: usize = requests.iter().map(Args::len).sum();
    for args in requests.iter() {
        let share = elapsed * args.len() as u128 / total_arguments as u128;
        if share >= threshold {
            let name = truncated_text(client.labels.lock().name.as_bytes()).into();
            slow_log.add(client, name, truncated_arguments(command, args), share as u64);
        }
    }
}

fn truncated_arguments(command: &Command, args: Args<'_>) -> Vec<Vec<u8>> {
    let shorten = |argument: &[u8]| match argument.split_at_checked(MAX_ARGUMENT_BYTES) {
        Some((start, rest @ [_, ..])) => {
            [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
        }
        _ => argument.to_vec(),
    };
    let mut arguments = Vec::from_iter(redacted(command, args).take(MAX_ARGUMENTS).map(shorten));
    if let Some(rest @ 1..) = args.len().checked_sub(MAX_ARGUMENTS) {
        arguments[MAX_ARGUMENTS - 1] = format!("... ({} more arguments)", rest + 1).into();
    }
    arguments
}
