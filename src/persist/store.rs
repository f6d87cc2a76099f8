//! The keyspace together with its files: opening and closing them, and when to take a snapshot.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;
use tracing::{error, info, warn};

use super::disk::Disk;
use super::files::{FileName, HEADER_BYTES, INCOMING_SNAPSHOT, remove_leftovers};
use super::log::{BacklogReader, LogFailure, Segment, SpoolingReader};
use super::node_file::{NodeFileStorage, REPAIR_MARKER};
use super::provenance::{DataEnd, Loaded};
use super::recover::recover;
use super::snapshot::{SaveStatus, SegmentCounter, ShardLocking, Snapshotter};
use super::space::{SpacePlan, Usage};
use super::{Error, Log};
use crate::config::{Config, Db};
use crate::keyspace::{
    Clock, DatabaseReader, Keyspace, LockMode, ShardGuard, ShardSet, SnapshotKeys, WriteEffects,
    begin_key_snapshot, remove_expired,
};

/// How long to wait before retrying a failed snapshot.
const RETRY_MS: u64 = 5_000;
/// The shorter wait that applies while writes are refused until a snapshot succeeds.
const URGENT_RETRY_MS: u64 = 1_000;

/// What a shutdown does about a snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FinalSave {
    /// Takes a snapshot if there are save points and no log, or if the log is broken.
    #[default]
    IfNeeded,
    Always,
    Never,
}

pub struct Store {
    pub keyspace: Keyspace,
    pub log: Arc<Log>,
    pub(super) disk: Arc<dyn Disk>,
    pub(super) config: Mutex<Config>,
    /// Allows one snapshot at a time. It is held throughout, and is taken before any shard lock.
    pub(super) snapshot_lock: Mutex<SegmentCounter>,
    pub(super) status: Mutex<SaveStatus>,
    /// Cancels a background snapshot.
    pub(super) closing: AtomicBool,
    /// As last logged. Its lock also allows one plan for the disk's space at a time.
    was_nearly_full: Mutex<bool>,
    loaded: Mutex<Loaded>,
}

impl Store {
    /// Returns a store without keys, which must not be changed or saved until [`Self::load`] has
    /// succeeded.
    pub fn new(disk: impl Disk + 'static, clock: Clock, database_count: usize) -> Self {
        let log = Arc::new(Log::new(clock.clone()));
        Self {
            keyspace: Keyspace::new(log.clone(), clock, database_count),
            log,
            disk: Arc::new(disk),
            config: Mutex::default(),
            snapshot_lock: Mutex::default(),
            status: Mutex::default(),
            closing: false.into(),
            was_nearly_full: Mutex::default(),
            loaded: Mutex::default(),
        }
    }

