//! From an error rate and a capacity to the sizes of a native filter's tables.
//!
//! A table with `m` buckets and `r` possible fingerprints tells `m * r` identities apart. With `n`
//! entries, its false-positive rate is therefore at most `n / (m * r)`. Table `i`, from 1, gets
//! 6/(π²i²) of the filter's rate, and those shares add up to 1.
//!
//! Files hold only the options, so stored filters depend on every formula here. They use no
//! floating-point operation whose result may differ between machines.

use std::f64::consts::PI;

use crate::filter::error::{Error, MIN_CUCKOO_ERROR_RATE};
use crate::filter::options::Options;
use crate::memory::{LINE_BYTES, allocated_bytes};

pub const BUCKET_SLOTS: u64 = 4;
/// An entry never leaves its segment of this many buckets. A table's last segment also takes the
/// remainder.
pub const SEGMENT_BUCKETS: u64 = 1 << 16;

/// Buckets of four can be filled to about 98%, but the search for a free slot is then long.
const MAX_LOAD_PERCENT: u64 = 93;
/// An item needs two different buckets.
const MIN_BUCKETS: u64 = 2;
const MAX_TABLE_BYTES: u64 = 4 << 40;
/// A wider slot might not lie within eight bytes, unless it has 64 bits.
const MAX_UNALIGNED_SLOT_BITS: u32 = 57;
/// A table's own fields, and the first node of its overflow map.
pub const TABLE_OVERHEAD: u64 = 576;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableSize {
    /// How many entries the table takes.
    pub capacity: u64,
    pub buckets: u64,
    pub fingerprint_bits: u32,
    /// The fingerprint bits of the chain's first table. That many leading bits of a fingerprint are
    /// never all zero, which leaves zero to mark a free slot in every table.
    pub prefix_bits: u32,
}

impl TableSize {
    /// `options` must come from [`checked_options`].
    pub fn first(options: Options) -> Result<Self, Error> {
        let capacity = options.capacity;
        if capacity > MAX_TABLE_BYTES * 8 {
            return Err(Error::OutOfMemory);
        }
        let at_full_load = (capacity * 100 / MAX_LOAD_PERCENT / BUCKET_SLOTS).max(MIN_BUCKETS);
        let at_least = at_full_load + at_full_load.isqrt() / 2 - 1;
        let buckets = (at_least.max(MIN_BUCKETS)..).find(|&m| capacity_of(m) >= capacity);
        let needed = fingerprints_needed(options, 0);
        let bits = (1..u64::BITS).find(|bits| ((1_u64 << bits) - 1) as f64 >= needed);
        let (buckets, bits) = buckets.zip(bits).ok_or(Error::OutOfMemory)?;
        Self { capacity, buckets, fingerprint_bits: bits, prefix_bits: bits }.checked()
    }

    /// Returns the size of the table at `index`, which follows this one.
    pub fn next(self, options: Options, index: usize) -> Result<Self, Error> {
        if options.expansion == 0 {
            return Err(Error::Full);
        }
        // Tables of one size would make the chain, and so each check, ever longer.
        let buckets = self.buckets * u64::from(options.expansion.max(2));
        let needed = fingerprints_needed(options, index);
        let sizes = (self.fingerprint_bits..u64::BITS).map(|fingerprint_bits| Self {
            capacity: capacity_of(buckets.min(MAX_TABLE_BYTES)),
            buckets,
            fingerprint_bits,
            ..self
        });
        let size = sizes.into_iter().find(|size| size.fingerprints() as f64 >= needed);
        size.ok_or(Error::OutOfMemory)?.checked()
    }

    /// A slot holds a fingerprint, and a bit that says which of its two buckets it lies in.
    pub fn slot_bits(self) -> u32 {
        let bits = self.fingerprint_bits + 1;
        if bits > MAX_UNALIGNED_SLOT_BITS { u64::BITS } else { bits }
    }

    pub fn bytes(self) -> u64 {
        self.byte_of(self.buckets)
    }

    /// The offset at which the buckets before `bucket` end.
    pub fn byte_of(self, bucket: u64) -> u64 {
        (bucket * BUCKET_SLOTS * u64::from(self.slot_bits())).div_ceil(8)
    }

    /// The lines to allocate. Eight bytes can be read from any of the table's bytes on.
    pub fn lines(self) -> u64 {
        (self.bytes() + size_of::<u64>() as u64).div_ceil(LINE_BYTES as u64)
    }

    /// The memory that the table is charged while its overflow map is small.
    pub fn charge(self) -> u64 {
        allocated_bytes(self.lines() * LINE_BYTES as u64) + TABLE_OVERHEAD
    }

    #[inline(always)]
    pub fn segments(self) -> u64 {
        (self.buckets / SEGMENT_BUCKETS).max(1)
    }

    /// The buckets of a segment.
    #[inline(always)]
    pub fn segment(self, segment: u64) -> std::ops::Range<u64> {
        let start = segment * SEGMENT_BUCKETS;
        start..if segment + 1 == self.segments() { self.buckets } else { start + SEGMENT_BUCKETS }
    }

    /// The false-positive rate with this many entries.
    pub fn error_rate(self, entries: u64) -> f64 {
        entries as f64 / self.buckets as f64 / self.fingerprints() as f64
    }

    fn fingerprints(self) -> u64 {
        ((1 << self.prefix_bits) - 1) << (self.fingerprint_bits - self.prefix_bits)
    }

    fn checked(self) -> Result<Self, Error> {
        let fits = self.buckets <= MAX_TABLE_BYTES && self.bytes() <= MAX_TABLE_BYTES;
        if fits { Ok(self) } else { Err(Error::OutOfMemory) }
    }
}

/// Validates options for a cuckoo filter, whose fingerprints have too few bits for the lowest rates
/// of a Bloom filter.
pub fn checked_options(options: Options) -> Result<Options, Error> {
    if (MIN_CUCKOO_ERROR_RATE..1.0).contains(&options.error_rate) {
        options.checked()
    } else {
        Err(Error::CuckooErrorRate)
    }
}

/// A small table takes less, since its load varies more from place to place.
fn capacity_of(buckets: u64) -> u64 {
    let slots = buckets * BUCKET_SLOTS;
    slots * MAX_LOAD_PERCENT / 100 - slots.isqrt()
}

/// How many different fingerprints keep the table at `index` within its share of the rate.
fn fingerprints_needed(options: Options, index: usize) -> f64 {
    let number = (index + 1) as f64;
    let share = if options.expansion == 0 { 1.0 } else { 6.0 / (PI * PI * number * number) };
    (BUCKET_SLOTS * MAX_LOAD_PERCENT) as f64 / 100.0 / (options.error_rate * share)
}
