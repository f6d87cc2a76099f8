//! One shard of the keyspace, and sets of shards.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::RwLock;

use super::database::Database;
use super::key::{HashedKey, SHARDS};
use super::watchers::Watchers;

/// A set of shards. A key lies in the same shard in every database.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardSet(pub(super) u64);

impl ShardSet {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);

    /// Returns a one-shard set for each shard, in ascending order.
    pub fn each_shard() -> impl Iterator<Item = Self> {
        (0..SHARDS).map(|index| Self(1 << index))
    }

    /// Returns the indexes of the shards, in ascending order.
    #[inline]
    pub(super) fn indexes(self) -> impl Iterator<Item = usize> {
        let mut remaining = self.0;
        std::iter::from_fn(move || {
            let index = (remaining != 0).then(|| remaining.trailing_zeros() as usize)?;
            remaining &= remaining - 1;
            Some(index)
        })
    }

    pub(super) fn others(self) -> Self {
        Self(!self.0)
    }

    #[inline]
    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl From<HashedKey<'_>> for ShardSet {
    #[inline]
    fn from(key: HashedKey<'_>) -> Self {
        Self(1 << key.shard())
    }
}

/// Aligned so that the locks of two shards never share a cache line.
#[repr(align(128))]
pub struct Shard {
    pub data: RwLock<ShardData>,
    pub watchers: Arc<Watchers>,
    /// Tells which thread has last begun a large batch of adds here.
    pub last_adder: AtomicUsize,
}

impl Shard {
    pub fn new(database_count: usize) -> Self {
        let databases = (0..database_count).map(|_| Database::default()).collect();
        let data = ShardData { changes: 0, expired_keys: 0, databases }.into();
        Self { data, watchers: Arc::default(), last_adder: 0.into() }
    }
}

pub struct ShardData {
    /// The number of changes since startup, which save points are compared with.
    pub changes: u64,
    pub expired_keys: u64,
    pub databases: Box<[Database]>,
}
