//! The few file operations that durability rests on, behind traits so that tests can fail them.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::Error;
use super::files::Name;

/// One directory.
pub trait Disk: Send + Sync {
    fn path(&self) -> &Path;
    /// Makes sure that the directory exists and is this process's to write.
    fn claim(&self) -> io::Result<()>;
    fn list(&self) -> io::Result<Vec<String>>;
    /// Opens an empty file for reading and writing, in the place of any of that name.
    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>>;
    fn open(&self, name: &str, writable: bool) -> io::Result<Arc<dyn DiskFile>>;
    fn link(&self, from: &str, to: &str) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes changes of names durable.
    fn sync(&self) -> io::Result<()>;

    /// An error about the file `name`, or about the directory if that is empty.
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
}

/// Reads a file from an offset on.
pub struct Cursor {
    pub file: Arc<dyn DiskFile>,
    pub offset: u64,
}

impl io::Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|&count| self.offset += count as u64)
    }
}

/// A real directory. The lock is on the directory itself, so taking it writes nothing.
pub struct Directory {
    path: PathBuf,
    locked: OnceLock<File>,
}

impl Directory {
    /// Locks the directory if it exists. One that does not reads as empty until it is claimed.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let directory = Self { path: path.into(), locked: OnceLock::new() };
        match directory.lock() {
            Ok(handle) => Ok(Self { locked: handle.into(), ..directory }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(directory),
            Err(error) => Err(directory.error("", error)),
        }
    }

    fn lock(&self) -> io::Result<File> {
        let handle = File::open(&self.path)?;
        match handle.try_lock() {
            Ok(()) => Ok(handle),
            Err(TryLockError::WouldBlock) => Err(io::Error::other(
                "another mayhold is using this directory; give each server its own --dir",
            )),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn names(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into()))
            .collect()
    }
}

impl Disk for Directory {
    fn path(&self) -> &Path {
        &self.path
    }

    fn claim(&self) -> io::Result<()> {
        if self.locked.get().is_some() {
            return Ok(());
        }
        let created = self.path.ancestors().take_while(|path| !path.exists()).count();
        fs::create_dir_all(&self.path)?;
        for parent in self.path.ancestors().skip(1).take(created) {
            File::open(parent)?.sync_all()?;
        }
        let handle = self.lock()?;
        if self.names()?.iter().any(|name| Name::parse(name).is_some()) {
            return Err(io::Error::other(
                "another mayhold has stored data here since this one started",
            ));
        }
        self.locked.get_or_init(|| handle);
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.locked.get().map_or(Ok(Vec::new()), |_| self.names())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(
            File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(true)
                .open(self.path.join(name))?,
        ))
    }

    fn open(&self, name: &str, writable: bool) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(File::options().read(true).write(writable).open(self.path.join(name))?))
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        fs::hard_link(self.path.join(from), self.path.join(to))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.locked.get().map_or(Ok(()), File::sync_all)
    }
}

impl DiskFile for File {
    fn len(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        FileExt::write_all_at(self, bytes, offset)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
