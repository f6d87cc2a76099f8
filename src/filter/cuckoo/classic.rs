//! The cuckoo filter in RedisBloom's layout. Every add, delete and compaction leaves the bytes that
//! RedisBloom's would, so that a filter can move between the two.

use smallvec::SmallVec;

use super::batch::{AddMode, Refusal};
use super::dump_watch::DumpWatch;
use super::layer::{ClassicHash, ClassicSpec, Layer, layer_charge};
use super::record::{CuckooObserver, CuckooRecord, SlotWrite};
use crate::filter::error::{ApplyError, Error, MAX_SUB_FILTERS, require};
use crate::memory::{LINE_BYTES, MemoryAccount, pieces_of};

/// How many items are prefetched at once, and in how many of the newest layers.
const BLOCK_ITEMS: usize = 32;
const PREFETCHED_LAYERS: usize = 4;

/// A delete compacts once the deletes exceed this share of the items.
const COMPACT_AT: f64 = 0.1;

/// A command reports single slots until they take this fraction of the filter's bytes.
const SINGLE_WRITES_DIVISOR: u64 = 8;

pub struct ClassicFilter {
    pub spec: ClassicSpec,
    /// Oldest first, and never empty.
    pub layers: Vec<Layer>,
    pub items: u64,
    pub deletes: u64,
    pub dump_watch: DumpWatch,
    /// The bytes of all layers.
    bytes: u64,
}

/// Reports the slots that one command writes. A compaction or a long series of evictions writes so
/// many that it is cheaper to report all bytes at the end.
struct Journal<'a, O> {
    observer: &'a mut O,
    /// How many more slots may be reported singly. It is negative once one has been left out.
    allowance: i64,
}

impl<O: CuckooObserver> Journal<'_, O> {
    #[inline]
    fn note(&mut self, layer: usize, slot: usize, value: u8) {
        self.allowance -= 1;
        if self.allowance >= 0 {
            self.observer.slot_written(SlotWrite::new(layer, slot as u64, value.into()));
        }
    }
}

impl ClassicFilter {
    pub fn new(spec: ClassicSpec) -> Result<Self, Error> {
        let first = Layer::allocate(spec, 0, &mut ())?;
        let bytes = first.bytes();
        Ok(Self {
            spec,
            layers: vec![first],
            items: 0,
            deletes: 0,
            dump_watch: DumpWatch::default(),
            bytes,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn memory(&self) -> u64 {
        self.layers.iter().map(|layer| layer_charge(layer.bytes())).sum()
    }

    pub fn count(&self, item: &[u8]) -> u64 {
        let hash = ClassicHash::of(item);
        self.layers.iter().map(|layer| layer.count(hash)).sum()
    }

    pub fn check_batch<'a>(&self, mut items: impl Iterator<Item = &'a [u8]>, found: &mut [bool]) {
        for found in found.chunks_mut(BLOCK_ITEMS) {
            let hashes = self.prefetched_block(&mut items);
            found.iter_mut().zip(hashes).for_each(|(found, hash)| *found = self.contains(hash));
        }
    }

    /// Refuses each item that comes while the filter has `max_layers` or more.
    pub fn add_batch<'a>(
        &mut self,
        mut items: impl Iterator<Item = &'a [u8]>,
        mode: AddMode,
        max_layers: usize,
        stored: &mut [bool],
        observer: &mut impl CuckooObserver,
    ) -> Vec<Refusal> {
        let mut refusals = Vec::new();
        let journal = &mut self.journal(stored.len(), observer);
        for start in (0..stored.len()).step_by(BLOCK_ITEMS) {
            for (index, hash) in (start..).zip(self.prefetched_block(&mut items)) {
                let outcome = if self.layers.len() >= max_layers {
                    Err(Error::TooManySubFilters)
                } else if mode == AddMode::IfAbsent && self.contains(hash) {
                    Ok(false)
                } else {
                    self.add_one(hash, journal).map(|()| true)
                };
                stored[index] = outcome == Ok(true);
                refusals.extend(outcome.err().map(|error| Refusal { item: index, error }));
            }
        }
        if stored.contains(&true) {
            self.finish(journal);
        }
        refusals
    }

    pub fn remove_batch<'a>(
        &mut self,
        mut items: impl Iterator<Item = &'a [u8]>,
        may_compact: bool,
        removed: &mut [bool],
        observer: &mut impl CuckooObserver,
    ) {
        let journal = &mut self.journal(removed.len(), observer);
        for removed in removed.chunks_mut(BLOCK_ITEMS) {
            for (removed, hash) in removed.iter_mut().zip(self.prefetched_block(&mut items)) {
                *removed = self.remove_one(hash, journal);
                if *removed && may_compact && self.compacts_within(0) {
                    self.compact_layers(false, journal);
                }
            }
        }
        if removed.contains(&true) {
            self.finish(journal);
        }
    }

