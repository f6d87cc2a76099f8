//! Splits a list's text into lines of raw bytes, and refuses files that are not such text.

use std::fmt;
use std::io::{BufRead, BufReader, Read};

use super::input::read_error;
use crate::cli::terminal::quoted;

const READ_BYTES: usize = 128 << 10;
pub const MAX_LINE_BYTES: usize = 16 << 20;
/// How much of a line a message shows.
const EXCERPT_BYTES: usize = 100;
const UTF_8_BOM: &[u8] = b"\xef\xbb\xbf";

/// The leading bytes of file formats that are rejected, each with its description. Such a file
/// would load without an error, but the filter would then report its real items as absent.
const UNSUPPORTED_FORMATS: [(&[u8], &str); 9] = [
    (b"\xff\xfe\0\0", "UTF-32 text; save it as UTF-8"),
    (b"\0\0\xfe\xff", "UTF-32 text; save it as UTF-8"),
    (b"\xff\xfe", UTF_16),
    (b"\xfe\xff", UTF_16),
    (b"\x1f\x8b\x08", "compressed with gzip twice; pipe it through zcat"),
    (b"BZh91AY&SY", "compressed with bzip2; pipe it through bzcat"),
    (b"\xfd7zXZ\0", "compressed with xz; pipe it through xzcat"),
    (b"\x28\xb5\x2f\xfd", "compressed with Zstandard; pipe it through zstdcat"),
    (b"PK\x03\x04", "a ZIP archive or a spreadsheet; save the list as plain text"),
];
const UTF_16: &str = "UTF-16 text; save it as UTF-8, or pipe it through iconv -f UTF-16 -t UTF-8";
/// Where a tar archive has its signature, with the zero byte that precedes it.
const TAR_SIGNATURE: (usize, &[u8]) = (256, b"\0ustar");

/// A line without its line end, or a row of a table, which may have several lines.
#[derive(Clone, Copy)]
pub struct InputLine<'a> {
    /// Counts from 1.
    pub number: u64,
    pub text: &'a [u8],
}

impl fmt::Display for InputLine<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.text.split_at(self.text.len().min(EXCERPT_BYTES));
        let ellipsis = if rest.is_empty() { "" } else { "..." };
        write!(formatter, "line {}: {}{ellipsis}", self.number, quoted(shown))
    }
}

pub struct LineReader<'a> {
    name: &'a str,
    /// Each read goes to the start of this buffer. A read to just after a partial line took the
    /// kernel four times as long on AMD's Zen 3.
    text: BufReader<Box<dyn Read + 'a>>,
    /// The start of a line whose end has not been read.
    partial: Vec<u8>,
    line_ends: Vec<usize>,
    lines_read: u64,
}

impl<'a> LineReader<'a> {
    pub fn new(name: &'a str, text: Box<dyn Read + 'a>) -> Self {
        let text = BufReader::with_capacity(READ_BYTES, text);
        Self { name, text, partial: Vec::new(), line_ends: Vec::new(), lines_read: 0 }
    }

