//! The union of filters, for `BF.MERGE`.
//!
//! If filters set the same bits for every item, their union is the bitwise OR. The filters may
//! share items, so the union's count is estimated from the number of set bits. A union that holds
//! too many items for its error rate is refused before anything is written.

use std::ops::{Deref, Range};

use super::any::BloomFilter;
use super::classic::ClassicLayout;
use super::observer::FilterObserver;
use super::record::FilterRecord;
use super::spec::FilterSpec;
use super::sub_filter_info::{SubFilterId, SubFilterSize};
use crate::filter::error::ApplyError;
use crate::memory::pieces_of;

/// A union counts as within its capacity unless the estimate exceeds that by this many standard
/// errors.
const TOLERANCE: f64 = 4.0;

/// Why a filter cannot take part in a union.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unmergeable {
    #[error("it has a window")]
    Window,
    #[error("it has grown beyond one sub-filter; reserve each filter for the whole union")]
    Grown,
    #[error("its layout differs")]
    Layout,
    #[error("its hash seed differs")]
    Seed,
    #[error("its geometry differs; reserve each filter with the same options")]
    SubFilterSize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the union holds about {items} items, which would break the error rate of a filter reserved for {capacity}"
)]
/// The union would hold too many items for its error rate.
pub struct Overfull {
    items: u64,
    capacity: u64,
}

/// Checks that `filter` can be merged into a filter whose spec is `target`.
pub fn check_mergeable(filter: &BloomFilter, target: FilterSpec) -> Result<(), Unmergeable> {
    let spec = filter.spec();
    let seed = |spec| match spec {
        FilterSpec::Native { parameters, .. } => parameters.seed,
        _ => 0,
    };
    let hash_scheme = |spec: FilterSpec| (spec.layout_name(), spec.hash_bits(), spec.funnel());
    let addressing = |size: SubFilterSize| {
        let modulus = if let SubFilterSize::Classic(size) = size { size.modulus() } else { 0 };
        (size.bytes(), size.probes(), modulus)
    };
    if spec.window().is_some() {
        Err(Unmergeable::Window)
    } else if filter.sub_filters().len() > 1 {
        Err(Unmergeable::Grown)
    } else if hash_scheme(spec) != hash_scheme(target) {
        Err(Unmergeable::Layout)
    } else if seed(spec) != seed(target) {
        Err(Unmergeable::Seed)
    } else if addressing(spec.first_size()) != addressing(target.first_size()) {
        Err(Unmergeable::SubFilterSize)
    } else {
        Ok(())
    }
}

/// A union that has been measured and accepted, but not written yet.
#[derive(Clone, Copy)]
pub struct Union {
    /// The item count that the destination gets.
    count: u64,
    /// An upper bound on the bytes of bits in the records that write the union.
    pub bytes: u64,
}

impl Union {
    /// Reads all the bits of `filters`, each of which must have passed [`check_mergeable`].
    pub fn measure(spec: FilterSpec, filters: &[&BloomFilter]) -> Result<Self, Overfull> {
        let size = spec.first_size();
        let mut ones = 0;
        let mut bytes = 0;
        let mut buffer = Vec::new();
        for piece in pieces_of(size.bytes()) {
            buffer.clear();
            buffer.resize(piece.len(), 0);
            if or_into(filters, piece, &mut buffer) {
                ones += count_ones(&buffer);
                bytes += buffer.len() as u64;
            }
        }
        let counts = Vec::from_iter(filters.iter().map(|filter| filter.sub_filters()[0].count));
        Ok(Self { count: Self::count_if_sound(spec, ones, &counts)?, bytes })
    }

