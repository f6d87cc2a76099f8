//! The scripts that have been running for long enough to matter to other clients.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Once the server is asked to stop, scripts that have not written get this long, all together.
const READERS_GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct LongScripts {
    running: Mutex<Vec<Arc<Status>>>,
    /// The length of `running`, which the gate reads for every `PING`.
    count: AtomicUsize,
    /// When the server was asked to stop, and how long scripts that have written may go on.
    stopping: Mutex<Option<(Instant, Duration)>>,
}

/// What other clients know of a long script.
#[derive(Default)]
pub struct Status {
    pub has_written: AtomicBool,
    /// `SCRIPT KILL` asks it to end.
    pub is_killed: AtomicBool,
    /// It has passed `busy-reply-threshold`.
    pub is_busy: AtomicBool,
}

/// Lists a script until it is dropped.
pub struct LongScript {
    scripts: Arc<LongScripts>,
    pub status: Arc<Status>,
}

pub enum KillError {
    NoneRunning,
    HasWritten,
}

impl LongScripts {
    pub fn register(self: &Arc<Self>, has_written: bool) -> LongScript {
        let status = Arc::new(Status { has_written: has_written.into(), ..Status::default() });
        let mut running = self.running.lock();
        running.push(status.clone());
        self.count.store(running.len(), Relaxed);
        LongScript { scripts: self.clone(), status }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    /// Whether clients that would wait for a script get `BUSY` instead.
    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.is_empty() && self.running.lock().iter().any(|status| status.is_busy.load(Relaxed))
    }

    /// Asks all long scripts that have not written to end.
    pub fn kill(&self) -> Result<(), KillError> {
        let running = self.running.lock();
        let unwritten = running.iter().filter(|status| !status.has_written.load(Relaxed));
        match unwritten.map(|status| status.is_killed.store(true, Relaxed)).count() {
            0 if running.is_empty() => Err(KillError::NoneRunning),
            0 => Err(KillError::HasWritten),
            _ => Ok(()),
        }
    }

    /// Ends long scripts soon, and those that have written after `writers_grace`.
    pub fn begin_stop(&self, writers_grace: Duration) {
        let mut stopping = self.stopping.lock();
        *stopping = Some((stopping.map_or_else(Instant::now, |(since, _)| since), writers_grace));
    }

    pub fn cancel_stop(&self) {
        *self.stopping.lock() = None;
    }
}

impl LongScript {
    /// Notes the script's first write. Returns false if `SCRIPT KILL` came first.
    pub fn begin_writing(&self) -> bool {
        let _no_kill = self.scripts.running.lock();
        let may_write = !self.status.is_killed.load(Relaxed);
        self.status.has_written.store(may_write, Relaxed);
        may_write
    }

    /// Whether the server is stopping, and the script's time of grace is over.
    pub fn must_stop(&self) -> bool {
        self.scripts.stopping.lock().is_some_and(|(since, writers_grace)| {
            let has_written = self.status.has_written.load(Relaxed);
            since.elapsed()
                >= if has_written { writers_grace } else { writers_grace.min(READERS_GRACE) }
        })
    }
}

impl Drop for LongScript {
    fn drop(&mut self) {
        let mut running = self.scripts.running.lock();
        running.retain(|status| !Arc::ptr_eq(status, &self.status));
        self.scripts.count.store(running.len(), Relaxed);
    }
}
