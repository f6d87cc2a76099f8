//! Compares two Bloom filters. If each sub-filter of the second has all the bits of the first's,
//! the second finds every item that the first does.

use std::collections::{BTreeMap, BTreeSet};

use xxhash_rust::xxh3::xxh3_64;

use super::contents::{Contents, visit_differences};
use super::lag::LagTracker;
use super::verdict::{Doubt, Finding, Verdict};
use crate::filter::bloom::{FilterRecord, FilterSpec, SubFilterSize};
use crate::value::ValueRecord;

/// A sub-filter's generation and index. Dumps have the sub-filters in this order.
type Place = [u64; 2];

pub fn compare(
    (first, first_spec): (&mut Contents<'_>, FilterSpec),
    (second, second_spec): (&mut Contents<'_>, FilterSpec),
    lag: &mut LagTracker,
) -> Verdict {
    if first_spec.layout_name() != second_spec.layout_name() {
        return Err(Doubt::OtherLayout(first_spec.layout_name(), second_spec.layout_name()).into());
    }
    let (ours, theirs) = (sub_filters(first, first_spec), sub_filters(second, second_spec));
    let hashing = |spec: FilterSpec| (spec.hash_bits(), spec.funnel(), spec.window());
    let matches = |(place, &size)| theirs.get(place).is_none_or(|&other| is_same_size(size, other));
    if hashing(first_spec) != hashing(second_spec) || !ours.iter().all(matches) {
        return Err(Doubt::OtherShape.into());
    }

    let mut lacking = BTreeSet::new();
    let mut with_own_bits = BTreeSet::new();
    for (place, size) in BTreeMap::from_iter(ours.iter().chain(&theirs)) {
        let first = ours.contains_key(place).then_some(&mut *first);
        let second = theirs.contains_key(place).then_some(&mut *second);
        let base = xxh3_64(bytemuck::bytes_of(place));
        visit_differences(first, second, size.bytes(), |offset, first, second| {
            if has_more_bits(second, first) {
                with_own_bits.insert(place);
            }
            if has_more_bits(first, second) {
                lacking.insert(place);
                if lag.wants_more() {
                    note_bits(base.wrapping_add(offset * 8), first, second, lag);
                }
            }
        })?;
    }
    if lag.end() {
        return Ok(());
    }
    // An item whose bits are lacking in one sub-filter may be in another, but only in one that has
    // bits which the first filter does not have.
    let may_be_elsewhere = |place| with_own_bits.iter().any(|other| other != place);
    if lacking.iter().all(may_be_elsewhere) {
        Err(Doubt::GrewApart.into())
    } else {
        Err(Finding::LacksMembers)
    }
}

fn sub_filters(contents: &Contents<'_>, spec: FilterSpec) -> BTreeMap<Place, SubFilterSize> {
    let grown = contents.metadata.records.iter().filter_map(|record| match *record {
        ValueRecord::Bloom(FilterRecord::Grow { id, size }) => {
            Some(([id.generation, id.index as u64], size))
        }
        _ => None,
    });
    // A window starts with no sub-filter.
    spec.window().is_none().then(|| ([0, 0], spec.first_size())).into_iter().chain(grown).collect()
}

/// Whether an item takes the same bits in both.
fn is_same_size(first: SubFilterSize, second: SubFilterSize) -> bool {
    match (first, second) {
        (SubFilterSize::Classic(first), SubFilterSize::Classic(second)) => {
            (first.bytes, first.modulus(), first.probes)
                == (second.bytes, second.modulus(), second.probes)
        }
        _ => first == second,
    }
}

fn has_more_bits(bytes: &[u8], other: &[u8]) -> bool {
    bytes.iter().zip(other).fold(0, |more, (byte, other)| more | byte & !other) != 0
}

fn note_bits(base: u64, first: &[u8], second: &[u8], lag: &mut LagTracker) {
    for (offset, (first, second)) in (0..).zip(first.iter().zip(second)) {
        let mut lacking = first & !second;
        while lacking != 0 {
            lag.note(base.wrapping_add(offset * 8 + u64::from(lacking.trailing_zeros())));
            lacking &= lacking - 1;
        }
    }
}
