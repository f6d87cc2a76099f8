//! The write-ahead log. Records are buffered while their shards are locked, and then written and
//! synced for many connections at once (group commit).
//!
//! `queue` holds the frames until they are written, and `segment` is one file. `backlog` keeps the
//! latest frames in memory. Each replica reads them through a `backlog_reader`, and during its full
//! sync through a `spool` as well. `failure` says why writes are refused or paused.
//!
//! There are three ways to point into the log:
//!
//! - An LSN (log sequence number) counts the bytes appended for the disk since the process started.
//!   It is never stored.
//! - A [`SegmentPosition`] is a segment number and an offset. File headers store these.
//! - A replication offset counts the bytes appended to the backlog.
//!
//! Locks are taken in the order `synced_lsn`, `writer`, then either `pending` and `backlog`, or
//! `failure`. A thread that holds any of them never waits for a shard. The first two are held
//! during I/O, so only `Store::reload`, which blocks all clients anyway, takes them under shard
//! locks.

mod backlog;
mod backlog_reader;
mod failure;
mod queue;
mod segment;
mod spool;

use std::io;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use parking_lot::{Mutex, MutexGuard};

pub use backlog_reader::BacklogReader;
pub use failure::LogFailure;
pub use segment::Segment;
pub use spool::SpoolingReader;

use super::files::SegmentPosition;
use super::frame::{UnitKind, UnitReader, append_unit, frame_in_place};
use crate::config::Fsync;
use crate::keyspace::{Clock, RecordLog};
use crate::memory::Budget;
use crate::value::Record;
use backlog::Backlog;
use failure::CurrentFailure;
use queue::FrameQueue;

/// The time between syncs under `everysec`. It is a little under a second, because the job that
/// syncs runs only periodically.
const SYNC_AFTER_MS: u64 = 900;
/// Under `everysec`, writes wait for a sync if the last one is older than this.
const SYNC_OVERDUE_MS: u64 = 2_000;
/// A larger unit is too slow to checksum and copy under the log's lock, or to write on a thread
/// that serves connections.
const MAX_SMALL_UNIT_BYTES: usize = 2 << 20;
/// With this much not written yet, further writes wait, so that a slow disk cannot fill the memory.
const MAX_UNWRITTEN_BYTES: u64 = 8 << 20;

/// It only selects the empty key, so replicas of every release can read it.
pub static PROBE_UNIT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut unit = Vec::new();
    Record::SelectKey { db: 0, key: b"" }.encode(&mut unit);
    unit
});

/// The state of writing to the current segment.
#[derive(Default)]
struct Writer {
    segment: Option<Segment>,
    /// Frames taken from `pending`. They stay here after a failed write, for the retry.
    unwritten: FrameQueue,
    /// Why a temporary segment was dropped. That fails its snapshot, not the clients' writes.
    temporary_segment_error: Option<io::Error>,
}

impl Writer {
    /// Returns the open segment, or the error for which a temporary segment was dropped.
    fn current_segment(&mut self) -> io::Result<&mut Segment> {
        self.segment.as_mut().ok_or_else(|| {
            self.temporary_segment_error.take().unwrap_or(io::ErrorKind::NotFound.into())
        })
    }
}

