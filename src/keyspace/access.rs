//! When each key was last used, for `OBJECT IDLETIME`.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::clock::Clock;

/// Counts the seconds since the start. A background job advances it, since reading the system's
/// clock would be a large part of a check's cost.
pub struct AccessClock {
    clock: Clock,
    start: Instant,
    seconds: AtomicU32,
}

/// A time of the [`AccessClock`], which can be updated under a shard's read lock.
pub struct LastAccess(AtomicU32);

impl AccessClock {
    pub(super) fn new(clock: Clock) -> Self {
        Self { start: clock.instant(), clock, seconds: 0.into() }
    }

    pub fn tick(&self) {
        self.seconds.store((self.clock.instant() - self.start).as_secs() as u32, Relaxed);
    }

    pub(super) fn now(&self) -> LastAccess {
        LastAccess(self.seconds.load(Relaxed).into())
    }

    #[inline]
    pub fn renew(&self, last_access: &LastAccess) {
        last_access.0.store(self.seconds.load(Relaxed), Relaxed);
    }

    pub fn seconds_since(&self, last_access: &LastAccess) -> u32 {
        self.seconds.load(Relaxed).saturating_sub(last_access.0.load(Relaxed))
    }
}

impl Clone for LastAccess {
    fn clone(&self) -> Self {
        Self(self.0.load(Relaxed).into())
    }
}
