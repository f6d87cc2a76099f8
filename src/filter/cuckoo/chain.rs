//! The cuckoo filter in the native layout: a chain of tables that grows and shrinks.
//!
//! Identities nest: two items that share one in some table share one in all older tables too. A
//! delete takes the match in the newest table that has one. If that entry was made for another item,
//! the deleted item's own entry, in the same or an older table, stands for that item from then on.
//! So deleting a member never loses another.

use std::fmt;

use super::batch::{AddMode, Refusal};
use super::block::{self, BLOCK_ITEMS, Block, Probe};
use super::compaction::Compaction;
use super::record::{CuckooObserver, CuckooRecord, SlotWrite};
use super::sizing::{BUCKET_SLOTS, TableSize, checked_options};
use super::table::Table;
use crate::filter::error::{ApplyError, Error, require};
use crate::filter::hash::ItemHash;
use crate::filter::options::Options;
use crate::memory::{MemoryAccount, OutOfMemory};

/// Deletes compact once all entries would fill the older tables to at most this percentage. The
/// margin keeps a filter from growing and shrinking by turns.
pub const SHRINK_AT_PERCENT: u64 = 75;
/// Enough to empty one table before the next is due, unless the expansion is in the hundreds.
pub const COMPACTION_WORK_PER_DELETE: u64 = 3;

/// A scalable cuckoo filter: a multiset that has false positives at a chosen rate, and from which
/// items can be removed.
///
/// It has no false negatives as long as each [`remove`](Self::remove) undoes an insert that stored
/// the same item.
///
/// ```
/// use mayhold::filter::CuckooFilter;
///
/// let mut banned = CuckooFilter::new(0.0001, 1_000)?;
/// banned.insert("203.0.113.7")?;
/// assert!(banned.contains("203.0.113.7"));
/// assert!(banned.remove("203.0.113.7"));
/// assert!(!banned.contains("203.0.113.7"));
/// # Ok::<(), mayhold::filter::Error>(())
/// ```
pub struct CuckooFilter {
    pub(super) options: Options,
    /// Oldest first, and never empty.
    pub(super) tables: Vec<Table>,
    /// How many deletes there have been since the last full compaction.
    pub(super) deletes: u64,
    compaction: Compaction,
}

impl CuckooFilter {
    /// A filter that has room for `capacity` items, and doubles whenever it is full. The error rate
    /// must be at least 1e-15.
    pub fn new(error_rate: f64, capacity: u64) -> Result<Self, Error> {
        Self::with_options(Options::new(error_rate, capacity))
    }

    /// A filter with an expansion factor or a seed of its own. An expansion of 1 grows as 2 does.
    pub fn with_options(options: Options) -> Result<Self, Error> {
        let options = checked_options(options)?;
        let first = Table::allocate(0, TableSize::first(options)?, &mut ())?;
        Ok(Self { options, tables: vec![first], deletes: 0, compaction: Compaction::default() })
    }

    /// Stores one more copy of an item. After an error the filter is unchanged.
    pub fn insert(&mut self, item: impl AsRef<[u8]>) -> Result<(), Error> {
        self.add_one(self.hash(item.as_ref()), &mut ())
    }

    /// Stores an item unless it seems to be there, and returns whether it did. After `false` the
    /// item must not be removed: it may be a false positive, which has no entry of its own.
    pub fn insert_if_absent(&mut self, item: impl AsRef<[u8]>) -> Result<bool, Error> {
        let hash = self.hash(item.as_ref());
        if self.check_one(hash) { Ok(false) } else { self.add_one(hash, &mut ()).map(|()| true) }
    }

    /// `false` means that the item is certainly not there.
    pub fn contains(&self, item: impl AsRef<[u8]>) -> bool {
        self.check_one(self.hash(item.as_ref()))
    }

    /// How many copies of an item there seem to be. That may be too many, but never too few.
    pub fn count(&self, item: impl AsRef<[u8]>) -> u64 {
        let hash = self.hash(item.as_ref());
        self.tables
            .iter()
            .map(|table| table.count(table.identity(hash)))
            .fold(0, u64::saturating_add)
    }

