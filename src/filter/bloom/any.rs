//! A Bloom filter of any layout, as the server keeps it. Dispatch on the layout happens once for
//! each batch, not for each item.

use std::ops::Range;

use super::batch::{BatchBuffers, GrowthFailure};
use super::chain::Filter;
use super::classic::{ClassicFilter, Funnel};
use super::compact::{CompactFilter, Declined};
use super::observer::FilterObserver;
use super::prefetcher::AddPrefetcher;
use super::record::FilterRecord;
use super::sparse::SparseEntry;
use super::spec::FilterSpec;
use super::sub_filter_info::{SubFilterId, SubFilterInfo, SubFilterList, SubFilterSize};
use super::summary::FilterSummary;
use super::window::WindowFilter;
use crate::filter::error::{ApplyError, Error};
use crate::filter::hash::ItemHash;
use crate::memory::{MemoryAccount, Storage, prefetch, prefetch_all};

/// A client's new filter that is charged this much starts dense, so that the system can refuse it
/// before it has any items.
const MIN_EAGER_BYTES: u64 = 64 << 20;

/// The larger variants are boxed, so that they do not make every filter larger.
pub enum BloomFilter {
    /// A native filter starts as this, and becomes `Native` when it must.
    Compact(CompactFilter),
    Native(Box<Filter>),
    Windowed(Box<WindowFilter>),
    Classic(Box<ClassicFilter>),
}

/// A Guava filter with a numeric funnel was given an item that is not such a number. No item of the
/// batch has been added or checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("each item must be a decimal number that fits this filter's funnel, a Java {}", .0.name())]
pub struct NotANumber(Funnel);

/// How a batch of adds ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddOutcome {
    /// Every item is now in the filter.
    Added,
    CannotGrow(GrowthFailure),
    InvalidItem(NotANumber),
}

impl BloomFilter {
    /// Creates an empty filter. The caller must charge for its [`memory`](Self::memory).
    pub fn new(spec: FilterSpec) -> Result<Self, Error> {
        Ok(match spec {
            FilterSpec::Native { parameters, first_size } => {
                match CompactFilter::new(parameters, first_size) {
                    Some(filter) => Self::Compact(filter),
                    None => Self::Native(
                        Filter::with_first_size(parameters, first_size, &mut ())?.into(),
                    ),
                }
            }
            FilterSpec::Windowed { parameters, first_size, window, capacity } => Self::Windowed(
                Box::new(WindowFilter::new(parameters, first_size, window, capacity)),
            ),
            FilterSpec::Classic { layout, first_size } => {
                Self::Classic(Box::new(ClassicFilter::new(layout, first_size)?))
            }
        })
    }

    pub fn spec(&self) -> FilterSpec {
        match self {
            Self::Compact(filter) => {
                FilterSpec::Native { parameters: filter.parameters(), first_size: filter.size() }
            }
            Self::Native(filter) => FilterSpec::Native {
                parameters: filter.parameters,
                first_size: filter.chain[0].size(),
            },
            Self::Windowed(filter) => {
                let WindowFilter { parameters, first_size, window, capacity, .. } = **filter;
                FilterSpec::Windowed { parameters, first_size, window, capacity }
            }
            Self::Classic(filter) => FilterSpec::Classic {
                layout: filter.layout,
                first_size: filter.sub_filters[0].size,
            },
        }
    }

    pub fn memory(&self) -> u64 {
        match self {
            Self::Compact(filter) => filter.charge(),
            Self::Native(filter) => filter.charge(),
            Self::Windowed(filter) => self.spec().overhead() + filter.charge(),
            Self::Classic(_) => {
                let sub_filters: u64 =
                    self.sub_filters().iter().map(|sub_filter| sub_filter.size.charge()).sum();
                self.spec().overhead() + sub_filters
            }
        }
    }

