//! Reading the commands with which Redis writes strings, and repeating those that change one in
//! place.
//!
//! Redis passes `SETEX`, `GETSET`, `INCRBYFLOAT` and `INCREX` on as `SET`, `GETDEL` as `DEL`, and
//! `GETEX` as a change of expiry.

use std::io::{self, BufRead};
use std::num::NonZeroU64;

use super::arguments::Arguments;
use super::deadline::deadline_of;
use crate::filter::ApplyError;
use crate::memory::MemoryAccount;
use crate::resp::parse_integer;
use crate::value::{FieldOperation, MAX_STRING_BYTES, StringRecord, StringValue};

/// Each changes the string at its first argument, and creates it if it is missing.
pub const MODIFYING_COMMANDS: [&str; 10] = [
    "SETBIT", "BITFIELD", "SETRANGE", "APPEND", "INCR", "INCRBY", "DECR", "DECRBY", "PFADD",
    "PFMERGE",
];
pub const SETTING_COMMANDS: [&str; 8] =
    ["SET", "SETNX", "SETEX", "PSETEX", "GETSET", "MSET", "MSETNX", "MSETEX"];

/// After any of these, the key holds no filter.
pub enum StringChange {
    Set {
        bytes: Vec<u8>,
        expiry: SetExpiry,
    },
    /// Without a payload, the value is of another type.
    Restore {
        payload: Option<Vec<u8>>,
        deadline: Option<NonZeroU64>,
    },
    /// The source may be of any type.
    Copy {
        from_db: u64,
        from: Vec<u8>,
    },
    /// The key is the destination of a `BITOP`.
    Bitop,
    /// One of [`MODIFYING_COMMANDS`], with the arguments after its key.
    Modify {
        command: String,
        arguments: Vec<Vec<u8>>,
    },
}

#[derive(Clone, Copy)]
pub enum SetExpiry {
    Keep,
    Replace(Option<NonZeroU64>),
}

/// Reads one of [`SETTING_COMMANDS`], and passes each key to `emit`, with its change if `keeps`
/// wants that. The values of other keys are skipped.
pub fn read_set<R: BufRead>(
    command: &str,
    arguments: &mut Arguments<'_, R>,
    keeps: impl Fn(&[u8]) -> bool,
    now: impl Fn() -> i64,
    mut emit: impl FnMut(&mut Arguments<'_, R>, Vec<u8>, Option<StringChange>) -> io::Result<()>,
) -> io::Result<()> {
    let count = match command {
        "MSET" | "MSETNX" => arguments.remaining / 2,
        "MSETEX" => arguments.integer()?,
        _ => 1,
    };
    let mut expiry = SetExpiry::Replace(None);
    let mut pairs = Vec::new();
    for _ in 0..count {
        let key = arguments.keep()?;
        if let "SETEX" | "PSETEX" = command {
            expiry = SetExpiry::Replace(deadline_of(command, arguments.integer()?, &now));
        }
        if keeps(&key) {
            pairs.push((key, arguments.keep()?));
        } else {
            emit(arguments, key, None)?;
            arguments.skip(1)?;
        }
    }
    while !pairs.is_empty() && arguments.remaining > 0 {
        match arguments.word()?.as_str() {
            "KEEPTTL" => expiry = SetExpiry::Keep,
            option @ ("EX" | "PX" | "EXAT" | "PXAT") => {
                expiry = SetExpiry::Replace(deadline_of(option, arguments.integer()?, &now));
            }
            "IFEQ" | "IFNE" | "IFDEQ" | "IFDNE" => arguments.skip(1)?,
            _ => {}
        }
    }
    pairs.into_iter().try_for_each(|(key, bytes)| {
        emit(arguments, key, Some(StringChange::Set { bytes, expiry }))
    })
}

/// Repeats one of [`MODIFYING_COMMANDS`]. `Mismatch` means that this cannot be done here.
pub fn modify(
    string: &mut StringValue,
    command: &str,
    arguments: &[Vec<u8>],
    account: &mut impl MemoryAccount,
) -> Result<(), ApplyError> {
    let length = string.len() as u32;
    match (command, arguments) {
        ("SETBIT", [offset, bit]) => {
            let offsets = &[number::<u32>(offset)?.to_le_bytes()];
            string.apply(StringRecord::Bits { bit: number::<u8>(bit)? == 1, offsets }, account)
        }
        ("SETRANGE", [offset, bytes]) => {
            string.apply(StringRecord::Write { offset: number(offset)?, bytes }, account)
        }
        ("APPEND", [bytes]) => string.apply(StringRecord::Write { offset: length, bytes }, account),
        ("BITFIELD", _) => write_fields(string, arguments, account),
        ("INCR", []) => add(string, 1, account),
        ("DECR", []) => add(string, -1, account),
        ("INCRBY", [amount]) => add(string, number(amount)?, account),
        ("DECRBY", [amount]) => add(string, -number::<i128>(amount)?, account),
        _ => Err(ApplyError::Mismatch),
    }
}

fn write_fields(
    string: &mut StringValue,
    arguments: &[Vec<u8>],
    account: &mut impl MemoryAccount,
) -> Result<(), ApplyError> {
    let arguments = arguments.iter().map(Vec::as_slice);
    let operations =
        FieldOperation::parse_all(arguments, MAX_STRING_BYTES).or(Err(ApplyError::Mismatch))?;
    let ends = operations.iter().filter_map(FieldOperation::written_bytes).map(|bytes| bytes.end);
    string.apply(StringRecord::Extend { length: ends.max().unwrap_or(0) as u32 }, account)?;
    operations.iter().try_for_each(|operation| {
        operation.run(string, |string, write| string.apply(write, account)).map(drop)
    })
}

fn add(
    string: &mut StringValue,
    amount: i128,
    account: &mut impl MemoryAccount,
) -> Result<(), ApplyError> {
    // Redis refuses an empty string that exists, so this one is new.
    let old = match string.as_short().ok_or(ApplyError::Mismatch)? {
        [] => 0,
        digits => number::<i128>(digits)?,
    };
    string.apply(StringRecord::Replace { bytes: (old + amount).to_string().as_bytes() }, account)
}

fn number<T: TryFrom<i64>>(digits: &[u8]) -> Result<T, ApplyError> {
    parse_integer(digits).and_then(|number| number.try_into().ok()).ok_or(ApplyError::Mismatch)
}