    /// Reads once from the input, and calls `visit` for each line that is now complete. Returns
    /// false at the end of the input. A last line without a line ending is visited at that point.
    pub fn read(
        &mut self,
        mut visit: impl FnMut(InputLine<'_>) -> Result<(), String>,
    ) -> Result<bool, String> {
        let Self { name, text, partial, line_ends, lines_read } = self;
        let block = text.fill_buf().map_err(|error| read_error(name, &error))?;
        let bytes_read = block.len();
        find_line_ends(block, line_ends);
        line_ends.extend((bytes_read == 0 && !partial.is_empty()).then_some(0));
        let mut start = 0;
        for &end in line_ends.iter() {
            let line = if start == 0 {
                partial.extend_from_slice(&block[..end]);
                &partial[..]
            } else {
                &block[start..end]
            };
            if *lines_read == 0 || line.len() > MAX_LINE_BYTES {
                validate_line(name, line, *lines_read + 1, bytes_read > 0)?;
            }
            // Concatenated files can have a byte order mark at the start of any line.
            let line = line.strip_prefix(UTF_8_BOM).unwrap_or(line);
            *lines_read += 1;
            visit(InputLine {
                number: *lines_read,
                text: line.strip_suffix(b"\r").unwrap_or(line),
            })?;
            start = end + 1;
        }
        if start > 0 {
            partial.clear();
        }
        partial.extend_from_slice(block.get(start..).unwrap_or_default());
        text.consume(bytes_read);
        if partial.len() > MAX_LINE_BYTES {
            validate_line(name, partial, *lines_read + 1, false)?;
        }
        Ok(bytes_read > 0)
    }
}

/// Rejects a line that is too long, and a first line that shows the input is not a plain text list.
#[cold]
fn validate_line(name: &str, line: &[u8], number: u64, is_terminated: bool) -> Result<(), String> {
    match unsupported_format(line) {
        Some(kind) if number == 1 => Err(format!("{name} is {kind}")),
        _ if number == 1 && !is_terminated && line[..line.len() - 1].contains(&b'\r') => {
            Err(format!(
                "{name} ends its lines with CR alone; save it with LF or CRLF, or pipe it through tr '\\r' '\\n'"
            ))
        }
        _ if line.len() > MAX_LINE_BYTES => {
            Err(format!("line {number} of {name} is longer than {} MiB", MAX_LINE_BYTES >> 20))
        }
        _ => Ok(()),
    }
}

/// Sets `ends` to the position of each `\n` in `text`. For short lines, this is quicker than a
/// call to memchr for each.
fn find_line_ends(text: &[u8], ends: &mut Vec<usize>) {
    /// A product with this has the low bits of the other factor's eight bytes in its top byte.
    const GATHER_BITS: u64 = 0x0102_0408_1020_4080;
    ends.clear();
    let (blocks, rest) = text.as_chunks::<64>();
    let mut last_block = [0; 64];
    last_block[..rest.len()].copy_from_slice(rest);
    for (start, block) in (0..).step_by(64).zip(blocks.iter().chain([&last_block])) {
        let flags = block.map(|byte| u8::from(byte == b'\n'));
        let mut mask = flags.as_chunks().0.iter().rev().fold(0, |mask, &word| {
            mask << 8 | u64::from_le_bytes(word).wrapping_mul(GATHER_BITS) >> 56
        });
        while mask != 0 {
            ends.push(start + mask.trailing_zeros() as usize);
            mask &= mask - 1;
        }
    }
}

fn unsupported_format(first_line: &[u8]) -> Option<&'static str> {
    let signature =
        UNSUPPORTED_FORMATS.iter().find(|(signature, _)| first_line.starts_with(signature));
    // In UTF-16 text of Latin letters, every other byte is zero, including the byte before the \n.
    let looks_like_utf_16 = first_line.len() > 1
        && first_line
            .iter()
            .rev()
            .enumerate()
            .all(|(index, &byte)| (byte == 0) == (index % 2 == 0));
    let (offset, tar) = TAR_SIGNATURE;
    let is_tar = first_line.get(offset..).is_some_and(|rest| rest.starts_with(tar));
    signature
        .map(|&(_, kind)| kind)
        .or(looks_like_utf_16.then_some(UTF_16))
        .or(is_tar.then_some("a tar archive; unpack the list first"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_ends_are_found_as_memchr_finds_them() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut ends = Vec::new();
        for length in 0..400 {
            let sparsity = random.u8(1..40);
            let byte = |_| if random.u8(..sparsity) == 0 { b'\n' } else { random.u8(..) };
            let text = Vec::from_iter((0..length).map(byte));
            find_line_ends(&text, &mut ends);
            assert_eq!(ends, Vec::from_iter(memchr::memchr_iter(b'\n', &text)));
        }
    }
}
