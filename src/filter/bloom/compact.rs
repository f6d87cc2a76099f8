//! A native filter that has not grown and holds little, in as few bytes as possible.
//!
//! With a filter for each user, most filters are of this kind. It starts in the sparse form, and
//! turns dense when its list gets long. It gives the answers of a [`Filter`], and becomes one when
//! it outgrows both forms.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Zeroable;

use super::chain::Filter;
use super::kernel::{Kernel, Portable};
use super::observer::FilterObserver;
use super::parameters::ChainParameters;
use super::record::FilterRecord;
use super::sizing::NativeSize;
use super::sparse::{self, SparseEntry};
use super::sub_filter::SubFilter;
use super::sub_filter_info::{SubFilterId, SubFilterSize};
use crate::filter::error::{ApplyError, Error, require};
use crate::filter::hash::ItemHash;
use crate::memory::{LINE_BYTES, Line, MemoryAccount, SMALL_PAGE_BYTES, allocated_bytes, prefetch};

/// An insertion moves half of the list, so a longer one would slow adds down.
const MAX_SPARSE_ENTRIES: usize = 2_048;
/// Beside more bits than these, a [`Filter`]'s own fields are negligible.
const MAX_DENSE_BYTES: u64 = SMALL_PAGE_BYTES as u64;
/// How many recent shapes each thread offers to new filters.
const SHARED_SHAPES: usize = 16;

/// What filters that were created alike have in common.
#[derive(PartialEq)]
struct Shape {
    parameters: ChainParameters,
    size: NativeSize,
}

impl Shape {
    fn shared(self) -> Arc<Self> {
        thread_local!(static RECENT: RefCell<Vec<Arc<Shape>>> = const { RefCell::new(Vec::new()) });
        RECENT.with_borrow_mut(|recent| {
            recent.iter().find(|shape| ***shape == self).cloned().unwrap_or_else(|| {
                recent.truncate(SHARED_SHAPES - 1);
                recent.insert(0, Arc::new(self));
                recent[0].clone()
            })
        })
    }

    /// The entries for the bits of an item, one for each region.
    #[inline(always)]
    fn entries_of(&self, hash: ItemHash) -> impl Iterator<Item = SparseEntry> + use<> {
        let size = self.size;
        (0..size.regions).map(move |region| {
            let word = hash.word(region);
            SparseEntry::new(SubFilter::line_of(size, region, word), word)
        })
    }
}

/// `count` is the number of adds that set a bit. It is in each variant because it fits beside the
/// tag there.
enum Bits {
    /// The list is the first `length` of `slots`. An overcommitted filter is charged only for
    /// `slots`, and not for its dense form.
    Sparse {
        count: u32,
        length: u16,
        is_overcommitted: bool,
        slots: Box<[SparseEntry]>,
    },
    Dense {
        count: u32,
        lines: Box<[Line]>,
    },
}

pub struct CompactFilter {
    shape: Arc<Shape>,
    bits: Bits,
}

/// Why a compact filter has not made a change.
pub enum Declined {
    /// The change needs a [`Filter`].
    Outgrown,
    Failed(Error),
}

impl CompactFilter {
    /// Returns `None` if the capacity is too large.
    pub(super) fn new(parameters: ChainParameters, size: NativeSize) -> Option<Self> {
        let bits = Bits::Sparse { count: 0, length: 0, is_overcommitted: false, slots: [].into() };
        can_be_compact(size).then(|| Self { shape: Shape { parameters, size }.shared(), bits })
    }

    pub(super) fn parameters(&self) -> ChainParameters {
        self.shape.parameters
    }

    pub(super) fn size(&self) -> NativeSize {
        self.shape.size
    }

    pub(super) fn count(&self) -> u64 {
        let (Bits::Sparse { count, .. } | Bits::Dense { count, .. }) = self.bits;
        count.into()
    }