pub struct Log {
    /// Whether records go to the disk.
    logs_to_disk: AtomicBool,
    /// Whether records go to the backlog, for replicas and backups.
    feeding: AtomicBool,
    backlog: Mutex<Backlog>,
    fsync_policy: AtomicU8,
    /// The frames that have been appended, and that the writer has not taken yet.
    pending: Mutex<FrameQueue>,
    /// Changes only under the lock of `pending`.
    end_lsn: AtomicU64,
    writer: Mutex<Writer>,
    /// Changes only under the lock of `writer`.
    written_lsn: AtomicU64,
    /// Locked during a sync, because the kernel reports a failure to only one of two concurrent
    /// syncs.
    synced_lsn: Mutex<u64>,
    /// Writes up to this LSN may be acknowledged.
    committed_lsn: AtomicU64,
    /// Past this LSN, writes wait until a snapshot has made room on the disk.
    pause_lsn: AtomicU64,
    /// From this LSN on, the disk is nearly full.
    refuse_lsn: AtomicU64,
    /// Like `refuse_lsn`, but unchanged during a snapshot, which takes room only for a while.
    full_lsn: AtomicU64,
    failure: CurrentFailure,
    clock: Clock,
    /// When the last successful sync began, in milliseconds.
    last_sync_time: AtomicU64,
    /// The size of all segments.
    pub(super) disk_bytes: AtomicU64,
    /// Whether a snapshot is being written, which may make the disk slow.
    pub(super) saving: AtomicBool,
}

impl RecordLog for Log {
    #[inline]
    fn is_recording(&self) -> bool {
        self.logs_to_disk.load(Relaxed) || self.is_feeding()
    }

    fn disk_room(&self) -> u64 {
        self.full_lsn.load(Relaxed).saturating_sub(self.end_lsn())
    }

    fn append(&self, records: &mut Vec<u8>, budget: &Budget) -> u64 {
        let is_large = records.len() > MAX_SMALL_UNIT_BYTES;
        if is_large {
            frame_in_place(UnitKind::Changes, records);
            // Only a snapshot can free the log's space, so without room for one the disk would
            // stay full.
            let beside_snapshot = self.disk_room().checked_sub(budget.used());
            if beside_snapshot.is_some_and(|room| records.len() as u64 > room) {
                self.refuse_growth_from(None);
                self.fail(LogFailure::AwaitsSnapshot);
            }
        }
        let mut pending = self.pending.lock();
        let start = pending.open.len();
        if !is_large && !records.is_empty() {
            append_unit(&mut pending.open, UnitKind::Changes, records);
        }
        let frames = if is_large { &records[..] } else { &pending.open[start..] };
        if self.is_feeding() && !frames.is_empty() {
            self.backlog().push(frames);
        }
        if !self.logs_to_disk.load(Relaxed) {
            pending.open.truncate(start);
            return self.end_lsn();
        }
        let end_lsn = self.end_lsn() + frames.len() as u64;
        self.end_lsn.store(end_lsn, Relaxed);
        if is_large {
            pending.push_large(std::mem::take(records));
        }
        end_lsn
    }
}

impl Log {
    pub fn new(clock: Clock) -> Self {
        Self {
            logs_to_disk: false.into(),
            feeding: false.into(),
            backlog: Mutex::default(),
            fsync_policy: (Fsync::default() as u8).into(),
            pending: Mutex::default(),
            end_lsn: 0.into(),
            writer: Mutex::default(),
            written_lsn: 0.into(),
            synced_lsn: Mutex::default(),
            committed_lsn: 0.into(),
            pause_lsn: u64::MAX.into(),
            refuse_lsn: u64::MAX.into(),
            full_lsn: u64::MAX.into(),
            failure: CurrentFailure::default(),
            last_sync_time: clock.now().into(),
            clock,
            disk_bytes: 0.into(),
            saving: false.into(),
        }
    }

    /// Whether everything before `lsn` is as durable as `appendfsync` requires.
    pub fn is_committed(&self, lsn: u64) -> bool {
        self.committed_lsn.load(Acquire) >= lsn
    }

    /// How far the log is committed, if more waits for a disk that has reported no failure.
    pub fn lsn_awaiting_disk(&self) -> Option<u64> {
        let committed = self.committed_lsn.load(Acquire);
        (committed < self.end_lsn() && self.failure().is_none()).then_some(committed)
    }

    #[inline]
    pub fn failure(&self) -> Option<LogFailure> {
        self.failure.get()
    }

    pub(super) fn awaits_snapshot(&self) -> bool {
        matches!(self.failure(), Some(LogFailure::AwaitsSnapshot))
    }

