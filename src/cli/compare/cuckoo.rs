//! Compares two cuckoo filters.
//!
//! In RedisBloom's layout an entry may sit in either of its buckets, and in any layer of one size.
//! So the entries of the slots that differ are matched by fingerprint and pair of buckets. Native
//! filters must have equal bytes, as a copy or a replica has.

use std::collections::{BTreeMap, HashMap, HashSet};

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::contents::{Contents, visit_differences};
use super::lag::LagTracker;
use super::verdict::{Doubt, Finding, Verdict};
use crate::filter::cuckoo::{ClassicHash, ClassicSpec, CuckooRecord, CuckooSpec};
use crate::value::ValueRecord;
use crate::value::dump::DumpError;

/// How many unmatched entries of each filter are remembered.
const MAX_UNMATCHED: usize = 400_000;

/// All that a layer of RedisBloom's layout knows of an item.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Entry {
    /// The size of its layer.
    buckets: u64,
    /// The lower of its two buckets.
    bucket: u64,
    fingerprint: u8,
}

impl Entry {
    fn new(buckets: u64, bucket: u64, fingerprint: u8) -> Self {
        let other = ClassicHash { bucket, fingerprint }.alternate().bucket;
        Self { buckets, bucket: (bucket % buckets).min(other % buckets), fingerprint }
    }

    /// The entry that the same item has in a layer that is no larger.
    fn in_layer_of(self, buckets: u64) -> Self {
        Self::new(buckets, self.bucket, self.fingerprint)
    }
}

/// The entries that only one of the filters has, each with its number of copies.
#[derive(Default)]
struct Unmatched {
    copies: HashMap<Entry, u64>,
    has_overflowed: bool,
}

impl Unmatched {
    /// Matches the entry with one of the other filter's, or else keeps it.
    fn add(&mut self, entry: Entry, other: &mut Self) {
        match other.copies.get_mut(&entry) {
            Some(1) => _ = other.copies.remove(&entry),
            Some(copies) => *copies -= 1,
            None if self.copies.len() < MAX_UNMATCHED => {
                *self.copies.entry(entry).or_default() += 1;
            }
            None => self.has_overflowed = true,
        }
    }
}

pub fn compare(
    (first, first_spec): (&mut Contents<'_>, CuckooSpec),
    (second, second_spec): (&mut Contents<'_>, CuckooSpec),
    lag: &mut LagTracker,
) -> Verdict {
    let shape = |spec: ClassicSpec| (spec.buckets, spec.bucket_size, spec.expansion.max(1));
    match (first_spec, second_spec) {
        (CuckooSpec::Classic(ours), CuckooSpec::Classic(theirs))
            if shape(ours) == shape(theirs) =>
        {
            compare_entries(first, second, ours, lag)
        }
        (CuckooSpec::Native { options: ours, .. }, CuckooSpec::Native { options: theirs, .. })
            if ours == theirs =>
        {
            let is_equal = digests(first)? == digests(second)?;
            if is_equal { Ok(()) } else { Err(Doubt::OtherBytes.into()) }
        }
        _ => match (first_spec.layout_name(), second_spec.layout_name()) {
            (ours, theirs) if ours == theirs => Err(Doubt::OtherShape.into()),
            (ours, theirs) => Err(Doubt::OtherLayout(ours, theirs).into()),
        },
    }
}

fn compare_entries(
    first: &mut Contents<'_>,
    second: &mut Contents<'_>,
    spec: ClassicSpec,
    lag: &mut LagTracker,
) -> Verdict {
    let (our_layers, their_layers) = (layer_count(first), layer_count(second));
    let (mut ours, mut theirs) = (Unmatched::default(), Unmatched::default());
    let growing = CuckooSpec::Classic(ClassicSpec { expansion: spec.expansion.max(1), ..spec });
    for (index, layer) in growing.tables().take(our_layers.max(their_layers)).enumerate() {
        let first = (index < our_layers).then_some(&mut *first);
        let second = (index < their_layers).then_some(&mut *second);
        visit_differences(first, second, layer.bytes, |offset, first, second| {
            for (slot, (&first, &second)) in (offset..).zip(first.iter().zip(second)) {
                if first == second || ours.has_overflowed {
                    continue;
                }
                let bucket = slot / u64::from(spec.bucket_size);
                if first != 0 {
                    ours.add(Entry::new(layer.buckets, bucket, first), &mut theirs);
                }
                if second != 0 {
                    theirs.add(Entry::new(layer.buckets, bucket, second), &mut ours);
                }
            }
        })?;
    }
    if ours.has_overflowed || (theirs.has_overflowed && !ours.copies.is_empty()) {
        return Err(Doubt::TooDifferent.into());
    }
    // Compaction moves an entry to a smaller layer, where the item is still found.
    let smallest = |entry: &Entry| entry.in_layer_of(spec.buckets);
    let mut lacking = Vec::new();
    for (entry, mut copies) in ours.copies {
        for layer in growing.tables().take_while(|layer| layer.buckets < entry.buckets) {
            if let Some(spare) = theirs.copies.get_mut(&entry.in_layer_of(layer.buckets)) {
                let matched = copies.min(*spare);
                (copies, *spare) = (copies - matched, *spare - matched);
            }
        }
        lacking.extend((copies > 0).then(|| smallest(&entry)));
    }
    lacking.iter().for_each(|entry| lag.note(entry.bucket << 8 | u64::from(entry.fingerprint)));
    if lag.end() {
        return Ok(());
    }
    // An entry in a larger layer may be the same item, or one that only shares its low bits.
    theirs.copies.retain(|_, copies| *copies > 0);
    let spare = HashSet::<Entry>::from_iter(theirs.copies.keys().map(smallest));
    if lacking.iter().all(|entry| spare.contains(entry)) {
        Err(Doubt::GrewApart.into())
    } else {
        Err(Finding::LacksMembers)
    }
}

fn layer_count(contents: &Contents<'_>) -> usize {
    let count = contents.metadata.records.iter().find_map(|record| match *record {
        ValueRecord::Cuckoo(CuckooRecord::Tables { count }) => Some(count),
        _ => None,
    });
    count.unwrap_or(1)
}

/// Hashes the slots and the overflow entries of each table of a native filter. Zeros are left out,
/// since a dump may or may not carry them.
fn digests(contents: &mut Contents<'_>) -> Result<BTreeMap<usize, (u128, u64)>, Doubt> {
    let mut tables = BTreeMap::<usize, (Xxh3Default, u64)>::new();
    while let Some(chunk) = contents.next_chunk()? {
        let mut records = &chunk[..];
        while !records.is_empty() {
            match ValueRecord::decode(&mut records).map_err(DumpError::from)? {
                ValueRecord::Cuckoo(CuckooRecord::Bytes { table, offset, bytes }) => {
                    let used = (offset..).zip(bytes).filter(|&(_, &byte)| byte != 0);
                    let used = Vec::from_iter(used.map(|(at, &byte)| at << 8 | u64::from(byte)));
                    if !used.is_empty() {
                        tables.entry(table).or_default().0.update(bytemuck::cast_slice(&used));
                    }
                }
                ValueRecord::Cuckoo(CuckooRecord::Overflow { table, entries }) => {
                    let sum = &mut tables.entry(table).or_default().1;
                    for entry in entries {
                        *sum = sum.wrapping_add(xxh3_64(bytemuck::bytes_of(entry)));
                    }
                }
                _ => return Err(DumpError::BadData.into()),
            }
        }
    }
    Ok(tables.into_iter().map(|(table, (slots, sum))| (table, (slots.digest128(), sum))).collect())
}
