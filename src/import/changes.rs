//! What each of Redis's commands does to filters, and to the strings that are kept.
//!
//! Redis passes a command on only if its conditions held, so they are not tested again.

use std::io::{self, BufRead};
use std::num::NonZeroU64;

use super::arguments::Arguments;
use super::deadline::{deadline_at, deadline_of};
use super::selection::StringSelection;
use super::string_commands::{MODIFYING_COMMANDS, SETTING_COMMANDS, StringChange, read_set};
use crate::rdb::malformed;
use crate::value::FilterType;
use crate::value::dump::{PAYLOAD_PREFIX_BYTES, filter_type_in, holds_string, may_hold_filter};

/// A change to one key.
pub enum KeyChange {
    /// Also stands for storing a value that is neither a filter nor a kept string.
    Delete,
    Expire(Option<NonZeroU64>),
    Rename {
        to: Vec<u8>,
        replaces: bool,
    },
    Move {
        to: u64,
    },
    Restore {
        kind: FilterType,
        payload: Vec<u8>,
        deadline: Option<NonZeroU64>,
        replaces: bool,
    },
    /// One of `BF.*` and `CF.*`, with the arguments after its key.
    Filter {
        command: String,
        arguments: Vec<Vec<u8>>,
    },
    String(StringChange),
    /// Any other command on a key whose string would be kept. A module's may write strings.
    Unknown {
        command: String,
    },
}

/// Databases have Redis's numbers, which this server may lack.
pub enum Change {
    Key { db: u64, key: Vec<u8>, change: KeyChange },
    Flush(u64),
    FlushAll,
    SwapDatabases(u64, u64),
}

