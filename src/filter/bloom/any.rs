//! A Bloom filter of any layout, as the server keeps it. Dispatch on the layout happens once for
//! each batch, not for each item.

use std::ops::Range;

use super::batch::{BatchBuffers, GrowthFailure};
use super::chain::Filter;
use super::classic::{ClassicFilter, Funnel};
use super::observer::FilterObserver;
use super::record::FilterRecord;
use super::spec::FilterSpec;
use super::sub_filter_info::{SubFilterId, SubFilterInfo, SubFilterList, SubFilterSize};
use super::summary::FilterSummary;
use super::window::WindowFilter;
use crate::filter::error::{ApplyError, Error};
use crate::memory::{MemoryAccount, Storage};

/// The rarer variants are boxed, so that they do not make every filter larger.
pub enum BloomFilter {
    Native(Filter),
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
                Self::Native(Filter::with_first_size(parameters, first_size, &mut ())?)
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
            Self::Native(filter) => filter.add_batch(items, new, buffers, observer),
            Self::Windowed(filter) => filter.add_batch(items, new, now(), buffers, observer),
            Self::Classic(filter) => match filter.validate_items(items.clone()) {
                Ok(()) => filter.add_batch(items, new, buffers, observer),
                Err(funnel) => return AddOutcome::InvalidItem(NotANumber(funnel)),
            },
        };
        failure.map_or(AddOutcome::Added, AddOutcome::CannotGrow)
    }

    /// Prefetches the cache lines of an item that is about to be added or checked.
    #[inline]
    pub fn prefetch(&self, item: &[u8]) {
        if let Self::Native(filter) = self {
            filter.prefetch(item);
        }
    }

    /// Allocates the first generation, if the filter has a window.
    pub fn open_window(&mut self, now: u64) -> Result<(), Error> {
        if let Self::Windowed(filter) = self { filter.ensure_open(now, &mut ()) } else { Ok(()) }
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
        if let Some(storage) = self.storage(id) {
            storage.visit_nonzero(range, visit);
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
        match (self, record) {
            (Self::Windowed(filter), _) => filter.apply(record, buffers, account),
            (
                _,
                FilterRecord::Grow { id, .. }
                | FilterRecord::Add { id, .. }
                | FilterRecord::Bits { id, .. },
            ) if id.generation != 0 => Err(ApplyError::Mismatch),
            (Self::Native(filter), _) => filter.apply(record, buffers, account),
            (Self::Classic(filter), _) => filter.apply(record, account),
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

    /// Returns an unusable filter that allocates nothing, to leave behind when a filter is moved
    /// out of a `&mut`.
    pub fn placeholder() -> Self {
        Self::Native(Filter { parameters: Default::default(), chain: Default::default() })
    }

    fn storage(&self, id: SubFilterId) -> Option<&Storage> {
        match self {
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
