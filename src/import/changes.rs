//! What each of Redis's commands does to filters.
//!
//! Redis passes a command on only if its conditions held, so they are not tested again.

use std::io::{self, BufRead};
use std::num::NonZeroU64;

use super::arguments::Arguments;
use super::snapshot::deadline_at;
use crate::rdb::malformed;
use crate::value::FilterType;
use crate::value::dump::{PAYLOAD_PREFIX_BYTES, filter_type_in, may_hold_filter};

/// A change to one key.
pub enum KeyChange {
    /// Also stands for storing a value that is not a filter.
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
    now: impl Fn() -> i64,
    mut emit: impl FnMut(&mut Arguments<'_, R>, Change) -> io::Result<()>,
) -> io::Result<()> {
    let delete = |db, key| Change::Key { db, key, change: KeyChange::Delete };
    let change = match command {
        "FLUSHDB" => Change::Flush(db),
        "FLUSHALL" => Change::FlushAll,
        "SWAPDB" => Change::SwapDatabases(arguments.integer()?, arguments.integer()?),
        "DEL" | "UNLINK" | "MSET" | "MSETEX" => {
            let (count, values) = match command {
                "MSET" => (arguments.remaining / 2, 1),
                "MSETEX" => (arguments.integer()?, 1),
                _ => (arguments.remaining, 0),
            };
            return (0..count).try_for_each(|_| {
                let key = arguments.keep()?;
                emit(arguments, delete(db, key))?;
                arguments.skip(values)
            });
        }
        "DELEX" | "SET" | "SETEX" | "PSETEX" | "SUNIONSTORE" | "SINTERSTORE" | "SDIFFSTORE"
        | "ZUNIONSTORE" | "ZINTERSTORE" | "ZDIFFSTORE" | "ZRANGESTORE" | "GEOSEARCHSTORE" => {
            delete(db, arguments.keep()?)
        }
        "BITOP" => {
            arguments.skip(1)?;
            delete(db, arguments.keep()?)
        }
        // Redis cannot copy a filter, so the copy is of another type.
        "COPY" => {
            arguments.skip(1)?;
            let (mut db, key) = (db, arguments.keep()?);
            while arguments.remaining > 0 {
                if arguments.word()? == "DB" {
                    db = arguments.integer()?;
                }
            }
            delete(db, key)
        }
        "SORT" | "GEORADIUS" | "GEORADIUSBYMEMBER" => match stored_key(command, arguments)? {
            Some(key) => delete(db, key),
            None => return Ok(()),
        },
        "PERSIST" | "EXPIRE" | "PEXPIRE" | "EXPIREAT" | "PEXPIREAT" | "RENAME" | "RENAMENX"
        | "MOVE" | "RESTORE" | "RESTORE-ASKING" => {
            Change::Key { db, key: arguments.keep()?, change: key_change(command, arguments, now)? }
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
        _ => return Ok(()),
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
        "RESTORE" | "RESTORE-ASKING" => {
            let time: i64 = arguments.integer()?;
            let payload = arguments.keep_if(PAYLOAD_PREFIX_BYTES, may_hold_filter)?;
            let kind = payload.as_deref().and_then(filter_type_in);
            let (Some(kind), Some(payload)) = (kind, payload) else {
                return Ok(KeyChange::Delete);
            };
            let (mut base, mut replaces) = (now(), false);
            while arguments.remaining > 0 {
                match arguments.word()?.as_str() {
                    "ABSTTL" => base = 0,
                    "REPLACE" => replaces = true,
                    _ => {}
                }
            }
            let deadline = deadline_at(time.saturating_add(base)).filter(|_| time != 0);
            KeyChange::Restore { kind, payload, deadline, replaces }
        }
        expire => {
            let unit = if expire.starts_with('P') { 1 } else { 1_000 };
            let base = if expire.ends_with("AT") { 0 } else { now() };
            let time = arguments.integer::<i64>()?.saturating_mul(unit).saturating_add(base);
            KeyChange::Expire(deadline_at(time))
        }
    })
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
