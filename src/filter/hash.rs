//! Hashing: from an item to the 64-bit words that choose its bits, one word for each region of a
//! sub-filter. Stored filters depend on every constant here.

use bytemuck::{Pod, Zeroable};

/// An item, or its hash if that is known already.
pub trait ToHash: Copy {
    fn hash(self, seed: u64) -> ItemHash;
}

impl ToHash for &[u8] {
    #[inline(always)]
    fn hash(self, seed: u64) -> ItemHash {
        ItemHash::of(self, seed)
    }
}

impl ToHash for ItemHash {
    #[inline(always)]
    fn hash(self, _: u64) -> ItemHash {
        self
    }
}

/// The hash of an item, which is all that a filter or the log ever sees of it. In the native layout
/// it is the item's XXH3-128, little-endian. In a classic layout it is that layout's two hashes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct ItemHash([u8; 16]);

impl ItemHash {
    #[inline(always)]
    pub fn of(item: &[u8], seed: u64) -> Self {
        Self(xxhash_rust::xxh3::xxh3_128_with_seed(item, seed).to_le_bytes())
    }

    #[inline(always)]
    pub fn from_halves(low: u64, high: u64) -> Self {
        Self((u128::from(high) << 64 | u128::from(low)).to_le_bytes())
    }

    /// Returns the low and the high 64 bits, in that order.
    #[inline(always)]
    pub fn halves(self) -> (u64, u64) {
        let hash = u128::from_le_bytes(self.0);
        (hash as u64, (hash >> 64) as u64)
    }

    /// Returns the word that chooses the item's line and bits in `region` of any sub-filter.
    ///
    /// The sum alone would be double hashing, whose probes fall into short cycles in a small
    /// filter. SplitMix64's finaliser makes the words of one item independent.
    #[inline(always)]
    pub fn word(self, region: u32) -> u64 {
        let (low, high) = self.halves();
        let mut word = low.wrapping_add((high | 1).wrapping_mul(u64::from(region) + 1));
        word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ (word >> 31)
    }
}
