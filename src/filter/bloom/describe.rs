//! Looking into a filter of any kind: its sub-filters, its figures, and the steps that rebuild it.

use std::ops::Range;

use smallvec::SmallVec;

use super::any::BloomFilter;
use super::chain::Filter;
use super::record::{FilterRecord, SubFilterId};
use super::spec::{FilterSpec, SubFilterSize};
use crate::memory::{Storage, pages_of};

/// The most bytes in one step, and so under one hold of a filter's lock during a snapshot.
pub const PIECE_BYTES: usize = 256 << 10;

/// One sub-filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SubFilterInfo {
    pub at: SubFilterId,
    pub size: SubFilterSize,
    pub count: u64,
}

impl SubFilterInfo {
    pub fn pieces(self) -> impl Iterator<Item = Range<usize>> {
        pages_of(0..self.size.bytes() as usize, PIECE_BYTES)
    }
}

pub type SubFilterList = SmallVec<[SubFilterInfo; 2]>;

/// A filter's figures at one moment. They come from its counts, not from its bits.
pub struct FilterSummary {
    pub spec: FilterSpec,
    /// Without those whose window has passed.
    pub sub_filters: SubFilterList,
    renewed: u64,
}

impl FilterSummary {
    /// An item that was renewed counts once.
    pub fn items(&self) -> u64 {
        let counted =
            self.sub_filters.iter().map(|sub_filter| sub_filter.count).fold(0, u64::saturating_add);
        counted.saturating_sub(self.renewed)
    }

    pub fn capacity(&self) -> u64 {
        match self.spec {
            FilterSpec::Windowed { capacity, .. } => capacity,
            _ => self
                .sub_filters
                .iter()
                .map(|sub_filter| sub_filter.size.capacity())
                .fold(0, u64::saturating_add),
        }
    }

    pub fn size(&self) -> u64 {
        self.spec.size_of(self.sub_filters.iter().map(|sub_filter| sub_filter.size))
    }

    /// The chance that a stranger passes any of the sub-filters.
    pub fn expected_error_rate(&self) -> f64 {
        let rates =
            self.sub_filters.iter().map(|sub_filter| sub_filter.size.error_rate(sub_filter.count));
        rates.fold(0.0, |total, rate| total + rate.max(0.0) * (1.0 - total))
    }
}

impl BloomFilter {
    /// Oldest first.
    pub fn sub_filters(&self) -> SubFilterList {
        fn sub_filters_of(generation: u64, filter: &Filter) -> impl Iterator<Item = SubFilterInfo> {
            filter.chain.iter().enumerate().map(move |(index, sub_filter)| SubFilterInfo {
                at: SubFilterId { generation, index },
                size: SubFilterSize::Native(sub_filter.shape()),
                count: sub_filter.count(),
            })
        }
        match self {
            Self::Native(filter) => sub_filters_of(0, filter).collect(),
            Self::Windowed(filter) => filter
                .generations
                .iter()
                .flat_map(|one| sub_filters_of(one.opened, &one.filter))
                .collect(),
            Self::Classic(filter) => SubFilterList::from_iter(
                filter.sub_filters.iter().enumerate().map(|(index, sub_filter)| SubFilterInfo {
                    at: SubFilterId::of(index),
                    size: SubFilterSize::Classic(sub_filter.layer),
                    count: sub_filter.count,
                }),
            ),
        }
    }

    pub fn summary(&self, now: u64) -> FilterSummary {
        let (mut sub_filters, mut renewed) = (self.sub_filters(), 0);
        if let Self::Windowed(filter) = self {
            sub_filters.retain(|sub_filter| filter.window.end_of(sub_filter.at.generation) > now);
            let counts = filter.live(now).iter().map(|one| one.renewed.min(one.filter.len()));
            renewed = counts.fold(0, u64::saturating_add);
        }
        FilterSummary { spec: self.spec(), sub_filters, renewed }
    }

    /// Visits the steps that turn a new filter of this design into this one, but for its bits.
    pub fn visit_metadata(&self, visit: &mut impl FnMut(FilterRecord<'static>)) {
        for SubFilterInfo { at, size, count } in self.sub_filters() {
            if at != SubFilterId::FIRST {
                visit(FilterRecord::Grow { at, size });
            }
            if count > 0 {
                visit(FilterRecord::Add { at, count, hashes: &[] });
            }
        }
        if let Self::Windowed(filter) = self {
            visit(FilterRecord::ExpireGenerations { until: filter.expired_until });
            for one in filter.generations.iter().filter(|one| one.renewed > 0) {
                visit(FilterRecord::Renewed { generation: one.opened, count: one.renewed });
            }
        }
    }

    /// Visits the stretches of a sub-filter's bytes that are not all zero, each with its offset.
    /// There are none if its generation has been dropped.
    pub fn visit_bits(
        &self,
        at: SubFilterId,
        range: Range<usize>,
        visit: impl FnMut(usize, &[u8]),
    ) {
        if let Some(storage) = self.storage(at) {
            storage.visit_nonzero(range, visit);
        }
    }

    /// Appends a range of a sub-filter's bytes to `out`.
    pub fn copy_bytes(&self, at: SubFilterId, range: Range<usize>, out: &mut Vec<u8>) {
        let (first, start) = (range.start, out.len());
        out.resize(start + range.len(), 0);
        self.visit_bits(at, range, |offset, bytes| {
            out[start + offset - first..][..bytes.len()].copy_from_slice(bytes);
        });
    }

    fn storage(&self, at: SubFilterId) -> Option<&Storage> {
        match self {
            Self::Native(filter) => Some(&filter.chain.get(at.index)?.storage),
            Self::Windowed(filter) => {
                let generation =
                    filter.generations.iter().find(|one| one.opened == at.generation)?;
                Some(&generation.filter.chain.get(at.index)?.storage)
            }
            Self::Classic(filter) => Some(&filter.sub_filters.get(at.index)?.storage),
        }
    }
}
