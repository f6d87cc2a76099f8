//! Reading lengths, strings and module fields from a stream.
//!
//! Strings are passed on in pieces, so a declared length allocates nothing.

use std::io::{self, BufRead, ErrorKind};

use crc_fast::CrcAlgorithm::Crc64Redis;
use crc_fast::Digest;

use super::module::{DOUBLE, END, FLOAT, SIGNED, STRING, UNSIGNED};

const PIECE_BYTES: usize = 256 << 10;
/// How far back an LZF reference can reach.
const LZF_WINDOW_BYTES: usize = 8 << 10;
/// Three bytes of LZF expand to at most 264.
const MAX_LZF_RATIO: u64 = 88;

pub fn malformed(problem: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem.into())
}

/// The start of a string. Its contents must be read or skipped next.
#[derive(Clone, Copy)]
pub enum StringHeader {
    Plain { length: u64 },
    Integer(i32),
    Compressed { packed: u64, length: u64 },
}

impl StringHeader {
    /// The length after decompression.
    pub fn len(self) -> u64 {
        match self {
            Self::Plain { length } | Self::Compressed { length, .. } => length,
            Self::Integer(number) => number.to_string().len() as u64,
        }
    }
}

pub struct Input<R> {
    reader: R,
    offset: u64,
    checksum: Digest,
    /// How much of the reader's buffer has been read. It is consumed later, so that the checksum
    /// gets whole buffers instead of single fields.
    used: usize,
}

