//! The flags of a command in the command table.
//!
//! The table adds [`NO_SCRIPT`] to every command that has `ADMIN`, `NO_AUTH`, `NO_MULTI`,
//! `IMMEDIATE` or `SCRIPT`, [`NEEDS_DISK_SPACE`] to every `WRITE` command without `DELETE`,
//! [`PRIMARY_ONLY`] to every `WRITE` command without `COMMUTES`, and [`READS_STRINGS`] to every
//! `READ` command on strings or bitmaps.

use crate::keyspace::LockMode;

pub type Flags = u32;
/// May change the keyspace. Rejected on a replica (but see `COMMUTES`), and while the log has
/// failed or there are too few good replicas.
pub const WRITE: Flags = 1;
/// Reads the keyspace without changing it.
pub const READ: Flags = 1 << 1;
/// May allocate, and so fail at `maxmemory`. Only `COMMAND` reads this flag: the memory budget does
/// the refusing.
pub const DENY_OOM: Flags = 1 << 2;
/// Reported as `fast` by `COMMAND`, and puts any but a filter's command in `@fast`.
pub const FAST: Flags = 1 << 3;
/// An administrative command. It is in `@admin` and `@dangerous`, and hidden from `MONITOR`.
pub const ADMIN: Flags = 1 << 4;
/// Allowed before `AUTH`.
pub const NO_AUTH: Flags = 1 << 5;
/// Not allowed in a transaction.
pub const NO_MULTI: Flags = 1 << 6;
/// Runs at once within a transaction, instead of being queued.
pub const IMMEDIATE: Flags = 1 << 7;
/// Locks all shards, not only the shards of its keys.
pub const ALL_SHARDS: Flags = 1 << 8;
/// Not allowed in a script.
pub const NO_SCRIPT: Flags = 1 << 9;
/// Takes write locks, but is not rejected where a `WRITE` command would be.
pub const EXCLUSIVE: Flags = 1 << 10;
/// Allowed on a RESP2 connection that has subscribed.
pub const SUBSCRIBER: Flags = 1 << 11;
/// Runs a script. Its keys follow a `numkeys` argument, instead of having fixed positions. Outside
/// a transaction, it may start with only their shards.
pub const SCRIPT: Flags = 1 << 12;
/// Tells clients and Sentinel whether the server is well, so it fails while writes are refused
/// because of the disk, or a script is busy.
pub const HEALTH_CHECK: Flags = 1 << 13;
/// With `ALL_SHARDS`: locks the shards itself, one at a time, unless a transaction or a script has
/// them all.
pub const SHARD_BY_SHARD: Flags = 1 << 14;
/// With `WRITE`: only removes keys.
pub const DELETE: Flags = 1 << 15;
/// Rejected while the disk is nearly full.
pub const NEEDS_DISK_SPACE: Flags = 1 << 16;
/// Answers `LOADING` until the server has loaded its files, although it reads no key.
pub const AFTER_STARTUP: Flags = 1 << 17;
/// Only asks about a key, and so does not reset its idle time.
pub const NO_TOUCH: Flags = 1 << 18;
/// Turns out to be long only while it runs, when it can no longer wait. The table adds it to
/// scripts, and every transaction has it.
pub const MAY_BE_LONG: Flags = 1 << 19;
/// Has an effect beside the keyspace, so a script that has called it cannot be run again.
pub const UNREPEATABLE: Flags = 1 << 20;
/// With `WRITE`: leaves the same members whether it runs before or after a followed Redis's adds,
/// so `replica-read-only no` allows it. On a replica its handler must call `admit_own_add`.
pub const COMMUTES: Flags = 1 << 21;
/// Rejected on every replica.
pub const PRIMARY_ONLY: Flags = 1 << 22;
/// Rejected while the server follows a Redis, whose strings it lacks.
pub const READS_STRINGS: Flags = 1 << 23;
/// Its own handler gets the requests that fit none of its subcommands, by name or by arity.
pub const ANY_SUBCOMMAND: Flags = 1 << 24;

/// How commands with these flags lock their shards.
#[inline]
pub fn lock_mode(flags: Flags) -> LockMode {
    if flags & (WRITE | EXCLUSIVE) == 0 { LockMode::Read } else { LockMode::Write }
}
