//! How many lines a sub-filter needs.
//!
//! A sub-filter is R regions of r lines. With n items, a line holds J ~ binomial(n, 1/r) of them,
//! and a non-member passes a line if its bit is set in all four sectors. So the false-positive rate
//! is
//!
//! ```text
//! E[(1 − q^J)^4]^R     with q = 127/128
//! ```
//!
//! This is exact for any n, where the textbook formula is a limit that small filters miss. Only `+
//! − × ÷` are used, which IEEE 754 defines to the bit, so every machine finds the same size.

use std::cell::Cell;
use std::f64::consts::PI;
use std::ops::RangeInclusive;

use super::kernel::{POSITION_BITS, SECTOR_BITS, SECTORS};
use crate::filter::error::MAX_CAPACITY;
use crate::memory::LINE_BYTES;

/// A generous bound: the strictest sub-filter (the 4,096th at 1e-20) needs about 23 regions.
const MAX_REGIONS: u32 = 64;
/// A line's index and its bit positions come from one 64-bit word, which limits a sub-filter to 4
/// TiB.
const MAX_LINES: u64 = 1 << (u64::BITS - POSITION_BITS);
pub const MAX_BYTES: u64 = MAX_LINES * LINE_BYTES as u64;
/// Each thread remembers up to 2 to this power of the sizes that it has found.
const CACHE_BITS: u32 = 7;

/// The fixed dimensions of a sub-filter in the native layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NativeSize {
    pub capacity: u64,
    pub regions: u32,
    pub region_lines: u32,
}

impl NativeSize {
    /// Returns the smallest size that holds `capacity` items at `error_rate`, if there is any.
    pub(super) fn smallest(capacity: u64, error_rate: f64) -> Option<Self> {
        thread_local! {
            // Applications tend to create many filters with the same options, so recent results are
            // cached.
            static RECENT: [Cell<Option<(f64, NativeSize)>>; 1 << CACHE_BITS] =
                const { [const { Cell::new(None) }; 1 << CACHE_BITS] };
        }
        let hash = (capacity ^ error_rate.to_bits()).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = (hash >> (u64::BITS - CACHE_BITS)) as usize;
        if let Some((rate, size)) = RECENT.with(|recent| recent[slot].get())
            && (rate, size.capacity) == (error_rate, capacity)
        {
            return Some(size);
        }
        let size = Self::search(capacity, error_rate)?;
        RECENT.with(|recent| recent[slot].set(Some((error_rate, size))));
        Some(size)
    }

    /// Returns sizes between which [`Self::smallest`] lies, without its search. Gives up on those
    /// that are so large that there may be none. Nothing stored may depend on the result.
    pub(super) fn bounds(capacity: u64, error_rate: f64) -> Option<RangeInclusive<Self>> {
        // No filter can do with less than this, and an ideal Bloom filter takes 1.44 times as much.
        let bits_per_item = -error_rate.log2();
        let lines = capacity as f64 * bits_per_item / (8 * LINE_BYTES) as f64;
        // Each region is rounded up to whole lines.
        let most = 2.0 * lines + bits_per_item / f64::from(SECTORS) + 2.0;
        let size = |lines: f64| Self { capacity, regions: 1, region_lines: lines as u32 };
        (most < f64::from(u32::MAX)).then(|| size(1.4 * lines)..=size(most))
    }

    fn search(capacity: u64, error_rate: f64) -> Option<Self> {
        // An add that is a false positive is not counted, so a full sub-filter has seen more items
        // than its capacity. Ignoring that would turn a rate of 10% into 10.7%.
        let items = capacity.checked_add((capacity as f64 * error_rate / 2.0).ceil() as u64)?;
        let mut best: Option<Self> = None;
        for regions in 1..=MAX_REGIONS {
            // A tie goes to fewer regions, which is fewer cache misses.
            let max_lines = best.map_or(MAX_LINES, |best| best.lines() - 1) / u64::from(regions);
            let mut too_few = 0;
            let mut enough = max_lines.min(u64::from(u32::MAX)) as u32;
            let size_with = |region_lines| Self { capacity, regions, region_lines };
            if enough == 0 {
                break;
            }
            if size_with(enough).error_rate(items) > error_rate {
                continue;
            }
            while enough - too_few > 1 {
                let middle = too_few.midpoint(enough);
                if size_with(middle).error_rate(items) > error_rate {
                    too_few = middle;
                } else {
                    enough = middle;
                }
            }
            best = Some(size_with(enough));
        }
        best
    }

    /// Returns the false-positive rate once `items` items have been added.
    pub(super) fn error_rate(self, items: u64) -> f64 {
        // (1 − q^J)^4 expands into powers of q^J, and E[q^(kJ)] = (1 − (1 − q^k)/r)^n.
        let term = |k| {
            let hit = at_least_once(1.0 / f64::from(SECTOR_BITS), k);
            at_least_once(hit / f64::from(self.region_lines), items)
        };
        let one_region = 4.0 * (term(1) + term(3)) - 6.0 * term(2) - term(4);
        (0..self.regions).map(|_| one_region).product()
    }

