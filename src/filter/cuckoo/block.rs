//! Working on a block of items in one native table, so that their cache misses overlap.
//!
//! Each loop is kept short. A prefetch that misses the TLB stays in the CPU's reorder buffer until
//! its page walk ends, so the fewer instructions lie between two prefetches, the more overlap.

use std::hint::select_unpredictable;
use std::ops::Range;

use smallvec::SmallVec;

use super::locator::Position;
use super::record::{CuckooObserver, SlotWrite};
use super::sizing::BUCKET_SLOTS;
use super::slots::SlotReader;
use super::table::{Table, free_slot, matching_slot};
use crate::filter::hash::ItemHash;

/// The lines of this many items fit in the first-level cache.
pub const BLOCK_ITEMS: usize = 128;
/// How many items ahead of the current one a loop that writes prefetches.
const PREFETCH_DISTANCE: usize = 16;

pub type Block = SmallVec<[Probe; BLOCK_ITEMS]>;

/// An item that is still to be dealt with.
#[derive(Clone, Copy, Default)]
pub struct Probe {
    pub hash: ItemHash,
    /// The item's index in its batch.
    pub item: usize,
    /// Where it may lie in the table that is being probed.
    positions: [Position; 2],
}

/// Hashes the next items, as many as fit in a block. `remaining` has the indexes of those left.
#[inline(always)]
pub fn fill<'a>(
    block: &mut Block,
    remaining: Range<usize>,
    items: &mut impl Iterator<Item = &'a [u8]>,
    seed: u64,
) {
    block.resize(remaining.len().min(BLOCK_ITEMS), Probe::default());
    for ((probe, item), bytes) in block.iter_mut().zip(remaining.start..).zip(items) {
        (probe.hash, probe.item) = (ItemHash::of(bytes, seed), item);
    }
}

/// Drops the probes whose item is flagged in `done`.
#[inline(always)]
pub fn drop_done(block: &mut Block, done: &[bool]) {
    if let Some(first) = block.iter().position(|probe| done[probe.item]) {
        let probes = &mut block[..];
        let mut kept = first;
        for at in first..probes.len() {
            probes[kept] = probes[at];
            kept += usize::from(!done[probes[at].item]);
        }
        block.truncate(kept);
    }
}

/// Sets `found[item]` for each probe to whether the table has it. The second bucket is fetched
/// only for an item that is not in its first.
pub fn find_all(table: &Table, probes: &mut [Probe], found: &mut [bool]) {
    let locator = table.locator;
    table.slots.reader().specialized(
        #[inline(always)]
        |reader| {
            for probe in &mut *probes {
                probe.positions = locator.positions(locator.identity(probe.hash));
                reader.prefetch(probe.positions[0].bucket);
            }
            for Probe { positions: [first, second], .. } in &mut *probes {
                *second = select_unpredictable(
                    reader.contains(first.bucket, first.value),
                    *first,
                    *second,
                );
                reader.prefetch(second.bucket);
            }
            for &Probe { item, positions: [_, last], .. } in &*probes {
                found[item] = reader.contains(last.bucket, last.value);
            }
        },
    );
    if table.overflow.len() > 0 {
        for &Probe { hash, item, .. } in &*probes {
            found[item] = found[item] || table.overflow.copies_of(locator.identity(hash)) > 0;
        }
    }
}

/// Stores each probe that finds a free slot in one of its own buckets. The others are deferred to the
/// caller: they move to the front, with their evictions prefetched, and their number is returned.
/// With `defers_matches`, so is a probe that the table already has.
#[inline(always)]
pub fn place_all(
    table: &mut Table,
    probes: &mut [Probe],
    defers_matches: bool,
    observer: &mut impl CuckooObserver,
) -> usize {
    locate_and_prefetch(table, probes);
    let Table { index, locator, slots, overflow, .. } = table;
    let Some(writer) = slots.writer() else { return probes.len() };
    let mut deferred = 0;
    writer.specialized(
        #[inline(always)]
        |mut writer| {
            for at in 0..probes.len() {
                let Probe { hash, positions, .. } = probes[at];
                prefetch_ahead(writer.reader(), probes, at);
                let is_deferred = (defers_matches
                    && matching_slot(writer.reader(), positions).is_some())
                    || (overflow.len() > 0 && overflow.copies_of(locator.identity(hash)) > 0);
                if !is_deferred && let Some((slot, value)) = free_slot(writer.reader(), positions) {
                    writer.set(slot, value);
                    observer.slot_written(SlotWrite::new(*index, slot, value));
                } else {
                    probes[deferred] = probes[at];
                    deferred += 1;
                }
            }
            for Position { bucket, .. } in
                probes[..deferred].iter().flat_map(|probe| probe.positions)
            {
                for slot in bucket * BUCKET_SLOTS..(bucket + 1) * BUCKET_SLOTS {
                    let value = writer.reader().get(slot);
                    writer.reader().prefetch(locator.alternate(Position { bucket, value }).bucket);
                }
            }
        },
    );
    deferred
}

/// Removes one copy for each probe, and sets `removed[item]` to whether the table had one.
#[inline(always)]
pub fn remove_all(
    table: &mut Table,
    probes: &mut [Probe],
    removed: &mut [bool],
    observer: &mut impl CuckooObserver,
) {
    locate_and_prefetch(table, probes);
    let has_overflow = table.overflow.len() > 0;
    let index = table.index;
    let Some(writer) = table.slots.writer().filter(|_| !has_overflow) else {
        for (at, &Probe { hash, item, .. }) in probes.iter().enumerate() {
            prefetch_ahead(table.slots.reader(), probes, at);
            removed[item] = table.remove(table.identity(hash), observer);
        }
        return;
    };
    writer.specialized(
        #[inline(always)]
        |mut writer| {
            for (at, &Probe { item, positions, .. }) in probes.iter().enumerate() {
                prefetch_ahead(writer.reader(), probes, at);
                let slot = matching_slot(writer.reader(), positions);
                removed[item] = slot.is_some();
                if let Some(slot) = slot {
                    writer.set(slot, 0);
                    observer.slot_written(SlotWrite::new(index, slot, 0));
                }
            }
        },
    );
}

/// Computes all positions, and prefetches those of the first probes.
#[inline(always)]
fn locate_and_prefetch(table: &Table, probes: &mut [Probe]) {
    let (locator, reader) = (table.locator, table.slots.reader());
    for probe in &mut *probes {
        probe.positions = locator.positions(locator.identity(probe.hash));
    }
    probes.iter().take(PREFETCH_DISTANCE).for_each(|probe| prefetch(reader, probe));
}

#[inline(always)]
fn prefetch_ahead(reader: SlotReader<'_>, probes: &[Probe], at: usize) {
    if let Some(probe) = probes.get(at + PREFETCH_DISTANCE) {
        prefetch(reader, probe);
    }
}

#[inline(always)]
fn prefetch(reader: SlotReader<'_>, probe: &Probe) {
    reader.prefetch(probe.positions[0].bucket);
    reader.prefetch(probe.positions[1].bucket);
}
