//! The log: records are buffered under the keys' locks, then written and synced for many
//! connections at once.
//!
//! A position counts the bytes appended since the process started. Locks are taken in the order
//! `synced`, `writer`, `pending`, `backlog`, and only the last two are taken under a shard's lock.

mod backlog;
mod backlog_reader;
mod segment;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use parking_lot::{Mutex, MutexGuard};

pub use backlog_reader::BacklogReader;
pub use segment::Segment;

use super::files::SegmentPosition;
use super::frame::{UnitKind, UnitReader, append_unit};
use crate::config::Fsync;
use crate::keyspace::{Clock, RecordLog};
use backlog::Backlog;

/// Under `everysec`. A little short of a second, since the job that syncs wakes only now and then.
const SYNC_AFTER_MS: u64 = 900;
/// Under `everysec`, a disk this far behind makes writes wait for it.
const OVERDUE_AFTER_MS: u64 = 2_000;
const KEPT_BUFFER_BYTES: usize = 4 << 20;

/// Why writes are refused.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LogFailure {
    /// The disk is full. The records are kept, and writing them is retried.
    #[error("the log cannot be written: {0}")]
    DiskFull(Arc<str>),
    /// The file is given up, since what it holds is unknown. A snapshot mends this.
    #[error("the log {0}: {1}")]
    Broken(&'static str, Arc<str>),
    /// A snapshot mends this too.
    #[error("a snapshot cannot be written: {0}")]
    SnapshotFailed(Arc<str>),
}

impl LogFailure {
    pub(in crate::persist) fn unsynced(cause: impl ToString) -> Self {
        Self::Broken("could not be synced", cause.to_string().into())
    }

    fn of_write(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::DiskFull(error.to_string().into())
            }
            _ => Self::Broken("cannot be written", error.to_string().into()),
        }
    }
}

#[derive(Default)]
struct Pending {
    frames: Vec<u8>,
    end: u64,
}

#[derive(Default)]
struct Writer {
    segment: Option<Segment>,
    unwritten: Vec<u8>,
    written: u64,
    /// Why a spool was dropped. That fails its snapshot, not the clients' writes.
    temporary_error: Option<io::Error>,
}

pub struct Log {
    /// Whether records go to the disk, and whether they go to the backlog.
    recording: AtomicBool,
    feeding: AtomicBool,
    backlog: Mutex<Backlog>,
    policy: AtomicU8,
    pending: Mutex<Pending>,
    writer: Mutex<Writer>,
    /// Held during a sync: the kernel reports a failure to only one of two concurrent ones.
    synced: Mutex<u64>,
    committed: AtomicU64,
    failure: Mutex<Option<LogFailure>>,
    failing: AtomicBool,
    clock: Clock,
    /// The time up to which all writes are on the disk.
    durable_until: AtomicU64,
    /// The size of all segments.
    pub(in crate::persist) disk_bytes: AtomicU64,
    pub(in crate::persist) saving: AtomicBool,
}

impl RecordLog for Log {
    #[inline]
    fn is_recording(&self) -> bool {
        self.recording.load(Relaxed) || self.is_feeding()
    }

    fn append(&self, records: &[u8]) -> u64 {
        let mut pending = self.pending.lock();
        if !records.is_empty() {
            let before = pending.frames.len();
            append_unit(&mut pending.frames, UnitKind::Changes, records);
            if self.is_feeding() {
                self.backlog().push(&pending.frames[before..]);
            }
            if self.recording.load(Relaxed) {
                pending.end += (pending.frames.len() - before) as u64;
            } else {
                pending.frames.truncate(before);
                pending.frames.shrink_to(KEPT_BUFFER_BYTES);
            }
        }
        pending.end
    }
}

impl Log {
    pub fn new(clock: Clock) -> Self {
        Self {
            recording: false.into(),
            feeding: false.into(),
            backlog: Mutex::default(),
            policy: (Fsync::default() as u8).into(),
            pending: Mutex::default(),
            writer: Mutex::default(),
            synced: Mutex::default(),
            committed: 0.into(),
            failure: Mutex::default(),
            failing: false.into(),
            durable_until: clock.now().into(),
            clock,
            disk_bytes: 0.into(),
            saving: false.into(),
        }
    }

    /// Whether everything before `position` is as safe as `appendfsync` asks.
    pub fn is_committed(&self, position: u64) -> bool {
        self.committed.load(Acquire) >= position
    }