/// Reads the arguments that matter, and passes each change to `emit`. A command can make millions,
/// so they are not collected here. `now` serves the relative times that Redis 6.2 sends.
pub fn read_changes<R: BufRead>(
    command: &str,
    arguments: &mut Arguments<'_, R>,
    db: u64,
    strings: Option<&StringSelection<'_>>,
    now: impl Fn() -> i64,
    mut emit: impl FnMut(&mut Arguments<'_, R>, Change) -> io::Result<()>,
) -> io::Result<()> {
    let delete = |db, key| Change::Key { db, key, change: KeyChange::Delete };
    let write_string = |db, key, change| Change::Key { db, key, change: KeyChange::String(change) };
    let keeps = |key: &[u8]| strings.is_some_and(|strings| strings.keeps(key));
    let change = match command {
        "FLUSHDB" => Change::Flush(db),
        "FLUSHALL" => Change::FlushAll,
        "SWAPDB" => Change::SwapDatabases(arguments.integer()?, arguments.integer()?),
        "DEL" | "UNLINK" => {
            return (0..arguments.remaining).try_for_each(|_| {
                let key = arguments.keep()?;
                emit(arguments, delete(db, key))
            });
        }
        _ if SETTING_COMMANDS.contains(&command) => {
            return read_set(
                command,
                arguments,
                keeps,
                now,
                |arguments, key, change| match change {
                    Some(change) => emit(arguments, write_string(db, key, change)),
                    None if command.ends_with("NX") => {
                        arguments.discard(&key);
                        Ok(())
                    }
                    None => emit(arguments, delete(db, key)),
                },
            );
        }
        "DELEX" | "SUNIONSTORE" | "SINTERSTORE" | "SDIFFSTORE" | "ZUNIONSTORE" | "ZINTERSTORE"
        | "ZDIFFSTORE" | "ZRANGESTORE" | "GEOSEARCHSTORE" => delete(db, arguments.keep()?),
        "BITOP" => {
            arguments.skip(1)?;
            let key = arguments.keep()?;
            if keeps(&key) { write_string(db, key, StringChange::Bitop) } else { delete(db, key) }
        }
        // Redis cannot copy a filter, so the copy is of another type.
        "COPY" => {
            let (from, key, mut to_db) = (arguments.keep()?, arguments.keep()?, db);
            while arguments.remaining > 0 {
                if arguments.word()? == "DB" {
                    to_db = arguments.integer()?;
                }
            }
            if keeps(&key) {
                write_string(to_db, key, StringChange::Copy { from_db: db, from })
            } else {
                arguments.discard(&from);
                delete(to_db, key)
            }
        }
        "SORT" | "GEORADIUS" | "GEORADIUSBYMEMBER" => match stored_key(command, arguments)? {
            Some(key) => delete(db, key),
            None => return Ok(()),
        },
        "PERSIST" | "EXPIRE" | "PEXPIRE" | "EXPIREAT" | "PEXPIREAT" | "RENAME" | "RENAMENX"
        | "MOVE" => {
            Change::Key { db, key: arguments.keep()?, change: key_change(command, arguments, now)? }
        }
        "RESTORE" | "RESTORE-ASKING" => {
            let key = arguments.keep()?;
            Change::Key { db, change: restore_change(arguments, keeps(&key), now)?, key }
        }
        "EVAL" | "EVALSHA" => {
            return Err(malformed(
                "there is a script in place of its effects; set lua-replicate-commands yes in Redis",
            ));
        }
        _ if command.starts_with("BF.") || command.starts_with("CF.") => {
            let key = arguments.keep()?;
            let change =
                KeyChange::Filter { command: command.into(), arguments: arguments.keep_rest()? };
            Change::Key { db, key, change }
        }
        _ => {
            let Some(strings) = strings else { return Ok(()) };
            let Some((key, change)) = other_change(command, arguments, strings)? else {
                return Ok(());
            };
            Change::Key { db, key, change }
        }
    };
    emit(arguments, change)
}

/// Reads the arguments after the key.
fn key_change(
    command: &str,
    arguments: &mut Arguments<'_, impl BufRead>,
    now: impl Fn() -> i64,
) -> io::Result<KeyChange> {
    Ok(match command {
        "PERSIST" => KeyChange::Expire(None),
        "RENAME" | "RENAMENX" => {
            KeyChange::Rename { to: arguments.keep()?, replaces: command == "RENAME" }
        }
        "MOVE" => KeyChange::Move { to: arguments.integer()? },
        expire => KeyChange::Expire(deadline_of(expire, arguments.integer()?, now)),
    })
}

/// Reads the arguments after the key. A string's payload is skipped unless its key `is_kept`.
fn restore_change(
    arguments: &mut Arguments<'_, impl BufRead>,
    is_kept: bool,
    now: impl Fn() -> i64,
) -> io::Result<KeyChange> {
    let time: i64 = arguments.integer()?;
    let is_wanted = |prefix: &[u8]| may_hold_filter(prefix) || (is_kept && holds_string(prefix));
    let payload = arguments.keep_if(PAYLOAD_PREFIX_BYTES, is_wanted)?;
    let (mut base, mut replaces) = (now(), false);
    while arguments.remaining > 0 {
        match arguments.word()?.as_str() {
            "ABSTTL" => base = 0,
            "REPLACE" => replaces = true,
            _ => {}
        }
    }
    let deadline = deadline_at(time.saturating_add(base)).filter(|_| time != 0);
    Ok(match (payload.as_deref().and_then(filter_type_in), payload) {
        (Some(kind), Some(payload)) => KeyChange::Restore { kind, payload, deadline, replaces },
        (_, payload) if is_kept => {
            let payload = payload.filter(|payload| holds_string(payload));
            KeyChange::String(StringChange::Restore { payload, deadline })
        }
        _ => KeyChange::Delete,
    })
}

/// Reads a command that concerns no filter. Returns `None` unless it may write a kept string.
fn other_change(
    command: &str,
    arguments: &mut Arguments<'_, impl BufRead>,
    strings: &StringSelection<'_>,
) -> io::Result<Option<(Vec<u8>, KeyChange)>> {
    match command {
        // Their first argument is no key.
        "FUNCTION" | "SCRIPT" | "XGROUP" | "PUBLISH" => return Ok(None),
        "PFDEBUG" => arguments.skip(1)?,
        _ if arguments.remaining == 0 => return Ok(None),
        _ => {}
    }
    let key = arguments.keep()?;
    if !strings.keeps(&key) {
        arguments.discard(&key);
        return Ok(None);
    }
    let change = if MODIFYING_COMMANDS.contains(&command) {
        let arguments = arguments.keep_rest()?;
        KeyChange::String(StringChange::Modify { command: command.into(), arguments })
    } else {
        KeyChange::Unknown { command: command.into() }
    };
    Ok(Some((key, change)))
}

/// Finds the key after the last `STORE`. An argument that is not an option may be that word too.
fn stored_key(
    command: &str,
    arguments: &mut Arguments<'_, impl BufRead>,
) -> io::Result<Option<Vec<u8>>> {
    arguments.skip(match command {
        "GEORADIUS" => 5,
        "GEORADIUSBYMEMBER" => 4,
        _ => 1,
    })?;
    let mut key = None;
    while arguments.remaining > 0 {
        match arguments.word()?.as_str() {
            "BY" | "GET" => arguments.skip(1)?,
            "STORE" | "STOREDIST" => key = Some(arguments.keep()?),
            _ => {}
        }
    }
    Ok(key)
}