    /// Why all writes are refused, even deletes.
    #[inline]
    pub fn failure_for_deletes(&self) -> Option<LogFailure> {
        self.failure().filter(|failure| !self.only_pauses_writes(failure))
    }

    /// Why writes other than deletes are refused.
    #[inline]
    pub fn failure_for_growth(&self) -> Option<LogFailure> {
        match self.failure() {
            Some(failure) if self.only_pauses_writes(&failure) => None,
            failure => failure.or_else(|| self.is_nearly_full().then_some(LogFailure::NearlyFull)),
        }
    }

    /// Whether writes must wait until the disk has caught up, or a snapshot has made room. Writes
    /// that are refused need not wait.
    #[inline]
    pub fn is_congested(&self) -> bool {
        match self.failure() {
            Some(failure) => self.only_pauses_writes(&failure),
            None => {
                self.unwritten_bytes() > MAX_UNWRITTEN_BYTES
                    || self.end_lsn() > self.pause_lsn.load(Relaxed)
            }
        }
    }

    /// Whether [`flush`](Self::flush) may have to wait for the disk. If not, it only copies into
    /// the page cache, which is quicker than handing it to another thread.
    pub fn flush_may_wait(&self) -> bool {
        self.saving.load(Relaxed)
            || self.unwritten_bytes() > MAX_SMALL_UNIT_BYTES as u64
            || self.synced_lsn.is_locked()
            || self.writer.is_locked()
            || self.must_sync()
    }

    /// Commits everything that has been appended: writes it, and syncs if `appendfsync` requires
    /// that.
    pub fn flush(&self) -> Result<(), LogFailure> {
        let written_lsn = {
            let mut writer = self.writer.lock();
            self.failure().map_or(Ok(()), Err)?;
            self.write(&mut writer)?;
            self.written_lsn.load(Relaxed)
        };
        if self.must_sync() {
            self.sync()?;
        }
        self.committed_lsn.fetch_max(written_lsn, Release);
        Ok(())
    }

    /// Retries a failed write, and syncs when that is due. Call several times a second.
    pub fn maintain(&self) {
        {
            let mut writer = self.writer.lock();
            if matches!(self.failure(), Some(LogFailure::DiskFull(_)))
                && self.write(&mut writer).is_ok()
            {
                self.clear_failure(|failure| matches!(failure, LogFailure::DiskFull(_)));
            }
        }
        // A failure is stored in `self.failure`, so the results can be ignored.
        let _ = self.flush();
        if self.has_fsync_policy(Fsync::Everysec) && self.ms_since_sync() >= SYNC_AFTER_MS {
            let _ = self.sync();
        }
    }