    /// Whether this many more deletes may set off a compaction.
    pub fn compacts_within(&self, deletes: u64) -> bool {
        // A count from a dump that is too low would make every delete compact.
        let items =
            self.items.max(self.layers.iter().map(Layer::used).sum()).saturating_sub(deletes);
        self.layers.len() > 1
            && self.deletes.saturating_add(deletes) as f64 > items as f64 * COMPACT_AT
    }

    /// The most bytes of records that compactions add to one command.
    pub fn compaction_record_bytes(&self) -> u64 {
        self.bytes + self.bytes / SINGLE_WRITES_DIVISOR
    }

    pub fn compact(&mut self, observer: &mut impl CuckooObserver) {
        let journal = &mut self.journal(0, observer);
        self.compact_layers(true, journal);
        self.finish(journal);
    }

    pub fn prefetch(&self, item: &[u8]) {
        self.prefetched_block(&mut std::iter::once(item));
    }

    pub fn apply(
        &mut self,
        record: CuckooRecord<'_>,
        account: &mut impl MemoryAccount,
    ) -> Result<(), ApplyError> {
        match record {
            CuckooRecord::Tables { count } => {
                require(count > 0)?;
                while self.layers.len() > count {
                    self.drop_newest(account);
                }
                while self.layers.len() < count {
                    self.append(account).map_err(|error| match error {
                        Error::OutOfMemory => ApplyError::OutOfMemory,
                        _ => ApplyError::Mismatch,
                    })?;
                }
            }
            CuckooRecord::Slots { writes } => {
                for &write in writes {
                    if let Some(layer) = self.layers.get_mut(write.table())
                        && layer.apply_write(write)? != 0
                    {
                        self.dump_watch.entry_left_its_slot();
                    }
                }
            }
            CuckooRecord::Bytes { table, offset, bytes } => {
                self.dump_watch.entry_left_its_slot();
                self.layers
                    .get_mut(table)
                    .map_or(Ok(()), |layer| layer.apply_bytes(offset, bytes))?
            }
            CuckooRecord::Items { count } => self.items = count,
            CuckooRecord::Deletes { count } => self.deletes = count,
            CuckooRecord::Overflow { .. } => return Err(ApplyError::Mismatch),
        }
        Ok(())
    }

