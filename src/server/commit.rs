//! Group commit: one connection flushes the log, for all that are waiting.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Notify;
use tokio::task::{spawn_blocking, yield_now};

use super::Server;
use crate::persist::LogFailure;

#[derive(Default)]
pub struct Committer {
    flushing: AtomicBool,
    flushed: Notify,
}

/// The right to flush. It is given up however the flush ends.
struct FlushPermit(Arc<Server>);

impl FlushPermit {
    fn flush(self) -> Result<(), LogFailure> {
        self.0.shared.store.log.flush()
    }
}

impl Drop for FlushPermit {
    fn drop(&mut self) {
        self.0.committer.flushing.store(false, SeqCst);
        self.0.committer.flushed.notify_waiters();
    }
}

/// Waits until the log has acknowledged everything before `position`.
pub async fn commit(server: &Arc<Server>, position: u64) -> Result<(), LogFailure> {
    let (log, committer) = (&server.shared.store.log, &server.committer);
    if !log.is_acknowledged(position) {
        // The thread's other ready connections append first, and then share one write.
        yield_now().await;
    }
    while !log.is_acknowledged(position) {
        let flushed = committer.flushed.notified();
        if committer.flushing.swap(true, SeqCst) {
            flushed.await;
            continue;
        }
        let permit = FlushPermit(server.clone());
        if log.flush_may_wait() {
            spawn_blocking(|| permit.flush()).await.expect("a flush does not panic")?;
        } else {
            permit.flush()?;
        }
    }
    Ok(())
}