    #[inline]
    pub fn failure(&self) -> Option<LogFailure> {
        if self.failing.load(Acquire) { self.failure.lock().clone() } else { None }
    }

    /// Whether [`flush`](Self::flush) may have to wait for the disk. If not, it only copies into
    /// the page cache, which is quicker than handing it to another thread.
    pub fn flush_may_wait(&self) -> bool {
        self.saving.load(Relaxed)
            || self.synced.is_locked()
            || self.writer.is_locked()
            || self.must_sync()
    }

    /// Acknowledges all that has been appended, or says why it cannot.
    pub fn flush(&self) -> Result<(), LogFailure> {
        let written = {
            let mut writer = self.writer.lock();
            self.failure().map_or(Ok(()), Err)?;
            self.write(&mut writer)?;
            writer.written
        };
        if self.must_sync() {
            self.sync()?;
        }
        self.committed.fetch_max(written, Release);
        Ok(())
    }

    /// To be called several times a second: retries a failed write, and syncs when that is due.
    pub fn maintain(&self) {
        {
            let mut writer = self.writer.lock();
            if matches!(self.failure(), Some(LogFailure::DiskFull(_)))
                && self.write(&mut writer).is_ok()
            {
                self.clear_failure(|failure| matches!(failure, LogFailure::DiskFull(_)));
            }
        }
        // A failure is kept in `self.failure`, which is all that there is to do about it here.
        let _ = self.flush();
        if self.has_policy(Fsync::Everysec) && self.unsynced_for() >= SYNC_AFTER_MS {
            let _ = self.sync();
        }
    }

