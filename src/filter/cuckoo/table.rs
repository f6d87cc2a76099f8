//! One table of a native filter: its slots, its overflow map, and how room is made for an entry.
//!
//! A change writes an entry to its new place before it overwrites the old one. Whoever has applied
//! only the first records of a change therefore still finds every member.

use std::hint::select_unpredictable;

use smallvec::SmallVec;

use super::locator::{Locator, Position};
use super::overflow::Overflow;
use super::record::{CuckooObserver, CuckooRecord, Identity, OverflowEntry, SlotWrite};
use super::sizing::{BUCKET_SLOTS, TABLE_OVERHEAD, TableSize};
use super::slots::{SlotReader, Slots, count_slots, slot_of};
use crate::filter::error::{ApplyError, require};
use crate::filter::hash::ItemHash;
use crate::memory::{MemoryAccount, OutOfMemory};

/// The search for a free slot looks at an item's two buckets, and at all that up to four evictions
/// can reach.
const MAX_SEARCHED_BUCKETS: usize = 2 + 8 + 32 + 128 + 512;

pub struct Table {
    /// The table's position in its chain.
    pub index: usize,
    pub size: TableSize,
    pub locator: Locator,
    pub slots: Slots,
    pub overflow: Overflow,
}

// The first node of the overflow map takes 320 bytes.
const _: () = assert!(size_of::<Table>() as u64 + 320 <= TABLE_OVERHEAD);

impl Table {
    pub fn allocate(
        index: usize,
        size: TableSize,
        account: &mut impl MemoryAccount,
    ) -> Result<Self, OutOfMemory> {
        let slots = Slots::allocate(size, account)?;
        Ok(Self { index, size, locator: Locator::new(size), slots, overflow: Overflow::default() })
    }

    /// What counts against the capacity. An entry of the overflow map counts once for all its
    /// copies, since it adds no more to the false-positive rate than one slot.
    #[inline(always)]
    pub fn entries(&self) -> u64 {
        self.slots.used() + self.overflow.len()
    }

    /// A dump that was taken under writes may hold a little more than the capacity.
    #[inline(always)]
    pub fn room(&self) -> u64 {
        self.size.capacity.saturating_sub(self.entries())
    }

    pub fn items(&self) -> u64 {
        self.slots.used().saturating_add(self.overflow.copies())
    }

    pub fn memory(&self) -> u64 {
        self.size.charge() + self.overflow.memory()
    }

    #[inline(always)]
    pub fn identity(&self, hash: ItemHash) -> Identity {
        self.locator.identity(hash)
    }

    /// The identity of the entry in a slot, unless that is free.
    pub fn identity_in(&self, slot: u64) -> Option<Identity> {
        let value = self.slots.reader().get(slot);
        let here = Position { bucket: slot / BUCKET_SLOTS, value };
        (value != 0).then(|| {
            let first = if value & 1 == 0 { here } else { self.locator.alternate(here) };
            Identity { bucket: first.bucket, fingerprint: value >> 1 }
        })
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: ItemHash) {
        for position in self.locator.positions(self.identity(hash)) {
            self.slots.reader().prefetch(position.bucket);
        }
    }

    #[inline(always)]
    pub fn contains(&self, identity: Identity) -> bool {
        let reader = self.slots.reader();
        let [first, second] = self.locator.positions(identity);
        reader.contains(first.bucket, first.value) | reader.contains(second.bucket, second.value)
            || self.overflow.copies_of(identity) > 0
    }

    pub fn count(&self, identity: Identity) -> u64 {
        let in_bucket =
            |at: Position| count_slots(self.slots.reader().matches(at.bucket, at.value));
        let in_slots: u32 = self.locator.positions(identity).map(in_bucket).iter().sum();
        self.overflow.copies_of(identity).saturating_add(in_slots.into())
    }