impl<R: BufRead> Input<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, offset: 0, checksum: Digest::new(Crc64Redis), used: 0 }
    }

    /// How many bytes have been read.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Returns the CRC-64 of all that has been read, and leaves the reader just after that.
    pub fn consume_and_checksum(&mut self) -> io::Result<u64> {
        if self.used > 0 {
            self.checksum.update(&self.reader.fill_buf()?[..self.used]);
            self.reader.consume(std::mem::take(&mut self.used));
        }
        Ok(self.checksum.finalize())
    }

    pub fn byte(&mut self) -> io::Result<u8> {
        Ok(self.take_up_to(1)?[0])
    }

    pub fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut array = [0; N];
        array.iter_mut().try_for_each(|byte| self.byte().map(|read| *byte = read))?;
        Ok(array)
    }

    pub fn skip(&mut self, count: u64) -> io::Result<()> {
        self.visit_bytes(count, |_| Ok(()))
    }

    pub fn length(&mut self) -> io::Result<u64> {
        let first = self.byte()?;
        self.length_after(first)
    }

    pub fn string_header(&mut self) -> io::Result<StringHeader> {
        Ok(match self.byte()? {
            0xc0 => StringHeader::Integer(i8::from_le_bytes(self.array()?).into()),
            0xc1 => StringHeader::Integer(i16::from_le_bytes(self.array()?).into()),
            0xc2 => StringHeader::Integer(i32::from_le_bytes(self.array()?)),
            0xc3 => {
                let (packed, length) = (self.length()?, self.length()?);
                if length > packed.saturating_mul(MAX_LZF_RATIO) {
                    return Err(malformed("a compressed string declares an impossible length"));
                }
                StringHeader::Compressed { packed, length }
            }
            first => StringHeader::Plain { length: self.length_after(first)? },
        })
    }

    /// Passes a string's contents to `visit`, piece by piece.
    pub fn visit_contents(
        &mut self,
        header: StringHeader,
        mut visit: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        match header {
            StringHeader::Plain { length } => self.visit_bytes(length, visit),
            StringHeader::Integer(number) => visit(number.to_string().as_bytes()),
            StringHeader::Compressed { packed, length } => self.decompress(packed, length, visit),
        }
    }

    pub fn skip_contents(&mut self, header: StringHeader) -> io::Result<()> {
        match header {
            StringHeader::Plain { length: stored }
            | StringHeader::Compressed { packed: stored, .. } => self.skip(stored),
            StringHeader::Integer(_) => Ok(()),
        }
    }

    pub fn skip_string(&mut self) -> io::Result<()> {
        self.string_header().and_then(|header| self.skip_contents(header))
    }

    /// Skips a string that is longer than `max_bytes`, and returns `None` for it.
    pub fn string_up_to(&mut self, max_bytes: u64) -> io::Result<Option<Vec<u8>>> {
        let header = self.string_header()?;
        if header.len() > max_bytes {
            return self.skip_contents(header).map(|()| None);
        }
        let mut string = Vec::new();
        self.visit_contents(header, |piece| {
            string.extend_from_slice(piece);
            Ok(())
        })?;
        Ok(Some(string))
    }

    pub fn unsigned_field<T: TryFrom<u64>>(&mut self) -> io::Result<T> {
        self.expect_tag(UNSIGNED)?;
        self.length()?.try_into().map_err(|_| malformed("a filter has a field out of range"))
    }

    pub fn double_field(&mut self) -> io::Result<f64> {
        self.expect_tag(DOUBLE)?;
        self.array().map(f64::from_le_bytes)
    }

    pub fn string_field(&mut self) -> io::Result<StringHeader> {
        self.expect_tag(STRING)?;
        self.string_header()
    }

    pub fn end_of_fields(&mut self) -> io::Result<()> {
        self.expect_tag(END)
    }

    /// Skips the rest of a module's fields, and their end tag.
    pub fn skip_fields(&mut self) -> io::Result<()> {
        loop {
            match self.length()? {
                END => return Ok(()),
                SIGNED | UNSIGNED => drop(self.length()?),
                FLOAT => self.skip(4)?,
                DOUBLE => self.skip(8)?,
                STRING => self.skip_string()?,
                tag => {
                    return Err(malformed(format!("a module's field has the unknown tag {tag}")));
                }
            }
        }
    }

    /// Skips what follows the byte `KEY_METADATA`.
    pub fn skip_key_metadata(&mut self) -> io::Result<()> {
        (0..self.length()?).try_for_each(|_| self.skip(4).and_then(|()| self.skip_fields()))
    }

    fn expect_tag(&mut self, tag: u64) -> io::Result<()> {
        if self.length()? == tag {
            Ok(())
        } else {
            Err(malformed("a filter has a field of the wrong type"))
        }
    }

    fn length_after(&mut self, first: u8) -> io::Result<u64> {
        Ok(match first {
            0..0x40 => first.into(),
            0x40..0x80 => u16::from_be_bytes([first & 0x3f, self.byte()?]).into(),
            0x80 => u32::from_be_bytes(self.array()?).into(),
            0x81 => u64::from_be_bytes(self.array()?),
            _ => return Err(malformed(format!("a length cannot start with the byte {first}"))),
        })
    }

    fn visit_bytes(
        &mut self,
        mut count: u64,
        mut visit: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        while count > 0 {
            let piece = self.take_up_to(count.min(PIECE_BYTES as u64) as usize)?;
            count -= piece.len() as u64;
            visit(piece)?;
        }
        Ok(())
    }

    /// Returns at least one byte.
    #[inline]
    fn take_up_to(&mut self, count: usize) -> io::Result<&[u8]> {
        if self.used > 0 && self.used == self.reader.fill_buf()?.len() {
            self.consume_and_checksum()?;
        }
        let unread = &self.reader.fill_buf()?[self.used..];
        let taken = &unread[..count.min(unread.len())];
        self.used += taken.len();
        self.offset += taken.len() as u64;
        if taken.is_empty() { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(taken) }
    }

    /// LZF libraries need both the packed and the unpacked bytes in memory, which would triple what
    /// a large filter takes. This keeps one piece, and the window that references may reach into.
    fn decompress(
        &mut self,
        packed: u64,
        mut remaining: u64,
        mut visit: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let damaged = || malformed("a compressed string is damaged");
        let end = self.offset.saturating_add(packed);
        let mut out = Vec::new();
        while self.offset < end {
            let before = out.len();
            let control = usize::from(self.byte()?);
            if control < 32 {
                self.visit_bytes(control as u64 + 1, |literal| {
                    out.extend_from_slice(literal);
                    Ok(())
                })?;
            } else {
                let extra = if control >> 5 == 7 { self.byte()? } else { 0 };
                let target = before + (control >> 5) + usize::from(extra) + 2;
                let distance = (control & 31) * 256 + usize::from(self.byte()?) + 1;
                let start = before.checked_sub(distance).ok_or_else(damaged)?;
                // A reference may overlap what it appends, and then repeats its bytes.
                while out.len() < target {
                    out.extend_from_within(start..out.len().min(start + target - out.len()));
                }
            }
            remaining = remaining.checked_sub((out.len() - before) as u64).ok_or_else(damaged)?;
            if out.len() >= PIECE_BYTES + LZF_WINDOW_BYTES {
                visit(&out[..PIECE_BYTES])?;
                out.drain(..PIECE_BYTES);
            }
        }
        if self.offset == end && remaining == 0 { visit(&out) } else { Err(damaged()) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;
    use crate::rdb::put_length;

    #[test]
    fn decompression_undoes_the_lzf_library_across_pieces_and_buffers() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in [100, PIECE_BYTES, PIECE_BYTES + LZF_WINDOW_BYTES, 3 * PIECE_BYTES + 5] {
            let mut text = Vec::from_iter((0..9).map(|_| random.u8(..)));
            while text.len() < length {
                let distance =
                    random.usize(1..=text.len().min(LZF_WINDOW_BYTES)) >> random.u32(..13);
                (0..random.usize(20..400))
                    .for_each(|_| text.push(text[text.len() - 1 - distance / 2]));
                text.push(random.u8(..));
            }
            let packed = lzf::compress(&text).unwrap();
            let mut string = vec![0xc3];
            put_length(&mut string, packed.len() as u64);
            put_length(&mut string, text.len() as u64);
            string.extend(packed);
            let mut input = Input::new(BufReader::with_capacity(7, &string[..]));
            assert!(input.string_up_to(u64::MAX).unwrap() == Some(text));
            assert_eq!(
                input.consume_and_checksum().unwrap(),
                crc_fast::checksum(Crc64Redis, &string)
            );
        }
    }
}