    /// Removes one copy of an item, and returns whether there seemed to be one. Removing an item
    /// that was never stored may remove another.
    pub fn remove(&mut self, item: impl AsRef<[u8]>) -> bool {
        let mut removed = [false];
        self.remove_batch(std::iter::once(item.as_ref()), true, &mut removed, &mut ());
        removed[0]
    }

    /// Like [`insert`](Self::insert) for each item in turn, but several times faster on a filter
    /// that is larger than the CPU's cache.
    pub fn insert_many(&mut self, items: &[impl AsRef<[u8]>]) -> Vec<Result<(), Error>> {
        let mut outcomes = vec![Ok(()); items.len()];
        let stored = &mut vec![false; items.len()];
        for refusal in
            self.add_batch(items.iter().map(AsRef::as_ref), AddMode::Always, stored, &mut ())
        {
            outcomes[refusal.item] = Err(refusal.error);
        }
        outcomes
    }

    /// Like [`contains`](Self::contains) for each item, but several times faster on a filter that
    /// is larger than the CPU's cache.
    pub fn contains_many(&self, items: &[impl AsRef<[u8]>]) -> Vec<bool> {
        let mut found = vec![false; items.len()];
        self.check_batch(items.iter().map(AsRef::as_ref), &mut found);
        found
    }

    /// Frees every table that the items can do without. Removing items does that too, bit by bit,
    /// but leaves some room to spare.
    pub fn compact(&mut self) {
        while self.compact_step(u64::MAX, &mut ()) == Ok(true) {}
    }

    /// How many items there are, with all their copies.
    pub fn len(&self) -> u64 {
        self.tables.iter().map(Table::items).fold(0, u64::saturating_add)
    }

    /// Whether there is no item.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many different items the present tables hold when they are full.
    pub fn capacity(&self) -> u64 {
        self.tables.iter().map(|table| table.size.capacity).sum()
    }

    /// The rate of false positives that the filter stays within, however far it grows.
    pub fn error_rate(&self) -> f64 {
        self.options.error_rate
    }

    /// The bytes that the tables take.
    pub fn memory(&self) -> u64 {
        self.tables.iter().map(Table::memory).sum()
    }

