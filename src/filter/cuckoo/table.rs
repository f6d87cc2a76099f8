//! One table of a native filter: where an item's entry may lie, and how room is made for it.
//!
//! An entry lies in its first bucket or in its second, which is the first plus an offset made from
//! the fingerprint. A slot holds the fingerprint, and in its lowest bit which of the two buckets
//! this is. So the entry's identity can be read back from its slot, for any number of buckets.
//!
//! A change writes an entry to its new place before it overwrites the old one. Whoever has applied
//! only the first records of a change therefore still finds every member.

use std::ops::Range;

use smallvec::SmallVec;

use super::overflow::Overflow;
use super::record::{CuckooObserver, CuckooRecord, Identity, OverflowEntry, SlotWrite};
use super::sizing::{BUCKET_SLOTS, SEGMENT_BUCKETS, TableSize};
use super::slots::{Slots, count_slots};
use crate::filter::error::{ApplyError, require};
use crate::filter::hash::ItemHash;
use crate::memory::{MemoryAccount, OutOfMemory};

/// The search for a free slot looks at an item's two buckets, and at all that up to four evictions
/// can reach.
const MAX_SEARCHED_BUCKETS: usize = 2 + 8 + 32 + 128 + 512;

/// A bucket, and the value that an entry has or would have there.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub bucket: u64,
    pub value: u64,
}

/// Turns hashes into the positions of one table.
#[derive(Clone, Copy)]
pub struct Locator(pub TableSize);

impl Locator {
    /// Both parts are leading digits of a half of the hash. So an identity in a later table of the
    /// chain, which has a multiple of the buckets and longer fingerprints, extends this one.
    #[inline(always)]
    pub fn identity(self, hash: ItemHash) -> Identity {
        let (low, high) = hash.halves();
        let least = 1_u64 << (u64::BITS - self.0.prefix_bits);
        let digits = least + scale(high, least.wrapping_neg());
        Identity {
            bucket: scale(low, self.0.buckets),
            fingerprint: digits >> (u64::BITS - self.0.fingerprint_bits),
        }
    }

    #[inline(always)]
    pub fn first(identity: Identity) -> Position {
        Position { bucket: identity.bucket, value: identity.fingerprint << 1 }
    }

