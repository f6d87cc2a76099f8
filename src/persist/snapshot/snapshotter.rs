//! The steps of a snapshot, ordered so that a crash after any of them leaves a loadable directory.
//!
//! 1. The log rotates to a new segment. Without a healthy log, a temporary segment collects the
//!    changes instead.
//! 2. A key snapshot starts, and the values of its keys are copied while writes go on.
//! 3. The changes logged during the copy are appended. The file is synced and renamed.
//! 4. A temporary segment becomes the log if `appendonly` is on, and older segments are removed.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{io, iter};

use parking_lot::Mutex;
use tracing::{error, info, warn};

use super::status::SaveStatus;
use super::writer::SnapshotWriter;
use crate::config::Config;
use crate::keyspace::{
    Keyspace, LockMode, ShardGuard, ShardSet, SnapshotKeys, WriteEffects, begin_key_snapshot,
    next_snapshot_keys,
};
use crate::persist::disk::Disk;
use crate::persist::files::{FileHeader, FileName, SegmentPosition, remove_leftovers};
use crate::persist::log::{Log, LogFailure, Segment};

/// Chooses the number and header of each new segment. It is kept from one snapshot to the next.
#[derive(Clone, Default)]
pub struct SegmentCounter {
    dataset_id: u64,
    /// The number of the newest segment, which may be a temporary one.
    newest_segment: u64,
    /// Set from a rotation until a snapshot succeeds, so that failed snapshots do not pile up
    /// segments.
    rotated_since_snapshot: bool,
}

impl SegmentCounter {
    pub fn new(header: FileHeader) -> Self {
        Self {
            dataset_id: header.dataset_id,
            newest_segment: header.position.segment,
            rotated_since_snapshot: false,
        }
    }

    /// Returns the header for a log that does not continue any existing segment. A snapshot that
    /// points there makes all existing segments obsolete.
    pub fn start_new_log(&mut self) -> FileHeader {
        // Skip a number, which may belong to an empty segment that an unfinished rotation left.
        self.newest_segment += 2;
        self.rotated_since_snapshot = false;
        self.header_for(self.newest_segment)
    }

    fn header_for(&self, segment: u64) -> FileHeader {
        FileHeader { dataset_id: self.dataset_id, position: SegmentPosition { segment, offset: 0 } }
    }
}

/// How a snapshot keeps writers out during the steps that need it.
#[derive(Clone, Copy)]
pub enum ShardLocking<'a, 'b> {
    /// Each such step read-locks its shards, and clients write between the steps.
    AsNeeded,
    /// The caller keeps all shards locked for the whole snapshot.
    AlreadyLocked(&'a ShardGuard<'b>),
}

struct SavedSnapshot {
    /// The keyspace's count of changes that the snapshot includes.
    changes: u64,
    value_bytes: u64,
}

/// Takes snapshots of a store. It borrows the store's parts for one operation.
pub struct Snapshotter<'a, 'k> {
    pub keyspace: &'a Keyspace,
    pub log: &'a Log,
    pub disk: &'a Arc<dyn Disk>,
    pub config: &'a Mutex<Config>,
    pub status: &'a Mutex<SaveStatus>,
    pub locking: ShardLocking<'a, 'k>,
}