    /// Sets `found[i]` to whether item `i` may be in the filter.
    pub(super) fn check_batch<'a>(
        &self,
        mut items: impl Iterator<Item = &'a [u8]>,
        found: &mut [bool],
    ) {
        if let [found] = found {
            *found = items.next().is_some_and(|item| self.contains(item));
            return;
        }
        let block = &mut Block::new();
        for start in (0..found.len()).step_by(BLOCK_ITEMS) {
            block::fill(block, start..found.len(), &mut items, self.options.seed);
            self.find_all(block, found);
        }
    }

    /// Adds `items` in order, and sets `stored[i]` to whether item `i` was stored.
    pub(super) fn add_batch<'a>(
        &mut self,
        mut items: impl Iterator<Item = &'a [u8]>,
        mode: AddMode,
        stored: &mut [bool],
        observer: &mut impl CuckooObserver,
    ) -> Vec<Refusal> {
        let mut refusals = Vec::new();
        let block = &mut Block::new();
        for start in (0..stored.len()).step_by(BLOCK_ITEMS) {
            block::fill(block, start..stored.len(), &mut items, self.options.seed);
            if mode == AddMode::IfAbsent {
                self.find_all(block, stored);
                block::drop_done(block, stored);
                stored[start..].iter_mut().take(BLOCK_ITEMS).for_each(|stored| *stored = false);
            }
            self.add_all(block, mode, stored, &mut refusals, observer);
        }
        refusals
    }

    /// Removes one copy of each item, and sets `removed[i]` to whether item `i` had one.
    pub(super) fn remove_batch<'a>(
        &mut self,
        mut items: impl Iterator<Item = &'a [u8]>,
        may_compact: bool,
        removed: &mut [bool],
        observer: &mut impl CuckooObserver,
    ) {
        let block = &mut Block::new();
        for start in (0..removed.len()).step_by(BLOCK_ITEMS) {
            block::fill(block, start..removed.len(), &mut items, self.options.seed);
            for table in self.tables.iter_mut().rev() {
                block::remove_all(table, block, removed, observer);
                if table.index > 0 {
                    block::drop_done(block, removed);
                }
            }
        }
        let count = removed.iter().filter(|&&removed| removed).count() as u64;
        if count > 0 {
            self.set_deletes(self.deletes.saturating_add(count), observer);
        }
        if count > 0 && may_compact {
            // Without memory for an overflow entry, compaction waits for a later delete.
            let _ = self.shrink(SHRINK_AT_PERCENT, count * COMPACTION_WORK_PER_DELETE, observer);
        }
    }

    /// Does some of a full compaction, and returns whether more is left.
    pub(super) fn compact_step(
        &mut self,
        work: u64,
        observer: &mut impl CuckooObserver,
    ) -> Result<bool, Error> {
        let has_more = self.shrink(100, work, observer)?;
        if !has_more && self.deletes > 0 {
            self.set_deletes(0, observer);
        }
        Ok(has_more)
    }

    /// Starts to load the lines that any command on the item will touch first.
    pub(super) fn prefetch(&self, item: &[u8]) {
        self.newest().prefetch(self.hash(item));
    }

    pub(super) fn apply(
        &mut self,
        record: CuckooRecord<'_>,
        account: &mut impl MemoryAccount,
    ) -> Result<(), ApplyError> {
        match record {
            CuckooRecord::Tables { count } => {
                require(count > 0)?;
                while self.tables.len() > count {
                    self.drop_newest(account);
                }
                while self.tables.len() < count {
                    let size = self.next_size().map_err(|_| ApplyError::Mismatch)?;
                    self.append(size, account)?;
                }
                Ok(())
            }
            CuckooRecord::Slots { writes } => self.apply_writes(writes),
            CuckooRecord::Bytes { table, offset, bytes } => {
                self.tables.get_mut(table).map_or(Ok(()), |table| table.apply_bytes(offset, bytes))
            }
            CuckooRecord::Overflow { table, entries } => {
                let Some(table) = self.tables.get_mut(table) else { return Ok(()) };
                entries.iter().try_for_each(|&entry| table.apply_overflow(entry, account))
            }
            CuckooRecord::Deletes { count } => {
                self.deletes = count;
                Ok(())
            }
            CuckooRecord::Items { .. } => Err(ApplyError::Mismatch),
        }
    }

    fn apply_writes(&mut self, writes: &[SlotWrite]) -> Result<(), ApplyError> {
        for writes in writes.chunks(BLOCK_ITEMS) {
            for write in writes {
                if let Some(table) = self.tables.get(write.table()) {
                    table.slots.reader().prefetch(write.slot() / BUCKET_SLOTS);
                }
            }
            for &write in writes {
                self.tables
                    .get_mut(write.table())
                    .map_or(Ok(()), |table| table.apply_write(write))?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn hash(&self, item: &[u8]) -> ItemHash {
        ItemHash::of(item, self.options.seed)
    }

    #[inline(always)]
    fn newest(&self) -> &Table {
        &self.tables[self.tables.len() - 1]
    }

    /// Sets `found[item]` for each probe of a block. A probe that one table has is dropped from the
    /// block before the next table is read.
    fn find_all(&self, block: &mut Block, found: &mut [bool]) {
        // The newest table is the largest, and so the likeliest to have a member.
        for table in self.tables.iter().rev() {
            block::find_all(table, block, found);
            if table.index > 0 {
                block::drop_done(block, found);
            }
        }
    }

    /// Adds the items of a block, in runs that each fit in one table. In the mode `IfAbsent`, the
    /// filter must have had none of them before the block.
    #[inline(always)]
    fn add_all(
        &mut self,
        mut probes: &mut [Probe],
        mode: AddMode,
        stored: &mut [bool],
        refusals: &mut Vec<Refusal>,
        observer: &mut impl CuckooObserver,
    ) {
        let checks_first = mode == AddMode::IfAbsent;
        let mut is_first_run = true;
        while !probes.is_empty() {
            let target = self.table_with_room().map(|index| &mut self.tables[index]);
            let room = target.as_ref().map_or(1, |table| table.room());
            let run;
            (run, probes) = probes.split_at_mut(room.min(probes.len() as u64) as usize);
            run.iter().for_each(|probe| stored[probe.item] = true);
            let deferred = match target {
                // An earlier run may have put the same item in another table.
                Some(table) if is_first_run || !checks_first => {
                    block::place_all(table, run, checks_first, observer)
                }
                _ => run.len(),
            };
            for &Probe { hash, item, .. } in &run[..deferred] {
                stored[item] = !(checks_first && self.check_one(hash))
                    && self
                        .add_one(hash, observer)
                        .map_err(|error| refusals.push(Refusal { item, error }))
                        .is_ok();
            }
            is_first_run = false;
        }
    }

    #[inline(always)]
    fn check_one(&self, hash: ItemHash) -> bool {
        self.tables.iter().rev().any(|table| table.contains(table.identity(hash)))
    }

    /// The oldest is preferred, so that the newest empties by itself as items come and go.
    #[inline(always)]
    fn table_with_room(&self) -> Option<usize> {
        self.tables.iter().position(|table| table.room() > 0)
    }

    #[inline(always)]
    fn add_one(&mut self, hash: ItemHash, observer: &mut impl CuckooObserver) -> Result<(), Error> {
        let Some(index) = self.table_with_room() else {
            return self.add_to_full(hash, observer);
        };
        let table = &mut self.tables[index];
        Ok(table.insert(table.identity(hash), observer)?)
    }

    #[cold]
    fn add_to_full(
        &mut self,
        hash: ItemHash,
        observer: &mut impl CuckooObserver,
    ) -> Result<(), Error> {
        // A further copy needs no room in the overflow map. A filter that cannot grow moves an item
        // there too, but not for a single match: false positives would then fill the map.
        let can_grow = self.options.expansion > 0;
        let takes_copy = |table: &&mut Table| {
            let identity = table.identity(hash);
            table.overflow.copies_of(identity) > 0
                || (!can_grow && table.count(identity) >= table.size.capacity.min(2))
        };
        if let Some(table) = self.tables.iter_mut().find(takes_copy) {
            return Ok(table.add_to_overflow(table.identity(hash), 1, observer)?);
        }
        self.append(self.next_size()?, observer)?;
        observer.cuckoo_changed(CuckooRecord::Tables { count: self.tables.len() });
        self.add_one(hash, observer)
    }

    pub(super) fn next_size(&self) -> Result<TableSize, Error> {
        self.newest().size.next(self.options, self.tables.len())
    }

    fn append(&mut self, size: TableSize, account: &mut impl MemoryAccount) -> Result<(), Error> {
        let table = Table::allocate(self.tables.len(), size, account)?;
        self.tables.reserve_exact(1);
        self.tables.push(table);
        Ok(())
    }

    fn drop_newest(&mut self, account: &mut impl MemoryAccount) {
        if let Some(table) = self.tables.pop() {
            self.tables.shrink_to_fit();
            account.free(table.memory(), table);
        }
    }

    /// Whether the entries that are left after `deletes` could fill the tables before the newest to
    /// at most `percent`.
    pub(super) fn can_shrink(&self, percent: u64, deletes: u64) -> bool {
        let entries = self.tables.iter().map(Table::entries).sum::<u64>().saturating_sub(deletes);
        self.tables.len() > 1
            && entries * 100 <= percent * (self.capacity() - self.newest().size.capacity)
    }

    /// Empties and drops the newest table for as long as [`Self::can_shrink`] holds. Returns whether
    /// `work` ran out first.
    fn shrink(
        &mut self,
        percent: u64,
        mut work: u64,
        observer: &mut impl CuckooObserver,
    ) -> Result<bool, OutOfMemory> {
        while self.can_shrink(percent, 0)
            && let [older @ .., newest] = &mut self.tables[..]
        {
            self.compaction.drain(newest, older, &mut work, observer)?;
            if newest.entries() > 0 {
                return Ok(true);
            }
            self.drop_newest(observer);
            observer.cuckoo_changed(CuckooRecord::Tables { count: self.tables.len() });
        }
        Ok(false)
    }

    fn set_deletes(&mut self, count: u64, observer: &mut impl CuckooObserver) {
        self.deletes = count;
        observer.cuckoo_changed(CuckooRecord::Deletes { count });
    }
}

impl fmt::Debug for CuckooFilter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("CuckooFilter")
            .field("error_rate", &self.error_rate())
            .field("len", &self.len())
            .field("capacity", &self.capacity())
            .finish_non_exhaustive()
    }
}