    /// Validates a size that was read from a file or a dump.
    pub fn is_valid(self) -> bool {
        (1..=MAX_CAPACITY).contains(&self.capacity)
            && (1..=MAX_REGIONS).contains(&self.regions)
            && (1..=MAX_LINES).contains(&self.lines())
    }

    pub(super) fn lines(self) -> u64 {
        u64::from(self.regions) * u64::from(self.region_lines)
    }

    pub fn bytes(self) -> u64 {
        self.lines() * LINE_BYTES as u64
    }

    /// How many bits an item sets.
    pub fn probes(self) -> u32 {
        self.regions * SECTORS
    }
}

/// Computes `1 − (1 − probability)^tries` by squaring. It never forms `1 − probability`, which
/// would round a tiny probability away.
fn at_least_once(mut probability: f64, mut tries: u64) -> f64 {
    let mut total = 0.0;
    while tries > 0 {
        if tries % 2 == 1 {
            total += probability - total * probability;
        }
        probability *= 2.0 - probability;
        tries /= 2;
    }
    total
}

/// The fraction of a scaling filter's error rate that the sub-filter at `index` may use. The
/// fractions sum to 1, and shrink far more slowly than by halving, so a long chain stays small.
pub fn share_of_rate(index: usize) -> f64 {
    let ordinal = (index + 1) as f64;
    6.0 / (PI * PI * ordinal * ordinal)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::error::{MAX_SUB_FILTERS, MIN_ERROR_RATE};

    /// Computes the formula at the top of this file directly, as a sum over the number of items in
    /// a line.
    fn rate_by_summing(size: NativeSize, items: u64) -> f64 {
        let probability = 1.0 / f64::from(size.region_lines);
        let mut weight = (items as f64 * (-probability).ln_1p()).exp();
        let mut sum = 0.0;
        for load in 0..=items.min(2_000) {
            sum += weight * (1.0 - (127.0_f64 / 128.0).powi(load as i32)).powi(4);
            weight *= (items - load) as f64 / (load + 1) as f64 * probability / (1.0 - probability);
        }
        sum.powi(size.regions as i32)
    }

    #[test]
    fn the_closed_form_is_the_model() {
        for (items, regions, region_lines) in [
            (1, 1, 2),
            (100, 1, 3),
            (1_000, 5, 12),
            (1_000_000, 2, 10_000),
            (5_000_000_000, 3, 60_000_000),
        ] {
            let size = NativeSize { capacity: items, regions, region_lines };
            let ratio = size.error_rate(items) / rate_by_summing(size, items);
            assert!((ratio - 1.0).abs() < 1e-6, "{size:?}: {ratio}");
        }
    }

    #[test]
    fn no_smaller_size_meets_the_rate() {
        for capacity in [1, 7, 100, 130, 1_000] {
            for rate in [0.25, 0.01, 1e-6, 1e-20] {
                let found = NativeSize::smallest(capacity, rate).unwrap();
                assert!(found.error_rate(capacity) <= rate);
                let items = (capacity as f64 * (1.0 + rate / 2.0)) as u64 + 1;
                for regions in 1..=MAX_REGIONS {
                    for region_lines in 1..=(found.lines() as u32 - 1) / regions {
                        let smaller = NativeSize { capacity, regions, region_lines };
                        assert!(smaller.error_rate(items) > rate, "{smaller:?} beats {found:?}");
                    }
                }
            }
        }
    }

    #[test]
    fn the_strictest_sub_filter_has_a_valid_size() {
        let rate = MIN_ERROR_RATE * share_of_rate(MAX_SUB_FILTERS - 1);
        for capacity in [1, 100, 1_000_000_000] {
            let size = NativeSize::smallest(capacity, rate).unwrap();
            assert!(size.is_valid() && size.regions < MAX_REGIONS, "{size:?}");
        }
    }

    #[test]
    fn every_size_lies_within_its_bounds() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3_000 {
            let capacity = 1 + (random.u64(..1 << 32) >> random.u32(..32));
            let rate = 0.25 * 10_f64.powf(-28.0 * random.f64().powi(2));
            let (least, most) = NativeSize::bounds(capacity, rate).unwrap().into_inner();
            let lines = NativeSize::smallest(capacity, rate).unwrap().lines();
            assert!((least.lines()..=most.lines()).contains(&lines), "{capacity} at {rate}");
        }
        assert_eq!(NativeSize::bounds(MAX_CAPACITY, 0.01), None);
    }

    #[test]
    fn absurd_capacities_have_no_size() {
        for capacity in [1_000_000_000_000_000_000, MAX_CAPACITY, u64::MAX] {
            assert_eq!(NativeSize::smallest(capacity, 0.01), None);
        }
    }

    #[test]
    fn the_shares_stay_within_the_rate() {
        let sum: f64 = (0..MAX_SUB_FILTERS).map(share_of_rate).sum();
        assert!((0.999..1.0).contains(&sum), "{sum}");
    }
}
