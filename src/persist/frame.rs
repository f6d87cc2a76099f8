//! Checksummed frames, and the units that they make up. A unit counts whole or not at all.
//!
//! ```text
//! length: u32 | kind: u8 | payload's CRC: u32 | CRC of those 9 bytes: u32 | payload | 0x0a
//! ```
//!
//! The header has its own checksum, so that a damaged length is not taken for a file that ends
//! early. The last byte is never written as zero, so that a damaged payload is not taken for one
//! that a crash filled with zeros.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::disk::{Cursor, DiskFile};

const HEAD_BYTES: usize = 13;
const MAX_PAYLOAD_BYTES: usize = 1 << 20;
const CLOSING_BYTE: u8 = 0x0a;
/// Set in the kind of a unit's last frame.
const COMMIT: u8 = 0x80;
/// The kind of every frame of a unit but the first.
const CONTINUED: u8 = 0x7f;
const READ_AHEAD_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// What one command or transaction changed.
    Changes = 1,
    /// Part of a filter in a snapshot, with more to come.
    FilterPart = 2,
    /// The last or only part of a filter.
    FilterEnd = 3,
    /// Ends a snapshot's filters. Its changes follow.
    FiltersEnd = 4,
    /// Ends a snapshot, or seals a segment.
    End = 5,
}

impl Kind {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Changes, Self::FilterPart, Self::FilterEnd, Self::FiltersEnd, Self::End]
            .into_iter()
            .find(|&kind| kind as u8 == byte)
    }
}

/// CRC-32C.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

pub fn append_unit(out: &mut Vec<u8>, kind: Kind, mut unit: &[u8]) {
    let mut kind = kind as u8;
    loop {
        let (payload, rest) = unit.split_at(unit.len().min(MAX_PAYLOAD_BYTES));
        let start = out.len();
        out.put_u32_le(payload.len() as u32);
        out.put_u8(if rest.is_empty() { kind | COMMIT } else { kind });
        out.put_u32_le(checksum(payload));
        out.put_u32_le(checksum(&out[start..]));
        out.put_slice(payload);
        out.put_u8(CLOSING_BYTE);
        if rest.is_empty() {
            return;
        }
        (kind, unit) = (CONTINUED, rest);
    }
}

struct Head {
    length: usize,
    kind: u8,
    commits: bool,
    payload_sum: u32,
}

impl Head {
    /// `known` is the kind of the unit's earlier frames, if it has any.
    fn unit_kind(&self, known: Option<Kind>) -> Option<Kind> {
        known.map_or(Kind::from_byte(self.kind), |known| (self.kind == CONTINUED).then_some(known))
    }

    fn parse(bytes: &[u8; HEAD_BYTES]) -> Option<Self> {
        let mut fields = &bytes[..];
        let (length, kind, payload_sum) =
            (fields.get_u32_le() as usize, fields.get_u8(), fields.get_u32_le());
        let sound = length <= MAX_PAYLOAD_BYTES
            && kind != 0
            && fields.get_u32_le() == checksum(&bytes[..HEAD_BYTES - 4]);
        sound.then_some(Self {
            length,
            kind: kind & !COMMIT,
            commits: kind & COMMIT != 0,
            payload_sum,
        })
    }
}

/// Appends the payload of a stream's next unit to `out`. Gives its kind, and the size of its frames.
pub fn read_unit(stream: &mut impl Read, out: &mut Vec<u8>) -> io::Result<(Kind, u64)> {
    let damaged = || io::Error::other(Fault::Damaged);
    let (mut kind, mut size) = (None, 0);
    loop {
        let mut bytes = [0; HEAD_BYTES];
        stream.read_exact(&mut bytes)?;
        let (head, start) = (Head::parse(&bytes).ok_or_else(damaged)?, out.len());
        out.resize(start + head.length + 1, 0);
        stream.read_exact(&mut out[start..])?;
        let is_sound =
            out.pop() == Some(CLOSING_BYTE) && checksum(&out[start..]) == head.payload_sum;
        let unit_kind =
            *kind.insert(head.unit_kind(kind).filter(|_| is_sound).ok_or_else(damaged)?);
        size += (HEAD_BYTES + head.length + 1) as u64;
        if head.commits {
            return Ok((unit_kind, size));
        }
    }
}

