//! Reads a list of items, one per line, as raw bytes.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

const READ_BYTES: usize = 64 << 10;
const MAX_LINE_BYTES: usize = 16 << 20;
const UTF_8_BOM: &[u8] = b"\xef\xbb\xbf";

/// The leading bytes of file formats that are rejected, each with its description. Such a file
/// would load without an error, but the filter would then report its real items as absent.
const UNSUPPORTED_FORMATS: [(&[u8], &str); 6] = [
    (b"\xff\xfe\0\0", "UTF-32 text; save it as UTF-8"),
    (b"\0\0\xfe\xff", "UTF-32 text; save it as UTF-8"),
    (b"\xff\xfe", UTF_16),
    (b"\xfe\xff", UTF_16),
    (b"\x1f\x8b\x08", "compressed with gzip; pipe it through zcat"),
    (b"PK\x03\x04", "a ZIP archive or a spreadsheet; save the list as plain text"),
];
const UTF_16: &str = "UTF-16 text; save it as UTF-8, or pipe it through iconv -f UTF-16 -t UTF-8";

pub struct LineReader {
    name: String,
    file: File,
    /// The start of a line whose end has not been read.
    pending: Vec<u8>,
    /// How many lines have been read, including blank lines.
    pub lines_read: u64,
}

impl LineReader {
    /// Opens standard input if `path` is `None` or `-`.
    pub fn open(path: Option<&Path>) -> Result<Self, String> {
        let (name, file) = match path.filter(|&path| path != "-") {
            Some(path) => (format!("{path:?}"), File::open(path)),
            None => {
                ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
            }
        };
        let file = file.map_err(|error| format!("cannot read {name}: {error}"))?;
        Ok(Self { name, file, pending: Vec::new(), lines_read: 0 })
    }

    /// Returns `None` for a pipe or a terminal.
    pub fn file_size(&self) -> Option<u64> {
        self.file
            .metadata()
            .ok()
            .filter(|metadata| metadata.is_file())
            .map(|metadata| metadata.len())
    }

    /// Counts the items and rewinds the input. Returns `None` if the input cannot be rewound.
    pub fn count_items(&mut self) -> Result<Option<u64>, String> {
        let Some(start) = self.file_size().and_then(|_| self.file.stream_position().ok()) else {
            return Ok(None);
        };
        let mut items = 0;
        while self.read(|_| items += 1)? > 0 {}
        self.lines_read = 0;
        self.file.seek(io::SeekFrom::Start(start)).map_err(|error| self.read_error(&error))?;
        Ok(Some(items))
    }

    /// Reads once from the input, and calls `visit` for each item that is now complete. Returns the
    /// number of bytes read, which is 0 at the end of the input. A last line without a line ending
    /// is visited at that point.
    pub fn read(&mut self, mut visit: impl FnMut(&[u8])) -> Result<usize, String> {
        let carried_over = self.pending.len();
        self.pending.resize(carried_over + READ_BYTES, 0);
        let bytes_read = self
            .file
            .read(&mut self.pending[carried_over..])
            .map_err(|error| self.read_error(&error))?;
        self.pending.truncate(carried_over + bytes_read);

        let mut start = 0;
        let ends =
            memchr::memchr_iter(b'\n', &self.pending[carried_over..]).map(|end| carried_over + end);
        for end in ends.chain((bytes_read == 0 && carried_over > 0).then_some(carried_over)) {
            let line = &self.pending[start..end];
            if self.lines_read == 0 || line.len() > MAX_LINE_BYTES {
                self.validate_line(line, bytes_read > 0)?;
            }
            // Concatenated files can have a byte order mark at the start of any line.
            let line = line.strip_prefix(UTF_8_BOM).unwrap_or(line);
            let item = line.strip_suffix(b"\r").unwrap_or(line);
            if !item.is_empty() {
                visit(item);
            }
            start = end + 1;
            self.lines_read += 1;
        }
        self.pending.drain(..start.min(self.pending.len()));
        if self.pending.len() > MAX_LINE_BYTES {
            self.validate_line(&self.pending, false)?;
        }
        Ok(bytes_read)
    }

    /// Rejects a line that is too long, and a first line that shows the input is not a plain text
    /// list.
    fn validate_line(&self, line: &[u8], is_terminated: bool) -> Result<(), String> {
        let signature =
            UNSUPPORTED_FORMATS.iter().find(|(signature, _)| line.starts_with(signature));
        // In UTF-16 text of Latin letters, every other byte is zero, including the byte before the
        // \n.
        let looks_like_utf_16 = line.len() > 1
            && line.iter().rev().enumerate().all(|(index, &byte)| (byte == 0) == (index % 2 == 0));
        let name = &self.name;
        match signature.map(|&(_, kind)| kind).or(looks_like_utf_16.then_some(UTF_16)) {
            Some(kind) if self.lines_read == 0 => Err(format!("{name} is {kind}")),
            _ if self.lines_read == 0
                && !is_terminated
                && line[..line.len() - 1].contains(&b'\r') =>
            {
                Err(format!(
                    "{name} ends its lines with CR alone; save it with LF or CRLF, or pipe it through tr '\\r' '\\n'"
                ))
            }
            _ if line.len() > MAX_LINE_BYTES => Err(format!(
                "line {} of {name} is longer than {} MiB",
                self.lines_read + 1,
                MAX_LINE_BYTES >> 20
            )),
            _ => Ok(()),
        }
    }

    fn read_error(&self, error: &io::Error) -> String {
        format!("cannot read {}: {error}", self.name)
    }
}
