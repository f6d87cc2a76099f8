//! Why writes are refused or paused.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LogFailure {
    /// The disk is full. The records are kept, and writing them is retried.
    #[error("the log cannot be written: {0}")]
    DiskFull(Arc<str>),
    /// The rest of the disk is kept for deletes. Only `Log::failure_for_growth` returns this.
    #[error("the disk is nearly full; free some space, or delete filters")]
    NearlyFull,
    /// A unit is too large for the disk, so the segment is abandoned. Writes wait until a snapshot
    /// has taken its place.
    #[error("the log has no room for a large change, which waits for a snapshot")]
    AwaitsSnapshot,
    /// A write or sync failed, so the segment's contents are unknown. A successful snapshot clears
    /// this. The fields are what went wrong, and why.
    #[error("the log {0}: {1}")]
    Broken(&'static str, Arc<str>),
    /// A snapshot failed while there was no healthy log. A successful snapshot clears this.
    #[error("a snapshot cannot be written: {0}")]
    SnapshotFailed(Arc<str>),
}

impl LogFailure {
    pub(super) fn sync_failed(cause: impl ToString) -> Self {
        Self::Broken("could not be synced", cause.to_string().into())
    }

    pub(super) fn from_write_error(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::DiskFull(error.to_string().into())
            }
            _ => Self::Broken("cannot be written", error.to_string().into()),
        }
    }
}

#[derive(Default)]
pub struct CurrentFailure {
    failure: Mutex<Option<LogFailure>>,
    /// Lets commands skip the lock on `failure` while there is none.
    is_set: AtomicBool,
}

impl CurrentFailure {
    #[inline]
    pub fn get(&self) -> Option<LogFailure> {
        if self.is_set.load(Acquire) { self.failure.lock().clone() } else { None }
    }

    /// Starts to refuse or pause writes, and returns `failure`. It does not replace an earlier
    /// failure that only a snapshot can clear, except that a pause can become a refusal.
    pub fn set(&self, failure: LogFailure) -> LogFailure {
        let mut current = self.failure.lock();
        match (&*current, &failure) {
            (None, LogFailure::AwaitsSnapshot) => tracing::warn!("pausing writes: {failure}"),
            (None, _)
            | (
                Some(LogFailure::AwaitsSnapshot),
                LogFailure::Broken(..) | LogFailure::SnapshotFailed(_),
            ) => tracing::error!("refusing writes: {failure}"),
            (Some(LogFailure::DiskFull(_)), _) => {}
            (Some(_), _) => return failure,
        }
        *current = Some(failure.clone());
        self.is_set.store(true, Release);
        failure
    }

    pub fn clear_if(&self, is_resolved: impl FnOnce(&mut LogFailure) -> bool) {
        let mut current = self.failure.lock();
        if current.take_if(is_resolved).is_some() {
            tracing::info!("accepting writes again");
            self.is_set.store(false, Release);
        }
    }
}