    pub fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock()
    }

    /// Whether a replica has come since this server became a primary.
    #[inline]
    pub fn is_feeding(&self) -> bool {
        self.feeding.load(Relaxed)
    }

    /// Call only while all shards are held.
    pub fn start_feeding(&self) {
        self.feeding.store(true, Relaxed);
    }

    /// Ends a history. The next counts on from `offset`. Call only while all shards are held.
    pub fn stop_feeding(&self, offset: u64) {
        self.feeding.store(false, Relaxed);
        self.backlog().restart_at(offset);
    }

    pub(in crate::persist) fn set_policy(&self, policy: Fsync) {
        self.policy.store(policy as u8, Relaxed);
    }

    /// Call only while all shards are held, or before anyone is served.
    pub(in crate::persist) fn set_recording(&self, recording: bool) {
        self.recording.store(recording, Relaxed);
    }

    pub(in crate::persist) fn end(&self) -> u64 {
        self.pending.lock().end
    }

    /// Sends what is appended from now on to `segment`, or nowhere. Earlier records that have not
    /// been written are dropped, so a snapshot must cover them.
    pub(in crate::persist) fn switch_to(&self, segment: Option<Segment>) {
        let mut writer = self.writer.lock();
        let mut pending = self.pending.lock();
        pending.frames = Vec::new();
        *writer = Writer { segment, written: pending.end, ..Writer::default() };
    }

    /// Seals the segment and goes on in `next`. The sealed one is synced first, so that a power
    /// cut can tear only the last.
    pub(in crate::persist) fn rotate(&self, next: Segment) -> io::Result<()> {
        // Writes go on during this sync, which leaves little for the one that they must wait for.
        self.sync().map_err(io::Error::other)?;
        let mut synced = self.synced.lock();
        let mut writer = self.writer.lock();
        self.failure().map_or_else(|| self.write(&mut writer), Err).map_err(io::Error::other)?;
        let sealed = writer.segment.as_mut().ok_or(io::ErrorKind::NotFound)?;
        let mut seal = Vec::new();
        append_unit(&mut seal, UnitKind::End, &[]);
        // A half-written seal is harmless: it is shorter than the next frame, which overwrites it.
        sealed.append(&seal)?;
        sealed.sync().inspect_err(|error| _ = self.fail(LogFailure::unsynced(error)))?;
        *synced = writer.written;
        writer.segment = Some(next);
        Ok(())
    }

    /// Reads back the frames at `positions`, which must lie in the present segment, and gives the
    /// place where they end. The log is made durable that far, since a snapshot will point there.
    pub(in crate::persist) fn read_back(
        &self,
        positions: Range<u64>,
    ) -> io::Result<(UnitReader, SegmentPosition)> {
        let (segment, written) = {
            let mut writer = self.writer.lock();
            self.write(&mut writer).map_err(io::Error::other)?;
            (Self::surviving(&mut writer)?.clone(), writer.written)
        };
        if !segment.is_temporary {
            self.sync().map_err(io::Error::other)?;
        }
        let units = UnitReader::new(segment.file, segment.file_bytes - (written - positions.start));
        let end = SegmentPosition {
            offset: segment.end.offset - (written - positions.end),
            ..segment.end
        };
        Ok((units, end))
    }

    /// Makes the spool the log, now that a snapshot leads into it.
    pub(in crate::persist) fn publish_temporary_segment(&self) -> io::Result<()> {
        let mut synced = self.synced.lock();
        let mut writer = self.writer.lock();
        Self::surviving(&mut writer)?.publish()?;
        *synced = writer.written;
        Ok(())
    }

    /// Counts only the present segment, once the older ones are gone.
    pub(in crate::persist) fn recount_disk_bytes(&self) {
        let writer = self.writer.lock();
        self.disk_bytes
            .store(writer.segment.as_ref().map_or(0, |segment| segment.file_bytes), Relaxed);
    }

    /// Makes all that has been written durable.
    pub(in crate::persist) fn sync(&self) -> Result<(), LogFailure> {
        let mut synced = self.synced.lock();
        if let Some(failure @ LogFailure::Broken(..)) = self.failure() {
            return Err(failure);
        }
        let now = self.clock.now();
        let writer = self.writer.lock();
        let segment = writer.segment.clone().filter(|segment| !segment.is_temporary);
        let written = writer.written;
        drop(writer);
        if let Some(segment) = segment
            && written > *synced
        {
            segment.sync().map_err(|error| self.fail(LogFailure::unsynced(error)))?;
            *synced = written;
        }
        self.durable_until.store(now, Relaxed);
        Ok(())
    }

    /// Starts to refuse writes. A failure that only a snapshot mends is never replaced.
    pub(in crate::persist) fn fail(&self, failure: LogFailure) -> LogFailure {
        let mut current = self.failure.lock();
        if current.is_none() {
            tracing::error!("refusing writes: {failure}");
        }
        if matches!(*current, None | Some(LogFailure::DiskFull(_))) {
            *current = Some(failure.clone());
        }
        self.failing.store(true, Release);
        failure
    }

    pub(in crate::persist) fn clear_failure(
        &self,
        is_resolved: impl FnOnce(&mut LogFailure) -> bool,
    ) {
        let mut current = self.failure.lock();
        if current.take_if(is_resolved).is_some() {
            tracing::info!("accepting writes again");
            self.failing.store(false, Release);
        }
    }

    fn write(&self, writer: &mut Writer) -> Result<(), LogFailure> {
        {
            let frames = &mut self.pending.lock().frames;
            if writer.unwritten.is_empty() {
                std::mem::swap(&mut writer.unwritten, frames);
            } else {
                writer.unwritten.append(frames);
            }
        }
        if let Some(segment) = &mut writer.segment
            && let Err(error) = segment.append(&writer.unwritten)
        {
            if !segment.is_temporary {
                return Err(self.fail(LogFailure::of_write(&error)));
            }
            (writer.segment, writer.temporary_error) = (None, Some(error));
        }
        writer.written += writer.unwritten.len() as u64;
        self.disk_bytes.fetch_add(writer.unwritten.len() as u64, Relaxed);
        writer.unwritten.clear();
        writer.unwritten.shrink_to(KEPT_BUFFER_BYTES);
        Ok(())
    }

    fn surviving(writer: &mut Writer) -> io::Result<&mut Segment> {
        writer
            .segment
            .as_mut()
            .ok_or_else(|| writer.temporary_error.take().unwrap_or(io::ErrorKind::NotFound.into()))
    }

    fn must_sync(&self) -> bool {
        self.has_policy(Fsync::Always)
            || (self.has_policy(Fsync::Everysec) && self.unsynced_for() > OVERDUE_AFTER_MS)
    }

    fn has_policy(&self, policy: Fsync) -> bool {
        self.policy.load(Relaxed) == policy as u8
    }

    /// A clock that is set back brings a sync forward, like one that is set ahead.
    fn unsynced_for(&self) -> u64 {
        let durable_until = self.durable_until.load(Relaxed);
        self.clock.now().abs_diff(durable_until)
    }
}