    /// Loads the files, and opens the log. Call once, after [`Self::configure`].
    ///
    /// If the directory has no data of ours, `import` may fill the keyspace, and returns whether it
    /// did. No file is written before it has succeeded, so after a failure it runs again.
    pub fn load(&self, import: impl FnOnce(&Keyspace) -> Result<bool, Error>) -> Result<(), Error> {
        let Self { keyspace, log, disk, .. } = self;
        let config = self.config.lock().clone();
        let is_persistent = config.appendonly || !config.save.is_empty();
        let directory_error = |error| disk.error("", error);
        if is_persistent {
            disk.claim().map_err(directory_error)?;
        }
        let started = Instant::now();
        // Loading into a staging keyspace locks no live shard, so clients get their answers.
        let staging = keyspace.new_staging();
        let recovered = recover(&**disk, &staging, None)?;
        let is_first_start = FileName::list(&**disk)?.is_empty();
        let has_imported = is_first_start && import(&staging)?;
        if config.is_cluster()
            && let Some(db) = first_further_database_with_keys(&staging)
        {
            return Err(Error::BeyondClusterDatabase { directory: disk.path().into(), db });
        }
        ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Write, &mut WriteEffects::default())
            .adopt(staging);
        for warning in recovered
            .torn_tail_warning()
            .into_iter()
            .chain(recovered.missing_log_warning().filter(|_| config.appendonly))
        {
            warn!("{warning}");
        }
        let names = disk.list().map_err(directory_error)?;
        if keyspace.budget().used() > 0 {
            info!(
                "loaded {} bytes of filters and strings from {:?} in {:.3?}",
                keyspace.budget().used(),
                disk.path(),
                started.elapsed()
            );
        }
        let is_of_redis = |name: &&String| {
            name.ends_with(".rdb")
                || [&config.dbfilename, &config.appenddirname, &config.appendfilename]
                    .contains(name)
        };
        if let Some(name) = names.iter().find(is_of_redis).filter(|_| !has_imported) {
            warn!(
                "Redis's {:?} is not read: only a first start imports it, if dbfilename names it. If it has filters that are missing here, use `mayhold import`",
                disk.path().join(name)
            );
        }
        if is_persistent {
            // An earlier process may have died between publishing a snapshot and syncing its name.
            disk.sync().map_err(directory_error)?;
            remove_leftovers(&**disk, |number| !recovered.segments.contains(&number))
                .map_err(directory_error)?;
        }
        if names.iter().any(|name| name == INCOMING_SNAPSHOT) {
            disk.remove(INCOMING_SNAPSHOT).map_err(directory_error)?;
        }
        let had_failed_sync =
            |&number: &u64| names.contains(&FileName::Segment(number).unsynced_marker());
        let had_failed_sync = recovered.segments.iter().any(had_failed_sync);
        *self.loaded.lock() = Loaded {
            end: (!is_first_start).then(|| DataEnd::at(recovered.next_header)),
            has_log: !recovered.segments.is_empty(),
            had_failed_sync,
            was_repaired: names.iter().any(|name| name == REPAIR_MARKER),
        };
        let resumes_log = config.appendonly && !has_imported && !had_failed_sync;
        if resumes_log {
            log.switch_to(Some(Segment::resume(disk, &recovered).map_err(directory_error)?));
            log.set_logs_to_disk(true);
            log.disk_bytes.store(recovered.log_bytes, Relaxed);
        }
        *self.status.lock() = SaveStatus {
            log_is_on: resumes_log,
            last_save: keyspace.clock().now(),
            snapshot_bytes: recovered.snapshot_bytes,
            ..SaveStatus::default()
        };
        *self.snapshot_lock.lock() = SegmentCounter::new(recovered.next_header);
        if has_imported && is_persistent {
            self.save().map_err(directory_error)?;
        } else if config.appendonly && !resumes_log {
            warn!("a sync of the log failed in an earlier run, so a snapshot takes its place");
            // If this fails, reads are served, and writes are refused until a retry succeeds.
            let _ = self.reconcile();
        }
        self.plan_space();
        let budget = keyspace.budget();
        if budget.used() > budget.limit() {
            warn!(
                "the data take {} bytes, more than maxmemory: nothing is dropped, but nothing can grow",
                budget.used()
            );
        }
        Ok(())
    }

    /// Applies new options. A change of `appendonly` needs [`reconcile`](Self::reconcile) too.
    pub fn configure(&self, config: &Config) {
        self.keyspace.budget().set_limit(config.maxmemory.limit());
        self.keyspace.budget().set_overcommits(config.bf_overcommit);
        self.log.set_fsync_policy(config.appendfsync);
        self.log.backlog().set_limits(config.repl_backlog_size.0, config.repl_buffer_limit.0);
        self.config.lock().clone_from(config);
    }

    pub fn status(&self) -> SaveStatus {
        SaveStatus { log_bytes: self.log.disk_bytes.load(Relaxed), ..self.status.lock().clone() }
    }

    /// Removes expired keys. A removal is a write, so while writes are refused, the keys are only
    /// hidden.
    pub fn remove_expired(&self) {
        while self.log.failure().is_none()
            && remove_expired(&self.keyspace, &mut WriteEffects::default())
        {}
    }

    /// Requests a background snapshot, and returns whether none was running or requested. If one is
    /// running, another is queued only with `queue_if_busy`.
    pub fn request_save(&self, queue_if_busy: bool) -> bool {
        let mut status = self.status.lock();
        let idle = status.saves_under_way == 0;
        if (idle || queue_if_busy) && !status.requested {
            status.requested = true;
            status.saves_under_way += 1;
        }
        idle
    }

    pub fn save(&self) -> io::Result<()> {
        let mut counter = self.snapshot_lock.lock();
        let outcome = self.snapshotter().take_snapshot(&mut counter, &AtomicBool::new(false));
        self.plan_space();
        outcome
    }

    /// Looks at the disk's free space, and tells the log how far it may grow. Call several times a
    /// second. Returns whether the log should be rewritten now, for lack of space.
    pub fn plan_space(&self) -> bool {
        let mut was_nearly_full = self.was_nearly_full.lock();
        let log = &self.log;
        let status = self.status();
        // Read before the free space, so that a write between the two is counted twice, not missed.
        let lsn = log.written_lsn();
        let memory = self.keyspace.budget().used();
        let usage = Usage { log: status.log_bytes, last_snapshot: status.snapshot_bytes, memory };
        let space = self.disk.space().filter(|_| status.log_is_on && !log.awaits_snapshot());
        let plan = space.map(|space| SpacePlan::new(space, usage));
        let full_lsn = plan.as_ref().map(|plan| lsn.saturating_add(plan.refuse_after));
        log.refuse_growth_from(full_lsn);
        let can_rewrite = self.config.lock().auto_aof_rewrite_percentage > 0
            && !status.last_failed
            && !self.closing.load(Relaxed);
        if !can_rewrite {
            log.pause_past(None);
        } else if !log.saving.load(Relaxed) {
            // During a snapshot the earlier plan stays, because it has allowed for that file.
            log.pause_past(plan.as_ref().and_then(|plan| plan.pause_after?.checked_add(lsn)));
        }
        if !log.saving.load(Relaxed) {
            log.set_full_lsn(full_lsn);
        }
        // A huge batch of adds takes more room in the log than its filter does in a snapshot.
        if let Some(LogFailure::DiskFull(cause)) = log.failure()
            && space.is_some_and(|space| (memory..log.unwritten_bytes()).contains(&space.free))
        {
            log.fail(LogFailure::Broken("cannot be written", cause));
        }
        match (std::mem::replace(&mut *was_nearly_full, log.is_nearly_full()), *was_nearly_full) {
            (false, true) => {
                error!("refusing writes other than deletes: {}", LogFailure::NearlyFull)
            }
            (true, false) if log.failure().is_none() => info!("the disk has room again"),
            _ => {}
        }
        plan.is_some_and(|plan| plan.is_rewrite_due)
    }

    /// Takes a snapshot if one is due. Call several times a second, on a thread that may block for
    /// a long time.
    pub fn save_if_due(&self) {
        let mut counter = self.snapshot_lock.lock();
        if self.is_save_due() && !self.closing.load(Relaxed) {
            // A failure is logged and kept in the status.
            let _ = self.snapshotter().take_snapshot(&mut counter, &self.closing);
            self.plan_space();
        }
    }

    /// Like [`Log::flush`], but takes a snapshot if that must replace the log. Call with no shard
    /// locked.
    pub fn flush(&self) -> Result<(), LogFailure> {
        loop {
            match self.log.flush() {
                Err(LogFailure::AwaitsSnapshot) => self.save_for_large_change()?,
                outcome => return outcome,
            }
        }
    }

    /// Takes the snapshot that a large change waits for, unless another thread has.
    pub(super) fn save_for_large_change(&self) -> Result<(), LogFailure> {
        let mut counter = self.snapshot_lock.lock();
        if !self.log.awaits_snapshot() {
            return Ok(());
        }
        let outcome = self.snapshotter().take_snapshot(&mut counter, &self.closing);
        self.plan_space();
        outcome.map_err(|error| LogFailure::SnapshotFailed(error.to_string().into()))
    }

    /// Turns the log on or off to match the options, and accepts writes again if the options no
    /// longer require refusing them.
    pub fn reconcile(&self) -> io::Result<()> {
        let mut counter = self.snapshot_lock.lock();
        let wanted = self.config.lock().appendonly;
        let log_is_on = self.status.lock().log_is_on;
        if wanted && !log_is_on {
            self.snapshotter().take_snapshot(&mut counter, &self.closing)?;
        } else if !wanted {
            let _ = self.log.flush().and_then(|()| self.log.sync());
            self.snapshotter().stop_log();
            self.log.clear_failure(|failure| {
                !matches!(failure, LogFailure::SnapshotFailed(_))
                    || !self.snapshotter().failed_snapshot_stops_writes()
            });
        }
        self.plan_space();
        Ok(())
    }

    /// Saves, and then replaces all keys by loading the files (`DEBUG RELOAD`). All shards stay
    /// locked meanwhile.
    pub fn reload(&self) -> Result<(), Error> {
        let directory_error = |error| self.disk.error("", error);
        let budget = self.keyspace.budget();
        if budget.used() > budget.limit() / 2 {
            return Err(directory_error(io::Error::other(
                "a reload needs room for a second copy within maxmemory",
            )));
        }
        let mut counter = self.snapshot_lock.lock();
        let mut effects = WriteEffects::default();
        let mut guard =
            ShardGuard::lock(&self.keyspace, ShardSet::ALL, LockMode::Write, &mut effects);
        guard.hold_long();
        Snapshotter { locking: ShardLocking::AlreadyLocked(&guard), ..self.snapshotter() }
            .take_snapshot(&mut counter, &self.closing)
            .map_err(directory_error)?;
        let staging = self.keyspace.new_staging();
        recover(&*self.disk, &staging, None)?;
        guard.adopt(staging);
        Ok(())
    }

    /// Takes the snapshot that a shutdown needs, while the server can still stay up if that fails.
    pub fn prepare_close(&self, save: FinalSave) -> io::Result<()> {
        self.closing.store(true, Relaxed);
        let outcome =
            if save == FinalSave::Always { self.save() } else { self.save_unsaved_changes(save) };
        self.closing.store(outcome.is_ok(), Relaxed);
        outcome
    }

    /// Makes everything durable. Call after all writers have stopped.
    pub fn close(&self, save: FinalSave) -> io::Result<()> {
        self.closing.store(true, Relaxed);
        // A cluster's node notes where its files end, so they must not grow afterwards.
        self.snapshotter().with_writes_paused(ShardSet::ALL, |_| self.keyspace.close());
        // Records that cannot be written were never acknowledged. A failed sync is handled below.
        let _ = self.log.flush();
        let synced = self.log.sync();
        self.save_unsaved_changes(save)?;
        if save == FinalSave::Never { synced.map_err(io::Error::other) } else { Ok(()) }
    }

    /// Whether a start after a loss of power would find the keys as they are. Call after
    /// [`Self::close`].
    pub fn has_all_changes_on_disk(&self) -> bool {
        if self.snapshotter().log_is_healthy() {
            return self.log.flush().and_then(|()| self.log.sync()).is_ok();
        }
        let config = self.config.lock().clone();
        (config.appendonly || !config.save.is_empty())
            && self.status().unsaved_changes(self.keyspace.changes()) == 0
    }

    pub fn loaded(&self) -> Loaded {
        *self.loaded.lock()
    }

    /// Returns `None` if there are no data files. Call while no key changes.
    pub fn data_end(&self) -> io::Result<Option<DataEnd>> {
        let _snapshot_lock = self.snapshot_lock.lock();
        DataEnd::of_files(&*self.disk)
    }

    pub fn node_file_storage(&self) -> NodeFileStorage {
        NodeFileStorage(self.disk.clone())
    }

    /// Collects the keys that exist at one instant, and calls `while_paused` at that instant, while
    /// nothing can write.
    ///
    /// Only one key snapshot can exist at a time, so all its keys are collected at once. Otherwise
    /// a slow replica would hold up snapshots to the disk.
    pub fn collect_keys<T>(&self, while_paused: impl FnOnce() -> T) -> (T, Vec<SnapshotKeys>) {
        let _snapshot_lock = self.snapshot_lock.lock();
        let snapshotter = self.snapshotter();
        let outcome = snapshotter.with_writes_paused(ShardSet::ALL, |guard| {
            begin_key_snapshot(guard);
            while_paused()
        });
        (outcome, snapshotter.snapshot_keys().collect())
    }

    /// Lets a reader keep the frames that it has not read in this store's directory.
    pub fn spooling_reader(&self, backlog_reader: BacklogReader) -> SpoolingReader {
        SpoolingReader::new(backlog_reader, self.disk.clone())
    }

    pub(super) fn snapshotter(&self) -> Snapshotter<'_, '_> {
        let Self { keyspace, log, disk, config, status, .. } = self;
        Snapshotter { keyspace, log, disk, config, status, locking: ShardLocking::AsNeeded }
    }

    /// Takes a snapshot at shutdown, if `save` calls for one and anything has changed since the
    /// last.
    fn save_unsaved_changes(&self, save: FinalSave) -> io::Result<()> {
        let mut counter = self.snapshot_lock.lock();
        let config = self.config.lock().clone();
        let wanted = match save {
            FinalSave::IfNeeded => {
                (config.appendonly || !config.save.is_empty())
                    && !self.snapshotter().log_is_healthy()
            }
            FinalSave::Always => true,
            FinalSave::Never => false,
        };
        if wanted && self.status().unsaved_changes(self.keyspace.changes()) > 0 {
            self.snapshotter().take_snapshot(&mut counter, &AtomicBool::new(false))?;
        }
        Ok(())
    }

    fn is_save_due(&self) -> bool {
        let lacks_space = self.plan_space();
        let status = self.status();
        let now = self.keyspace.clock().now();
        let may_retry_after =
            |milliseconds| !status.last_failed || now.abs_diff(status.last_attempt) >= milliseconds;
        let changes = status.unsaved_changes(self.keyspace.changes());
        let config = self.config.lock();
        let seconds = now.saturating_sub(status.last_save) / 1_000;
        let at_save_point = config
            .save
            .iter()
            .any(|point| seconds >= point.seconds && changes >= point.changes.max(1));
        let percentage = u64::from(config.auto_aof_rewrite_percentage);
        let log_limit = (status.snapshot_bytes / 100)
            .saturating_mul(percentage)
            .max(config.auto_aof_rewrite_min_size.0);
        let log_is_long = status.log_bytes > log_limit.max(HEADER_BYTES);
        // Most of the snapshot consists of values that have since been removed.
        let snapshot_is_stale = (status.snapshot_bytes / 2)
            .saturating_sub(self.keyspace.budget().used())
            > config.auto_aof_rewrite_min_size.0 / 2;
        let needs_rewrite =
            status.log_is_on && percentage > 0 && (log_is_long || snapshot_is_stale || lacks_space);
        match self.log.failure() {
            _ if status.requested => true,
            Some(LogFailure::DiskFull(_) | LogFailure::NearlyFull) => false,
            Some(
                LogFailure::AwaitsSnapshot | LogFailure::Broken(..) | LogFailure::SnapshotFailed(_),
            ) => may_retry_after(URGENT_RETRY_MS),
            None => (at_save_point || needs_rewrite) && may_retry_after(RETRY_MS),
        }
    }
}

fn first_further_database_with_keys(keyspace: &Keyspace) -> Option<Db> {
    let effects = &mut WriteEffects::default();
    let guard = ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Read, effects);
    keyspace.databases().skip(1).find(|&db| DatabaseReader::new(&guard, db).key_count() > 0)
}
