//! Watches a running script: lets other clients go on when it gets long, and decides when it must
//! end.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sys::time::TimeSpec;
use nix::time::ClockId;

use crate::command::context::{Caller, Context};
use crate::command::errors::{self, Error, Result};
use crate::command::session::EarlierScripts;
use crate::config::Config;
use crate::state::{ClientState, LongScript};

/// After this time a script counts as long work, and other clients can see and end it.
const LONG_AFTER: Duration = Duration::from_millis(10);

/// A clock that moves only every few milliseconds, and is several times cheaper to read.
#[cfg(target_os = "linux")]
const COARSE_CLOCK: ClockId = ClockId::CLOCK_MONOTONIC_COARSE;
#[cfg(not(target_os = "linux"))]
const COARSE_CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;

pub struct Watchdog {
    started: Option<Instant>,
    /// The coarse clock's reading at the last review.
    reviewed_at: Option<TimeSpec>,
    time_limit: Duration,
    write_time_limit: Duration,
    busy_after: Option<Duration>,
    earlier: EarlierScripts,
    has_written: bool,
    /// Why the script must end. Once set it stays, so that `pcall` gains nothing.
    ending: Option<Error>,
    registration: Option<LongScript>,
}

impl Watchdog {
    pub fn new(context: &Context<'_, '_>, config: &Config) -> Self {
        Self {
            started: None,
            reviewed_at: None,
            time_limit: Duration::from_millis(config.lua_time_limit),
            write_time_limit: Duration::from_millis(config.lua_write_time_limit),
            busy_after: Some(Duration::from_millis(config.busy_reply_threshold))
                .filter(|time| !time.is_zero()),
            earlier: match context.caller {
                Caller::Transaction => context.session.earlier_scripts,
                _ => EarlierScripts::default(),
            },
            has_written: false,
            ending: None,
            registration: None,
        }
    }

    /// Starts the time. Call after passing the arguments, so that they take none of it.
    pub fn start(&mut self) {
        self.started = Some(Instant::now());
        self.reviewed_at = COARSE_CLOCK.now().ok();
    }

    /// Waiting for other clients takes none of the script's time.
    pub fn pause_during(&mut self, wait: impl FnOnce()) {
        let before = Instant::now();
        wait();
        self.started = self.started.map(|started| started + before.elapsed());
    }

    pub fn has_written(&self) -> bool {
        self.has_written
    }

    pub fn is_long(&self) -> bool {
        self.registration.is_some()
    }

    /// What the next script of the transaction inherits.
    pub fn for_next_script(&self) -> EarlierScripts {
        EarlierScripts {
            time: self.earlier.time + self.elapsed(),
            was_killed: self.earlier.was_killed || self.is_killed(),
        }
    }

    pub fn ending(&self) -> Option<Error> {
        self.ending.clone()
    }

    /// Makes the script end with `error`, unless it is ending already.
    pub fn end(&mut self, error: Error) -> Error {
        self.ending.get_or_insert(error).clone()
    }

    /// Call before each write.
    pub fn begin_write(&mut self) -> Result {
        if !self.has_written
            && self.registration.as_ref().is_some_and(|script| !script.begin_writing())
        {
            return Err(self.end(errors::SCRIPT_KILLED));
        }
        self.has_written = true;
        Ok(())
    }

    /// Fails if the script must end. Call it often.
    #[inline]
    pub fn check(&mut self, context: &mut Context<'_, '_>) -> Result {
        let now = COARSE_CLOCK.now().ok();
        if (now != self.reviewed_at || now.is_none()) && self.ending.is_none() {
            self.reviewed_at = now;
            self.ending = self.review(context).err();
        }
        self.ending().map_or(Ok(()), Err)
    }

    fn elapsed(&self) -> Duration {
        self.started.map_or(Duration::ZERO, |started| started.elapsed())
    }

    fn is_killed(&self) -> bool {
        self.registration.as_ref().is_some_and(|script| script.status.is_killed.load(Relaxed))
    }

    fn check_time_limit(&self, elapsed: Duration) -> Result {
        let (limit, error) = if self.has_written && self.write_time_limit > self.time_limit {
            (self.write_time_limit, errors::WRITING_SCRIPT_TIMED_OUT)
        } else {
            (self.time_limit, errors::SCRIPT_TIMED_OUT)
        };
        if elapsed > limit { Err(error) } else { Ok(()) }
    }

    #[cold]
    fn review(&mut self, context: &mut Context<'_, '_>) -> Result {
        let elapsed = self.elapsed();
        if elapsed < LONG_AFTER {
            return self.check_time_limit(elapsed);
        }
        let script = self.registration.get_or_insert_with(|| {
            let script = context.state.long_scripts.register(self.has_written);
            context.guard.hold_long();
            (context.session.hand_off_thread)();
            script
        });
        let is_busy = self.busy_after.is_some_and(|time| self.earlier.time + elapsed > time);
        script.status.is_busy.store(is_busy, Relaxed);
        // A script that has written outlives its client, since ending it would break its atomicity.
        let is_orphan = !self.has_written && context.session.client.state() == ClientState::Closing;
        let is_abandoned = is_orphan || script.must_stop();
        // A kill comes before the time limit, because `SCRIPT KILL` has already answered OK.
        if self.is_killed() || (self.earlier.was_killed && !self.has_written) {
            return Err(errors::SCRIPT_KILLED);
        }
        self.check_time_limit(elapsed)?;
        if is_abandoned { Err(errors::SCRIPT_ABANDONED) } else { Ok(()) }
    }
}
