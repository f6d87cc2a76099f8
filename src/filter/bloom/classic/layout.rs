//! The rules of RedisBloom's and Guava's layouts: which bits an item sets, and how a filter grows.

use super::size::{ClassicSize, Rounding};
use crate::filter::error::{Error, MAX_ERROR_RATE, MAX_SUB_FILTERS};
use crate::filter::hash::ItemHash;
use crate::filter::options::Options;

// RedisBloom's flags. Its commands always set `EXACT_SIZE` and `WIDE_HASH`. Only old dumps lack
// those, or have `CAPACITY_IS_EXPONENT`.
const EXACT_SIZE: u8 = 1;
const CAPACITY_IS_EXPONENT: u8 = 2;
const WIDE_HASH: u8 = 4;
const NON_SCALING: u8 = 8;

const WIDE_SEED: u64 = 0xc6a4_a793_5bd1_e995;
const NARROW_SEED: u32 = 0x9747_b28c;

/// How Guava turns an item into the bytes that it hashes. Its files do not record this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Funnel {
    String = 1,
    Long = 2,
    Int = 3,
}

impl Funnel {
    pub const ALL: [Self; 3] = [Self::String, Self::Long, Self::Int];

    pub fn from_byte(byte: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|&funnel| funnel as u8 == byte)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Long => "long",
            Self::Int => "int",
        }
    }

    /// Returns `None` if the funnel is numeric and the item is not a number of its type.
    pub(super) fn hash(self, item: &[u8]) -> Option<ItemHash> {
        let murmur = |bytes: &[u8]| mur3::murmurhash3_x64_128(bytes, 0);
        let text = || str::from_utf8(item).ok();
        let (low, high) = match self {
            Self::String => murmur(item),
            Self::Long => murmur(&text()?.parse::<i64>().ok()?.to_le_bytes()),
            Self::Int => murmur(&text()?.parse::<i32>().ok()?.to_le_bytes()),
        };
        Some(ItemHash::from_halves(low, high))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClassicLayout {
    RedisBloom { flags: u8, expansion: u32 },
    Guava(Funnel),
}

impl ClassicLayout {
    /// Returns the layout and the first sub-filter's size that RedisBloom chooses for these
    /// options.
    pub fn redisbloom(options: Options, non_scaling: bool) -> Result<(Self, ClassicSize), Error> {
        Self::with_rate_up_to(MAX_ERROR_RATE, options, non_scaling)
    }

    /// Like [`Self::redisbloom`], for RedisBloom 2, which takes any rate below 1 as it is.
    pub fn redisbloom_uncapped(
        options: Options,
        non_scaling: bool,
    ) -> Result<(Self, ClassicSize), Error> {
        Self::with_rate_up_to(1.0, options, non_scaling)
    }

    fn with_rate_up_to(
        max_rate: f64,
        options: Options,
        non_scaling: bool,
    ) -> Result<(Self, ClassicSize), Error> {
        let Options { error_rate, capacity, expansion, .. } = options;
        let growth = if non_scaling || expansion == 0 { NON_SCALING } else { 0 };
        let layout = Self::RedisBloom { flags: EXACT_SIZE | WIDE_HASH | growth, expansion };
        let error_rate = error_rate.min(max_rate) * layout.first_share();
        if capacity == 0 {
            Err(Error::Capacity)
        } else if error_rate > 0.0 && options.error_rate < 1.0 {
            Ok((layout, ClassicSize::redisbloom(capacity, error_rate, Rounding::Exact)?))
        } else {
            Err(Error::ErrorRate)
        }
    }

    /// The fraction of the requested error rate that the first sub-filter gets.
    pub fn first_share(self) -> f64 {
        if self.expansion().is_some() { 0.5 } else { 1.0 }
    }

    /// Returns `None` if the filter does not grow.
    pub fn expansion(self) -> Option<u32> {
        match self {
            Self::RedisBloom { flags, expansion } if flags & NON_SCALING == 0 => Some(expansion),
            _ => None,
        }
    }

    pub fn hash_bits(self) -> u32 {
        match self {
            Self::RedisBloom { flags, .. } if flags & WIDE_HASH == 0 => 32,
            Self::RedisBloom { .. } => 64,
            Self::Guava(_) => 128,
        }
    }

    /// Whether a sub-filter of this size is valid at `index`. It validates files and dumps.
    pub fn allows(self, index: usize, size: ClassicSize) -> bool {
        size.is_valid()
            && match self {
                Self::RedisBloom { flags, .. } => {
                    flags < 2 * NON_SCALING && index < MAX_SUB_FILTERS && size.suits_redisbloom()
                }
                Self::Guava(_) => {
                    let words = i32::try_from(size.bytes / 8).ok();
                    let fields = words.zip(u8::try_from(size.probes).ok());
                    index == 0
                        && fields.and_then(|(words, probes)| ClassicSize::guava(words, probes))
                            == Some(size)
                }
            }
    }

    /// Returns the size of the sub-filter at `index`, given the size of the one before it.
    pub fn next_size(self, index: usize, last: ClassicSize) -> Result<ClassicSize, Error> {
        let (Self::RedisBloom { flags, .. }, Some(expansion)) = (self, self.expansion()) else {
            return Err(Error::Full);
        };
        let capacity = last.capacity.saturating_mul(expansion.into());
        let error_rate = last.error_rate / 2.0;
        if index >= MAX_SUB_FILTERS {
            Err(Error::TooManySubFilters)
        } else if capacity == 0 || error_rate == 0.0 || flags & CAPACITY_IS_EXPONENT != 0 {
            Err(Error::CannotGrow)
        } else {
            let rounding =
                if flags & EXACT_SIZE != 0 { Rounding::Exact } else { Rounding::PowerOfTwo };
            ClassicSize::redisbloom(capacity, error_rate, rounding)
        }
    }

    /// With a numeric funnel, the item must have been validated.
    #[inline]
    pub(super) fn hash(self, item: &[u8]) -> ItemHash {
        match self {
            Self::RedisBloom { flags, .. } if flags & WIDE_HASH == 0 => {
                let first = murmur2::murmur2(item, NARROW_SEED);
                ItemHash::from_halves(first.into(), murmur2::murmur2(item, first).into())
            }
            Self::RedisBloom { .. } => {
                let first = murmur2::murmur64a(item, WIDE_SEED);
                ItemHash::from_halves(first, murmur2::murmur64a(item, first))
            }
            Self::Guava(funnel) => funnel.hash(item).unwrap_or_default(),
        }
    }

    /// Returns the positions of the bits that an item sets in a sub-filter of this size.
    #[inline]
    pub(super) fn positions(
        self,
        size: ClassicSize,
        hash: ItemHash,
    ) -> impl Iterator<Item = usize> {
        let addressing = self.addressing(size);
        (0..size.probes).map(move |probe| addressing.position(hash, probe) as usize)
    }

    #[inline]
    pub(super) fn addressing(self, size: ClassicSize) -> Addressing {
        // Guava computes with signed numbers, and clears the sign bit.
        let mask = if matches!(self, Self::Guava(_)) { u64::MAX >> 1 } else { u64::MAX };
        Addressing { mask, modulus: size.modulus(), reciprocal: u64::MAX / size.modulus() }
    }
}

/// Turns hashes into the positions of bits in one sub-filter.
#[derive(Clone, Copy)]
pub(super) struct Addressing {
    mask: u64,
    modulus: u64,
    reciprocal: u64,
}

impl Addressing {
    /// Takes the remainder by Barrett reduction, since a division costs as much as a cache miss on
    /// many CPUs. The estimated quotient is too small by at most 1.
    #[inline(always)]
    pub(super) fn position(self, hash: ItemHash, probe: u32) -> u64 {
        let (start, stride) = hash.halves();
        let sum = start.wrapping_add(u64::from(probe).wrapping_mul(stride)) & self.mask;
        let quotient = ((u128::from(sum) * u128::from(self.reciprocal)) >> 64) as u64;
        let remainder = sum - quotient * self.modulus;
        remainder.min(remainder.wrapping_sub(self.modulus))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_is_the_exact_remainder() {
        let mut random = fastrand::Rng::with_seed(1);
        let (layout, size) = ClassicLayout::redisbloom(Options::new(0.01, 1), false).unwrap();
        for _ in 0..20_000 {
            let bytes = (random.u64(..1 << 42) >> random.u32(..42)).max(1);
            let log2 = if random.bool() { 0 } else { random.u8(1..45) };
            let size = ClassicSize { bytes, log2, ..size };
            let multiple = random.u64(..) / size.modulus() * size.modulus();
            for sum in [0, u64::MAX, multiple, multiple.wrapping_sub(1), random.u64(..)] {
                let position = layout.addressing(size).position(ItemHash::from_halves(sum, 0), 0);
                assert_eq!(position, sum % size.modulus());
            }
        }
    }
}