    /// Adds one copy. That adds at most one entry.
    #[inline(always)]
    pub fn insert(
        &mut self,
        identity: Identity,
        observer: &mut impl CuckooObserver,
    ) -> Result<(), OutOfMemory> {
        if self.overflow.copies_of(identity) == 0 && self.place(identity, observer) {
            return Ok(());
        }
        self.add_to_overflow(identity, 1, observer)
    }

    /// Adds copies to the overflow map. The identity's copies in slots join them, which frees its
    /// buckets for other items.
    #[cold]
    pub fn add_to_overflow(
        &mut self,
        identity: Identity,
        copies: u64,
        observer: &mut impl CuckooObserver,
    ) -> Result<(), OutOfMemory> {
        self.set_overflow(identity, self.count(identity).saturating_add(copies), observer)?;
        while let Some(slot) = self.find(identity) {
            self.write(slot, 0, observer);
        }
        Ok(())
    }

    /// Removes one copy, and returns whether there was one.
    pub fn remove(&mut self, identity: Identity, observer: &mut impl CuckooObserver) -> bool {
        if let Some(slot) = self.find(identity) {
            self.write(slot, 0, observer);
            return true;
        }
        let copies = self.overflow.copies_of(identity);
        // A last copy goes back to a slot if it can, which frees its entry in the map.
        let moved_to_slot = copies == 2 && self.place(identity, observer);
        copies > 0
            && self.set_overflow(identity, copies - 1 - u64::from(moved_to_slot), observer).is_ok()
    }

    #[inline(always)]
    pub fn write(&mut self, slot: u64, value: u64, observer: &mut impl CuckooObserver) {
        self.slots.set(slot, value);
        observer.slot_written(SlotWrite::new(self.index, slot, value));
    }

    pub fn set_overflow(
        &mut self,
        identity: Identity,
        copies: u64,
        observer: &mut impl CuckooObserver,
    ) -> Result<(), OutOfMemory> {
        let entry = OverflowEntry::new(identity, copies);
        self.overflow.set(entry, observer)?;
        observer.cuckoo_changed(CuckooRecord::Overflow { table: self.index, entries: &[entry] });
        Ok(())
    }

