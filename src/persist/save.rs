//! The steps of a snapshot, in the order that leaves a loadable directory after each.
//!
//! 1. The log moves to a new segment. Without a sound log, a spool takes the changes instead.
//! 2. The keys are cut, and their filters are copied while writes go on.
//! 3. The changes since the cut are appended. The file is synced and takes its name.
//! 4. A spool becomes the log if one is wanted, and the older segments are removed.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{io, iter};

use tracing::{error, info, warn};

use super::Store;
use super::files::{Header, Name, Place, remove_leftovers};
use super::log::Failure;
use super::segment::Segment;
use super::snapshot::SnapshotWriter;
use crate::keyspace::{LockMode, ShardGuard, ShardSet, SnapshotKeys, WriteEffects};

/// What one snapshot leaves for the next.
#[derive(Clone)]
pub struct Saver {
    lineage: u64,
    /// The number of the newest segment or spool.
    segment: u64,
    /// Set until a snapshot succeeds, so that failed ones do not pile up segments.
    rotated: bool,
}

impl Saver {
    pub fn new(header: Header) -> Self {
        Self { lineage: header.lineage, segment: header.place.segment, rotated: false }
    }

    /// The header of a snapshot that no segment so far leads into.
    pub(super) fn break_with_log(&mut self) -> Header {
        // The next number may belong to an empty segment that an unfinished rotation left.
        (self.segment, self.rotated) = (self.segment + 2, false);
        self.header_of(self.segment)
    }

    fn header_of(&self, segment: u64) -> Header {
        Header { lineage: self.lineage, place: Place { segment, offset: 0 } }
    }
}

/// How writers are kept out for the instants of a snapshot that need it.
#[derive(Clone, Copy)]
pub enum Hold<'a, 'b> {
    Briefly,
    Throughout(&'a ShardGuard<'b>),
}

struct Saved {
    changes: u64,
    filter_bytes: u64,
}

impl Store {
    pub(super) fn take_snapshot(
        &self,
        saver: &mut Saver,
        hold: Hold<'_, '_>,
        cancelled: &AtomicBool,
    ) -> io::Result<()> {
        let started = Instant::now();
        {
            // This one answers a request that is waiting, which has been counted already.
            let mut status = self.status.lock();
            status.saves_under_way += usize::from(!std::mem::take(&mut status.requested));
        }
        self.log.saving.store(true, Relaxed);
        let outcome = if self.log_is_sound() {
            self.save_beside_log(saver, hold, cancelled)
        } else {
            self.save_beside_spool(saver, hold, cancelled)
        };
        let first_live = if outcome.is_ok() { saver.segment } else { 0 };
        if let Err(error) = remove_leftovers(&*self.disk, |number| number < first_live) {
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
                (status.saved_changes, status.snapshot_bytes) = (saved.changes, saved.filter_bytes);
                status.saves += 1;
                status.last_save = status.last_attempt;
                info!(
                    "saved a snapshot of {} bytes in {:.3?}",
                    saved.filter_bytes,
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

    pub(super) fn stop_log(&self, hold: Hold<'_, '_>) {
        self.without_writers(hold, ShardSet::ALL, |_| self.log.set_recording(false));
        self.log.switch_to(None);
        self.status.lock().log_is_on = false;
    }

    fn save_beside_log(
        &self,
        saver: &mut Saver,
        hold: Hold<'_, '_>,
        cancelled: &AtomicBool,
    ) -> io::Result<Saved> {
        if !saver.rotated {
            self.log.rotate(Segment::create(&self.disk, saver.header_of(saver.segment + 1))?)?;
            (saver.segment, saver.rotated) = (saver.segment + 1, true);
        }
        self.write_and_publish(saver, hold, cancelled)
    }

    fn save_beside_spool(
        &self,
        saver: &mut Saver,
        hold: Hold<'_, '_>,
        cancelled: &AtomicBool,
    ) -> io::Result<Saved> {
        let log_is_wanted = self.config.lock().appendonly;
        let mut attempt = || {
            self.disk.claim()?;
            self.log.switch_to(Some(Segment::spool(&self.disk, saver.break_with_log())?));
            let saved = self.write_and_publish(saver, hold, cancelled)?;
            if log_is_wanted {
                self.log.publish_spool()?;
            }
            Ok(saved)
        };
        let outcome: io::Result<Saved> = attempt();
        match &outcome {
            // A write that met the failure has been told so, and is in the snapshot or the spool.
            Ok(_) => self.log.clear_failure(|failure| !matches!(failure, Failure::Unwritten(_))),
            Err(error)
                if error.kind() != io::ErrorKind::Interrupted && self.writes_need_snapshots() =>
            {
                self.log.fail(Failure::Unsaved(error.to_string().into()));
            }
            Err(_) => {}
        }
        if outcome.is_ok() && log_is_wanted {
            self.status.lock().log_is_on = true;
        } else {
            self.stop_log(hold);
        }
        outcome
    }

    fn write_and_publish(
        &self,
        saver: &mut Saver,
        hold: Hold<'_, '_>,
        cancelled: &AtomicBool,
    ) -> io::Result<Saved> {
        let mut writer =
            SnapshotWriter::new(self.disk.create(&Name::Snapshot.temporary())?, cancelled);
        let start = self.without_writers(hold, ShardSet::ALL, |guard| {
            self.log.set_recording(true);
            guard.begin_key_snapshot();
            self.log.end()
        });
        let mut cut = self.snapshot_keys(hold);
        // After a failure the rest is let go, or it would keep removed filters alive.
        let filter_bytes =
            writer.write_filters(cut.by_ref()).inspect_err(|_| cut.for_each(drop))?;
        // A transaction that is under way may have set bits that were copied, so it must finish.
        let (changes, end) =
            self.without_writers(hold, ShardSet::ALL, |guard| (guard.changes(), self.log.end()));
        let (units, place) = self.log.read_back(start..end)?;
        writer.write_changes(units, end - start)?;
        writer.finish(Header { lineage: saver.lineage, place })?;
        Name::Snapshot.publish(&*self.disk)?;
        saver.rotated = false;
        Ok(Saved { changes, filter_bytes })
    }

    pub(super) fn snapshot_keys(&self, hold: Hold<'_, '_>) -> impl Iterator<Item = SnapshotKeys> {
        ShardSet::each_shard().flat_map(move |shard| {
            iter::from_fn(move || {
                self.without_writers(hold, shard, |guard| guard.next_snapshot_keys())
            })
        })
    }

    pub(super) fn without_writers<T>(
        &self,
        hold: Hold<'_, '_>,
        shards: ShardSet,
        act: impl FnOnce(&ShardGuard<'_>) -> T,
    ) -> T {
        match hold {
            Hold::Briefly => {
                act(&self.keyspace.lock(shards, LockMode::Read, &mut WriteEffects::default()))
            }
            Hold::Throughout(guard) => act(guard),
        }
    }
}
