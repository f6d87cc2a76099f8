//! Watches a running script: lets other clients go on when it gets long, and decides when it must
//! end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::command::context::{Caller, Context};
use crate::command::errors::{self, Error, Result};
use crate::command::session::EarlierScripts;
use crate::keyspace::LongHold;
use crate::state::{Client, ClientState, LongScript, LongScripts};

/// After this time a script counts as long work, and other clients can see and end it.
const LONG_AFTER: Duration = Duration::from_millis(10);
const CHECK_INTERVAL: Duration = Duration::from_millis(1);

/// It borrows nothing, because Lua's interrupt callback calls it.
pub struct Watchdog {
    started: Instant,
    next_check: Instant,
    time_limit: Duration,
    write_time_limit: Duration,
    busy_after: Option<Duration>,
    earlier: EarlierScripts,
    has_written: bool,
    /// Why the script must end. Once set it stays, so that `pcall` gains nothing.
    ending: Option<Error>,
    client: Arc<Client>,
    long_scripts: Arc<LongScripts>,
    registration: Option<LongScript>,
    hold: LongHold,
    hand_off_thread: fn(),
}

impl Watchdog {
    pub fn new(context: &Context<'_, '_>) -> Self {
        let config = context.state.config();
        let now = Instant::now();
        Self {
            started: now,
            next_check: now,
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
            client: context.session.client.clone(),
            long_scripts: context.state.long_scripts.clone(),
            registration: None,
            hold: context.guard.prepare_long_hold(),
            hand_off_thread: context.session.hand_off_thread,
        }
    }

    /// Starts the time anew, so that passing many arguments takes none of it.
    pub fn start(&mut self) {
        self.started = Instant::now();
        self.next_check = self.started + CHECK_INTERVAL;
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
            time: self.earlier.time + self.started.elapsed(),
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
    pub fn check(&mut self) -> Result {
        let now = Instant::now();
        if now >= self.next_check && self.ending.is_none() {
            self.next_check = now + CHECK_INTERVAL;
            self.ending = self.review(now - self.started).err();
        }
        self.ending().map_or(Ok(()), Err)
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
    fn review(&mut self, elapsed: Duration) -> Result {
        if elapsed < LONG_AFTER {
            return self.check_time_limit(elapsed);
        }
        let script = self.registration.get_or_insert_with(|| {
            let script = self.long_scripts.register(self.has_written);
            self.hold.begin();
            (self.hand_off_thread)();
            script
        });
        let is_busy = self.busy_after.is_some_and(|time| self.earlier.time + elapsed > time);
        script.status.is_busy.store(is_busy, Relaxed);
        // A script that has written outlives its client, since ending it would break its atomicity.
        let is_orphan = !self.has_written && self.client.state() == ClientState::Closing;
        let is_abandoned = is_orphan || script.must_stop();
        // A kill comes before the time limit, because `SCRIPT KILL` has already answered OK.
        if self.is_killed() || (self.earlier.was_killed && !self.has_written) {
            return Err(errors::SCRIPT_KILLED);
        }
        self.check_time_limit(elapsed)?;
        if is_abandoned { Err(errors::SCRIPT_ABANDONED) } else { Ok(()) }
    }
}
