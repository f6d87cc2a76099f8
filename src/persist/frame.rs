//! Checksummed frames, and the units that they make up. A unit is applied completely or not at all.
//!
//! ```text
//! length: u32 | kind: u8 | payload's CRC: u32 | CRC of those 9 bytes: u32 | payload | 0x0a
//! ```
//!
//! The header has its own checksum, so that a damaged length is not taken for a file that ends
//! early. The last byte is never written as zero, so that a damaged payload is not taken for one
//! that a crash filled with zeros.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::disk::{DiskFile, FileReader};
use crate::resp::{extend_in_blocks, reserve_sparingly};

const FRAME_HEADER_BYTES: usize = 13;
/// The header and the closing byte.
const FRAMING_BYTES: usize = FRAME_HEADER_BYTES + 1;
const MAX_PAYLOAD_BYTES: usize = 1 << 20;
const CLOSING_BYTE: u8 = 0x0a;
/// Set in the kind of a unit's last frame.
const ENDS_UNIT: u8 = 0x80;
/// The kind of every frame of a unit but the first.
const CONTINUED: u8 = 0x7f;
const READ_AHEAD_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnitKind {
    /// The records of all changes made under one shard guard.
    Changes = 1,
    /// Part of a value in a snapshot, with more to come.
    ValuePart = 2,
    /// The last or only part of a value.
    ValueEnd = 3,
    /// Ends a snapshot's values. Its changes follow.
    ValuesEnd = 4,
    /// Ends a snapshot, or seals a segment.
    End = 5,
}

impl UnitKind {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Changes, Self::ValuePart, Self::ValueEnd, Self::ValuesEnd, Self::End]
            .into_iter()
            .find(|&kind| kind as u8 == byte)
    }
}

/// CRC-32C.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// Appends `unit` to `out` as one or more frames.
pub fn append_unit(out: &mut Vec<u8>, kind: UnitKind, unit: &[u8]) {
    for index in 0..frame_count(unit.len()) {
        let payload = payload_range(index, unit.len());
        out.put_slice(&frame_header(kind, &payload, unit.len(), &unit[payload.clone()]));
        extend_in_blocks(out, &unit[payload]);
        out.put_u8(CLOSING_BYTE);
    }
}

/// Turns a unit into its frames, without a second copy of it.
pub fn frame_in_place(kind: UnitKind, unit: &mut Vec<u8>) {
    let length = unit.len();
    let added = frame_count(length) * FRAMING_BYTES;
    reserve_sparingly(unit, added);
    unit.resize(length + added, 0);
    for index in (0..frame_count(length)).rev() {
        let payload = payload_range(index, length);
        let header = frame_header(kind, &payload, length, &unit[payload.clone()]);
        let start = payload.start + index * FRAMING_BYTES;
        unit.copy_within(payload.clone(), start + FRAME_HEADER_BYTES);
        unit[start..][..FRAME_HEADER_BYTES].copy_from_slice(&header);
        unit[start + FRAME_HEADER_BYTES + payload.len()] = CLOSING_BYTE;
    }
}

fn frame_count(unit_bytes: usize) -> usize {
    unit_bytes.div_ceil(MAX_PAYLOAD_BYTES).max(1)
}

fn payload_range(index: usize, unit_bytes: usize) -> Range<usize> {
    index * MAX_PAYLOAD_BYTES..unit_bytes.min((index + 1) * MAX_PAYLOAD_BYTES)
}

/// The header for `payload`, which is `range` of its unit.
fn frame_header(
    kind: UnitKind,
    range: &Range<usize>,
    unit_bytes: usize,
    payload: &[u8],
) -> [u8; FRAME_HEADER_BYTES] {
    let kind = if range.start == 0 { kind as u8 } else { CONTINUED };
    let mut header = [0; FRAME_HEADER_BYTES];
    let mut fields = &mut header[..];
    fields.put_u32_le(payload.len() as u32);
    fields.put_u8(if range.end == unit_bytes { kind | ENDS_UNIT } else { kind });
    fields.put_u32_le(checksum(payload));
    let (fields, own_checksum) = header.split_at_mut(FRAME_HEADER_BYTES - 4);
    own_checksum.copy_from_slice(&checksum(fields).to_le_bytes());
    header
}

struct FrameHeader {
    bytes: [u8; FRAME_HEADER_BYTES],
    length: usize,
    kind: u8,
    ends_unit: bool,
    payload_checksum: u32,
}

impl FrameHeader {
    /// Returns the kind of the frame's unit, or `None` if the frame is out of place. `earlier_kind`
    /// is the kind from the unit's earlier frames, if it has any.
    fn unit_kind(&self, earlier_kind: Option<UnitKind>) -> Option<UnitKind> {
        earlier_kind.map_or(UnitKind::from_byte(self.kind), |earlier_kind| {
            (self.kind == CONTINUED).then_some(earlier_kind)
        })
    }

