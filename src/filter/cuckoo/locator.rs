//! From an item's hash to the two places where a native table may keep its entry.
//!
//! An entry lies in its first bucket or in its second, which is the first plus an offset made from
//! the fingerprint. A slot holds the fingerprint, and in its lowest bit which of the two buckets
//! this is. So the entry's identity can be read back from its slot, for any number of buckets.
//! Stored filters depend on every constant here.

use std::hint::select_unpredictable;

use super::record::Identity;
use super::sizing::{SEGMENT_BUCKETS, TableSize};
use crate::filter::hash::ItemHash;

/// A bucket, and the value that an entry has or would have there.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub bucket: u64,
    pub value: u64,
}

impl Position {
    #[inline(always)]
    pub fn first(identity: Identity) -> Self {
        Self { bucket: identity.bucket, value: identity.fingerprint << 1 }
    }
}

#[derive(Clone, Copy)]
pub struct Locator {
    buckets: u64,
    last_segment_start: u64,
    /// A fingerprint is the top bits of a number that is at least this, so that it is never 0.
    min_unshifted: u64,
    fingerprint_shift: u32,
}

impl Locator {
    pub fn new(size: TableSize) -> Self {
        Self {
            buckets: size.buckets,
            last_segment_start: size.segment(size.segments() - 1).start,
            min_unshifted: 1 << (u64::BITS - size.prefix_bits),
            fingerprint_shift: u64::BITS - size.fingerprint_bits,
        }
    }

    /// Both parts are leading digits of a half of the hash. So an identity in a later table of the
    /// chain, which has a multiple of the buckets and longer fingerprints, extends this one.
    #[inline(always)]
    pub fn identity(self, hash: ItemHash) -> Identity {
        let (low, high) = hash.halves();
        let unshifted = self.min_unshifted + scale(high, self.min_unshifted.wrapping_neg());
        Identity {
            bucket: scale(low, self.buckets),
            fingerprint: unshifted >> self.fingerprint_shift,
        }
    }

    #[inline(always)]
    pub fn positions(self, identity: Identity) -> [Position; 2] {
        [Position::first(identity), self.alternate(Position::first(identity))]
    }

    /// The entry's position in its other bucket.
    #[inline(always)]
    pub fn alternate(self, Position { bucket, value }: Position) -> Position {
        let (start, length) = select_unpredictable(
            bucket < self.last_segment_start,
            (bucket - bucket % SEGMENT_BUCKETS, SEGMENT_BUCKETS),
            (self.last_segment_start, self.buckets - self.last_segment_start),
        );
        // One multiplication alone would give evenly spaced offsets, and so short cycles.
        let mixed = (value >> 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (mixed ^ mixed >> 32).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let offset = 1 + scale(mixed, length - 1);
        let moved = bucket - start + select_unpredictable(value & 1 == 0, offset, length - offset);
        Position { bucket: start + moved.min(moved.wrapping_sub(length)), value: value ^ 1 }
    }
}

/// Maps a hash to `0..range`.
#[inline(always)]
pub fn scale(hash: u64, range: u64) -> u64 {
    ((u128::from(hash) * u128::from(range)) >> u64::BITS) as u64
}