    /// The list, if the filter is sparse.
    pub(super) fn entries(&self) -> Option<&[SparseEntry]> {
        match &self.bits {
            Bits::Sparse { length, slots, .. } => Some(&slots[..usize::from(*length)]),
            Bits::Dense { .. } => None,
        }
    }

    /// What a server's budget is charged.
    pub(super) fn charge(&self) -> u64 {
        match &self.bits {
            Bits::Sparse { is_overcommitted: true, slots, .. } => charge_for_slots(slots.len()),
            _ => self.full_charge(),
        }
    }

    /// For an overcommitted sparse filter: after how many more items it turns dense, and what it is
    /// then charged in addition.
    pub(super) fn until_dense(&self) -> Option<(u64, u64)> {
        let Bits::Sparse { is_overcommitted: true, length, .. } = self.bits else { return None };
        let size = self.shape.size;
        let room = (max_entries(size) - usize::from(length)) as u64 / u64::from(size.regions);
        Some((room, self.full_charge() - self.charge()))
    }

    /// From now on, charges a sparse filter only for what it holds.
    pub(super) fn overcommit(&mut self) {
        if let Bits::Sparse { is_overcommitted, .. } = &mut self.bits {
            *is_overcommitted = true;
        }
    }

    #[inline(always)]
    pub(super) fn hash(&self, item: &[u8]) -> ItemHash {
        ItemHash::of(item, self.shape.parameters.seed)
    }

    #[inline]
    pub(super) fn prefetch(&self, hash: ItemHash) {
        match &self.bits {
            Bits::Sparse { slots, length, .. } => {
                prefetch(slots.as_ptr());
                prefetch(slots.as_ptr().wrapping_add(usize::from(*length) / 2));
            }
            Bits::Dense { lines, .. } => {
                let entries = self.shape.entries_of(hash);
                entries.for_each(|entry| prefetch(lines.as_ptr().wrapping_add(entry.line())));
            }
        }
    }

    #[inline]
    pub(super) fn contains(&self, hash: ItemHash) -> bool {
        let mut wanted = self.shape.entries_of(hash);
        match &self.bits {
            Bits::Sparse { length, slots, .. } => {
                wanted.all(|entry| sparse::contains(&slots[..usize::from(*length)], entry))
            }
            Bits::Dense { lines, .. } => {
                wanted.all(|entry| Portable.contains(&lines[entry.line()], entry.word()))
            }
        }
    }

    /// Returns whether the item was absent.
    #[inline]
    pub(super) fn add(
        &mut self,
        hash: ItemHash,
        observer: &mut impl FilterObserver,
    ) -> Result<bool, Declined> {
        if self.contains(hash) {
            return Ok(false);
        }
        if self.count() >= self.shape.size.capacity {
            let may_grow = self.shape.parameters.expansion > 0;
            return Err(if may_grow { Declined::Outgrown } else { Declined::Failed(Error::Full) });
        }
        self.make_room(self.shape.size.regions as usize, observer)?;
        self.shape.entries_of(hash).for_each(|entry| self.set(entry));
        self.raise_count(self.count() + 1);
        observer.added(SubFilterId::FIRST, self.count(), &[hash], &[true]);
        Ok(true)
    }

    /// Returns false if the record needs a [`Filter`]. It may then have been applied in part.
    pub(super) fn apply(
        &mut self,
        record: FilterRecord<'_>,
        account: &mut impl MemoryAccount,
    ) -> Result<bool, ApplyError> {
        let size = self.shape.size;
        let outcome = match record {
            FilterRecord::Add { id: SubFilterId::FIRST, count, hashes } => {
                require(count <= size.capacity)?;
                self.raise_count(count);
                hashes
                    .iter()
                    .try_for_each(|&hash| self.set_all(self.shape.entries_of(hash), account))
            }
            FilterRecord::SparseBits { id: SubFilterId::FIRST, entries } => {
                require(entries.iter().all(|entry| (entry.line() as u64) < size.lines()))?;
                let room = self.make_room(entries.len(), account);
                room.and_then(|()| self.set_all(entries.iter().copied(), account))
            }
            FilterRecord::Bits { id: SubFilterId::FIRST, offset, bytes } => {
                require(offset.saturating_add(bytes.len() as u64) <= size.bytes())?;
                self.overwrite(offset as usize, bytes, account)
            }
            FilterRecord::Grow { .. } => Err(Declined::Outgrown),
            _ => return Err(ApplyError::Mismatch),
        };
        match outcome {
            Ok(()) => Ok(true),
            Err(Declined::Outgrown) => Ok(false),
            Err(Declined::Failed(error)) => Err(error.into()),
        }
    }

