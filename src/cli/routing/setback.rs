//! The errors that pass with time in a cluster, and how long they are waited out.

use std::time::{Duration, Instant};

use crate::cli::remote_error::RemoteError;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// After this long, the user is told why nothing happens.
const QUIET_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Setback {
    /// The request has had no effect.
    Refused,
    /// If the request was a write, it may or may not have taken effect.
    InDoubt,
}

impl Setback {
    /// Returns `None` for an error that a later attempt would get too.
    pub fn of(error: &RemoteError) -> Option<Self> {
        // `ASK` is not followed, but waited out. A Redis that is importing a slot answers 0 for the
        // keys that have not arrived.
        let refusals = ["MOVED ", "ASK ", "TRYAGAIN", "CLUSTERDOWN", "LOADING", "READONLY"];
        match error {
            RemoteError::Unusable { .. } => Some(Self::InDoubt),
            _ if error.reply_starts_with("UNCONFIRMED") => Some(Self::InDoubt),
            _ => refusals.iter().any(|code| error.reply_starts_with(code)).then_some(Self::Refused),
        }
    }
}

/// The time that is left for one request. It counts from the first setback.
pub struct Patience {
    limit: Duration,
    start: Option<Instant>,
    pause: Duration,
    has_told_user: bool,
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self { limit, start: None, pause: Duration::ZERO, has_told_user: false }
    }

    /// Pauses before the next attempt, or fails if the time is up.
    pub fn wait(&mut self, cause: &RemoteError) -> Result<(), RemoteError> {
        let waited = self.start.get_or_insert_with(Instant::now).elapsed();
        if waited >= self.limit {
            let seconds = self.limit.as_secs();
            let cause = format!("after {seconds} s (see --timeout), still {cause}");
            return Err(RemoteError::Unusable { server: "the cluster".into(), cause });
        }
        if waited >= QUIET_TIME && !std::mem::replace(&mut self.has_told_user, true) {
            eprintln!("Waiting for the cluster: {cause}");
        }
        std::thread::sleep(self.pause);
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        Ok(())
    }
}
