//! A snapshot received from a primary. It is written to a file first, and then replaces all keys.

use std::io;
use std::sync::Arc;

use tracing::warn;

use super::writer::SnapshotWriter;
use crate::keyspace::{DatabaseWriter, LockMode, ShardGuard, ShardSet, WriteEffects};
use crate::persist::disk::DiskFile;
use crate::persist::error::Error;
use crate::persist::files::{FileName, INCOMING_SNAPSHOT, remove_leftovers};
use crate::persist::frame::UnitKind;
use crate::persist::log::{LogFailure, Segment};
use crate::persist::recover::load_snapshot_file;
use crate::persist::store::Store;
use crate::value::Record;

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    /// The keys and their files are unchanged.
    #[error(transparent)]
    NotStarted(#[from] io::Error),
    /// The former keys have been removed, and the new ones cannot be loaded.
    #[error(transparent)]
    KeysLost(Error),
}

/// Removes the incoming file when dropped.
struct IncomingFile<'a> {
    store: &'a Store,
    file: Arc<dyn DiskFile>,
}

impl Drop for IncomingFile<'_> {
    fn drop(&mut self) {
        // The file is already gone if it was renamed to become the snapshot.
        let _ = self.store.disk.remove(INCOMING_SNAPSHOT);
    }
}

pub struct IncomingSnapshot<'a> {
    writer: SnapshotWriter<'a>,
    file: IncomingFile<'a>,
}

impl<'a> IncomingSnapshot<'a> {
    /// Creates the file. The keys and the other files stay unchanged until [`Self::install`].
    pub fn create(store: &'a Store) -> io::Result<Self> {
        let created = store.disk.claim().and_then(|()| store.disk.create(INCOMING_SNAPSHOT));
        let file = created.map_err(|error| with_file_path(store, error))?;
        Ok(Self {
            writer: SnapshotWriter::new(file.clone(), &store.closing),
            file: IncomingFile { store, file },
        })
    }

    /// Fails at a database that this server lacks, since that would end the install halfway.
    pub fn write_unit(&mut self, kind: UnitKind, unit: &[u8]) -> io::Result<()> {
        let mut records = unit;
        while let Ok(record) = Record::decode(&mut records) {
            self.file.store.keyspace.require_database_of(record).map_err(io::Error::other)?;
        }
        self.writer.write_unit(kind, unit).map_err(|error| with_file_path(self.file.store, error))
    }

    /// Replaces all keys with the snapshot's, unless `begin` returns false. After `begin`, nothing
    /// else may read or write the keys until this returns.
    pub fn install(self, begin: impl FnOnce() -> bool) -> Result<(), InstallError> {
        let IncomingFile { store, file } = &self.file;
        let disk = &store.disk;
        let keyspace = &store.keyspace;
        let mut counter = store.snapshot_lock.lock();
        let config = store.config.lock().clone();
        let is_persistent = config.appendonly || !config.save.is_empty();
        let mut next_counter = counter.clone();
        let header = next_counter.start_new_log();
        self.writer.finish(header)?;
        if !begin() {
            return Err(io::Error::from(io::ErrorKind::Interrupted).into());
        }
        if is_persistent {
            // From here on a restart loads the new data, because the snapshot's position is past
            // all existing segments.
            disk.rename(INCOMING_SNAPSHOT, &FileName::Snapshot.to_string())?;
            *counter = next_counter;
        }
        store.snapshotter().stop_log();
        store.status.lock().lacks_installed_keys = !is_persistent;
        let mut effects = WriteEffects::default();
        let mut guard = ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Write, &mut effects);
        keyspace.databases().for_each(|db| DatabaseWriter::new(&mut guard, db).flush());
        drop(guard);
        effects.garbage.clear();
        // Loading into a staging keyspace locks no live shard, so `INFO` keeps answering.
        let staging = keyspace.new_staging();
        let value_bytes =
            load_snapshot_file(&**disk, file.clone(), &staging).map_err(InstallError::KeysLost)?;
        ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Write, &mut effects).adopt(staging);
        if !is_persistent {
            return Ok(());
        }

        let segment = disk
            .sync()
            .and_then(|()| config.appendonly.then(|| Segment::create(disk, header)).transpose());
        let log_is_on = matches!(segment, Ok(Some(_)));
        match segment {
            Ok(segment) => {
                store.log.switch_to(segment);
                store
                    .snapshotter()
                    .with_writes_paused(ShardSet::ALL, |_| store.log.set_logs_to_disk(log_is_on));
                store.log.clear_failure(|_| true);
                store.log.recount_disk_bytes();
                if let Err(error) =
                    remove_leftovers(&**disk, |number| number < header.position.segment)
                {
                    warn!("cannot remove old files from {:?}: {error}", disk.path());
                }
            }
            Err(error) => _ = store.log.fail(LogFailure::SnapshotFailed(error.to_string().into())),
        }
        let changes = keyspace.changes();
        let mut status = store.status.lock();
        status.log_is_on = log_is_on;
        status.snapshot_bytes = value_bytes;
        status.saved_changes = changes;
        status.last_save = keyspace.clock().now();
        Ok(())
    }
}

fn with_file_path(store: &Store, error: io::Error) -> io::Error {
    io::Error::other(store.disk.error(INCOMING_SNAPSHOT, error))
}