    /// Visits the records that write one segment into an empty table.
    pub fn visit_segment(&self, segment: u64, visit: &mut impl FnMut(CuckooRecord<'_>)) {
        let buckets = self.size.segment(segment);
        let [start, end] = [buckets.start, buckets.end].map(|at| self.size.byte_of(at) as usize);
        self.slots.storage().visit_nonzero(start..end, |offset, bytes| {
            visit(CuckooRecord::Bytes { table: self.index, offset: offset as u64, bytes });
        });
        let entries = Vec::from_iter(self.overflow.entries_in(buckets));
        if !entries.is_empty() {
            visit(CuckooRecord::Overflow { table: self.index, entries: &entries });
        }
    }

    pub fn apply_write(&mut self, write: SlotWrite) -> Result<(), ApplyError> {
        let fits = write.value() >> 1 >> self.size.fingerprint_bits == 0;
        require(fits && write.slot() < self.size.buckets * BUCKET_SLOTS)?;
        self.slots.set(write.slot(), write.value());
        Ok(())
    }

    pub fn apply_bytes(&mut self, offset: u64, bytes: &[u8]) -> Result<(), ApplyError> {
        require(offset.saturating_add(bytes.len() as u64) <= self.size.bytes())?;
        self.slots.write_bytes(self.size, offset, bytes);
        Ok(())
    }

    pub fn apply_overflow(
        &mut self,
        entry: OverflowEntry,
        account: &mut impl MemoryAccount,
    ) -> Result<(), ApplyError> {
        let Identity { bucket, fingerprint } = entry.identity();
        require(bucket < self.size.buckets && fingerprint >> self.size.fingerprint_bits == 0)?;
        self.overflow.set(entry, account).map_err(|OutOfMemory| ApplyError::OutOfMemory)
    }

    #[inline(always)]
    fn find(&self, identity: Identity) -> Option<u64> {
        matching_slot(self.slots.reader(), self.locator.positions(identity))
    }

    /// Puts an entry in a slot. Returns false, with nothing changed, if none can be freed.
    #[inline(always)]
    fn place(&mut self, identity: Identity, observer: &mut impl CuckooObserver) -> bool {
        let positions = self.locator.positions(identity);
        match free_slot(self.slots.reader(), positions) {
            Some((slot, value)) => self.write(slot, value, observer),
            None => return self.place_by_evicting(positions, observer),
        }
        true
    }

    /// Searches breadth first, which finds the path with the fewest slots to log, and lets the
    /// cache misses of one level overlap.
    #[inline(never)]
    fn place_by_evicting(
        &mut self,
        positions: [Position; 2],
        observer: &mut impl CuckooObserver,
    ) -> bool {
        const FAN_OUT: usize = BUCKET_SLOTS as usize;
        // After the two roots come the places to which each node's four entries could move.
        let mut tree = SmallVec::<[Position; 64]>::from_slice(&positions);
        let (locator, reader) = (self.locator, self.slots.reader());
        let found = reader.specialized(
            #[inline(always)]
            |reader| {
                // Two parents at a time: more would mostly fetch buckets that are not needed.
                for parent in (0..MAX_SEARCHED_BUCKETS / FAN_OUT).step_by(2) {
                    let mut children = [Position::default(); 2 * FAN_OUT];
                    for (index, child) in children.iter_mut().enumerate() {
                        let bucket = tree[parent + index / FAN_OUT].bucket;
                        let value = reader.get(bucket * BUCKET_SLOTS + (index % FAN_OUT) as u64);
                        *child = locator.alternate(Position { bucket, value });
                        reader.prefetch(child.bucket);
                    }
                    tree.extend_from_slice(&children);
                    let has_room = |(index, child): (usize, &Position)| {
                        u32::from(reader.contains(child.bucket, 0)) << index
                    };
                    if let free @ 1.. = children.iter().enumerate().map(has_room).sum::<u32>() {
                        let node = tree.len() - children.len() + free.trailing_zeros() as usize;
                        return Some((
                            node,
                            slot_of(tree[node].bucket, reader.matches(tree[node].bucket, 0)),
                        ));
                    }
                }
                None
            },
        );
        let Some((mut node, mut slot)) = found else { return false };
        loop {
            self.write(slot, tree[node].value, observer);
            let Some(child) = node.checked_sub(positions.len()) else { return true };
            node = child / FAN_OUT;
            slot = tree[node].bucket * BUCKET_SLOTS + (child % FAN_OUT) as u64;
        }
    }
}

/// Chooses a free slot in one of an entry's buckets, and returns it with the value to write.
#[inline(always)]
pub fn free_slot(reader: SlotReader<'_>, [first, second]: [Position; 2]) -> Option<(u64, u64)> {
    let (free_first, free_second) =
        (reader.matches(first.bucket, 0), reader.matches(second.bucket, 0));
    // Taking the emptier bucket saves evictions later.
    let takes_first = count_slots(free_first) >= count_slots(free_second);
    let (position, free) =
        select_unpredictable(takes_first, (first, free_first), (second, free_second));
    (free != 0).then(|| (slot_of(position.bucket, free), position.value))
}

/// Returns a slot that holds the entry.
#[inline(always)]
pub fn matching_slot(reader: SlotReader<'_>, [first, second]: [Position; 2]) -> Option<u64> {
    let in_first = reader.matches(first.bucket, first.value);
    let in_second = reader.matches(second.bucket, second.value);
    let (bucket, matches) =
        select_unpredictable(in_first != 0, (first.bucket, in_first), (second.bucket, in_second));
    (matches != 0).then(|| slot_of(bucket, matches))
}
