//! What can be wrong with a data directory. Each message says what to do.

use std::io;
use std::path::PathBuf;

use crate::config::Db;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error(
        "{} is damaged at offset {offset}: {problem}. Restore a backup, or run `mayhold verify --repair {}` to keep what is intact",
        directory.join(file).display(), directory.display()
    )]
    Damaged { directory: PathBuf, file: String, offset: u64, problem: String },
    #[error(
        "{} is not a sound backup: at offset {offset}, {problem}. To keep what is intact, copy it into an empty directory as mayhold.snapshot, and run `mayhold verify --repair` on that",
        path.display()
    )]
    DamagedBackup { path: PathBuf, offset: u64, problem: String },
    #[error(
        "{} is missing. Put it back, restore a backup into an empty directory, or run `mayhold verify --repair {}` to keep what is intact",
        directory.join(file).display(), directory.display()
    )]
    Missing { directory: PathBuf, file: String },
    #[error("{} has format version {version}, and this mayhold reads up to version {newest_readable}. Use a newer mayhold", path.display())]
    Newer { path: PathBuf, version: u32, newest_readable: u32 },
    #[error("{} does not continue the other files in its directory. Restore a backup into an empty directory", path.display())]
    Foreign { path: PathBuf },
    #[error("cluster mode has only database 0, but the data in {} have keys in database {db}. No file was changed. Start without cluster mode, and move or delete those keys", directory.display())]
    BeyondClusterDatabase { directory: PathBuf, db: Db },
}
