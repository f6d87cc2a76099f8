//! Taking the locks of a set of shards.

use std::time::{Duration, Instant};

use parking_lot::{RwLockReadGuard, RwLockWriteGuard};
use smallvec::SmallVec;

use super::Keyspace;
use super::shard::{ShardData, ShardSet};

/// How often a thread that waits for a shard looks whether its holder has become a long one, and
/// how often a background thread tries such a shard again.
const RECHECK_AFTER: Duration = Duration::from_millis(1);

/// A batch of a thousand items finishes well within this time. A thread that sleeps instead wakes so
/// late that the holder has taken the lock again.
const SPIN_FOR: Duration = Duration::from_micros(150);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockMode {
    #[default]
    Read,
    Write,
}

pub enum ShardLock<'a> {
    Read(RwLockReadGuard<'a, ShardData>),
    Write(RwLockWriteGuard<'a, ShardData>),
}

/// One lock for each shard of a set, in ascending order.
pub type ShardLocks<'a> = SmallVec<[ShardLock<'a>; 1]>;

impl ShardLock<'_> {
    #[inline]
    pub fn data(&self) -> &ShardData {
        match self {
            Self::Read(data) => data,
            Self::Write(data) => data,
        }
    }

    #[inline]
    pub fn data_mut(&mut self) -> &mut ShardData {
        match self {
            Self::Read(_) => panic!("a command that writes must be declared so"),
            Self::Write(data) => data,
        }
    }
}

/// Locks in ascending order, so that two threads cannot deadlock. Returns `None`, with nothing
/// locked, if it would have to wait for a long hold.
#[inline]
pub fn try_lock_shards(
    keyspace: &Keyspace,
    shards: ShardSet,
    mode: LockMode,
) -> Option<ShardLocks<'_>> {
    let mut locks = ShardLocks::new();
    for shard in shards.indexes() {
        let lock = lock_if_free(keyspace, shard, mode);
        locks.push(lock.or_else(|| wait_for_short_hold(keyspace, shard, mode))?);
    }
    Some(locks)
}

/// Waits as long as it takes, so it is not for a thread that serves connections.
pub fn lock_shards(keyspace: &Keyspace, shards: ShardSet, mode: LockMode) -> ShardLocks<'_> {
    loop {
        match try_lock_shards(keyspace, shards, mode) {
            Some(locks) => return locks,
            None => std::thread::sleep(RECHECK_AFTER),
        }
    }
}

/// Waits for a moment, whoever holds the shard.
pub fn lock_briefly(keyspace: &Keyspace, shard: usize, mode: LockMode) -> Option<ShardLock<'_>> {
    let data = &keyspace.shards[shard].data;
    match mode {
        LockMode::Read => data.try_read_for(RECHECK_AFTER).map(ShardLock::Read),
        LockMode::Write => data.try_write_for(RECHECK_AFTER).map(ShardLock::Write),
    }
}

/// Waits as long as it takes, whoever holds the shard.
pub fn lock_patiently(keyspace: &Keyspace, shard: usize, mode: LockMode) -> ShardLock<'_> {
    let data = &keyspace.shards[shard].data;
    match mode {
        LockMode::Read => ShardLock::Read(data.read()),
        LockMode::Write => ShardLock::Write(data.write()),
    }
}

#[inline]
fn lock_if_free(keyspace: &Keyspace, shard: usize, mode: LockMode) -> Option<ShardLock<'_>> {
    let data = &keyspace.shards[shard].data;
    match mode {
        LockMode::Read => data.try_read().map(ShardLock::Read),
        LockMode::Write => data.try_write().map(ShardLock::Write),
    }
}

#[cold]
fn wait_for_short_hold(keyspace: &Keyspace, shard: usize, mode: LockMode) -> Option<ShardLock<'_>> {
    let started = Instant::now();
    while !keyspace.long_holds.includes(shard) && started.elapsed() < SPIN_FOR {
        std::hint::spin_loop();
        let is_free = !keyspace.shards[shard].data.is_locked_exclusive();
        if let Some(lock) = is_free.then(|| lock_if_free(keyspace, shard, mode)).flatten() {
            return Some(lock);
        }
    }
    while !keyspace.long_holds.includes(shard) {
        let lock = lock_briefly(keyspace, shard, mode);
        if lock.is_some() {
            return lock;
        }
    }
    if mode == LockMode::Write {
        keyspace.long_holds.note_waiting_writer(shard);
    }
    None
}
