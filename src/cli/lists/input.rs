//! Opens a list's file or standard input, and decompresses it if it is gzip.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;

const GZIP_SIGNATURE: &[u8] = b"\x1f\x8b";
const GZIP_READ_BYTES: usize = 64 << 10;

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
    pub fn text(&self, bar: &ProgressBar) -> io::Result<Box<dyn Read + '_>> {
        if let Some(start) = self.start {
            (&self.file).seek(SeekFrom::Start(start))?;
        }
        let mut file = bar.wrap_read(&self.file);
        let mut head = Vec::new();
        file.by_ref().take(GZIP_SIGNATURE.len() as u64).read_to_end(&mut head)?;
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
