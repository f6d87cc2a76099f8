//! Opens a list's file or standard input, and decompresses it if it is gzip.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;

const GZIP_SIGNATURE: &[u8] = b"\x1f\x8b";
const GZIP_READ_BYTES: usize = 64 << 10;
const MIN_HALVED_BYTES: u64 = 1 << 20;

pub struct ListInput {
    /// What messages call it.
    pub name: String,
    file: File,
    /// Where the list begins in a regular file. `None` for a pipe or a terminal.
    start: Option<u64>,
}

impl ListInput {
    /// Opens standard input if `path` is `None` or `-`.
    pub fn open(path: Option<&Path>) -> Result<Self, String> {
        let (name, file) = match path.filter(|&path| path != "-") {
            Some(path) => (format!("{path:?}"), File::open(path)),
            None => {
                ("standard input".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
            }
        };
        let mut file = file.map_err(|error| read_error(&name, &error))?;
        let is_regular = file.metadata().is_ok_and(|metadata| metadata.is_file());
        let start = file.stream_position().ok().filter(|_| is_regular);
        Ok(Self { name, file, start })
    }

    /// Returns `None` for a pipe or a terminal, which can be read only once.
    pub fn file_size(&self) -> Option<u64> {
        Some(self.file.metadata().ok()?.len().saturating_sub(self.start?))
    }

    /// Returns the list's text from its beginning. `bar` counts the bytes as they are stored.
    pub fn text(&self, bar: &ProgressBar) -> Result<Box<dyn Read + '_>, String> {
        let explain = |error| read_error(&self.name, &error);
        if let Some(start) = self.start {
            (&self.file).seek(SeekFrom::Start(start)).map_err(explain)?;
        }
        let mut file = bar.wrap_read(&self.file);
        let mut head = Vec::new();
        file.by_ref().take(GZIP_SIGNATURE.len() as u64).read_to_end(&mut head).map_err(explain)?;
        let is_gzip = !head.is_empty() && GZIP_SIGNATURE.starts_with(&head);
        // A terminal reports the end of the input only once.
        let rest = file.take(if head.len() < GZIP_SIGNATURE.len() { 0 } else { u64::MAX });
        let bytes = io::Cursor::new(head).chain(rest);
        Ok(if is_gzip {
            Box::new(Gunzip(MultiGzDecoder::new(BufReader::with_capacity(GZIP_READ_BYTES, bytes))))
        } else {
            Box::new(bytes)
        })
    }

    /// Splits a large, uncompressed file at the end of a line, so that two threads can read it.
    pub fn halves(&self) -> Option<[impl Read + Send; 2]> {
        let (start, size) =
            self.start.zip(self.file_size().filter(|&size| size >= MIN_HALVED_BYTES))?;
        let from = |offset| FileCursor { file: &self.file, offset };
        let mut head = [0; GZIP_SIGNATURE.len()];
        from(start).read_exact(&mut head).ok().filter(|()| head != GZIP_SIGNATURE)?;
        let mut rest = BufReader::new(from(start + size / 2).take(MIN_HALVED_BYTES));
        let rest_of_line = rest.skip_until(b'\n').ok()? as u64;
        let first = size / 2 + rest_of_line;
        let halves = [from(start).take(first), from(start + first).take(u64::MAX)];
        (rest_of_line < MIN_HALVED_BYTES).then_some(halves)
    }
}

/// Reads a file without moving its shared position.
struct FileCursor<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for FileCursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|&count| self.offset += count as u64)
    }
}

pub fn read_error(name: &str, error: &io::Error) -> String {
    format!("cannot read {name}: {error}")
}

/// Says that an error is about the gzip data, which flate2's own messages leave out.
struct Gunzip<R>(MultiGzDecoder<BufReader<R>>);

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => io::Error::other(format!("its gzip data is truncated or damaged ({error})")),
        })
    }
}
