//! The data directory on a real disk.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::UNIX_EPOCH;

use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag, openat, renameat};
use nix::sys::stat::Mode;
use nix::sys::statvfs::fstatvfs;
use nix::unistd::{UnlinkatFlags, geteuid, linkat, unlinkat};

use super::Error;
use super::disk::{Disk, DiskFile, FileIdentity, Space};
use super::files::FileName;

/// An empty file that is locked together with the directory. NFS keeps a directory's lock local to
/// one host, but passes a file's on to the file server.
const LOCK_FILE: &str = "mayhold.lock";

/// A real directory. Locking it writes nothing until [`Disk::claim`] creates the lock file. Files
/// are opened through the locked handle, so if the directory is moved, this server cannot touch the
/// files of another that takes over the path.
pub struct Directory {
    path: PathBuf,
    locked_handle: OnceLock<File>,
    lock_file: OnceLock<File>,
}

impl Directory {
    /// Locks the directory if it exists. A missing directory reads as empty until [`Disk::claim`]
    /// creates it.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let directory = Self::unopened(path);
        let locked = directory.lock().and_then(|handle| {
            directory.locked_handle.get_or_init(|| handle);
            directory.take_lock_file(OFlag::empty())
        });
        match locked {
            Ok(()) => Ok(directory),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(directory),
            Err(error) => Err(directory.error("", error)),
        }
    }

    /// It reads as empty, and has taken no lock.
    pub(super) fn unopened(path: &Path) -> Self {
        Self { path: path.into(), locked_handle: OnceLock::new(), lock_file: OnceLock::new() }
    }

    fn lock(&self) -> io::Result<File> {
        let handle = File::open(&self.path)?;
        handle.try_lock().map_err(explain_lock_error)?;
        Ok(handle)
    }

    fn take_lock_file(&self, flags: OFlag) -> io::Result<()> {
        use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
        let file = match self.open_file(LOCK_FILE, flags | OFlag::O_RDWR) {
            Ok(file) => file.try_lock().map(|()| file),
            // A backup may be read-only. On NFS, a file that is open only for reading can take only
            // a shared lock, which still conflicts with a server's.
            Err(error) if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem) => {
                match self.open_file(LOCK_FILE, OFlag::O_RDONLY) {
                    Ok(file) => file.try_lock_shared().map(|()| file),
                    Err(_) if flags.is_empty() => return Ok(()),
                    Err(_) => return Err(error),
                }
            }
            Err(error) => return Err(error),
        };
        let file = file.map_err(explain_lock_error)?;
        self.lock_file.get_or_init(|| file);
        Ok(())
    }

    fn create_and_lock(&self) -> io::Result<()> {
        let missing_levels = self.path.ancestors().take_while(|path| !path.exists()).count();
        fs::create_dir_all(&self.path)?;
        for parent in self.path.ancestors().skip(1).take(missing_levels) {
            File::open(parent)?.sync_all()?;
        }
        let handle = self.lock()?;
        if names_in(&handle)?.iter().any(|name| FileName::parse(name).is_some()) {
            return Err(io::Error::other(
                "another mayhold has stored data here since this one started",
            ));
        }
        self.locked_handle.get_or_init(|| handle);
        Ok(())
    }

    fn handle(&self) -> io::Result<&File> {
        self.locked_handle.get().ok_or(io::ErrorKind::NotFound.into())
    }

    fn open_file(&self, name: &str, flags: OFlag) -> io::Result<File> {
        let mode = Mode::from_bits_truncate(0o666);
        Ok(openat(self.handle()?, name, flags | OFlag::O_CLOEXEC, mode)?.into())
    }

    fn open_with(&self, name: &str, flags: OFlag) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(self.open_file(name, flags)?))
    }
}

impl Disk for Directory {
    fn path(&self) -> &Path {
        &self.path
    }

    fn claim(&self) -> io::Result<()> {
        if self.locked_handle.get().is_none() {
            self.create_and_lock()?;
        }
        if self.lock_file.get().is_none() {
            self.take_lock_file(OFlag::O_CREAT)?;
        }
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.locked_handle.get().map_or(Ok(Vec::new()), names_in)
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        self.open_with(name, OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_TRUNC)
    }

    fn open(&self, name: &str, writable: bool) -> io::Result<Arc<dyn DiskFile>> {
        self.open_with(name, if writable { OFlag::O_RDWR } else { OFlag::O_RDONLY })
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(linkat(self.handle()?, from, self.handle()?, to, AtFlags::empty())?)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(renameat(self.handle()?, from, self.handle()?, to)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        Ok(unlinkat(self.handle()?, name, UnlinkatFlags::NoRemoveDir)?)
    }

    fn sync(&self) -> io::Result<()> {
        self.locked_handle.get().map_or(Ok(()), File::sync_all)
    }

    // The counts have 32 bits on some platforms.
    #[allow(clippy::useless_conversion)]
    fn space(&self) -> Option<Space> {
        let stats = fstatvfs(self.locked_handle.get()?).ok()?;
        let bytes = |blocks| u64::from(blocks).saturating_mul(stats.fragment_size().into());
        // Some file systems keep blocks that only root may use.
        let free = if geteuid().is_root() { stats.blocks_free() } else { stats.blocks_available() };
        (stats.blocks() > 0).then(|| Space { total: bytes(stats.blocks()), free: bytes(free) })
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

    fn identity(&self) -> Option<FileIdentity> {
        let metadata = self.metadata().ok()?;
        let birth = metadata.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
        // Some file systems report 0 for a time that they do not keep.
        let birth_time = u64::try_from(birth.as_nanos()).ok().filter(|&time| time > 0)?;
        Some(FileIdentity { inode: metadata.ino(), birth_time })
    }
}

fn explain_lock_error(error: TryLockError) -> io::Error {
    match error {
        TryLockError::WouldBlock => io::Error::other(
            "another mayhold is using this directory; give each server its own --dir",
        ),
        TryLockError::Error(error) => error,
    }
}

fn names_in(directory: &File) -> io::Result<Vec<String>> {
    let entries = Dir::openat(directory, ".", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?;
    entries.into_iter().map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
}