    fn parse(bytes: &[u8; FRAME_HEADER_BYTES]) -> Option<Self> {
        let mut fields = &bytes[..];
        let length = fields.get_u32_le() as usize;
        let kind = fields.get_u8();
        let payload_checksum = fields.get_u32_le();
        let is_valid = length <= MAX_PAYLOAD_BYTES
            && kind != 0
            && fields.get_u32_le() == checksum(&bytes[..FRAME_HEADER_BYTES - 4]);
        is_valid.then_some(Self {
            bytes: *bytes,
            length,
            kind: kind & !ENDS_UNIT,
            ends_unit: kind & ENDS_UNIT != 0,
            payload_checksum,
        })
    }
}

/// The payloads of the units that have been read since the last [`clear`](Self::clear).
#[derive(Default)]
pub struct UnitBuffer {
    /// Only the first `filled` bytes are valid. `clear` keeps the length, so that the buffer need
    /// not be zeroed again for every unit.
    bytes: Vec<u8>,
    filled: usize,
}

/// A unit that has been read.
pub struct UnitInfo {
    pub kind: UnitKind,
    /// The size of its frames, headers included.
    pub frame_bytes: u64,
}

/// Why a unit cannot be read from a file or a socket.
#[derive(Debug)]
pub enum FrameError {
    /// A checksum or the closing byte is wrong. A crash can cause that only if the last byte read
    /// is zero.
    Corrupt {
        last_byte: u8,
    },
    /// A valid frame has a kind that cannot come here.
    WrongKind,
    Io(io::Error),
}

impl From<FrameError> for io::Error {
    fn from(error: FrameError) -> Self {
        match error {
            FrameError::Io(error) => error,
            FrameError::Corrupt { .. } | FrameError::WrongKind => Self::other(ReadError::Damaged),
        }
    }
}

/// The side of a copy that has failed.
#[derive(Debug)]
pub enum TransferError {
    Read(io::Error),
    Write(io::Error),
}

impl UnitBuffer {
    pub fn payload(&self) -> &[u8] {
        &self.bytes[..self.filled]
    }

    pub fn clear(&mut self) {
        self.filled = 0;
    }

    pub fn truncate(&mut self, bytes: usize) {
        self.filled = self.filled.min(bytes);
    }

    /// Clears the buffer, and frees what it has allocated beyond `bytes`.
    pub fn clear_and_shrink_to(&mut self, bytes: usize) {
        self.clear();
        self.bytes.truncate(bytes);
        self.bytes.shrink_to(bytes);
    }

    /// Appends the payload of the stream's next unit.
    pub fn read_unit(&mut self, stream: &mut impl Read) -> Result<UnitInfo, FrameError> {
        let mut earlier_kind = None;
        let mut frame_bytes = 0;
        loop {
            let header = self.read_frame(stream)?;
            let kind =
                *earlier_kind.insert(header.unit_kind(earlier_kind).ok_or(FrameError::WrongKind)?);
            frame_bytes += (FRAME_HEADER_BYTES + header.length + 1) as u64;
            if header.ends_unit {
                return Ok(UnitInfo { kind, frame_bytes });
            }
        }
    }

    /// Copies the stream's next unit frame by frame, so its size does not matter. A heartbeat is
    /// dropped, and gives `None`.
    pub fn copy_unit(
        &mut self,
        stream: &mut impl Read,
        out: &mut impl Write,
    ) -> Result<Option<UnitKind>, TransferError> {
        let unreadable = |error: FrameError| TransferError::Read(error.into());
        let mut kind = None;
        loop {
            self.clear();
            let header = self.read_frame(stream).map_err(unreadable)?;
            kind = Some(header.unit_kind(kind).ok_or(FrameError::WrongKind).map_err(unreadable)?);
            if header.kind == UnitKind::Changes as u8 && header.length == 0 && header.ends_unit {
                return Ok(None);
            }
            for part in [&header.bytes, self.payload(), &[CLOSING_BYTE]] {
                out.write_all(part).map_err(TransferError::Write)?;
            }
            if header.ends_unit {
                return Ok(kind);
            }
        }
    }

