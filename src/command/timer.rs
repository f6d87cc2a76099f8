//! Times commands for the statistics and the slow log.
//!
//! Reading the clock costs as much as a check, so consecutive requests of the same add or check
//! command are timed together.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::definition::Command;
use super::slow_log::log_if_slow;
use crate::resp::{Replies, Requests};
use crate::state::{Client, ServerState};

pub struct CommandTimer<'a> {
    state: &'a ServerState,
    requests: Requests<'a>,
    current: Option<Measurement>,
}

impl<'a> CommandTimer<'a> {
    pub fn new(state: &'a ServerState, requests: Requests<'a>) -> Self {
        Self { state, requests, current: None }
    }

    /// Starts to time the requests at these indexes, which are about to run. This extends the
    /// current measurement if that is of the same add or check command, and otherwise stops it
    /// first.
    #[inline]
    pub fn start(
        &mut self,
        command: &'static Command,
        requests: Range<usize>,
        client: &Client,
        replies: &mut Replies,
    ) {
        match &mut self.current {
            Some(current) if std::ptr::eq(current.command, command) && command.is_batched() => {
                current.requests.end = requests.end;
            }
            _ => {
                let started = self.stop(client, replies).unwrap_or_else(Instant::now);
                self.current = Some(Measurement { command, requests, started });
            }
        }
    }

    /// Takes back the last `count` requests of the current measurement, which have not run.
    pub fn cancel(&mut self, count: usize) {
        self.current.iter_mut().for_each(|current| current.requests.end -= count);
    }

    /// Counts the last `count` requests of the current measurement as rejected instead of run, and
    /// stops the measurement.
    pub fn reject(&mut self, count: usize, client: &Client, replies: &mut Replies) {
        let Some(current) = &mut self.current else { return };
        current.requests.end -= count;
        (0..count).for_each(|_| self.state.stats.count_rejected(current.command.name));
        self.stop(client, replies);
    }

    /// Records the current measurement, and counts the errors written to `replies` since the last
    /// stop as its failed calls. Returns the time if it read the clock, so that the next
    /// measurement can reuse the reading.
    pub fn stop(&mut self, client: &Client, replies: &mut Replies) -> Option<Instant> {
        let errors = if replies.has_errors() {
            self.state.stats.count_errors(replies.take_errors())
        } else {
            0
        };
        let Measurement { command, requests, started } =
            self.current.take().filter(|current| !current.requests.is_empty())?;
        let now = Instant::now();
        let calls = requests.len() as u64;
        self.state.stats.count(command.name, calls, errors.min(calls), now - started);
        log_if_slow(
            &self.state.slow_log,
            client,
            command,
            self.requests.slice(requests),
            now - started,
        );
        Some(now)
    }
}

/// Consecutive requests of one command that are being timed together.
struct Measurement {
    command: &'static Command,
    /// Indexes into the timer's requests.
    requests: Range<usize>,
    started: Instant,
}

/// Tells when a series of commands has run for long, although each may be quick.
#[derive(Default)]
pub struct TimeSlice {
    started: Option<Instant>,
}

impl TimeSlice {
    const LENGTH: Duration = Duration::from_millis(5);

    /// Starts the slice at the first call.
    pub fn is_over(&mut self, state: &ServerState) -> bool {
        let now = state.clock().instant();
        now.saturating_duration_since(*self.started.get_or_insert(now)) > Self::LENGTH
    }
}