    /// Builds the union as a new filter. `read` locks the source at an index below `sources`, and
    /// is called anew for each piece. Each source must have passed [`check_mergeable`].
    pub fn build<F: Deref<Target = BloomFilter>, E: From<Overfull> + From<ApplyError>>(
        spec: FilterSpec,
        sources: usize,
        read: impl Fn(usize) -> F,
    ) -> Result<BloomFilter, E> {
        let id = SubFilterId::FIRST;
        let mut union = BloomFilter::new(spec).map_err(ApplyError::from)?;
        let mut ones = 0;
        let mut buffer = Vec::new();
        for piece in pieces_of(spec.first_size().bytes()) {
            buffer.clear();
            buffer.resize(piece.len(), 0);
            let has_ones = (0..sources).fold(false, |any, source| {
                any | or_into(&[&read(source)], piece.clone(), &mut buffer)
            });
            if has_ones {
                ones += count_ones(&buffer);
                let offset = piece.start as u64;
                union
                    .apply_and_record(FilterRecord::Bits { id, offset, bytes: &buffer }, &mut ())?;
            }
        }
        let counts = Vec::from_iter((0..sources).map(|source| read(source).sub_filters()[0].count));
        let count = Self::count_if_sound(spec, ones, &counts)?;
        union.apply_and_record(FilterRecord::Add { id, count, hashes: &[] }, &mut ())?;
        Ok(union)
    }

    /// Returns the item count of a union with `ones` set bits, whose sources have `counts`.
    fn count_if_sound(spec: FilterSpec, ones: u64, counts: &[u64]) -> Result<u64, Overfull> {
        let size = spec.first_size();
        let counts = counts.iter().copied();
        let largest = counts.clone().max().unwrap_or(0);
        let sum = counts.fold(0, u64::saturating_add);
        let estimate = size.estimate(ones);
        let items = (estimate.items.round() as u64).clamp(largest, sum);

        let capacity = size.capacity();
        let rate = spec.rate_of(0, size);
        let room = match spec {
            // The capacity was derived from Guava's rounded number of probes, so allow for the
            // exact number being 0.5 lower.
            FilterSpec::Classic { layout: ClassicLayout::Guava(_), first_size } => {
                capacity as f64 * f64::from(first_size.probes)
                    / (f64::from(first_size.probes) - 0.5)
            }
            // The estimate includes adds that were false positives, which the capacity does not
            // count.
            _ => capacity as f64 * (1.0 + rate / 2.0),
        };
        // Near saturation the standard error grows faster than the estimate, so the margin is
        // capped.
        let margin = (TOLERANCE * estimate.standard_error).min(estimate.items / 5.0);
        let meets_rate =
            sum <= capacity || size.error_rate(items) <= rate || estimate.items - margin <= room;
        if !meets_rate {
            return Err(Overfull { items, capacity });
        }
        Ok(if spec.funnel().is_some() { items } else { items.min(capacity) })
    }

    /// Makes `destination` the union of itself and `sources`, which [`Self::measure`] has approved.
    pub fn write_into(
        self,
        destination: &mut BloomFilter,
        sources: &[&BloomFilter],
        observer: &mut impl FilterObserver,
    ) -> Result<(), ApplyError> {
        let id = SubFilterId::FIRST;
        let mut buffer = Vec::new();
        destination.make_dense(observer)?;
        for piece in pieces_of(destination.sub_filters()[0].size.bytes()) {
            buffer.clear();
            destination.copy_bytes(id, piece.clone(), &mut buffer);
            if or_into(sources, piece.clone(), &mut buffer) {
                destination.apply_and_record(
                    FilterRecord::Bits { id, offset: piece.start as u64, bytes: &buffer },
                    observer,
                )?;
            }
        }
        destination
            .apply_and_record(FilterRecord::Add { id, count: self.count, hashes: &[] }, observer)
    }
}

pub fn count_ones(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let ones = words.iter().map(|&word| u64::from_ne_bytes(word).count_ones());
    ones.chain(rest.iter().map(|byte| byte.count_ones())).map(u64::from).sum()
}

/// ORs the bytes that each of `filters` has in `piece` into `buffer`, and returns whether that
/// changed it.
fn or_into(filters: &[&BloomFilter], piece: Range<usize>, buffer: &mut [u8]) -> bool {
    let mut added = 0;
    for filter in filters {
        filter.visit_bits(SubFilterId::FIRST, piece.clone(), |offset, bytes| {
            for (merged, byte) in buffer[offset - piece.start..].iter_mut().zip(bytes) {
                added |= byte & !*merged;
                *merged |= byte;
            }
        });
    }
    added != 0
}
