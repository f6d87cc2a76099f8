//! What a row of the command table says, and finding the row for a request.

use std::sync::LazyLock;

use ahash::AHashMap;

use super::Context;
use super::errors::{Error, Result};
use super::table::COMMANDS;
use crate::keyspace::{Keyspace, LockMode, ShardSet};
use crate::resp::{Args, Replies, parse_integer};

pub type Flags = u16;
pub const WRITE: Flags = 1;
pub const READ: Flags = 1 << 1;
/// May need memory, and fail without it.
pub const GROWS: Flags = 1 << 2;
pub const FAST: Flags = 1 << 3;
pub const ADMIN: Flags = 1 << 4;
/// Allowed before `AUTH`.
pub const NO_AUTH: Flags = 1 << 5;
/// Barred from transactions.
pub const NO_MULTI: Flags = 1 << 6;
/// Runs at once within a transaction, instead of being queued.
pub const IMMEDIATE: Flags = 1 << 7;
/// Needs every shard, not only those of its keys.
pub const ALL_KEYS: Flags = 1 << 8;
/// Barred from scripts.
pub const NO_SCRIPT: Flags = 1 << 9;
/// Locks like a write, without being refused like one.
pub const EXCLUSIVE: Flags = 1 << 10;
/// Allowed on a RESP2 connection that has subscribed.
pub const SUBSCRIBER: Flags = 1 << 11;
/// Runs a script. Its third word counts the keys that follow.
pub const SCRIPT: Flags = 1 << 12;

/// How commands with these flags hold their shards.
#[inline]
pub fn mode_of(flags: Flags) -> LockMode {
    if flags & (WRITE | EXCLUSIVE) == 0 { LockMode::Read } else { LockMode::Write }
}

/// The longest name that the table may hold.
const NAME_BYTES: usize = 15;

/// Gets the arguments after the command's and the subcommand's name.
pub type Function = fn(&mut Context<'_, '_>, Args<'_>, &mut Replies) -> Result;

#[derive(Clone, Copy)]
pub enum Handler {
    Plain(Function),
    /// An add or a check, which runs in a batch with its neighbours.
    Item,
    /// Likewise, with an array for a reply.
    Items,
    Exec,
    /// Only names its subcommands.
    None,
}

pub struct Command {
    /// In lower case. A subcommand's is `parent|own`.
    pub name: &'static str,
    pub group: &'static str,
    /// The number of words, names included; if negative, the least number.
    pub arity: i32,
    pub flags: Flags,
    /// The positions of the first and last key, where -1 is the last word. 0 means no keys.
    pub keys: (i32, i32),
    pub usage: &'static str,
    pub summary: &'static str,
    pub handler: Handler,
    pub subcommands: &'static [Command],
}

impl Command {
    pub fn named(name: &[u8]) -> Option<&'static Self> {
        static BY_NAME: LazyLock<AHashMap<u128, &Command>> = LazyLock::new(|| {
            COMMANDS
                .iter()
                .map(|command| (packed(command.name.as_bytes()).expect("names are short"), command))
                .collect()
        });
        BY_NAME.get(&packed(name)?).copied()
    }

    pub fn subcommand(&self, name: &[u8]) -> Option<&'static Self> {
        self.subcommands
            .iter()
            .find(|command| command.own_name().as_bytes().eq_ignore_ascii_case(name))
    }

    /// The row for a request whose first word is `named`. Its arity is still to be checked.
    #[inline]
    pub fn resolve(named: Option<&'static Self>, args: Args<'_>) -> Result<&'static Self> {
        let command = named.ok_or_else(|| Error::unknown_command(args))?;
        match args.get(1) {
            Some(name) if !command.subcommands.is_empty() => command
                .subcommand(name)
                .ok_or_else(|| Error::unknown_subcommand(command.name, name)),
            _ => Ok(command),
        }
    }

    pub fn own_name(&self) -> &'static str {
        self.name.split_once('|').map_or(self.name, |(_, own)| own)
    }

    /// How many of a request's words name this command.
    pub fn name_words(&self) -> usize {
        1 + usize::from(self.name.contains('|'))
    }

    #[inline]
    pub fn has(&self, flags: Flags) -> bool {
        self.flags & flags != 0
    }

    #[inline]
    pub fn accepts(&self, words: usize) -> bool {
        if self.arity < 0 {
            words >= self.arity.unsigned_abs() as usize
        } else {
            words == self.arity as usize
        }
    }

    #[inline]
    pub fn is_batched(&self) -> bool {
        matches!(self.handler, Handler::Item | Handler::Items)
    }

    #[inline]
    pub fn keys<'a>(&self, args: Args<'a>) -> impl ExactSizeIterator<Item = &'a [u8]> + use<'a> {
        let (first, count) = match self.keys {
            _ if self.has(SCRIPT) => (3, parse_integer(&args[2]).unwrap_or(0).max(0) as usize),
            (0, _) => (0, 0),
            (first, ..0) => (first, usize::MAX),
            (first, last) => (first, (last - first + 1) as usize),
        };
        args.skip(first as usize).iter().take(count)
    }

    #[inline]
    pub fn shards(&self, keyspace: &Keyspace, args: Args<'_>) -> ShardSet {
        if self.has(ALL_KEYS) {
            return ShardSet::ALL;
        }
        self.keys(args).fold(ShardSet::NONE, |shards, key| shards.with(keyspace.shard_of(key)))
    }
}

/// A name in lower case, with its length, as one number.
fn packed(name: &[u8]) -> Option<u128> {
    let mut bytes = [0; NAME_BYTES + 1];
    bytes[..NAME_BYTES].get_mut(..name.len())?.copy_from_slice(name);
    bytes[NAME_BYTES] = name.len() as u8;
    bytes.make_ascii_lowercase();
    Some(u128::from_le_bytes(bytes))
}