    pub fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock()
    }

    /// Whether records go to the backlog. They do once a replica has connected to this primary,
    /// and during a backup.
    #[inline]
    pub fn is_feeding(&self) -> bool {
        self.feeding.load(Relaxed)
    }

    /// Call only while all shards are locked.
    pub fn start_feeding(&self) {
        self.feeding.store(true, Relaxed);
        self.backlog().serves_replicas = true;
    }

    /// Appends a unit without effect to the backlog only, and returns the offset of its end.
    pub fn feed_probe(&self) -> u64 {
        let mut frames = Vec::new();
        append_unit(&mut frames, UnitKind::Changes, &PROBE_UNIT);
        let mut backlog = self.backlog();
        backlog.push(&frames);
        backlog.end()
    }

    /// Stops feeding the backlog and empties it. Replication offsets continue from `offset`. Call
    /// only while all shards are locked.
    pub fn stop_feeding(&self, offset: u64) {
        self.feeding.store(false, Relaxed);
        let mut backlog = self.backlog();
        backlog.serves_replicas = false;
        backlog.restart_at(offset);
    }

    /// Ends the cost of feeding after the last backup, unless a replica may need the backlog. Call
    /// only while all shards are write-locked.
    pub fn stop_feeding_if_unused(&self) {
        let backlog = self.backlog();
        let (is_used, end) = (backlog.serves_replicas || backlog.has_readers(), backlog.end());
        drop(backlog);
        if !is_used {
            self.stop_feeding(end);
        }
    }

    pub(super) fn set_fsync_policy(&self, policy: Fsync) {
        self.fsync_policy.store(policy as u8, Relaxed);
    }

    /// Call only while all shards are locked, or before any client is served.
    pub(super) fn set_logs_to_disk(&self, logs_to_disk: bool) {
        self.logs_to_disk.store(logs_to_disk, Relaxed);
    }

    pub(super) fn end_lsn(&self) -> u64 {
        self.end_lsn.load(Relaxed)
    }

    pub(super) fn written_lsn(&self) -> u64 {
        self.written_lsn.load(Relaxed)
    }

    pub(super) fn pause_past(&self, lsn: Option<u64>) {
        self.pause_lsn.store(lsn.unwrap_or(u64::MAX), Relaxed);
    }

    pub(super) fn set_full_lsn(&self, lsn: Option<u64>) {
        self.full_lsn.store(lsn.unwrap_or(u64::MAX), Relaxed);
    }

    pub(super) fn refuse_growth_from(&self, lsn: Option<u64>) {
        self.refuse_lsn.store(lsn.unwrap_or(u64::MAX), Relaxed);
    }

    #[inline]
    pub(super) fn is_nearly_full(&self) -> bool {
        self.end_lsn() >= self.refuse_lsn.load(Relaxed)
    }

    /// Sends what is appended from now on to `segment`, or nowhere. Earlier records that have not
    /// been written are dropped, so a snapshot must cover them.
    pub(super) fn switch_to(&self, segment: Option<Segment>) {
        let mut writer = self.writer.lock();
        let mut pending = self.pending.lock();
        *pending = FrameQueue::default();
        *writer = Writer { segment, ..Writer::default() };
        self.written_lsn.store(self.end_lsn(), Relaxed);
    }

    /// Seals the current segment and continues in `next`. The sealed segment is synced first, so
    /// that a power cut can tear only the last segment.
    pub(super) fn rotate(&self, next: Segment) -> io::Result<()> {
        // Writes go on during this first sync, which leaves little for the second, which blocks
        // them.
        self.sync().map_err(io::Error::other)?;
        let mut synced_lsn = self.synced_lsn.lock();
        let mut writer = self.writer.lock();
        self.failure().map_or_else(|| self.write(&mut writer), Err).map_err(io::Error::other)?;
        let sealed = writer.segment.as_mut().ok_or(io::ErrorKind::NotFound)?;
        let mut seal = Vec::new();
        append_unit(&mut seal, UnitKind::End, &[]);
        // A half-written seal is harmless: it is shorter than the next frame, which overwrites it.
        sealed.append(&seal)?;
        sealed.sync().inspect_err(|error| _ = self.fail(LogFailure::sync_failed(error)))?;
        *synced_lsn = self.written_lsn.load(Relaxed);
        writer.segment = Some(next);
        Ok(())
    }

    /// Returns a reader at the start of `lsns`, and the segment position of their end. The range
    /// must lie in the current segment. Unless that is temporary, it is synced, because a snapshot
    /// will point to that position.
    pub(super) fn read_back(&self, lsns: Range<u64>) -> io::Result<(UnitReader, SegmentPosition)> {
        let (segment, written_lsn) = {
            let mut writer = self.writer.lock();
            // The large change must not reach the segment that it is too large for.
            if self.awaits_snapshot() && !writer.current_segment()?.is_temporary {
                return Err(io::Error::other(LogFailure::AwaitsSnapshot));
            }
            self.write(&mut writer).map_err(io::Error::other)?;
            (writer.current_segment()?.clone(), self.written_lsn.load(Relaxed))
        };
        if !segment.is_temporary {
            self.sync().map_err(io::Error::other)?;
        }
        let units = UnitReader::new(segment.file, segment.file_bytes - (written_lsn - lsns.start));
        let end = SegmentPosition {
            offset: segment.end.offset - (written_lsn - lsns.end),
            ..segment.end
        };
        Ok((units, end))
    }

    /// Makes the temporary segment part of the log, now that a snapshot points into it.
    pub(super) fn publish_temporary_segment(&self) -> io::Result<()> {
        let mut synced_lsn = self.synced_lsn.lock();
        let mut writer = self.writer.lock();
        writer.current_segment()?.publish()?;
        *synced_lsn = self.written_lsn.load(Relaxed);
        Ok(())
    }

    /// Resets `disk_bytes` to the size of the current segment, after the older ones are removed.
    pub(super) fn recount_disk_bytes(&self) {
        let writer = self.writer.lock();
        self.disk_bytes
            .store(writer.segment.as_ref().map_or(0, |segment| segment.file_bytes), Relaxed);
    }

    /// Makes all that has been written durable.
    pub fn sync(&self) -> Result<(), LogFailure> {
        let mut synced_lsn = self.synced_lsn.lock();
        if let Some(failure @ LogFailure::Broken(..)) = self.failure() {
            return Err(failure);
        }
        let now = self.clock.now();
        let writer = self.writer.lock();
        let segment = writer.segment.clone().filter(|segment| !segment.is_temporary);
        let written_lsn = self.written_lsn.load(Relaxed);
        drop(writer);
        if let Some(segment) = segment
            && written_lsn > *synced_lsn
        {
            segment.sync().map_err(|error| self.fail(LogFailure::sync_failed(error)))?;
            *synced_lsn = written_lsn;
        }
        self.last_sync_time.store(now, Relaxed);
        Ok(())
    }

    /// See [`CurrentFailure::set`].
    pub(super) fn fail(&self, failure: LogFailure) -> LogFailure {
        self.failure.set(failure)
    }

    pub(super) fn clear_failure(&self, is_resolved: impl FnOnce(&mut LogFailure) -> bool) {
        self.failure.clear_if(is_resolved);
    }

    /// Writes all pending frames to the segment, or discards them if there is no segment.
    fn write(&self, writer: &mut Writer) -> Result<(), LogFailure> {
        let Writer { segment, unwritten, temporary_segment_error } = writer;
        self.pending.lock().move_to(unwritten);
        unwritten.drain(|frames| {
            if let Some(open_segment) = segment
                && let Err(error) = open_segment.append(frames)
            {
                if !open_segment.is_temporary {
                    return Err(self.fail(LogFailure::from_write_error(&error)));
                }
                *segment = None;
                *temporary_segment_error = Some(error);
            }
            self.written_lsn.fetch_add(frames.len() as u64, Relaxed);
            self.disk_bytes.fetch_add(frames.len() as u64, Relaxed);
            Ok(())
        })
    }

    #[inline]
    pub(super) fn unwritten_bytes(&self) -> u64 {
        self.end_lsn().saturating_sub(self.written_lsn.load(Relaxed))
    }

    /// Whether writes wait instead of failing. They can wait only while records go to the disk: after
    /// a cancelled snapshot they would be acknowledged without being logged.
    fn only_pauses_writes(&self, failure: &LogFailure) -> bool {
        matches!(failure, LogFailure::AwaitsSnapshot) && self.logs_to_disk.load(Relaxed)
    }

    fn must_sync(&self) -> bool {
        self.has_fsync_policy(Fsync::Always)
            || (self.has_fsync_policy(Fsync::Everysec) && self.ms_since_sync() > SYNC_OVERDUE_MS)
    }

    fn has_fsync_policy(&self, policy: Fsync) -> bool {
        self.fsync_policy.load(Relaxed) == policy as u8
    }

    /// Uses the absolute difference, so that setting the clock back cannot postpone a sync.
    fn ms_since_sync(&self) -> u64 {
        let last_sync_time = self.last_sync_time.load(Relaxed);
        self.clock.now().abs_diff(last_sync_time)
    }
}