    /// Visits each run of pages in `range` that are not all zero, with its offset. A dump is made of
    /// these runs, so they are the same in every form.
    pub(super) fn visit_bits(&self, range: Range<usize>, mut visit: impl FnMut(usize, &[u8])) {
        match &self.bits {
            Bits::Sparse { length, slots, .. } => {
                sparse::visit_nonzero(&slots[..usize::from(*length)], range, visit)
            }
            Bits::Dense { lines, .. } => {
                let bytes = &bytemuck::cast_slice::<_, u8>(lines)[range.clone()];
                if bytes.iter().any(|&byte| byte != 0) {
                    visit(range.start, bytes);
                }
            }
        }
    }

    /// Turns the filter dense, if it can be.
    pub(super) fn make_dense(&mut self, account: &mut impl MemoryAccount) -> Result<(), Declined> {
        let Some(entries) = self.entries() else { return Ok(()) };
        if self.shape.size.bytes() > MAX_DENSE_BYTES {
            return Err(Declined::Outgrown);
        }
        self.charge_up_to(self.full_charge(), account).map_err(Declined::Failed)?;
        let mut lines = vec![Line::zeroed(); self.shape.size.lines() as usize].into_boxed_slice();
        entries.iter().for_each(|entry| _ = Portable.set(&mut lines[entry.line()], entry.word()));
        self.bits = Bits::Dense { count: self.count() as u32, lines };
        Ok(())
    }

    /// Returns a [`Filter`] with the same bits, and charges what that needs beyond this one.
    pub(super) fn to_filter(&self, account: &mut impl MemoryAccount) -> Result<Filter, Error> {
        let Shape { parameters, size } = *self.shape;
        self.charge_up_to(self.full_charge(), account)?;
        let mut filter = Filter::with_first_size(parameters, size, &mut ())
            .inspect_err(|_| account.release(self.full_charge() - self.charge()))?;
        let first = &mut filter.chain[0];
        first.count = self.count();
        match &self.bits {
            Bits::Sparse { length, slots, .. } => {
                slots[..usize::from(*length)]
                    .iter()
                    .for_each(|entry| first.set(entry.line(), entry.word()));
            }
            Bits::Dense { lines, .. } => first.storage.write_bytes(0, bytemuck::cast_slice(lines)),
        }
        Ok(filter)
    }

    fn full_charge(&self) -> u64 {
        SubFilterSize::Native(self.shape.size).charge()
    }

    fn charge_up_to(&self, total: u64, account: &mut impl MemoryAccount) -> Result<(), Error> {
        let more = total.saturating_sub(self.charge());
        if more == 0 || account.try_charge(more) { Ok(()) } else { Err(Error::OutOfMemory) }
    }

    #[inline]
    fn raise_count(&mut self, to: u64) {
        let (Bits::Sparse { count, .. } | Bits::Dense { count, .. }) = &mut self.bits;
        *count = (to as u32).max(*count);
    }

    /// Makes sure that [`Self::set`] can be called this many times.
    #[inline]
    fn make_room(&mut self, more: usize, account: &mut impl MemoryAccount) -> Result<(), Declined> {
        match &self.bits {
            Bits::Sparse { length, slots, .. } if usize::from(*length) + more > slots.len() => {
                self.enlarge(usize::from(*length) + more, account)
            }
            _ => Ok(()),
        }
    }

