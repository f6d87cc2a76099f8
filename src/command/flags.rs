//! The flags of a row in the command table.

use crate::keyspace::LockMode;

pub type Flags = u16;
pub const WRITE: Flags = 1;
pub const READ: Flags = 1 << 1;
/// May need memory, and fail without it.
pub const DENY_OOM: Flags = 1 << 2;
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
pub fn lock_mode(flags: Flags) -> LockMode {
    if flags & (WRITE | EXCLUSIVE) == 0 { LockMode::Read } else { LockMode::Write }
}
