//! The wall clock, which tests can replace with a manual one.

use std::time::{Duration, Instant, SystemTime};

use nix::time::ClockId;

#[cfg(target_os = "linux")]
const UPTIME: ClockId = ClockId::CLOCK_BOOTTIME;
#[cfg(not(target_os = "linux"))]
const UPTIME: ClockId = ClockId::CLOCK_MONOTONIC;

#[derive(Clone, Default)]
pub enum Clock {
    #[default]
    System,
    #[cfg(any(test, feature = "internals"))]
    Manual(std::sync::Arc<std::sync::atomic::AtomicU64>),
}

impl Clock {
    /// Milliseconds since 1970.
    pub fn now(&self) -> u64 {
        match self {
            Self::System => {
                SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
            }
            #[cfg(any(test, feature = "internals"))]
            Self::Manual(now) => now.load(std::sync::atomic::Ordering::Relaxed),
        }
    }

    /// The time for measuring durations. Unlike the time of day, the system never sets it back.
    #[inline]
    pub fn instant(&self) -> Instant {
        match self {
            Self::System => Instant::now(),
            #[cfg(any(test, feature = "internals"))]
            Self::Manual(_) => {
                static ORIGIN: std::sync::LazyLock<Instant> =
                    std::sync::LazyLock::new(Instant::now);
                *ORIGIN + Duration::from_millis(self.now())
            }
        }
    }

    /// The time for deadlines that other machines rely on. Unlike [`Self::instant`], it goes on
    /// while the machine is suspended.
    #[inline]
    pub fn uptime(&self) -> Duration {
        match self {
            Self::System => UPTIME.now().expect("the system has this clock").into(),
            #[cfg(any(test, feature = "internals"))]
            Self::Manual(_) => Duration::from_millis(self.now()),
        }
    }

    #[cfg(any(test, feature = "internals"))]
    pub fn manual() -> Self {
        Self::Manual(std::sync::Arc::new(1_800_000_000_000.into()))
    }

    #[cfg(any(test, feature = "internals"))]
    pub fn advance(&self, milliseconds: u64) {
        self.set(self.now() + milliseconds);
    }

    #[cfg(any(test, feature = "internals"))]
    pub fn set(&self, time: u64) {
        let Self::Manual(now) = self else { panic!("the system's clock cannot be set") };
        now.store(time, std::sync::atomic::Ordering::Relaxed);
    }
}
