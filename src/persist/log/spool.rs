//! A backlog reader that moves its frames to the disk when it falls behind.
//!
//! A replica takes no changes until its snapshot has been sent and loaded. Under a heavy write
//! load, those of a large snapshot's time would not fit in memory.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::warn;

use super::BacklogReader;
use crate::persist::disk::{Disk, FileReader};

/// Each file has this name only until it is open, so it disappears with the process.
const FILE_NAME: &str = "mayhold.spool";
/// The spool is a queue of files, so that what has been sent is freed.
const FILE_BYTES: u64 = 64 << 20;
const READ_BYTES: u64 = 256 << 10;
/// The most that is spooled, in multiples of `repl-buffer-limit`.
const MAX_SPOOL_FACTOR: u64 = 64;

struct SpoolFile {
    reader: FileReader,
    length: u64,
}

/// The frames come from `files`, then from `unwritten`, then from the backlog.
pub struct SpoolingReader {
    backlog_reader: BacklogReader,
    disk: Arc<dyn Disk>,
    files: VecDeque<SpoolFile>,
    /// The unread bytes in `files`.
    spooled_bytes: u64,
    /// Frames that have left the backlog, and that the disk has refused.
    unwritten: Vec<u8>,
    has_failed: bool,
}

impl SpoolingReader {
    pub(in crate::persist) fn new(backlog_reader: BacklogReader, disk: Arc<dyn Disk>) -> Self {
        Self {
            backlog_reader,
            disk,
            files: VecDeque::new(),
            spooled_bytes: 0,
            unwritten: Vec::new(),
            has_failed: false,
        }
    }

    /// Moves frames to the disk, if many have piled up. Call many times a second. Where the disk
    /// has no room, they stay in memory, and this returns `None` once they pass the limit there.
    pub fn spool(&mut self) -> Option<()> {
        let (lag, limit) = self.backlog_reader.lag_and_limit()?;
        if lag < limit / 4 || self.has_failed {
            return Some(());
        }
        // The log and snapshots keep at least half of the free space.
        let free = self.disk.space().map_or(u64::MAX, |space| space.free);
        let room = (free.saturating_sub(self.spooled_bytes) / 2)
            .min(limit.saturating_mul(MAX_SPOOL_FACTOR).saturating_sub(self.spooled_bytes));
        let until = self.backlog_reader.next_offset()? + lag.min(room);
        loop {
            self.backlog_reader.read(until, &mut self.unwritten)?;
            if self.unwritten.is_empty() {
                return Some(());
            } else if let Err(error) = self.write() {
                warn!("cannot keep a replica's changes in {:?}: {error}", self.disk.path());
                self.has_failed = true;
                return Some(());
            }
        }
    }

    /// The offset of the next byte that [`Self::read`] returns, or `None` if it is lost.
    pub fn next_offset(&self) -> Option<u64> {
        Some(self.backlog_reader.next_offset()? - self.spooled_bytes - self.unwritten.len() as u64)
    }

    /// Returns the next bytes before `until`, which need not end at a frame's end. Returns `None`
    /// once the reader has fallen too far behind.
    pub fn read(&mut self, until: u64) -> io::Result<Option<Vec<u8>>> {
        let Some(next) = self.next_offset() else { return Ok(None) };
        let wanted = READ_BYTES.min(until - next);
        let mut bytes = Vec::new();
        if let Some(SpoolFile { reader, length }) = self.files.front_mut() {
            bytes.resize(wanted.min(*length - reader.offset) as usize, 0);
            reader.read_exact(&mut bytes)?;
            self.spooled_bytes -= bytes.len() as u64;
            if reader.offset == *length {
                self.files.pop_front();
            }
        } else if !self.unwritten.is_empty() {
            bytes.extend(self.unwritten.drain(..self.unwritten.len().min(wanted as usize)));
        } else if self.backlog_reader.read(until, &mut bytes).is_none() {
            return Ok(None);
        }
        Ok(Some(bytes))
    }

    /// Whether all unread frames are in the backlog.
    pub fn is_in_memory(&self) -> bool {
        self.files.is_empty() && self.unwritten.is_empty()
    }

    /// The reader must be [in memory](Self::is_in_memory).
    pub fn into_backlog_reader(self) -> BacklogReader {
        assert!(self.is_in_memory());
        self.backlog_reader
    }

    fn write(&mut self) -> io::Result<()> {
        let bytes = self.unwritten.len() as u64;
        match self.files.back_mut().filter(|last| last.length < FILE_BYTES) {
            Some(last) => {
                last.reader.file.write_all_at(&self.unwritten, last.length)?;
                last.length += bytes;
            }
            None => {
                let reader = self.create_file()?;
                reader.file.write_all_at(&self.unwritten, 0)?;
                self.files.push_back(SpoolFile { reader, length: bytes });
            }
        }
        self.spooled_bytes += bytes;
        self.unwritten.clear();
        Ok(())
    }

    fn create_file(&self) -> io::Result<FileReader> {
        static NAME_IN_USE: Mutex<()> = Mutex::new(());
        let _only_user = NAME_IN_USE.lock();
        self.disk.claim()?;
        let file = self.disk.create(FILE_NAME)?;
        self.disk.remove(FILE_NAME)?;
        Ok(FileReader { file, offset: 0 })
    }
}
