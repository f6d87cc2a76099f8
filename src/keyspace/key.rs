//! Keys and their hashes. A short key is stored inline, so it costs no allocation and no extra
//! cache miss.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use crate::memory::allocated_bytes;

/// The number of shards, which is the number of bits in a `ShardSet`.
pub const SHARDS: usize = 64;

/// The number of `SCAN` positions in a shard. It is small enough that a cursor stays exact in
/// clients that store it as a double.
pub const POSITIONS_PER_SHARD: u64 = 1 << 40;

const INLINE_BYTES: usize = 22;
/// An `Arc`'s two counts.
const HEAP_OVERHEAD: u64 = 16;

#[derive(Clone)]
pub enum Key {
    Inline {
        length: u8,
        bytes: [u8; INLINE_BYTES],
    },
    /// Shared with the deadline indexes and with key snapshots.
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

    /// Returns the memory that `key` takes outside its table.
    pub fn heap_cost(key: &[u8]) -> u64 {
        if key.len() > INLINE_BYTES { allocated_bytes(key.len() as u64 + HEAP_OVERHEAD) } else { 0 }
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

/// The hash of a [`HashedKey`], for keeping where the key cannot be borrowed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyHash(u64);

/// A key to look up, with its hash.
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

    /// `hash` must come from a key with these bytes.
    #[inline]
    pub fn with_hash(bytes: &'a [u8], KeyHash(hash): KeyHash) -> Self {
        Self { bytes, hash }
    }

    #[inline]
    pub fn hash(self) -> KeyHash {
        KeyHash(self.hash)
    }

    /// Returns the key's position in `SCAN` order. Each shard owns one contiguous range of
    /// positions.
    #[inline]
    pub(super) fn scan_position(self) -> u64 {
        self.hash % (POSITIONS_PER_SHARD * SHARDS as u64)
    }

    #[inline]
    pub(super) fn shard(self) -> usize {
        (self.scan_position() / POSITIONS_PER_SHARD) as usize
    }
}

/// Hashes keys with one seed for the whole process, so that a single hash picks both the shard and
/// the slot in its table.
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
