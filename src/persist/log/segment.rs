//! One file of the log, open for appending.

use std::io;
use std::sync::Arc;

use crate::persist::disk::{Disk, DiskFile};
use crate::persist::files::{FileHeader, FileName, HEADER_BYTES, SegmentPosition};
use crate::persist::recover::Recovered;

#[derive(Clone)]
pub struct Segment {
    disk: Arc<dyn Disk>,
    pub(super) file: Arc<dyn DiskFile>,
    pub(super) end: SegmentPosition,
    pub(super) file_bytes: u64,
    /// A temporary segment has only its temporary file name, so recovery ignores it. It collects
    /// the changes that a snapshot needs while there is no healthy log.
    pub(super) is_temporary: bool,
}

impl Segment {
    pub fn temporary(disk: &Arc<dyn Disk>, header: FileHeader) -> io::Result<Self> {
        let name = FileName::Segment(header.position.segment);
        let file = disk.create(&name.temporary())?;
        file.write_all_at(&header.encode(name), 0)?;
        Ok(Self {
            disk: disk.clone(),
            file,
            end: header.position,
            file_bytes: HEADER_BYTES,
            is_temporary: true,
        })
    }

    pub fn create(disk: &Arc<dyn Disk>, header: FileHeader) -> io::Result<Self> {
        let mut segment = Self::temporary(disk, header)?;
        segment.publish()?;
        Ok(segment)
    }

    /// Reopens the last recovered segment and truncates its torn tail, or creates a segment if
    /// there was none.
    pub fn resume(disk: &Arc<dyn Disk>, recovered: &Recovered) -> io::Result<Self> {
        let Some((&last, sealed)) = recovered.segments.split_last() else {
            return Self::create(disk, recovered.next_header);
        };
        let open = |segment| {
            let file = disk.open(&FileName::Segment(segment).to_string(), true)?;
            let end = SegmentPosition { segment, ..recovered.next_header.position };
            io::Result::Ok(Self {
                disk: disk.clone(),
                file,
                end,
                file_bytes: recovered.intact_bytes,
                is_temporary: false,
            })
        };
        // After a kill, some of what was just loaded may still be only in the page cache.
        sealed.iter().try_for_each(|&number| open(number)?.sync())?;
        let segment = open(last)?;
        segment.file.truncate(segment.file_bytes)?;
        // It may get records that an earlier release would otherwise take for damage.
        segment.file.write_all_at(&FileName::Segment(last).preamble(), 0)?;
        segment.sync()?;
        Ok(segment)
    }

    /// After a failed sync, Linux keeps the pages readable but never writes them. So this leaves a
    /// marker file, which tells a process that starts before the next reboot not to append to this
    /// log.
    pub(super) fn sync(&self) -> io::Result<()> {
        self.file.sync().inspect_err(|_| {
            _ = self.disk.create(&FileName::Segment(self.end.segment).unsynced_marker())
        })
    }

    /// Makes a temporary segment part of the log, by syncing it and giving it its final name.
    pub(super) fn publish(&mut self) -> io::Result<()> {
        self.file.sync()?;
        FileName::Segment(self.end.segment).publish(&*self.disk)?;
        self.is_temporary = false;
        Ok(())
    }

    /// After an error the end has not moved, so a retry overwrites what was half written.
    pub(super) fn append(&mut self, frames: &[u8]) -> io::Result<()> {
        // On a full disk, what was half written takes the room that a snapshot may need.
        self.file
            .write_all_at(frames, self.file_bytes)
            .inspect_err(|_| _ = self.file.truncate(self.file_bytes))?;
        self.file_bytes += frames.len() as u64;
        self.end.offset += frames.len() as u64;
        Ok(())
    }
}
