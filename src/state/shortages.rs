//! The commands that were refused for lack of memory, on their way to the server log.
//!
//! A full server may refuse millions a second, and under a lock, so a background job reports the
//! first of them, and how many there were.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const REPORT_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Shortages(Mutex<Unreported>);

#[derive(Default)]
struct Unreported {
    first: Option<String>,
    count: u64,
    last_report: Option<Instant>,
}

impl Shortages {
    pub fn note(&self, describe: impl FnOnce() -> String) {
        let mut unreported = self.0.lock();
        unreported.first.get_or_insert_with(describe);
        unreported.count += 1;
    }

    /// Returns a line for the server log, if one is due.
    pub fn take_report(&self, now: Instant) -> Option<String> {
        let mut unreported = self.0.lock();
        let is_due = unreported.last_report.is_none_or(|last| now - last >= REPORT_PAUSE);
        let first = unreported.first.take_if(|_| is_due)?;
        unreported.last_report = Some(now);
        Some(match std::mem::take(&mut unreported.count) - 1 {
            0 => format!("out of memory for {first}"),
            others => format!("out of memory for {first}; {others} more refusals followed"),
        })
    }
}
