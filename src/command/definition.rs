//! An entry of the command table.

use super::context::Context;
use super::errors::{Error, Result};
use super::flags::{ALL_SHARDS, ANY_SUBCOMMAND, Flags, SCRIPT};
use crate::acl::{Categories, KeyAccess};
use crate::keyspace::{Keyspace, ShardSet};
use crate::resp::{Args, Replies, Requests, parse_integer};

/// Receives the arguments after the names of the command and its subcommand.
pub type PlainFunction = fn(&mut Context<'_, '_>, Args<'_>, &mut Replies) -> Result;

/// Receives whole requests, including the command's name.
pub type BatchFunction = fn(&mut Context<'_, '_>, Requests<'_>, &mut Replies);

#[derive(Clone, Copy)]
pub enum Handler {
    Plain(PlainFunction),
    /// An add or a check of the form `name key item...`, or `SETBIT` or `GETBIT`. The function
    /// receives all the consecutive requests of this command on one key, and writes one reply for
    /// each.
    Batched(BatchFunction),
    /// `EXEC`, which the dispatcher runs itself.
    Exec,
    /// A container such as `CLIENT`, which only has subcommands.
    None,
}

/// Where a command's keys are among its arguments, as `COMMAND INFO` reports it. The command's name
/// is at position 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KeyPositions {
    pub first: i32,
    /// Inclusive. -1 means the last argument.
    pub last: i32,
    pub step: i32,
}

impl KeyPositions {
    /// For a command without keys, or without keys at fixed positions.
    pub const NONE: Self = Self { first: 0, last: 0, step: 0 };
}

pub struct Command {
    /// In lower case. A subcommand's name has the form `client|list`.
    pub name: &'static str,
    /// The position in the table, and in the catalog of users' rules. A subcommand has none.
    pub number: Option<usize>,
    /// The group that `COMMAND DOCS` reports.
    pub group: &'static str,
    /// The number of arguments, including the command's name. As in Redis, `-n` means at least `n`.
    pub arity: i32,
    pub flags: Flags,
    pub categories: Categories,
    pub key_positions: KeyPositions,
    /// What a user needs of the first key, and of each further one.
    pub key_access: [KeyAccess; 2],
    /// Takes the place of `key_access` for the first key, where that depends on the options.
    pub key_access_of: Option<fn(Args<'_>) -> KeyAccess>,
    /// What a user needs of every key, for a command that reaches keys which it does not name.
    pub access_to_all_keys: Option<KeyAccess>,
    /// How many of the arguments after the command's name are channels that the user needs.
    pub channel_count: usize,
    /// The syntax of the arguments, in the notation that the `usage` module parses.
    pub usage: &'static str,
    pub summary: &'static str,
    pub handler: Handler,
    /// For a batched command: the handler of a batch whose requests have different keys.
    pub scattered_handler: Option<BatchFunction>,
    pub subcommands: &'static [Command],
}

impl Command {
    pub fn subcommand(&self, name: &[u8]) -> Option<&'static Self> {
        self.subcommands
            .iter()
            .find(|command| command.short_name().as_bytes().eq_ignore_ascii_case(name))
    }

    /// Returns the command or subcommand that a request calls, given the `top_level` command that
    /// its first argument names. Does not check the arity.
    #[inline(always)]
    pub fn resolve(top_level: Option<&'static Self>, args: Args<'_>) -> Result<&'static Self> {
        let command = top_level.ok_or_else(|| Error::unknown_command(args))?;
        match args.get(1) {
            Some(name) if command.has(ANY_SUBCOMMAND) => Ok(command
                .subcommand(name)
                .filter(|subcommand| subcommand.accepts_argument_count(args.len()))
                .unwrap_or(command)),
            Some(name) if !command.subcommands.is_empty() => command
                .subcommand(name)
                .ok_or_else(|| Error::unknown_subcommand(command.name, name)),
            _ => Ok(command),
        }
    }

    /// The name without its parent's: `list` for `client|list`.
    pub fn short_name(&self) -> &'static str {
        self.name.split_once('|').map_or(self.name, |(_, subcommand)| subcommand)
    }

    /// How many of a request's arguments name this command: 2 for a subcommand, and otherwise 1.
    pub fn name_argument_count(&self) -> usize {
        1 + usize::from(self.name.contains('|'))
    }

    /// Whether the command has any of `flags`.
    #[inline]
    pub fn has(&self, flags: Flags) -> bool {
        self.flags & flags != 0
    }

    #[inline]
    pub fn accepts_argument_count(&self, count: usize) -> bool {
        if self.arity < 0 {
            count >= self.arity.unsigned_abs() as usize
        } else {
            count == self.arity as usize
        }
    }

    #[inline]
    pub fn is_batched(&self) -> bool {
        matches!(self.handler, Handler::Batched(_))
    }

    /// The keys of a request, whose arity must have been checked.
    #[inline(always)]
    pub fn keys<'a>(&self, args: Args<'a>) -> impl ExactSizeIterator<Item = &'a [u8]> + use<'a> {
        let (first, count) = match self.key_positions {
            _ if self.has(SCRIPT) => (3, parse_integer(&args[2]).unwrap_or(0).max(0) as usize),
            KeyPositions { first: 0, .. } => (0, 0),
            KeyPositions { first, last: ..0, .. } => (first, usize::MAX),
            KeyPositions { first, last, .. } => (first, (last - first + 1) as usize),
        };
        let (rest, step) = (args.skip(first as usize), self.key_positions.step.max(1) as usize);
        // `step_by` would cost every request a division.
        let count = count.min(if step == 1 { rest.len() } else { rest.len().div_ceil(step) });
        (0..count).map(move |index| rest.get(index * step).unwrap_or_default())
    }

    #[inline]
    pub fn channels<'a>(&self, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        args.skip(1).iter().take(self.channel_count)
    }

    /// The shards that a request must lock.
    #[inline]
    pub fn shards(&self, keyspace: &Keyspace, args: Args<'_>) -> ShardSet {
        if self.has(ALL_SHARDS) {
            return ShardSet::ALL;
        }
        self.shards_of_keys(keyspace, args)
    }

    #[inline]
    pub fn shards_of_keys(&self, keyspace: &Keyspace, args: Args<'_>) -> ShardSet {
        self.keys(args).fold(ShardSet::NONE, |shards, key| shards.with(keyspace.shard_of(key)))
    }

    pub const fn keys_at(self, first: i32, last: i32) -> Self {
        Self { key_positions: KeyPositions { first, last, step: 1 }, ..self }
    }

    /// Declares that the arguments are pairs of a key and its value.
    pub const fn keys_with_values(self) -> Self {
        Self { key_positions: KeyPositions { first: 1, last: -1, step: 2 }, ..self }
    }

    /// For keys that need other rights than the flags `READ` and `WRITE` suggest.
    pub const fn needs(self, first_key: KeyAccess, further_keys: KeyAccess) -> Self {
        Self { key_access: [first_key, further_keys], ..self }
    }

    pub const fn needs_read_and_write(self) -> Self {
        self.needs(KeyAccess::READ_WRITE, KeyAccess::READ_WRITE)
    }

    pub const fn needs_by_options(self, key_access_of: fn(Args<'_>) -> KeyAccess) -> Self {
        Self { key_access_of: Some(key_access_of), ..self }
    }

    pub const fn needs_only_metadata(self) -> Self {
        self.needs(KeyAccess::METADATA, KeyAccess::METADATA)
    }

    pub const fn needs_all_keys(self, access: KeyAccess) -> Self {
        Self { access_to_all_keys: Some(access), ..self }
    }

    pub const fn needs_channels(self, channel_count: usize) -> Self {
        Self { channel_count, ..self }
    }

    /// Adds to the categories that follow from the group and the flags.
    pub const fn also_in(self, category: Categories) -> Self {
        Self { categories: self.categories.with(category), ..self }
    }

    pub const fn scattered(self, handler: BatchFunction) -> Self {
        Self { scattered_handler: Some(handler), ..self }
    }

    /// Declares that the argument after the command's name is its only key.
    pub const fn keyed(self) -> Self {
        self.keys_at(1, 1)
    }
}
