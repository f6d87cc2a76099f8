//! Writing a snapshot file: the values, then the changes made while they were being copied.
//!
//! No fork is needed. Each value is copied piece by piece while writes go on, so the copy may
//! include some later changes. That is harmless, because every record replays correctly over a
//! value that already has its effect, or that of later records.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::keyspace::{SnapshotKeys, encode_metadata};
use crate::persist::disk::DiskFile;
use crate::persist::files::{FORMAT_VERSION, FileHeader, FileName, HEADER_BYTES};
use crate::persist::frame::{ReadError, UnitKind, UnitReader, append_unit};
use crate::value::Record;

/// How much of a snapshot is collected before it is written or sent.
pub const SNAPSHOT_BUFFER_BYTES: usize = 256 << 10;

/// Syncing periodically keeps a sync of the log from queueing behind gigabytes of snapshot.
const SYNC_EVERY_BYTES: u64 = 8 << 20;

/// The first format that has the record `SparseBits`.
const SPARSE_FORMAT: u32 = 3;

/// Passes the units of every value in `key_snapshot` to `emit`, and then a `ValuesEnd` unit, for a
/// reader of `format`. No value or shard is locked here while `emit` runs.
pub fn encode_values(
    key_snapshot: impl Iterator<Item = SnapshotKeys>,
    format: u32,
    mut emit: impl FnMut(UnitKind, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut records = Vec::new();
    for keys in key_snapshot {
        for (key, entry) in &keys.entries {
            let pieces = {
                let value = entry.value.read();
                // The value was created between a replica's handshake and this snapshot.
                if value.spec().first_format() > format {
                    return Err(io::Error::other("its format is too old for one of the keys"));
                }
                encode_metadata(keys.db, key, entry, &value, &mut records);
                let sparse = value.sparse_record().filter(|_| format >= SPARSE_FORMAT);
                sparse.inspect(|record| record.encode(&mut records));
                sparse.is_none().then(|| value.pieces())
            };
            for piece in pieces.into_iter().flatten() {
                entry.value.read().visit_piece(piece, &mut |record| record.encode(&mut records));
                if records.len() >= SNAPSHOT_BUFFER_BYTES {
                    emit(UnitKind::ValuePart, &records)?;
                    records.clear();
                }
            }
            emit(UnitKind::ValueEnd, &records)?;
            records.clear();
        }
    }
    emit(UnitKind::ValuesEnd, &[])
}

pub struct SnapshotWriter<'a> {
    file: Arc<dyn DiskFile>,
    cancelled: &'a AtomicBool,
    frames: Vec<u8>,
    written_bytes: u64,
    synced_bytes: u64,
}

impl<'a> SnapshotWriter<'a> {
    pub fn new(file: Arc<dyn DiskFile>, cancelled: &'a AtomicBool) -> Self {
        Self { file, cancelled, frames: Vec::new(), written_bytes: HEADER_BYTES, synced_bytes: 0 }
    }

    /// Returns the size of the file so far.
    pub fn write_values(
        &mut self,
        key_snapshot: impl Iterator<Item = SnapshotKeys>,
    ) -> io::Result<u64> {
        encode_values(key_snapshot, FORMAT_VERSION, |kind, unit| self.write_unit(kind, unit))?;
        Ok(self.written_bytes + self.frames.len() as u64)
    }

    /// Writes records that belong to no key. Call right after [`Self::write_values`].
    pub fn write_records<'r>(
        &mut self,
        records: impl Iterator<Item = Record<'r>>,
    ) -> io::Result<()> {
        let mut unit = Vec::new();
        records.for_each(|record| record.encode(&mut unit));
        if unit.is_empty() { Ok(()) } else { self.write_unit(UnitKind::Changes, &unit) }
    }

    /// Copies `bytes` of the log. Their checksums are verified, because this file will replace the
    /// log.
    pub fn write_changes(&mut self, mut units: UnitReader, bytes: u64) -> io::Result<()> {
        let end = units.offset() + bytes;
        while units.offset() < end {
            let unreadable =
                |error| io::Error::other(format!("the log cannot be read back: {error}"));
            let (kind, unit) = units
                .next_unit()
                .and_then(|unit| unit.ok_or(ReadError::Torn))
                .map_err(unreadable)?;
            self.write_unit(kind, unit)?;
        }
        Ok(())
    }

    /// Completes and syncs the file, which still has its temporary name.
    pub fn finish(mut self, header: FileHeader) -> io::Result<()> {
        self.write_unit(UnitKind::End, &[])?;
        self.flush()?;
        self.file.write_all_at(&header.encode(FileName::Snapshot), 0)?;
        self.file.sync()
    }

    pub fn write_unit(&mut self, kind: UnitKind, unit: &[u8]) -> io::Result<()> {
        append_unit(&mut self.frames, kind, unit);
        if self.frames.len() >= SNAPSHOT_BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.cancelled.load(Relaxed) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        self.file.write_all_at(&self.frames, self.written_bytes)?;
        self.written_bytes += self.frames.len() as u64;
        self.frames.clear();
        if self.written_bytes - self.synced_bytes >= SYNC_EVERY_BYTES {
            self.file.sync()?;
            self.synced_bytes = self.written_bytes;
        }
        Ok(())
    }
}