/// Why the unit at [`Units::offset`] cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// What a crash leaves at the end of the log.
    #[error("the file ends, or turns to zeros, within a record")]
    Torn,
    #[error("a frame fails its checksum")]
    Damaged,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Reads a file's units in order.
pub struct Units {
    file: Arc<dyn DiskFile>,
    reader: BufReader<Cursor>,
    offset: u64,
    /// Only grows, so that it need not be zeroed for every unit.
    buffer: Vec<u8>,
}

impl Units {
    pub fn new(file: Arc<dyn DiskFile>, offset: u64) -> Self {
        let reader =
            BufReader::with_capacity(READ_AHEAD_BYTES, Cursor { file: file.clone(), offset });
        Self { file, reader, offset, buffer: Vec::new() }
    }

    /// The end of the last whole unit.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// After a fault, only [`skip_damage`](Self::skip_damage) can go on.
    pub fn next_unit(&mut self) -> Result<Option<(Kind, &[u8])>, Fault> {
        if self.reader.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let (mut kind, mut length, mut end) = (None, 0, self.offset);
        loop {
            let head = self.read_frame(length)?;
            length += head.length;
            end += (HEAD_BYTES + head.length + 1) as u64;
            let unit_kind = *kind.insert(head.unit_kind(kind).ok_or(Fault::Damaged)?);
            if head.commits {
                self.offset = end;
                return Ok(Some((unit_kind, &self.buffer[..length])));
            }
        }
    }

    /// Moves on from a faulty unit to the next place where one starts, or to the file's end.
    pub fn skip_damage(&mut self) -> io::Result<()> {
        let (mut window, mut offset) = ([0; HEAD_BYTES], self.offset + 1);
        let mut bytes = BufReader::new(Cursor { file: self.file.clone(), offset }).bytes();
        let start = loop {
            let Some(byte) = bytes.next() else { break offset };
            window.rotate_left(1);
            window[HEAD_BYTES - 1] = byte?;
            offset += 1;
            if offset - self.offset > HEAD_BYTES as u64
                && Head::parse(&window).is_some_and(|head| head.kind != CONTINUED)
            {
                break offset - HEAD_BYTES as u64;
            }
        };
        *self = Self::new(self.file.clone(), start);
        Ok(())
    }

    /// Reads one frame's payload into the buffer, from `at` on.
    fn read_frame(&mut self, at: usize) -> Result<Head, Fault> {
        let mut bytes = [0; HEAD_BYTES];
        read_or_torn(&mut self.reader, &mut bytes)?;
        let Some(head) = Head::parse(&bytes) else {
            return Err(self.classify(bytes[HEAD_BYTES - 1])?);
        };
        let end = at + head.length;
        self.buffer.resize(self.buffer.len().max(end + 1), 0);
        read_or_torn(&mut self.reader, &mut self.buffer[at..=end])?;
        // With both checksums right, zeros that begin at the closing byte have destroyed nothing.
        if checksum(&self.buffer[at..end]) != head.payload_sum
            || !matches!(self.buffer[end], CLOSING_BYTE | 0)
        {
            return Err(self.classify(self.buffer[end])?);
        }
        Ok(head)
    }

    /// A bad frame is torn only if all is zero from its last byte read to the end of the file.
    fn classify(&mut self, last_byte: u8) -> io::Result<Fault> {
        let first_nonzero =
            self.reader.by_ref().bytes().find(|byte| !matches!(byte, Ok(0))).transpose()?;
        Ok(if last_byte == 0 && first_nonzero.is_none() { Fault::Torn } else { Fault::Damaged })
    }
}

fn read_or_torn(reader: &mut impl Read, buffer: &mut [u8]) -> Result<(), Fault> {
    reader.read_exact(buffer).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => Fault::Torn,
        _ => Fault::Io(error),
    })
}
