//! Builds a value under a temporary key, and renames it to its real key only when it is complete.

use std::io::{self, Write};
use std::sync::Once;

use parking_lot::Mutex;
use redis::{Cmd, cmd};

use super::connection::Endpoint;
use super::interrupt::{INTERRUPTED_STATUS, is_interrupted, on_interrupt};
use super::remote::{Remote, RemoteError};
use super::routing::{SlotMap, key_in_slots};
use crate::slot::key_slot;
use crate::value::FilterType;

/// The temporary key expires, so that it is cleaned up even if this process is killed.
const TTL_SECONDS: u64 = 24 * 60 * 60;
pub const STAGING_TAG: &str = "mayhold:staging:";
const RANDOM_DIGITS: usize = 16;

const CLEANUP_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(3);

/// The temporary key that the signal handler must delete.
static IN_PROGRESS: Mutex<Option<Leftover>> = Mutex::new(None);

/// What it takes to delete a temporary key over a connection of its own.
struct Leftover {
    endpoint: Endpoint,
    cluster: Option<SlotMap>,
    key: Vec<u8>,
}

impl Leftover {
    fn of(staged: &StagedKey<'_>) -> Self {
        let StagedKey { remote, key, .. } = staged;
        let cluster = remote.slot_map().cloned();
        Self { endpoint: remote.endpoint.clone(), cluster, key: key.clone() }
    }

    fn delete(&self) -> Result<(), RemoteError> {
        let mut remote = match self.cluster.clone() {
            Some(map) => Remote::of_cluster(map, CLEANUP_TIMEOUT),
            None => Remote::connect(self.endpoint.clone(), CLEANUP_TIMEOUT)?,
        };
        remote.query(cmd("DEL").arg(&self.key))
    }
}

/// A temporary key. Dropping this deletes it, unless it has been renamed.
pub struct StagedKey<'a> {
    pub remote: &'a mut Remote,
    pub key: Vec<u8>,
    /// The key that the value gets once it is complete.
    target: Vec<u8>,
    /// Whether the server has confirmed that the key exists, and it has not been renamed since.
    exists: bool,
    /// The client's retries when the key had been created.
    retries: u64,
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
        let mut staging =
            Self { remote, key: Vec::new(), target: target.into(), exists: false, retries: 0 };
        match staging.create(b"", &create) {
            // A user's key pattern usually allows all keys that start as the target does.
            Err(error) if is_forbidden_key(&error) => {
                staging.create(&[target, b":"].concat(), &create)?
            }
            outcome => outcome?,
        }
        (staging.exists, staging.retries) = (true, staging.remote.retries());
        Ok(staging)
    }

    fn create(&mut self, prefix: &[u8], create: impl Fn(&[u8]) -> Cmd) -> Result<(), RemoteError> {
        let is_in_cluster = self.remote.slot_map().is_some();
        self.key = temporary_name(prefix, is_in_cluster.then_some(&self.target));
        *IN_PROGRESS.lock() = Some(Leftover::of(self));
        let mut commands = redis::pipe();
        if is_in_cluster {
            // This makes the transaction safe to repeat.
            commands.cmd("DEL").arg(&self.key);
        }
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

    /// Fails after a failover or a move, since a chunk may then have been loaded twice.
    pub fn load_chunk(
        &mut self,
        kind: FilterType,
        iterator: i64,
        data: &[u8],
    ) -> Result<(), RemoteError> {
        let command = cmd(&kind.command("LOADCHUNK")).arg(&self.key).arg(iterator).arg(data).take();
        let outcome = self.remote.query(&command);
        if self.remote.is_worth_restart(self.retries) {
            let cause = "a failover or a move has interrupted the chunks".into();
            return Err(RemoteError::Unusable { server: "the cluster".into(), cause });
        }
        outcome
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
        let retries = self.remote.retries();
        let renamed = match self.remote.query_pipeline(&commands) {
            Ok((renamed,)) => renamed,
            // An earlier attempt has taken effect, although it got no reply.
            Err(error)
                if error.reply_contains("no such key")
                    && self.remote.retries() != retries
                    && self.remote.query(cmd("EXISTS").arg(&self.target))? =>
            {
                true
            }
            Err(error) => return Err(error),
        };
        self.exists = !renamed;
        Ok(renamed)
    }
}

impl Drop for StagedKey<'_> {
    fn drop(&mut self) {
        // The server may have closed the connection, so a new one is tried too.
        let deleted = self.remote.query::<()>(cmd("DEL").arg(&self.key)).is_ok()
            || Leftover::of(self).delete().is_ok();
        if self.exists && !deleted {
            warn_of_leftover(&self.key);
        }
        *IN_PROGRESS.lock() = None;
    }
}

/// A cluster renames only within a slot, so the digits are chosen to give the slot of `neighbor`.
/// A hash tag could not do that for every key. `prefix` must be empty, or start with `neighbor`.
fn temporary_name(prefix: &[u8], neighbor: Option<&[u8]>) -> Vec<u8> {
    let draw = || {
        let ending = format!("{STAGING_TAG}{:0RANDOM_DIGITS$x}", fastrand::u64(..));
        [prefix, ending.as_bytes()].concat()
    };
    let wanted = neighbor.map(key_slot);
    key_in_slots(|slot| wanted.is_none_or(|wanted| slot == wanted), draw)
}

pub fn is_temporary(key: &[u8]) -> bool {
    key[..key.len().saturating_sub(RANDOM_DIGITS)].ends_with(STAGING_TAG.as_bytes())
}

pub fn is_forbidden_key(error: &RemoteError) -> bool {
    error.reply_contains("NOPERM") && error.reply_contains("key")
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
    if let Some(leftover) = &*in_progress
        && leftover.delete().is_err()
    {
        warn_of_leftover(&leftover.key);
    }
    std::process::exit(INTERRUPTED_STATUS);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_temporary_key_is_recognised_and_in_the_slot_of_any_target() {
        fastrand::seed(1);
        for target in ["", "plain", "{tag}x", "{}", "a{}{b}", "open{", "close}", "}{", "{{b}}"] {
            for prefix in [String::new(), format!("{target}:")] {
                let name = temporary_name(prefix.as_bytes(), Some(target.as_bytes()));
                assert_eq!(key_slot(&name), key_slot(target.as_bytes()), "{target}");
                assert!(is_temporary(&name) && name.starts_with(prefix.as_bytes()), "{target}");
            }
        }
    }
}