impl Snapshotter<'_, '_> {
    pub fn take_snapshot(
        &self,
        counter: &mut SegmentCounter,
        cancelled: &AtomicBool,
    ) -> io::Result<()> {
        let started = Instant::now();
        {
            // This snapshot serves any waiting request, which `request_save` has already counted.
            let mut status = self.status.lock();
            status.saves_under_way += usize::from(!std::mem::take(&mut status.requested));
        }
        self.log.saving.store(true, Relaxed);
        let outcome = if self.log_is_healthy() {
            self.save_with_log(counter, cancelled).or_else(|error| {
                // A large change has come meanwhile, and needs the other kind of snapshot.
                if self.log.awaits_snapshot() {
                    self.save_without_log(counter, cancelled)
                } else {
                    Err(error)
                }
            })
        } else {
            self.save_without_log(counter, cancelled)
        };
        let first_live_segment = if outcome.is_ok() { counter.newest_segment } else { 0 };
        if let Err(error) = remove_leftovers(&**self.disk, |number| number < first_live_segment) {
            warn!("cannot remove old files from {:?}: {error}", self.disk.path());
        }
        self.log.saving.store(false, Relaxed);
        if outcome.is_ok() {
            self.log.recount_disk_bytes();
        }

        let mut status = self.status.lock();
        status.saves_under_way -= 1;
        status.last_attempt = self.keyspace.clock().now();
        status.last_duration = Some(started.elapsed());
        status.last_failed =
            outcome.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::Interrupted);
        match &outcome {
            Ok(saved) => {
                status.saved_changes = saved.changes;
                status.lacks_installed_keys = false;
                status.snapshot_bytes = saved.value_bytes;
                status.saves += 1;
                status.last_save = status.last_attempt;
                info!(
                    "saved a snapshot of {} bytes in {:.3?}",
                    saved.value_bytes,
                    started.elapsed()
                );
            }
            Err(error) if status.last_failed => {
                error!("cannot save a snapshot in {:?}: {error}", self.disk.path())
            }
            Err(_) => {}
        }
        outcome.map(drop)
    }

    pub fn stop_log(&self) {
        self.with_writes_paused(ShardSet::ALL, |_| self.log.set_logs_to_disk(false));
        self.log.switch_to(None);
        self.status.lock().log_is_on = false;
    }

    /// Returns the batches of the current key snapshot, locking one shard for each batch.
    pub fn snapshot_keys(&self) -> impl Iterator<Item = SnapshotKeys> {
        ShardSet::each_shard().flat_map(move |shard| {
            iter::from_fn(move || self.with_writes_paused(shard, next_snapshot_keys))
        })
    }

    /// Calls `run` while nothing can write to `shards`.
    pub fn with_writes_paused<T>(
        &self,
        shards: ShardSet,
        run: impl FnOnce(&ShardGuard<'_>) -> T,
    ) -> T {
        match self.locking {
            ShardLocking::AsNeeded => run(&ShardGuard::lock(
                self.keyspace,
                shards,
                LockMode::Read,
                &mut WriteEffects::default(),
            )),
            ShardLocking::AlreadyLocked(guard) => run(guard),
        }
    }

    /// Whether the options require writes to be refused after a snapshot fails without a healthy
    /// log.
    pub fn failed_snapshot_stops_writes(&self) -> bool {
        let config = self.config.lock();
        config.appendonly || (config.stop_writes_on_bgsave_error && !config.save.is_empty())
    }

    /// Whether recovery would find every acknowledged change in the log.
    pub fn log_is_healthy(&self) -> bool {
        self.status.lock().log_is_on
            && !matches!(
                self.log.failure(),
                Some(LogFailure::Broken(..) | LogFailure::AwaitsSnapshot)
            )
    }

    fn save_with_log(
        &self,
        counter: &mut SegmentCounter,
        cancelled: &AtomicBool,
    ) -> io::Result<SavedSnapshot> {
        if !counter.rotated_since_snapshot {
            self.log.rotate(Segment::create(
                self.disk,
                counter.header_for(counter.newest_segment + 1),
            )?)?;
            counter.newest_segment += 1;
            counter.rotated_since_snapshot = true;
        }
        self.write_and_publish(counter, cancelled)
    }

    fn save_without_log(
        &self,
        counter: &mut SegmentCounter,
        cancelled: &AtomicBool,
    ) -> io::Result<SavedSnapshot> {
        let log_is_wanted = self.config.lock().appendonly;
        if self.log.awaits_snapshot() {
            // The segment is sound, and holds acknowledged writes. A failure is stored in the log.
            let _ = self.log.sync();
        }
        let mut attempt = || {
            self.disk.claim()?;
            self.log.switch_to(Some(Segment::temporary(self.disk, counter.start_new_log())?));
            let saved = self.write_and_publish(counter, cancelled)?;
            if log_is_wanted {
                self.log.publish_temporary_segment()?;
            }
            Ok(saved)
        };
        let outcome: io::Result<SavedSnapshot> = attempt();
        match &outcome {
            // Every write that hit the failure has got an error or is still waiting, and its change
            // is now in the snapshot or the temporary segment.
            Ok(_) => self.log.clear_failure(|failure| !matches!(failure, LogFailure::DiskFull(_))),
            Err(error)
                if error.kind() != io::ErrorKind::Interrupted
                    && self.failed_snapshot_stops_writes() =>
            {
                self.log.fail(LogFailure::SnapshotFailed(error.to_string().into()));
            }
            Err(_) => {}
        }
        if outcome.is_ok() && log_is_wanted {
            self.status.lock().log_is_on = true;
        } else {
            self.stop_log();
        }
        outcome
    }

    fn write_and_publish(
        &self,
        counter: &mut SegmentCounter,
        cancelled: &AtomicBool,
    ) -> io::Result<SavedSnapshot> {
        let mut writer =
            SnapshotWriter::new(self.disk.create(&FileName::Snapshot.temporary())?, cancelled);
        let (start_lsn, redis_origin) = self.with_writes_paused(ShardSet::ALL, |guard| {
            self.log.set_logs_to_disk(true);
            begin_key_snapshot(guard);
            (self.log.end_lsn(), self.keyspace.redis_origin().records())
        });
        let mut key_snapshot = self.snapshot_keys();
        // After a failure, drain the key snapshot, or it would keep removed values alive.
        let value_bytes = writer
            .write_values(key_snapshot.by_ref())
            .inspect_err(|_| key_snapshot.for_each(drop))?;
        writer.write_records(redis_origin)?;
        // A transaction in progress may have set bits that were copied, so wait for it to finish.
        let (changes, end_lsn) =
            self.with_writes_paused(ShardSet::ALL, |guard| (guard.changes(), self.log.end_lsn()));
        let (units, position) = self.log.read_back(start_lsn..end_lsn)?;
        writer.write_changes(units, end_lsn - start_lsn)?;
        writer.finish(FileHeader { dataset_id: counter.dataset_id, position })?;
        FileName::Snapshot.publish(&**self.disk)?;
        counter.rotated_since_snapshot = false;
        Ok(SavedSnapshot { changes, value_bytes })
    }
}
