//! The dimensions of one classic bit array, as RedisBloom and Guava choose them.

use std::f64::consts::LN_2;

use crate::filter::bloom::sizing::MAX_BYTES;
use crate::filter::error::Error;
use crate::memory::LINE_BYTES;

// RedisBloom's constants are shorter than the true ones, and its dumps show the difference.
#[expect(clippy::approx_constant)]
const SHORT_LN_2: f64 = 0.693_147_180_559_945;
const SHORT_LN_2_SQUARED: f64 = 0.480_453_013_918_201;

/// The number of probes for the smallest positive error rate. It bounds the time that one item can
/// take.
const MAX_PROBES: u32 = 1_075;
/// The memory of a sub-filter's entry in its chain, plus the allocator's overhead.
const OVERHEAD: u64 = 88;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClassicSize {
    pub capacity: u64,
    pub error_rate: f64,
    pub bits_per_item: f64,
    /// How many bits an item sets.
    pub probes: u32,
    pub bytes: u64,
    /// If not 0, only the first `2^log2` bits are used.
    pub log2: u8,
}

/// How RedisBloom turns the number of bits that it needs into the size of an array.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rounding {
    Exact,
    /// Up to a power of two, which raises the capacity too. Only old dumps have this.
    PowerOfTwo,
}

impl ClassicSize {
    /// Sizes a sub-filter as RedisBloom does.
    pub(super) fn redisbloom(
        capacity: u64,
        error_rate: f64,
        rounding: Rounding,
    ) -> Result<Self, Error> {
        let bits_per_item = -(error_rate.ln() / SHORT_LN_2_SQUARED);
        let needed = (capacity as f64 * bits_per_item).max(1.0);
        if needed >= (4 * MAX_BYTES) as f64 {
            return Err(Error::OutOfMemory);
        }
        let exact = rounding == Rounding::Exact;
        let log2 = if exact { 0 } else { (needed as u64).ilog2() as u8 + 1 };
        let bits = if exact { needed as u64 } else { 1 << log2 };
        let spare = ((bits as f64 - needed).floor() / bits_per_item) as u64;
        Ok(Self {
            capacity: capacity + spare,
            error_rate,
            bits_per_item,
            probes: (SHORT_LN_2 * bits_per_item).ceil() as u32,
            bytes: bits.next_multiple_of(64) / 8,
            log2,
        })
    }

    /// The size of a Guava filter of `words` 64-bit words. Guava stores neither capacity nor error
    /// rate, so this derives the ones for which its size and probes are optimal.
    pub fn guava(words: i32, probes: u8) -> Option<Self> {
        let bytes = u64::try_from(words).ok()? * 8;
        let bits_per_item = f64::from(probes) / LN_2;
        let size = Self {
            capacity: ((bytes as f64 * 8.0 / bits_per_item) as u64).max(1),
            error_rate: (0..probes).map(|_| 0.5).product(),
            bits_per_item,
            probes: probes.into(),
            bytes,
            log2: 0,
        };
        size.is_valid().then_some(size)
    }

    pub fn is_valid(self) -> bool {
        0.0 < self.error_rate
            && self.error_rate < 1.0
            && (1..=MAX_PROBES).contains(&self.probes)
            && (1..=MAX_BYTES).contains(&self.bytes)
            && u32::from(self.log2) <= (self.bytes * 8).ilog2()
    }

    /// Whether the number of probes is the one that RedisBloom derives from the bits per item.
    pub(super) fn suits_redisbloom(self) -> bool {
        (SHORT_LN_2 * self.bits_per_item).ceil() == f64::from(self.probes)
    }

    /// The number of bits in use, to which each probe is reduced.
    pub fn modulus(self) -> u64 {
        if self.log2 == 0 { self.bytes * 8 } else { 1 << self.log2 }
    }

    pub(super) fn lines(self) -> u64 {
        self.bytes.div_ceil(LINE_BYTES as u64)
    }

    pub fn memory(self) -> u64 {
        self.lines() * LINE_BYTES as u64 + OVERHEAD
    }
}
