//! Group commit: one connection flushes the log, for all that are waiting.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use super::workers::yield_to_others;
use crate::persist::{Log, LogFailure};

pub struct GroupCommit {
    log: Arc<Log>,
    flushing: AtomicBool,
    flushed: Notify,
}

/// The right to flush. It is given up however the flush ends.
struct FlushPermit(Arc<GroupCommit>);

impl FlushPermit {
    fn flush(self) -> Result<(), LogFailure> {
        self.0.log.flush()
    }
}

impl Drop for FlushPermit {
    fn drop(&mut self) {
        self.0.flushing.store(false, SeqCst);
        self.0.flushed.notify_waiters();
    }
}

impl GroupCommit {
    pub fn new(log: Arc<Log>) -> Arc<Self> {
        Arc::new(Self { log, flushing: false.into(), flushed: Notify::new() })
    }

    /// Waits until the log has committed everything before `lsn`.
    pub async fn commit(self: &Arc<Self>, lsn: u64) -> Result<(), LogFailure> {
        let log = &self.log;
        if !log.is_committed(lsn) {
            // Yielding lets the thread's other ready connections append their records first, so
            // that all of them share one write.
            yield_to_others().await;
        }
        while !log.is_committed(lsn) {
            let flushed = self.flushed.notified();
            if self.flushing.swap(true, SeqCst) {
                flushed.await;
                continue;
            }
            let permit = FlushPermit(self.clone());
            if log.flush_may_wait() {
                spawn_blocking(|| permit.flush()).await.expect("a flush does not panic")?;
            } else {
                permit.flush()?;
            }
        }
        Ok(())
    }
}