    #[inline]
    fn prefetched_block<'a>(
        &self,
        items: &mut impl Iterator<Item = &'a [u8]>,
    ) -> SmallVec<[ClassicHash; BLOCK_ITEMS]> {
        let newest = &self.layers[self.layers.len().saturating_sub(PREFETCHED_LAYERS)..];
        let hashes = items.take(BLOCK_ITEMS).map(ClassicHash::of);
        hashes.inspect(|&hash| newest.iter().for_each(|layer| layer.prefetch(hash))).collect()
    }

    #[inline]
    fn contains(&self, hash: ClassicHash) -> bool {
        self.layers.iter().rev().any(|layer| layer.find(hash, hash.fingerprint).is_some())
    }

    /// Returns the index of the newest layer in which the hash has a slot with `value`, and that
    /// slot.
    #[inline]
    fn find(&self, hash: ClassicHash, value: u8) -> Option<(usize, usize)> {
        let mut newest_first = self.layers.iter().enumerate().rev();
        newest_first.find_map(|(index, layer)| Some((index, layer.find(hash, value)?)))
    }

    #[inline]
    fn add_one(
        &mut self,
        hash: ClassicHash,
        journal: &mut Journal<'_, impl CuckooObserver>,
    ) -> Result<(), Error> {
        if let Some((layer, slot)) = self.find(hash, 0) {
            self.write(layer, slot, hash.fingerprint, journal);
        } else if !self.place_by_evicting(hash, journal) {
            self.append(journal.observer)?;
            journal.observer.cuckoo_changed(CuckooRecord::Tables { count: self.layers.len() });
            return self.add_one(hash, journal);
        }
        self.items = self.items.saturating_add(1);
        Ok(())
    }

    /// Returns false, with nothing changed, if the evictions lead to no free slot.
    fn place_by_evicting(
        &mut self,
        mut held: ClassicHash,
        journal: &mut Journal<'_, impl CuckooObserver>,
    ) -> bool {
        let index = self.layers.len() - 1;
        let layer = &mut self.layers[index];
        // Each slot that was overwritten, with its new value.
        let mut path = SmallVec::<[(usize, u8); 32]>::new();
        for round in 0..usize::from(self.spec.max_iterations) {
            let slot = layer.first_slot(held) + round % usize::from(self.spec.bucket_size);
            path.push((slot, held.fingerprint));
            held.fingerprint = layer.replace(slot, held.fingerprint);
            held = held.alternate();
            if let Some(free) = layer.find_in_bucket(held, 0) {
                path.into_iter().for_each(|(slot, value)| journal.note(index, slot, value));
                self.write(index, free, held.fingerprint, journal);
                self.dump_watch.entry_left_its_slot();
                return true;
            }
        }
        path.iter().rev().fold(held.fingerprint, |held, &(slot, _)| layer.replace(slot, held));
        false
    }

    #[inline]
    fn remove_one(
        &mut self,
        hash: ClassicHash,
        journal: &mut Journal<'_, impl CuckooObserver>,
    ) -> bool {
        let Some((layer, slot)) = self.find(hash, hash.fingerprint) else { return false };
        self.write(layer, slot, 0, journal);
        self.items = self.items.saturating_sub(1);
        self.deletes = self.deletes.saturating_add(1);
        true
    }

    /// Unless it `is_thorough`, this stops at the first layer that it cannot empty.
    fn compact_layers(
        &mut self,
        is_thorough: bool,
        journal: &mut Journal<'_, impl CuckooObserver>,
    ) {
        for index in (1..self.layers.len()).rev() {
            self.drain(index, journal);
            if self.layers[index].used() > 0 && !is_thorough {
                break;
            } else if self.layers[index].used() == 0 && index + 1 == self.layers.len() {
                self.drop_newest(journal.observer);
                journal.observer.cuckoo_changed(CuckooRecord::Tables { count: index });
            }
        }
        self.deletes = 0;
    }

    /// Moves each entry of a layer to the oldest one that has a free slot for it.
    fn drain(&mut self, index: usize, journal: &mut Journal<'_, impl CuckooObserver>) {
        let bucket_size = usize::from(self.spec.bucket_size);
        for bucket in 0..self.layers[index].buckets {
            if self.layers[index].used() == 0 {
                return;
            }
            let first = bucket as usize * bucket_size;
            for offset in 0..bucket_size {
                let fingerprint @ 1.. = self.layers[index].bucket(first)[offset] else { continue };
                let hash = ClassicHash { bucket, fingerprint };
                let free = |older: usize| Some((older, self.layers[older].find(hash, 0)?));
                if let Some((older, slot)) = (0..index).find_map(free) {
                    self.write(older, slot, fingerprint, journal);
                    self.write(index, first + offset, 0, journal);
                }
            }
        }
    }

    #[inline]
    fn write(
        &mut self,
        layer: usize,
        slot: usize,
        value: u8,
        journal: &mut Journal<'_, impl CuckooObserver>,
    ) {
        if self.layers[layer].replace(slot, value) != 0 {
            self.dump_watch.entry_left_its_slot();
        }
        journal.note(layer, slot, value);
    }

    fn append(&mut self, account: &mut impl MemoryAccount) -> Result<(), Error> {
        if self.layers.len() == MAX_SUB_FILTERS {
            return Err(Error::TooManySubFilters);
        }
        let layer = Layer::allocate(self.spec, self.layers.len(), account)?;
        self.bytes += layer.bytes();
        self.layers.push(layer);
        self.dump_watch.layers_changed();
        Ok(())
    }

    fn drop_newest(&mut self, account: &mut impl MemoryAccount) {
        if let Some(layer) = self.layers.pop() {
            self.layers.shrink_to(2 * self.layers.len());
            self.bytes -= layer.bytes();
            self.dump_watch.layers_changed();
            account.free(layer_charge(layer.bytes()), layer);
        }
    }

    fn journal<'a, O>(&self, items: usize, observer: &'a mut O) -> Journal<'a, O> {
        let writes = self.bytes / SINGLE_WRITES_DIVISOR / size_of::<SlotWrite>() as u64;
        Journal { observer, allowance: (writes + 2 * items as u64 + 64) as i64 }
    }

    /// Reports what the journal has left out, and the counts.
    fn finish(&self, journal: &mut Journal<'_, impl CuckooObserver>) {
        let observer = &mut *journal.observer;
        if journal.allowance < 0 {
            for (table, layer) in self.layers.iter().enumerate() {
                // Zeros are reported too, since they may be slots that were freed.
                for piece in pieces_of(layer.bytes()) {
                    if !layer.storage.is_unwritten(piece.start / LINE_BYTES) {
                        let (offset, bytes) = (piece.start as u64, &layer.storage.bytes()[piece]);
                        observer.cuckoo_changed(CuckooRecord::Bytes { table, offset, bytes });
                    }
                }
            }
        }
        observer.cuckoo_changed(CuckooRecord::Items { count: self.items });
        observer.cuckoo_changed(CuckooRecord::Deletes { count: self.deletes });
    }
}
