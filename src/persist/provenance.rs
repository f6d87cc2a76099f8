//! Facts about the data files, from which a node of a cluster judges whether they are whole.

use std::io;

use serde::{Deserialize, Serialize};

use super::disk::Disk;
use super::files::{FileHeader, FileName, HEADER_BYTES, SegmentPosition};

/// Which data files these are, and how far they go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataEnd {
    pub dataset_id: u64,
    pub segment: u64,
    pub offset: u64,
}

impl DataEnd {
    /// Whether these files can have grown from the `earlier` ones.
    pub fn continues(self, earlier: Self) -> bool {
        self.dataset_id == earlier.dataset_id
            && (self.segment, self.offset) >= (earlier.segment, earlier.offset)
    }

    pub(super) fn at(header: FileHeader) -> Self {
        let SegmentPosition { segment, offset } = header.position;
        Self { dataset_id: header.dataset_id, segment, offset }
    }

    /// Goes by the files' headers and lengths, so nothing may be writing them.
    pub(super) fn of_files(disk: &dyn Disk) -> io::Result<Option<Self>> {
        let mut ends = Vec::new();
        for name in FileName::list(disk).map_err(io::Error::other)? {
            let file = disk.open(&name.to_string(), false)?;
            let start = Self::at(FileHeader::read(disk, name, &file).map_err(io::Error::other)?);
            let frame_bytes = match name {
                FileName::Snapshot => 0,
                FileName::Segment(_) => file.len()?.saturating_sub(HEADER_BYTES),
            };
            ends.push(Self { offset: start.offset + frame_bytes, ..start });
        }
        Ok(ends.into_iter().max_by_key(|end| (end.segment, end.offset)))
    }
}

/// What the server found at its start, before it changed any file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loaded {
    /// `None` if there were no data files.
    pub end: Option<DataEnd>,
    pub has_log: bool,
    pub had_failed_sync: bool,
    /// Whether a repair has replaced the files since the node's file was written.
    pub was_repaired: bool,
}
