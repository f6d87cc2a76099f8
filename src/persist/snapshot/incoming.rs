//! A snapshot on its way to a replica: streamed by the primary, spooled, and then installed.

use std::io::{self, Read};
use std::sync::Arc;

use tracing::warn;

use super::snapshotter::Locking;
use super::writer::{SnapshotWriter, encode_values};
use crate::config::{DATABASES, Db};
use crate::filter::bloom::PIECE_BYTES;
use crate::keyspace::{
    DatabaseWriter, LockMode, ShardGuard, ShardSet, WriteEffects, begin_key_snapshot,
};
use crate::persist::disk::DiskFile;
use crate::persist::error::Error;
use crate::persist::files::{FileName, remove_leftovers};
use crate::persist::frame::{UnitKind, append_unit, read_unit};
use crate::persist::log::{BacklogReader, LogFailure, Segment};
use crate::persist::recover::load_snapshot_file;
use crate::persist::store::Store;

/// Not a temporary name of the usual kind, which the replica's own snapshots would remove.
pub const INCOMING: &str = "mayhold.incoming";

impl Store {
    /// Gives `send` the frames of all filters, in whole units. They are the state of one instant
    /// only with the follower's frames up to the offset that is returned.
    pub fn stream_filters(
        &self,
        mut send: impl FnMut(Vec<u8>) -> io::Result<()>,
    ) -> io::Result<(BacklogReader, u64)> {
        let too_slow =
            || io::Error::other("the changes during its snapshot passed repl-buffer-limit");
        let numbering = self.numbering.lock();
        let backlog_reader = self.without_writers(Locking::Briefly, ShardSet::ALL, |guard| {
            self.log.start_feeding();
            begin_key_snapshot(guard);
            let end = self.log.backlog().end();
            BacklogReader::new(&self.log, end)
        });
        // There is one cut at a time, so all its handles are taken now: a slow replica must not
        // hold up the snapshots for the disk.
        let cut = Vec::from_iter(self.snapshot_keys(Locking::Briefly));
        drop(numbering);
        let (backlog_reader, mut frames) = (backlog_reader.ok_or_else(too_slow)?, Vec::new());
        encode_values(cut.into_iter(), |kind, unit| {
            append_unit(&mut frames, kind, unit);
            if frames.len() >= PIECE_BYTES || kind == UnitKind::ValuesEnd {
                backlog_reader.next_offset().ok_or_else(too_slow)?;
                send(std::mem::take(&mut frames))?;
            }
            Ok(())
        })?;
        // A transaction that is under way may have set bits that were copied, so it must finish.
        Ok((
            backlog_reader,
            self.without_writers(Locking::Briefly, ShardSet::ALL, |_| self.log.backlog().end()),
        ))
    }

    /// Spools a primary's snapshot. The keys and their files stay as they are.
    pub fn receive_snapshot(&self, stream: &mut impl Read) -> io::Result<IncomingSnapshot<'_>> {
        let unwritable = |error| io::Error::other(self.disk.error(INCOMING, error));
        let file =
            self.disk.claim().and_then(|()| self.disk.create(INCOMING)).map_err(unwritable)?;
        let (spool, mut unit) = (Spool { store: self, file }, Vec::new());
        let mut writer = SnapshotWriter::new(spool.file.clone(), &self.closing);
        loop {
            unit.clear();
            match read_unit(stream, &mut unit)?.0 {
                // A sign of life.
                UnitKind::Changes if unit.is_empty() => {}
                UnitKind::End => {
                    let offset = unit.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
                    return Ok(IncomingSnapshot {
                        offset: u64::from_le_bytes(offset),
                        writer,
                        spool,
                    });
                }
                kind => writer.write_unit(kind, &unit).map_err(unwritable)?,
            }
        }
    }
}

struct Spool<'a> {
    store: &'a Store,
    file: Arc<dyn DiskFile>,
}

impl Drop for Spool<'_> {
    fn drop(&mut self) {
        // It is gone already if it became the snapshot.
        let _ = self.store.disk.remove(INCOMING);
    }
}

/// A primary's whole snapshot, on this server's disk.
pub struct IncomingSnapshot<'a> {
    /// Where the primary's records go on.
    pub offset: u64,
    writer: SnapshotWriter<'a>,
    spool: Spool<'a>,
}

impl IncomingSnapshot<'_> {
    /// Puts it in the place of all keys, unless `begin` says no. After `begin`, nothing else may
    /// read or write them until this returns.
    ///
    /// After the outer error nothing has changed. After the inner one the keys are gone.
    pub fn install(self, begin: impl FnOnce() -> bool) -> io::Result<Result<(), Error>> {
        let Spool { store, file } = &self.spool;
        let (disk, keyspace) = (&store.disk, &store.keyspace);
        let mut numbering = store.numbering.lock();
        let config = store.config.lock().clone();
        let is_kept = config.appendonly || !config.save.is_empty();
        let mut advanced = numbering.clone();
        let header = advanced.break_with_log();
        self.writer.finish(header)?;
        if !begin() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        if is_kept {
            // From here a restart finds the new data, since the log lies before their place.
            disk.rename(INCOMING, &FileName::Snapshot.to_string())?;
            *numbering = advanced;
        }
        store.stop_log(Locking::Briefly);
        let mut effects = WriteEffects::default();
        let mut guard = ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Write, &mut effects);
        (0..DATABASES as Db).for_each(|db| DatabaseWriter::new(&mut guard, db).flush());
        drop(guard);
        effects.garbage.clear();
        // Loading aside holds no shard, so INFO goes on answering.
        let staging = keyspace.new_staging();
        let value_bytes = match load_snapshot_file(&**disk, file.clone(), &staging) {
            Ok(bytes) => bytes,
            Err(error) => return Ok(Err(error)),
        };
        ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Write, &mut effects).adopt(staging);
        if !is_kept {
            return Ok(Ok(()));
        }

        let segment = disk
            .sync()
            .and_then(|()| config.appendonly.then(|| Segment::create(disk, header)).transpose());
        let log_is_on = matches!(segment, Ok(Some(_)));
        match segment {
            Ok(segment) => {
                store.log.switch_to(segment);
                store.without_writers(Locking::Briefly, ShardSet::ALL, |_| {
                    store.log.set_recording(log_is_on)
                });
                store.log.clear_failure(|_| true);
                store.log.recount_disk_bytes();
                if let Err(error) =
                    remove_leftovers(&**disk, |number| number < header.position.segment)
                {
                    warn!("cannot remove old files from {:?}: {error}", disk.path());
                }
            }
            Err(error) => _ = store.log.fail(LogFailure::Unsaved(error.to_string().into())),
        }
        let (changes, mut status) = (keyspace.changes(), store.status.lock());
        (status.log_is_on, status.snapshot_bytes) = (log_is_on, value_bytes);
        (status.saved_changes, status.last_save) = (changes, keyspace.clock().now());
        Ok(Ok(()))
    }
}