    /// Sets `found[i]` to whether item `i` may be in the filter. `now` is called only if the filter
    /// has a window.
    #[inline]
    pub fn check_batch<'a>(
        &self,
        items: impl Iterator<Item = &'a [u8]> + Clone,
        found: &mut [bool],
        now: impl FnOnce() -> u64,
        buffers: &mut BatchBuffers,
    ) -> Result<(), NotANumber> {
        match self {
            Self::Compact(filter) => {
                found
                    .iter_mut()
                    .zip(items)
                    .for_each(|(found, item)| *found = filter.contains(filter.hash(item)));
            }
            Self::Native(filter) => filter.check_batch(items, found, buffers),
            Self::Windowed(filter) => filter.check_batch(items, found, now(), buffers),
            Self::Classic(filter) => {
                filter.validate_items(items.clone()).map_err(NotANumber)?;
                filter.check_batch(items, found, buffers);
            }
        }
        Ok(())
    }

    /// Adds `items` in order, and sets `new[i]` to whether item `i` was absent.
    #[inline]
    pub fn add_batch<'a>(
        &mut self,
        items: impl Iterator<Item = &'a [u8]> + Clone,
        new: &mut [bool],
        now: impl FnOnce() -> u64,
        buffers: &mut BatchBuffers,
        observer: &mut impl FilterObserver,
    ) -> AddOutcome {
        let failure = match self {
            Self::Compact(_) => self.add_to_compact(items, new, buffers, observer),
            Self::Native(filter) => filter.add_batch(items, new, buffers, observer),
            Self::Windowed(filter) => filter.add_batch(items, new, now(), buffers, observer),
            Self::Classic(filter) => match filter.validate_items(items.clone()) {
                Ok(()) => filter.add_batch(items, new, buffers, observer),
                Err(funnel) => return AddOutcome::InvalidItem(NotANumber(funnel)),
            },
        };
        failure.map_or(AddOutcome::Added, AddOutcome::CannotGrow)
    }

    /// Prefetches what [`Self::prepare`] will read beyond the filter's own bytes.
    #[inline]
    pub fn prefetch_fields(&self) {
        match self {
            Self::Compact(_) => {}
            Self::Native(filter) => prefetch_all(&**filter),
            Self::Windowed(filter) => prefetch(&**filter),
            Self::Classic(filter) => prefetch_all(&**filter),
        }
    }

    /// Hashes an item that is about to be added or checked, and prefetches its bits. Returns `None`
    /// if the item can only be used in a batch.
    #[inline]
    pub fn prepare(&self, item: &[u8]) -> Option<ItemHash> {
        match self {
            Self::Compact(filter) => Some(filter.hash(item)).inspect(|&hash| filter.prefetch(hash)),
            Self::Native(filter) => Some(filter.hash(item)).inspect(|&hash| filter.prefetch(hash)),
            Self::Classic(filter) => filter.prepare(item),
            Self::Windowed(_) => None,
        }
    }

    pub fn add_prefetcher(&self) -> Option<AddPrefetcher> {
        if let Self::Native(filter) = self { AddPrefetcher::of(filter) } else { None }
    }

    /// Whether the item for which [`Self::prepare`] returned `hash` may be in the filter.
    #[inline]
    pub fn check_prepared(&self, hash: ItemHash) -> bool {
        match self {
            Self::Compact(filter) => filter.contains(hash),
            Self::Native(filter) => filter.check_one(hash),
            Self::Classic(filter) => filter.contains(hash),
            Self::Windowed(_) => unreachable!("a window prepares no item"),
        }
    }

    /// Adds the item for which [`Self::prepare`] returned `hash`, and returns whether it was absent.
    /// Returns `None`, with no item added, if a batch must do it or report the error.
    #[inline]
    pub fn add_prepared(
        &mut self,
        hash: ItemHash,
        observer: &mut impl FilterObserver,
    ) -> Option<bool> {
        match self {
            Self::Compact(filter) => filter.add(hash, observer).ok(),
            Self::Native(filter) => filter.add_one(hash, observer).ok(),
            Self::Classic(filter) => filter.add_one(hash, observer).ok(),
            Self::Windowed(_) => None,
        }
    }

    /// Allocates what a new filter should not have to ask the system for later: a window's first
    /// generation, or the bits of a large reserve.
    pub fn allocate_in_advance(&mut self, now: u64) -> Result<(), Error> {
        match self {
            Self::Windowed(filter) => filter.ensure_open(now, &mut ()),
            Self::Compact(filter) if filter.charge() >= MIN_EAGER_BYTES => self.make_dense(&mut ()),
            _ => Ok(()),
        }
    }

    /// From now on, charges the filter only for what it holds, while it is sparse.
    pub fn overcommit(&mut self) {
        if let Self::Compact(filter) = self {
            filter.overcommit();
        }
    }

    /// Leaves the sparse form, so that writing bits cannot fail for lack of memory.
    pub fn make_dense(&mut self, account: &mut impl MemoryAccount) -> Result<(), Error> {
        if let Self::Compact(filter) = self {
            match filter.make_dense(account) {
                Ok(()) => {}
                Err(Declined::Outgrown) => *self = Self::Native(filter.to_filter(account)?.into()),
                Err(Declined::Failed(error)) => return Err(error),
            }
        }
        Ok(())
    }

    /// The list that stands for all bits of the first and only sub-filter, if the filter is sparse.
    pub fn sparse_entries(&self) -> Option<&[SparseEntry]> {
        if let Self::Compact(filter) = self { filter.entries() } else { None }
    }

    /// Returns when the oldest generation expires, if the filter has a window and any generation.
    #[inline]
    pub fn window_deadline(&self) -> Option<u64> {
        if let Self::Windowed(filter) = self { filter.window_deadline() } else { None }
    }

    /// Frees the generations whose window has passed.
    pub fn expire_generations(&mut self, now: u64, observer: &mut impl FilterObserver) {
        if let Self::Windowed(filter) = self {
            filter.expire_generations(now, observer);
        }
    }

    /// Lists the sub-filters, oldest first, including those of expired generations that have not
    /// been freed yet.
    pub fn sub_filters(&self) -> SubFilterList {
        fn sub_filters_of(generation: u64, filter: &Filter) -> impl Iterator<Item = SubFilterInfo> {
            filter.chain.iter().enumerate().map(move |(index, sub_filter)| SubFilterInfo {
                id: SubFilterId { generation, index },
                size: SubFilterSize::Native(sub_filter.size()),
                count: sub_filter.count(),
            })
        }
        match self {
            Self::Compact(filter) => SubFilterList::from_slice(&[SubFilterInfo {
                id: SubFilterId::FIRST,
                size: SubFilterSize::Native(filter.size()),
                count: filter.count(),
            }]),
            Self::Native(filter) => sub_filters_of(0, filter).collect(),
            Self::Windowed(filter) => filter
                .generations
                .iter()
                .flat_map(|generation| sub_filters_of(generation.opened, &generation.filter))
                .collect(),
            Self::Classic(filter) => SubFilterList::from_iter(
                filter.sub_filters.iter().enumerate().map(|(index, sub_filter)| SubFilterInfo {
                    id: SubFilterId::of(index),
                    size: SubFilterSize::Classic(sub_filter.size),
                    count: sub_filter.count,
                }),
            ),
        }
    }

    /// Estimates how many lookups in sub-filters a batch of `items` needs at most.
    pub fn max_probes(&self, items: u64) -> u64 {
        let present = match self {
            Self::Compact(_) => 1,
            Self::Native(filter) => filter.chain.len(),
            Self::Windowed(filter) => {
                filter.generations.iter().map(|generation| generation.filter.chain.len()).sum()
            }
            Self::Classic(filter) => filter.sub_filters.len(),
        };
        // With any other expansion, a batch adds only a few sub-filters.
        let spec = self.spec();
        let added = if spec.expansion() == Some(1) {
            items / spec.first_size().capacity().max(1)
        } else {
            0
        };
        items.saturating_mul(present as u64 + added)
    }

    pub fn summary(&self, now: u64) -> FilterSummary {
        let mut sub_filters = self.sub_filters();
        let mut renewed = 0;
        if let Self::Windowed(filter) = self {
            sub_filters.retain(|sub_filter| filter.window.end_of(sub_filter.id.generation) > now);
            let counts = filter
                .live_generations(now)
                .iter()
                .map(|generation| generation.renewed.min(generation.filter.len()));
            renewed = counts.fold(0, u64::saturating_add);
        }
        FilterSummary { spec: self.spec(), sub_filters, renewed }
    }

    /// Visits the records that turn an empty filter of the same spec into this one, except for its
    /// bits.
    pub fn visit_metadata(&self, visit: &mut impl FnMut(FilterRecord<'static>)) {
        for SubFilterInfo { id, size, count } in self.sub_filters() {
            if id != SubFilterId::FIRST {
                visit(FilterRecord::Grow { id, size });
            }
            if count > 0 {
                visit(FilterRecord::Add { id, count, hashes: &[] });
            }
        }
        if let Self::Windowed(filter) = self {
            visit(FilterRecord::ExpireGenerations { until: filter.expired_until });
            for generation in filter.generations.iter().filter(|generation| generation.renewed > 0)
            {
                visit(FilterRecord::Renewed {
                    generation: generation.opened,
                    count: generation.renewed,
                });
            }
        }
    }

    /// Visits the parts of `range` in a sub-filter's bytes that are not all zero, each with its
    /// offset. Visits nothing if the sub-filter's generation has been dropped.
    pub fn visit_bits(
        &self,
        id: SubFilterId,
        range: Range<usize>,
        visit: impl FnMut(usize, &[u8]),
    ) {
        match (self, self.storage(id)) {
            (Self::Compact(filter), _) if id == SubFilterId::FIRST => {
                filter.visit_bits(range, visit)
            }
            (_, Some(storage)) => storage.visit_nonzero(range, visit),
            (_, None) => {}
        }
    }

    /// Appends a range of a sub-filter's bytes to `out`.
    pub fn copy_bytes(&self, id: SubFilterId, range: Range<usize>, out: &mut Vec<u8>) {
        let first = range.start;
        let start = out.len();
        out.resize(start + range.len(), 0);
        self.visit_bits(id, range, |offset, bytes| {
            out[start + offset - first..][..bytes.len()].copy_from_slice(bytes);
        });
    }

    /// Applies a record. Any memory that it allocates or frees goes through `account`.
    pub fn apply(
        &mut self,
        record: FilterRecord<'_>,
        buffers: &mut BatchBuffers,
        account: &mut impl MemoryAccount,
    ) -> Result<(), ApplyError> {
        match (&mut *self, record) {
            (Self::Windowed(filter), _) => filter.apply(record, buffers, account),
            (
                _,
                FilterRecord::Grow { id, .. }
                | FilterRecord::Add { id, .. }
                | FilterRecord::Bits { id, .. }
                | FilterRecord::SparseBits { id, .. },
            ) if id.generation != 0 => Err(ApplyError::Mismatch),
            (Self::Compact(filter), _) => {
                if filter.apply(record, account)? {
                    return Ok(());
                }
                *self = Self::Native(filter.to_filter(account)?.into());
                self.apply(record, buffers, account)
            }
            (Self::Native(filter), _) => filter.apply(record, buffers, account),
            (Self::Classic(filter), _) => filter.apply(record, buffers, account),
        }
    }

    /// Applies a record, and reports it to `observer`.
    pub fn apply_and_record(
        &mut self,
        record: FilterRecord<'_>,
        observer: &mut impl FilterObserver,
    ) -> Result<(), ApplyError> {
        self.apply(record, &mut BatchBuffers::default(), observer)?;
        observer.changed(record);
        Ok(())
    }

    /// Adds items for as long as the filter can stay compact, and the rest to the [`Filter`] that it
    /// becomes.
    #[inline]
    fn add_to_compact<'a>(
        &mut self,
        mut items: impl Iterator<Item = &'a [u8]>,
        new: &mut [bool],
        buffers: &mut BatchBuffers,
        observer: &mut impl FilterObserver,
    ) -> Option<GrowthFailure> {
        let Self::Compact(compact) = self else { unreachable!("the caller has matched it") };
        let (index, item, declined) = items.by_ref().enumerate().find_map(|(index, item)| {
            let outcome = compact.add(compact.hash(item), observer);
            outcome.map(|is_new| new[index] = is_new).err().map(|declined| (index, item, declined))
        })?;
        let (items, new) = (std::iter::once(item).chain(items), &mut new[index..]);
        let filter = match declined {
            Declined::Outgrown => compact.to_filter(observer),
            Declined::Failed(error) => Err(error),
        };
        match filter {
            Ok(mut filter) => {
                let failure = filter.add_batch(items, new, buffers, observer);
                *self = Self::Native(filter.into());
                failure.map(|failure| failure.after(index))
            }
            Err(error) => {
                new.iter_mut()
                    .zip(items)
                    .for_each(|(new, item)| *new = !compact.contains(compact.hash(item)));
                Some(GrowthFailure { first_failed: index, error })
            }
        }
    }

    fn storage(&self, id: SubFilterId) -> Option<&Storage> {
        match self {
            Self::Compact(_) => None,
            Self::Native(filter) => Some(&filter.chain.get(id.index)?.storage),
            Self::Windowed(filter) => {
                let generation = filter
                    .generations
                    .iter()
                    .find(|generation| generation.opened == id.generation)?;
                Some(&generation.filter.chain.get(id.index)?.storage)
            }
            Self::Classic(filter) => Some(&filter.sub_filters.get(id.index)?.storage),
        }
    }
}