    /// The entry's position in its other bucket.
    #[inline(always)]
    pub fn alternate(self, Position { bucket, value }: Position) -> Position {
        let Range { start, end } =
            self.0.segment((bucket / SEGMENT_BUCKETS).min(self.0.segments() - 1));
        let length = end - start;
        // One multiplication alone would give evenly spaced offsets, and so short cycles.
        let mixed = (value >> 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let offset =
            1 + scale((mixed ^ mixed >> 32).wrapping_mul(0xbf58_476d_1ce4_e5b9), length - 1);
        let moved = bucket + if value & 1 == 0 { offset } else { length - offset };
        Position { bucket: if moved < end { moved } else { moved - length }, value: value ^ 1 }
    }

    #[inline(always)]
    fn positions(self, identity: Identity) -> [Position; 2] {
        [Self::first(identity), self.alternate(Self::first(identity))]
    }
}

/// Maps a hash to `0..range`.
#[inline(always)]
pub fn scale(hash: u64, range: u64) -> u64 {
    ((u128::from(hash) * u128::from(range)) >> u64::BITS) as u64
}

pub struct Table {
    /// The table's position in its chain.
    index: usize,
    pub size: TableSize,
    pub slots: Slots,
    pub overflow: Overflow,
}

impl Table {
    pub fn allocate(
        index: usize,
        size: TableSize,
        account: &mut impl MemoryAccount,
    ) -> Result<Self, OutOfMemory> {
        let slots = Slots::allocate(size, account)?;
        Ok(Self { index, size, slots, overflow: Overflow::default() })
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
    pub fn locator(&self) -> Locator {
        Locator(self.size)
    }

    #[inline(always)]
    pub fn identity(&self, hash: ItemHash) -> Identity {
        self.locator().identity(hash)
    }

    /// The identity of the entry in a slot, unless that is free.
    pub fn identity_in(&self, slot: u64) -> Option<Identity> {
        let value = self.slots.reader().get(slot);
        let here = Position { bucket: slot / BUCKET_SLOTS, value };
        (value != 0).then(|| {
            let first = if value & 1 == 0 { here } else { self.locator().alternate(here) };
            Identity { bucket: first.bucket, fingerprint: value >> 1 }
        })
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: ItemHash) {
        for position in self.locator().positions(self.identity(hash)) {
            self.slots.reader().prefetch(position.bucket);
        }
    }

    #[inline(always)]
    pub fn contains(&self, identity: Identity) -> bool {
        let reader = self.slots.reader();
        let [first, second] = self.locator().positions(identity);
        reader.contains(first.bucket, first.value) | reader.contains(second.bucket, second.value)
            || self.overflow.copies_of(identity) > 0
    }

    pub fn count(&self, identity: Identity) -> u64 {
        let in_bucket =
            |at: Position| count_slots(self.slots.reader().matches(at.bucket, at.value));
        let in_slots: u32 = self.locator().positions(identity).map(in_bucket).iter().sum();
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
    #[inline(always)]
    pub fn remove(&mut self, identity: Identity, observer: &mut impl CuckooObserver) -> bool {
        if let Some(slot) = self.find(identity) {
            self.write(slot, 0, observer);
            return true;
        }
        let copies = self.overflow.copies_of(identity);
        copies > 0 && self.set_overflow(identity, copies - 1, observer).is_ok()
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
        let reader = self.slots.reader();
        let [first, second] = self.locator().positions(identity);
        reader.find(first.bucket, first.value).or_else(|| reader.find(second.bucket, second.value))
    }

    /// Puts an entry in a slot. Returns false, with nothing changed, if none can be freed.
    #[inline(always)]
    fn place(&mut self, identity: Identity, observer: &mut impl CuckooObserver) -> bool {
        let positions @ [first, second] = self.locator().positions(identity);
        let [free_first, free_second] =
            positions.map(|position| self.slots.reader().matches(position.bucket, 0));
        if free_first | free_second == 0 {
            return self.place_by_evicting(positions, observer);
        }
        // Even buckets save evictions later. A check finds an entry sooner in its first bucket.
        let takes_first =
            (free_first != 0) & (count_slots(free_first) + 1 >= count_slots(free_second));
        let (position, free) = std::hint::select_unpredictable(
            takes_first,
            (first, free_first),
            (second, free_second),
        );
        let slot = position.bucket * BUCKET_SLOTS + u64::from(free.trailing_zeros());
        self.write(slot, position.value, observer);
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
        let (locator, reader) = (self.locator(), self.slots.reader());
        let mut parents = 0..positions.len();
        let (mut node, mut slot) = loop {
            if tree.len() == MAX_SEARCHED_BUCKETS {
                return false;
            }
            for parent in parents.clone() {
                let bucket = tree[parent].bucket;
                tree.extend_from_slice(&std::array::from_fn::<_, FAN_OUT, _>(|index| {
                    let value = reader.get(bucket * BUCKET_SLOTS + index as u64);
                    let child = locator.alternate(Position { bucket, value });
                    reader.prefetch(child.bucket);
                    child
                }));
            }
            parents = parents.end..tree.len();
            let free_slot = |node: usize| Some((node, reader.find(tree[node].bucket, 0)?));
            if let Some(found) = parents.clone().find_map(free_slot) {
                break found;
            }
        };
        loop {
            self.write(slot, tree[node].value, observer);
            let Some(child) = node.checked_sub(positions.len()) else { return true };
            node = child / FAN_OUT;
            slot = tree[node].bucket * BUCKET_SLOTS + (child % FAN_OUT) as u64;
        }
    }
}
