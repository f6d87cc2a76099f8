//! Reading a list: one item a line, as bytes.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

const READ_BYTES: usize = 64 << 10;
const MAX_LINE_BYTES: usize = 16 << 20;
const UTF_8_MARK: &[u8] = b"\xef\xbb\xbf";

/// Files that would load without an error, and then deny every item that they seem to hold.
const SIGNATURES: [(&[u8], &str); 6] = [
    (b"\xff\xfe\0\0", "UTF-32 text; save it as UTF-8"),
    (b"\0\0\xfe\xff", "UTF-32 text; save it as UTF-8"),
    (b"\xff\xfe", UTF_16),
    (b"\xfe\xff", UTF_16),
    (b"\x1f\x8b\x08", "compressed with gzip; pipe it through zcat"),
    (b"PK\x03\x04", "a ZIP archive or a spreadsheet; save the list as plain text"),
];
const UTF_16: &str = "UTF-16 text; save it as UTF-8, or pipe it through iconv -f UTF-16 -t UTF-8";

pub struct Lines {
    name: String,
    file: File,
    /// The start of a line whose end has not been read.
    pending: Vec<u8>,
    /// How many lines have been taken, blank ones too.
    pub number: u64,
}

impl Lines {
    /// Standard input, without a path or with `-`.
    pub fn open(path: Option<&Path>) -> Result<Self, String> {
        let (name, file) = match path.filter(|&path| path != "-") {
            Some(path) => (format!("{path:?}"), File::open(path)),
            None => {
                ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
            }
        };
        let file = file.map_err(|error| format!("cannot read {name}: {error}"))?;
        Ok(Self { name, file, pending: Vec::new(), number: 0 })
    }

    /// None for a pipe or a terminal.
    pub fn size(&self) -> Option<u64> {
        self.file
            .metadata()
            .ok()
            .filter(|metadata| metadata.is_file())
            .map(|metadata| metadata.len())
    }

    /// Counts the items without using them up, if the input can be read twice.
    pub fn count(&mut self) -> Result<Option<u64>, String> {
        let Some(start) = self.size().and_then(|_| self.file.stream_position().ok()) else {
            return Ok(None);
        };
        let mut items = 0;
        while self.read(|_| items += 1)? > 0 {}
        self.number = 0;
        self.file.seek(io::SeekFrom::Start(start)).map_err(|error| self.unreadable(&error))?;
        Ok(Some(items))
    }

    /// Reads what there is, and visits the items that this completes. Gives the number of bytes
    /// read, which is 0 at the end; a last line without a line end is visited then.
    pub fn read(&mut self, mut visit: impl FnMut(&[u8])) -> Result<usize, String> {
        let known = self.pending.len();
        self.pending.resize(known + READ_BYTES, 0);
        let count =
            self.file.read(&mut self.pending[known..]).map_err(|error| self.unreadable(&error))?;
        self.pending.truncate(known + count);

        let mut start = 0;
        let ends = memchr::memchr_iter(b'\n', &self.pending[known..]).map(|end| known + end);
        for end in ends.chain((count == 0 && known > 0).then_some(known)) {
            let line = &self.pending[start..end];
            if self.number == 0 || line.len() > MAX_LINE_BYTES {
                self.examine(line, count > 0)?;
            }
            // Files that were joined have a mark at each joint.
            let line = line.strip_prefix(UTF_8_MARK).unwrap_or(line);
            let item = line.strip_suffix(b"\r").unwrap_or(line);
            if !item.is_empty() {
                visit(item);
            }
            (start, self.number) = (end + 1, self.number + 1);
        }
        self.pending.drain(..start.min(self.pending.len()));
        if self.pending.len() > MAX_LINE_BYTES {
            self.examine(&self.pending, false)?;
        }
        Ok(count)
    }

    /// Refuses a line that is too long, and a first line which shows that this is no plain list.
    fn examine(&self, line: &[u8], is_ended: bool) -> Result<(), String> {
        let signature = SIGNATURES.iter().find(|(signature, _)| line.starts_with(signature));
        // In UTF-16, every other byte of Latin letters is zero, and so is the one before this \n.
        let is_wide = line.len() > 1
            && line.iter().rev().enumerate().all(|(index, &byte)| (byte == 0) == (index % 2 == 0));
        let name = &self.name;
        match signature.map(|&(_, kind)| kind).or(is_wide.then_some(UTF_16)) {
            Some(kind) if self.number == 0 => Err(format!("{name} is {kind}")),
            _ if self.number == 0 && !is_ended && line[..line.len() - 1].contains(&b'\r') => {
                Err(format!(
                    "{name} ends its lines with CR alone; save it with LF or CRLF, or pipe it through tr '\\r' '\\n'"
                ))
            }
            _ if line.len() > MAX_LINE_BYTES => Err(format!(
                "line {} of {name} is longer than {} MiB",
                self.number + 1,
                MAX_LINE_BYTES >> 20
            )),
            _ => Ok(()),
        }
    }

    fn unreadable(&self, error: &io::Error) -> String {
        format!("cannot read {}: {error}", self.name)
    }
}