    fn read_frame(&mut self, stream: &mut impl Read) -> Result<FrameHeader, FrameError> {
        let mut bytes = [0; FRAME_HEADER_BYTES];
        stream.read_exact(&mut bytes).map_err(FrameError::Io)?;
        let header = FrameHeader::parse(&bytes)
            .ok_or(FrameError::Corrupt { last_byte: bytes[FRAME_HEADER_BYTES - 1] })?;
        let end = self.filled + header.length;
        self.bytes.resize(self.bytes.len().max(end + 1), 0);
        stream.read_exact(&mut self.bytes[self.filled..=end]).map_err(FrameError::Io)?;
        let last_byte = self.bytes[end];
        // If both checksums match, a zero-filled tail that starts at the closing byte lost no data.
        if checksum(&self.bytes[self.filled..end]) != header.payload_checksum
            || !matches!(last_byte, CLOSING_BYTE | 0)
        {
            return Err(FrameError::Corrupt { last_byte });
        }
        self.filled = end;
        Ok(header)
    }
}

/// Why the unit at [`UnitReader::offset`] cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// What a crash leaves at the end of the log.
    #[error("the file ends, or turns to zeros, within a record")]
    Torn,
    #[error("a frame fails its checksum")]
    Damaged,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Reads a file's units in order.
pub struct UnitReader {
    file: Arc<dyn DiskFile>,
    reader: BufReader<FileReader>,
    offset: u64,
    buffer: UnitBuffer,
}

impl UnitReader {
    pub fn new(file: Arc<dyn DiskFile>, offset: u64) -> Self {
        let reader =
            BufReader::with_capacity(READ_AHEAD_BYTES, FileReader { file: file.clone(), offset });
        Self { file, reader, offset, buffer: UnitBuffer::default() }
    }

    /// Returns the file offset of the end of the last complete unit.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Returns `None` at the end of the file. After an error, call
    /// [`skip_damage`](Self::skip_damage) before reading on.
    pub fn next_unit(&mut self) -> Result<Option<(UnitKind, &[u8])>, ReadError> {
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.clear();
        let kind = self.append_next_unit(&mut buffer);
        self.buffer = buffer;
        Ok(kind?.map(|kind| (kind, self.buffer.payload())))
    }

    /// Like [`Self::next_unit`], but appends the payload to `buffer`.
    pub fn append_next_unit(
        &mut self,
        buffer: &mut UnitBuffer,
    ) -> Result<Option<UnitKind>, ReadError> {
        if self.reader.fill_buf()?.is_empty() {
            return Ok(None);
        }
        match buffer.read_unit(&mut self.reader) {
            Ok(UnitInfo { kind, frame_bytes }) => {
                self.offset += frame_bytes;
                Ok(Some(kind))
            }
            Err(error) => Err(self.classify(error)?),
        }
    }

    /// Skips from a damaged unit to the start of the next unit, or to the end of the file.
    pub fn skip_damage(&mut self) -> io::Result<()> {
        let mut window = [0; FRAME_HEADER_BYTES];
        let mut offset = self.offset + 1;
        let mut bytes = BufReader::new(FileReader { file: self.file.clone(), offset }).bytes();
        let start = loop {
            let Some(byte) = bytes.next() else { break offset };
            window.rotate_left(1);
            window[FRAME_HEADER_BYTES - 1] = byte?;
            offset += 1;
            if offset - self.offset > FRAME_HEADER_BYTES as u64
                && FrameHeader::parse(&window).is_some_and(|header| header.kind != CONTINUED)
            {
                break offset - FRAME_HEADER_BYTES as u64;
            }
        };
        *self = Self::new(self.file.clone(), start);
        Ok(())
    }

    /// A unit is torn if the file ends within it, or is all zeros from the last byte read onwards.
    fn classify(&mut self, error: FrameError) -> io::Result<ReadError> {
        Ok(match error {
            FrameError::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                ReadError::Torn
            }
            FrameError::Io(error) => ReadError::Io(error),
            FrameError::Corrupt { last_byte: 0 } if self.rest_is_zero()? => ReadError::Torn,
            FrameError::Corrupt { .. } | FrameError::WrongKind => ReadError::Damaged,
        })
    }

    fn rest_is_zero(&mut self) -> io::Result<bool> {
        let first_nonzero = self.reader.by_ref().bytes().find(|byte| !matches!(byte, Ok(0)));
        Ok(first_nonzero.transpose()?.is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn framing_in_place_gives_the_same_bytes() {
        for length in [0, 1, MAX_PAYLOAD_BYTES, MAX_PAYLOAD_BYTES + 1, 5 * MAX_PAYLOAD_BYTES] {
            let mut unit = vec![0; length];
            fastrand::Rng::with_seed(1).fill(&mut unit);
            let mut frames = Vec::new();
            append_unit(&mut frames, UnitKind::Changes, &unit);
            frame_in_place(UnitKind::Changes, &mut unit);
            assert!(unit == frames, "{length}");
        }
    }
}
