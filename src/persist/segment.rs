//! One file of the log, open for appending.

use std::io;
use std::sync::Arc;

use super::disk::{Disk, DiskFile};
use super::files::{HEADER_BYTES, Header, Name, Place};

#[derive(Clone)]
pub struct Segment {
    pub file: Arc<dyn DiskFile>,
    pub end: Place,
    pub file_bytes: u64,
    /// A spool has only its temporary name, so recovery ignores it. It collects the changes that
    /// a snapshot needs while there is no log.
    pub is_spool: bool,
}

impl Segment {
    pub fn spool(disk: &dyn Disk, header: Header) -> io::Result<Self> {
        let name = Name::Segment(header.place.segment);
        let file = disk.create(&name.temporary())?;
        file.write_all_at(&header.encode(name), 0)?;
        Ok(Self { file, end: header.place, file_bytes: HEADER_BYTES, is_spool: true })
    }

    pub fn create(disk: &dyn Disk, header: Header) -> io::Result<Self> {
        let mut segment = Self::spool(disk, header)?;
        segment.publish(disk)?;
        Ok(segment)
    }

    /// Makes a spool part of the log.
    pub fn publish(&mut self, disk: &dyn Disk) -> io::Result<()> {
        self.file.sync()?;
        Name::Segment(self.end.segment).publish(disk)?;
        self.is_spool = false;
        Ok(())
    }

    /// After an error the end has not moved, so a retry overwrites what was half written.
    pub fn append(&mut self, frames: &[u8]) -> io::Result<()> {
        self.file.write_all_at(frames, self.file_bytes)?;
        self.file_bytes += frames.len() as u64;
        self.end.offset += frames.len() as u64;
        Ok(())
    }
}
