//! The few file operations that durability rests on, behind traits so that tests can fail them.

use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Error;

/// Tells a file from its copies. An inode's number alone is used again after a removal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileIdentity {
    pub inode: u64,
    /// Nanoseconds since 1970.
    pub birth_time: u64,
}

/// The size of a file system, and how much of it this process can still fill, in bytes.
#[derive(Clone, Copy)]
pub struct Space {
    pub total: u64,
    pub free: u64,
}

/// One directory.
pub trait Disk: Send + Sync {
    fn path(&self) -> &Path;
    /// Creates the directory if it is missing, and locks it for this process.
    fn claim(&self) -> io::Result<()>;
    fn list(&self) -> io::Result<Vec<String>>;
    /// Creates an empty file for reading and writing, replacing any file of that name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;
    fn open(&self, name: &str, writable: bool) -> io::Result<Arc<dyn DiskFile>>;
    fn link(&self, from: &str, to: &str) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Syncs the directory, which makes creations, renames and removals durable.
    fn sync(&self) -> io::Result<()>;
    /// `None` if the file system does not say.
    fn space(&self) -> Option<Space>;

    /// Returns an error about the file `name`, or about the directory if `name` is empty.
    fn error(&self, name: &str, source: io::Error) -> Error {
        Error::Io { path: self.path().join(name).components().collect(), source }
    }
}

pub trait DiskFile: Send + Sync {
    fn len(&self) -> io::Result<u64>;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    /// After an error, any part of `bytes` may have been written.
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn truncate(&self, length: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;

    /// `None` if the file system does not say.
    fn identity(&self) -> Option<FileIdentity> {
        None
    }
}

/// Reads a file from an offset on.
pub struct FileReader {
    pub file: Arc<dyn DiskFile>,
    pub offset: u64,
}

impl io::Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|&count| self.offset += count as u64)
    }
}
