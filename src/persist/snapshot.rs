//! Writing a snapshot file: the filters, then the changes made while they were being copied.
//!
//! No fork is needed, because a filter's bits only go from 0 to 1. Each is copied piece by piece
//! while writes go on; whatever bits and counts come along early, the changes set again.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::disk::{Disk, DiskFile};
use super::files::{HEADER_BYTES, Header, Name};
use super::frame::{Fault, Kind, Units, append_unit};
use crate::filter::{PIECE_BYTES, Step};
use crate::keyspace::{CutKeys, Db, Entry, encode_outline};

/// Syncing as it goes keeps a sync of the log from queueing behind gigabytes.
const SYNC_EVERY_BYTES: u64 = 8 << 20;

pub struct SnapshotWriter<'a> {
    file: Arc<dyn DiskFile>,
    cancelled: &'a AtomicBool,
    records: Vec<u8>,
    frames: Vec<u8>,
    written: u64,
    synced: u64,
}

impl<'a> SnapshotWriter<'a> {
    pub fn create(disk: &dyn Disk, cancelled: &'a AtomicBool) -> io::Result<Self> {
        let file = disk.create(&Name::Snapshot.temporary())?;
        Ok(Self {
            file,
            cancelled,
            records: Vec::new(),
            frames: Vec::new(),
            written: HEADER_BYTES,
            synced: 0,
        })
    }

    /// Returns the size of the file so far.
    pub fn write_filters(&mut self, cut: impl Iterator<Item = CutKeys>) -> io::Result<u64> {
        for keys in cut {
            keys.entries
                .iter()
                .try_for_each(|(key, entry)| self.write_filter(keys.db, key, entry))?;
        }
        self.close_unit(Kind::FiltersEnd)?;
        Ok(self.written + self.frames.len() as u64)
    }

    /// Copies `bytes` of the log. They are checked, for this file will replace the log.
    pub fn write_changes(&mut self, mut units: Units, bytes: u64) -> io::Result<()> {
        let end = units.offset() + bytes;
        while units.offset() < end {
            let unreadable =
                |fault| io::Error::other(format!("the log cannot be read back: {fault}"));
            let (kind, unit) =
                units.next_unit().and_then(|unit| unit.ok_or(Fault::Torn)).map_err(unreadable)?;
            append_unit(&mut self.frames, kind, unit);
            self.write_out_if_long()?;
        }
        Ok(())
    }

    /// Completes and syncs the file, which still has its temporary name.
    pub fn finish(mut self, header: Header) -> io::Result<()> {
        self.close_unit(Kind::End)?;
        self.write_out()?;
        self.file.write_all_at(&header.encode(Name::Snapshot), 0)?;
        self.file.sync()
    }

    fn write_filter(&mut self, db: Db, key: &[u8], entry: &Entry) -> io::Result<()> {
        let parts = {
            let filter = entry.filter.read();
            encode_outline(db, key, entry, &filter, &mut self.records);
            filter.parts()
        };
        for part in parts {
            for piece in part.pieces() {
                entry.filter.read().visit_bits(part.at, piece, |offset, bytes| {
                    Step::Bits { at: part.at, offset: offset as u64, bytes }
                        .encode(&mut self.records);
                });
                if self.records.len() >= PIECE_BYTES {
                    self.close_unit(Kind::FilterPart)?;
                }
            }
        }
        self.close_unit(Kind::FilterEnd)
    }

    fn close_unit(&mut self, kind: Kind) -> io::Result<()> {
        append_unit(&mut self.frames, kind, &self.records);
        self.records.clear();
        self.write_out_if_long()
    }

    fn write_out_if_long(&mut self) -> io::Result<()> {
        if self.frames.len() >= PIECE_BYTES { self.write_out() } else { Ok(()) }
    }

    fn write_out(&mut self) -> io::Result<()> {
        if self.cancelled.load(Relaxed) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        self.file.write_all_at(&self.frames, self.written)?;
        self.written += self.frames.len() as u64;
        self.frames.clear();
        if self.written - self.synced >= SYNC_EVERY_BYTES {
            self.file.sync()?;
            self.synced = self.written;
        }
        Ok(())
    }
}
