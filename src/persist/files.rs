//! The names of the files in a data directory, and the header that each starts with.

use std::fmt;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::Error;
use super::disk::{Disk, DiskFile, FileReader};
use super::frame::checksum;

pub const FORMAT_VERSION: u32 = 6;
pub const HEADER_BYTES: u64 = 44;
/// Magic number, version and their checksum: the part that no later version may change.
const PREAMBLE_BYTES: usize = 16;
/// The file that a replica receives a snapshot into. It does not end in `.tmp`, because the
/// replica's own snapshots remove such files.
pub const INCOMING_SNAPSHOT: &str = "mayhold.incoming";

const TEMPORARY_SUFFIX: &str = ".tmp";
const UNSYNCED_SUFFIX: &str = ".unsynced";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileName {
    Snapshot,
    Segment(u64),
}

impl FileName {
    pub fn parse(text: &str) -> Option<Self> {
        let segment = || text.strip_prefix("mayhold-")?.strip_suffix(".wal")?.parse::<u64>().ok();
        let name =
            segment().filter(|&number| number < 1 << 62).map_or(Self::Snapshot, Self::Segment);
        (name.to_string() == text).then_some(name)
    }

    /// The data files of a directory: the snapshot, then the segments in order.
    pub fn list(disk: &dyn Disk) -> Result<Vec<Self>, Error> {
        let names = disk.list().map_err(|error| disk.error("", error))?;
        let mut names: Vec<_> = names.iter().filter_map(|name| Self::parse(name)).collect();
        names.sort();
        Ok(names)
    }

    /// Returns the name that the file has until it is complete.
    pub fn temporary(self) -> String {
        format!("{self}{TEMPORARY_SUFFIX}")
    }

    /// Returns the name of the empty marker file which records that a sync of this file failed.
    pub fn unsynced_marker(self) -> String {
        format!("{self}{UNSYNCED_SUFFIX}")
    }

    /// Gives the temporary file, which must have been synced, its real name.
    pub fn publish(self, disk: &dyn Disk) -> io::Result<()> {
        disk.rename(&self.temporary(), &self.to_string())?;
        disk.sync()
    }

    pub fn damaged(self, disk: &dyn Disk, offset: u64, problem: impl ToString) -> Error {
        Error::Damaged {
            directory: disk.path().into(),
            file: self.to_string(),
            offset,
            problem: problem.to_string(),
        }
    }

    /// The start of the header, which names the format's version.
    pub fn preamble(self) -> Vec<u8> {
        let mut bytes = self.magic().to_vec();
        bytes.put_u32_le(FORMAT_VERSION);
        bytes.put_u32_le(checksum(&bytes));
        bytes
    }

    fn magic(self) -> &'static [u8; 8] {
        if self == Self::Snapshot { b"MAYHOLDS" } else { b"MAYHOLDL" }
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Snapshot => write!(formatter, "mayhold.snapshot"),
            Self::Segment(number) => write!(formatter, "mayhold-{number:08}.wal"),
        }
    }
}

/// Removes temporary files, and the segments that `is_obsolete` selects with their marker files.
pub fn remove_leftovers(disk: &dyn Disk, is_obsolete: impl Fn(u64) -> bool) -> io::Result<()> {
    for name in disk.list()? {
        let is_temporary = name.strip_suffix(TEMPORARY_SUFFIX).and_then(FileName::parse).is_some();
        if is_temporary
            || matches!(FileName::parse(name.trim_end_matches(UNSYNCED_SUFFIX)), Some(FileName::Segment(number)) if is_obsolete(number))
        {
            disk.remove(&name)?;
        }
    }
    Ok(())
}

/// A position in the log's files. The offset counts bytes of frames, without the file header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SegmentPosition {
    pub segment: u64,
    pub offset: u64,
}

impl SegmentPosition {
    pub const BEGINNING: Self = Self { segment: 1, offset: 0 };
}

#[derive(Clone, Copy, Debug)]
pub struct FileHeader {
    /// Random, and the same in all files that descend from one empty directory.
    pub dataset_id: u64,
    /// Where a snapshot ends, or where a segment's file starts.
    pub position: SegmentPosition,
}

pub enum HeaderError {
    Damaged(&'static str),
    /// The format has this version.
    Newer(u32),
}

impl FileHeader {
    pub fn encode(self, name: FileName) -> Vec<u8> {
        let mut bytes = name.preamble();
        [self.dataset_id, self.position.segment, self.position.offset]
            .into_iter()
            .for_each(|field| bytes.put_u64_le(field));
        bytes.put_u32_le(checksum(&bytes[PREAMBLE_BYTES..]));
        bytes
    }

    pub fn read(disk: &dyn Disk, name: FileName, file: &Arc<dyn DiskFile>) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let mut reader = FileReader { file: file.clone(), offset: 0 }.take(HEADER_BYTES);
        reader.read_to_end(&mut bytes).map_err(|error| disk.error(&name.to_string(), error))?;
        Self::parse(&bytes, name).map_err(|error| match error {
            HeaderError::Damaged(problem) => name.damaged(disk, 0, problem),
            HeaderError::Newer(version) => Error::Newer {
                path: disk.path().join(name.to_string()),
                version,
                newest_readable: FORMAT_VERSION,
            },
        })
    }

    pub fn parse(bytes: &[u8], name: FileName) -> Result<Self, HeaderError> {
        let verified_fields = |range: std::ops::Range<usize>| {
            let split = bytes.get(range).and_then(<[u8]>::split_last_chunk);
            let fields = split.filter(|(fields, sum)| checksum(fields).to_le_bytes() == **sum);
            fields
                .map(|(fields, _)| fields)
                .ok_or(HeaderError::Damaged("the header is cut short or fails its checksum"))
        };
        let version = verified_fields(0..PREAMBLE_BYTES)?.strip_prefix(name.magic());
        let version =
            version.ok_or(HeaderError::Damaged("the magic number is wrong"))?.get_u32_le();
        if version > FORMAT_VERSION {
            return Err(HeaderError::Newer(version));
        }
        let mut fields = verified_fields(PREAMBLE_BYTES..HEADER_BYTES as usize)?;
        let header = Self {
            dataset_id: fields.get_u64_le(),
            position: SegmentPosition { segment: fields.get_u64_le(), offset: fields.get_u64_le() },
        };
        if (header.position.segment | header.position.offset) >= 1 << 62 {
            return Err(HeaderError::Damaged("the header names an impossible place"));
        }
        Ok(header)
    }
}
