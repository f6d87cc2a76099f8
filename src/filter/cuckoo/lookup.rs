//! Looking up many items in a native filter at once, so that their cache misses overlap.
//!
//! Each table gets three passes over the items that have not been found yet: prefetch the first
//! buckets; test those, and prefetch the second buckets where needed; test those. Most members lie
//! in their first bucket, and so cost one cache miss. No pass branches on an outcome.

use std::hint::select_unpredictable;

use smallvec::SmallVec;

use super::table::{Locator, Position, Table};
use crate::filter::hash::ItemHash;

/// The lines of this many items fit in the second-level cache.
pub const BLOCK_ITEMS: usize = 256;

#[derive(Clone, Copy)]
struct Probe {
    hash: ItemHash,
    position: Position,
    /// The item's index in its block.
    item: usize,
}

/// Sets `found[i]` to whether any of `tables` has the item with hash `i`. It takes one block.
pub fn find_all(tables: &[Table], hashes: &[ItemHash], found: &mut [bool]) {
    found.fill(false);
    let probe = |(item, &hash)| Probe { hash, position: Position::default(), item };
    let mut pending: SmallVec<[Probe; BLOCK_ITEMS]> =
        hashes.iter().enumerate().map(probe).collect();
    let mut hits = 0;
    // The newest table is the largest, and so the likeliest to have a member.
    for table in tables.iter().rev().filter(|table| table.entries() > 0) {
        if hits > 0 {
            pending.retain(|probe| !found[probe.item]);
        }
        hits = find_in(table, &mut pending, found);
    }
}

/// Returns how many of `probes` the table has.
#[inline(always)]
fn find_in(table: &Table, probes: &mut [Probe], found: &mut [bool]) -> usize {
    let (locator, reader) = (table.locator(), table.slots.reader());
    for probe in &mut *probes {
        probe.position = Locator::first(locator.identity(probe.hash));
        reader.prefetch(probe.position.bucket);
    }
    for Probe { position, .. } in &mut *probes {
        let is_there = reader.contains(position.bucket, position.value);
        *position = select_unpredictable(is_there, *position, locator.alternate(*position));
        reader.prefetch(position.bucket);
    }
    let has_overflow = table.overflow.len() > 0;
    let mut hits = 0;
    for &Probe { hash, position, item } in &*probes {
        let mut is_there = reader.contains(position.bucket, position.value);
        if has_overflow && !is_there {
            is_there = table.overflow.copies_of(locator.identity(hash)) > 0;
        }
        found[item] = is_there;
        hits += usize::from(is_there);
    }
    hits
}
