//! A key's name, stored so that a short one costs no allocation and no extra cache miss.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

/// As many as a `ShardSet` has bits.
pub const SHARDS: usize = 64;

/// Few enough that a cursor is exact in clients that hold it as a double.
pub const POSITIONS_PER_SHARD: u64 = 1 << 40;

const INLINE_BYTES: usize = 22;
/// An `Arc`'s counts, and the allocator's header and rounding.
const HEAP_OVERHEAD: u64 = 32;

#[derive(Clone)]
pub enum Key {
    Inline {
        length: u8,
        bytes: [u8; INLINE_BYTES],
    },
    /// Shared with the index of deadlines, and with snapshots.
    Heap(Arc<[u8]>),
}

impl Key {
    pub fn new(key: &[u8]) -> Self {
        if key.len() > INLINE_BYTES {
            return Self::Heap(key.into());
        }
        let mut bytes = [0; INLINE_BYTES];
        bytes[..key.len()].copy_from_slice(key);
        Self::Inline { length: key.len() as u8, bytes }
    }

    /// The memory that a key of this name takes outside its table.
    pub fn heap_cost(key: &[u8]) -> u64 {
        if key.len() > INLINE_BYTES { key.len() as u64 + HEAP_OVERHEAD } else { 0 }
    }
}

impl Deref for Key {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline { length, bytes } => &bytes[..usize::from(*length)],
            Self::Heap(bytes) => bytes,
        }
    }
}

impl Borrow<[u8]> for Key {
    #[inline]
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Key {}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(other)
    }
}

/// A name to look up, with its hash.
#[derive(Clone, Copy)]
pub struct HashedKey<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) hash: u64,
}

impl<'a> HashedKey<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, hash: KeyHasher.hash_one(bytes) }
    }

    /// Where the name lies in the order of `SCAN`. Each shard has one stretch of that.
    #[inline]
    pub(super) fn scan_position(self) -> u64 {
        self.hash % (POSITIONS_PER_SHARD * SHARDS as u64)
    }

    #[inline]
    pub(super) fn shard(self) -> usize {
        (self.scan_position() / POSITIONS_PER_SHARD) as usize
    }
}

/// The one hasher of names, so that a single hash picks both the shard and the place in its table.
#[derive(Clone, Copy, Default)]
pub struct KeyHasher;

impl BuildHasher for KeyHasher {
    type Hasher = ahash::AHasher;

    #[inline]
    fn build_hasher(&self) -> Self::Hasher {
        static STATE: LazyLock<ahash::RandomState> = LazyLock::new(ahash::RandomState::new);
        STATE.build_hasher()
    }
}