    fn enlarge(&mut self, needed: usize, account: &mut impl MemoryAccount) -> Result<(), Declined> {
        if needed > max_entries(self.shape.size) {
            return self.make_dense(account);
        }
        // The smallest block that is charged has two slots.
        let slot_count = needed.next_power_of_two().max(2);
        self.charge_up_to(charge_for_slots(slot_count), account).map_err(Declined::Failed)?;
        if let Bits::Sparse { slots, .. } = &mut self.bits {
            let mut larger = vec![SparseEntry::default(); slot_count].into_boxed_slice();
            larger[..slots.len()].copy_from_slice(slots);
            *slots = larger;
        }
        Ok(())
    }

    /// Sets an entry's bits. There must be room for it.
    #[inline]
    fn set(&mut self, entry: SparseEntry) {
        match &mut self.bits {
            Bits::Sparse { length, slots, .. } => {
                sparse::insert(slots, usize::from(*length), entry);
                *length += 1;
            }
            Bits::Dense { lines, .. } => _ = Portable.set(&mut lines[entry.line()], entry.word()),
        }
    }

    /// Sets the bits of entries that the filter may have already.
    fn set_all(
        &mut self,
        mut entries: impl Iterator<Item = SparseEntry>,
        account: &mut impl MemoryAccount,
    ) -> Result<(), Declined> {
        entries.try_for_each(|entry| {
            if !self.entries().is_some_and(|present| sparse::contains(present, entry)) {
                self.make_room(1, account)?;
                self.set(entry);
            }
            Ok(())
        })
    }

    /// Stays sparse if the bytes allow that.
    fn overwrite(
        &mut self,
        offset: usize,
        bytes: &[u8],
        account: &mut impl MemoryAccount,
    ) -> Result<(), Declined> {
        if let Some(old) = self.entries() {
            let lines = offset / LINE_BYTES..(offset + bytes.len()) / LINE_BYTES;
            let replaced = sparse::range_of(old, lines);
            let room = max_entries(self.shape.size) - (old.len() - replaced.len());
            if let Some(new) = sparse::from_bytes(offset, bytes, room) {
                self.make_room(new.len().saturating_sub(replaced.len()), account)?;
                if let Bits::Sparse { length, slots, .. } = &mut self.bits {
                    let end = replaced.start + new.len();
                    slots.copy_within(replaced.end..usize::from(*length), end);
                    slots[replaced.start..end].copy_from_slice(&new);
                    *length = *length - replaced.len() as u16 + new.len() as u16;
                }
                return Ok(());
            }
        }
        self.make_dense(account)?;
        if let Bits::Dense { lines, .. } = &mut self.bits {
            bytemuck::cast_slice_mut(lines)[offset..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(())
    }
}

fn charge_for_slots(count: usize) -> u64 {
    allocated_bytes((count * size_of::<SparseEntry>()) as u64)
}

/// Whether the count fits in its field.
pub fn can_be_compact(size: NativeSize) -> bool {
    size.capacity <= u32::MAX.into()
}

/// A list doubles up to about a quarter of the dense form. Outgrown lists leave gaps in the heap,
/// which must stay small because the budget cannot refuse a reserved filter its dense form.
fn max_entries(size: NativeSize) -> usize {
    let bytes = size.bytes() as usize;
    let max_bytes = (bytes / 4).max(LINE_BYTES.min(bytes / 2));
    (1 << (max_bytes / size_of::<SparseEntry>()).ilog2()).min(MAX_SPARSE_ENTRIES)
}

/// For each size of its list, how many items an overcommitted filter holds, and what it is charged.
pub fn sparse_charges(size: NativeSize) -> impl Iterator<Item = (u64, u64)> {
    let slot_counts = (1..=max_entries(size).ilog2()).map(|power| 1_usize << power);
    let step = move |slots| (slots as u64 / u64::from(size.regions), charge_for_slots(slots));
    slot_counts.map(step).filter(move |(items, _)| (1..=size.capacity).contains(items))
}
