//! Builds a value under a temporary key, and renames it to its real key only when it is complete.

use std::io::{self, Write};
use std::sync::Once;

use parking_lot::Mutex;
use redis::{Cmd, RedisResult, cmd};

use super::connection::Endpoint;
use super::interrupt::{INTERRUPTED_STATUS, is_interrupted, on_interrupt};
use super::remote::{Remote, RemoteError};
use crate::value::FilterType;

/// The temporary key expires, so that it is cleaned up even if this process is killed.
const TTL_SECONDS: u64 = 24 * 60 * 60;
pub const STAGING_TAG: &str = "mayhold:staging:";
const RANDOM_DIGITS: usize = 16;

const CLEANUP_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(3);

/// The server and the temporary key that the signal handler must delete.
static IN_PROGRESS: Mutex<Option<(Endpoint, Vec<u8>)>> = Mutex::new(None);

/// A temporary key. Dropping this deletes it, unless it has been renamed.
pub struct StagedKey<'a> {
    pub remote: &'a mut Remote,
    pub key: Vec<u8>,
    /// The key that the value gets once it is complete.
    target: Vec<u8>,
    /// Whether the server has confirmed that the key exists, and it has not been renamed since.
    exists: bool,
}

impl<'a> StagedKey<'a> {
    /// `create` returns the command that creates the value under the given key.
    pub fn begin(
        remote: &'a mut Remote,
        target: &[u8],
        create: impl Fn(&[u8]) -> Cmd,
    ) -> Result<Self, RemoteError> {
        static INSTALL_HANDLER: Once = Once::new();
        // If the handler cannot be installed, the key's TTL still cleans up.
        INSTALL_HANDLER.call_once(|| drop(on_interrupt(remove_and_exit)));
        let key = format!("{STAGING_TAG}{:0RANDOM_DIGITS$x}", fastrand::u64(..)).into_bytes();
        let mut staging = Self { remote, key, target: target.into(), exists: false };
        match staging.create(&create) {
            // A user's key pattern usually allows all keys that start as the target does.
            Err(error) if is_forbidden_key(&error) => {
                staging.key = [target, b":", &staging.key].concat();
                staging.create(&create)?
            }
            outcome => outcome?,
        }
        staging.exists = true;
        Ok(staging)
    }

    fn create(&mut self, create: impl Fn(&[u8]) -> Cmd) -> Result<(), RemoteError> {
        *IN_PROGRESS.lock() = Some((self.remote.endpoint.clone(), self.key.clone()));
        let mut commands = redis::pipe();
        commands.atomic().add_command(create(&self.key));
        self.remote.query_pipeline(commands.cmd("EXPIRE").arg(&self.key).arg(TTL_SECONDS))
    }

    pub fn begin_loading(
        remote: &'a mut Remote,
        target: &[u8],
        kind: FilterType,
        iterator: i64,
        header: &[u8],
    ) -> Result<Self, RemoteError> {
        Self::begin(remote, target, |key| {
            cmd(&kind.command("LOADCHUNK")).arg(key).arg(iterator).arg(header).take()
        })
    }

    pub fn load_chunk(
        &mut self,
        kind: FilterType,
        iterator: i64,
        data: &[u8],
    ) -> Result<(), RemoteError> {
        self.remote.query(cmd(&kind.command("LOADCHUNK")).arg(&self.key).arg(iterator).arg(data))
    }

    /// Renames the value to its target, with `deadline` as its expiry time in Unix milliseconds.
    /// Returns false if the target exists and `replace` is false.
    pub fn rename(mut self, deadline: Option<i64>, replace: bool) -> Result<bool, RemoteError> {
        // Ctrl-C also ends the program that feeds a pipe, which looks like the end of the list.
        if is_interrupted() {
            remove_and_exit();
        }
        let mut commands = redis::pipe();
        match deadline {
            Some(deadline) => {
                commands.atomic().cmd("PEXPIREAT").arg(&self.key).arg(deadline).ignore()
            }
            None => commands.atomic().cmd("PERSIST").arg(&self.key).ignore(),
        };
        commands.cmd(if replace { "RENAME" } else { "RENAMENX" }).arg(&self.key).arg(&self.target);
        let (renamed,): (bool,) = self.remote.query_pipeline(&commands)?;
        self.exists = !renamed;
        Ok(renamed)
    }
}

impl Drop for StagedKey<'_> {
    fn drop(&mut self) {
        // The server may have closed the connection, so a new one is tried too.
        let deleted = self.remote.query::<()>(cmd("DEL").arg(&self.key)).is_ok()
            || delete(&self.remote.endpoint, &self.key).is_ok();
        if self.exists && !deleted {
            warn_of_leftover(&self.key);
        }
        *IN_PROGRESS.lock() = None;
    }
}

pub fn is_temporary(key: &[u8]) -> bool {
    key[..key.len().saturating_sub(RANDOM_DIGITS)].ends_with(STAGING_TAG.as_bytes())
}

pub fn is_forbidden_key(error: &RemoteError) -> bool {
    error.reply_contains("NOPERM") && error.reply_contains("key")
}

/// Deletes `key` over a connection of its own.
fn delete(endpoint: &Endpoint, key: &[u8]) -> RedisResult<()> {
    cmd("DEL").arg(key).exec(&mut endpoint.connect(CLEANUP_TIMEOUT)?)
}

fn warn_of_leftover(key: &[u8]) {
    // `eprintln!` would panic if the signal has also ended the program that reads our errors.
    let _ = writeln!(
        io::stderr(),
        "The temporary key {} could not be deleted. It expires within a day.",
        key.escape_ascii()
    );
}

fn remove_and_exit() {
    // The lock is held until the process exits, so that no further value is begun.
    let in_progress = IN_PROGRESS.lock();
    if let Some((endpoint, key)) = &*in_progress
        && delete(endpoint, key).is_err()
    {
        warn_of_leftover(key);
    }
    std::process::exit(INTERRUPTED_STATUS);
}
