//! When a filter will next need memory, and how much.

use std::ops::RangeInclusive;

use super::any::BloomFilter;
use super::chain::Filter;
use super::sizing::NativeSize;
use super::spec::FilterSpec;
use super::sub_filter_info::SubFilterSize;

/// A filter's next growth. It borrows nothing, so the slow search for the size can wait until the
/// filter is unlocked.
#[derive(Clone, Copy)]
pub struct FilterGrowth {
    /// How many more new items the filter takes before it.
    pub room: u64,
    /// How many it holds by then. In a window, only the generation that takes adds counts.
    pub capacity: u64,
    /// What an overcommitted filter is still to be charged for its first sub-filter.
    unpaid: u64,
    /// `None` if the growth is only that a sparse filter turns dense.
    chain: Option<ChainEnd>,
}

/// All that decides the size of a chain's next sub-filter.
#[derive(Clone, Copy)]
struct ChainEnd {
    spec: FilterSpec,
    length: usize,
    newest: SubFilterSize,
}

impl FilterGrowth {
    pub fn of(filter: &BloomFilter, now: u64) -> Self {
        let spec = filter.spec();
        let of_chain = |length, newest: SubFilterSize, count, capacity| Self {
            room: newest.capacity().saturating_sub(count),
            capacity,
            unpaid: 0,
            chain: Some(ChainEnd { spec, length, newest }),
        };
        let of_first = |count| of_chain(1, spec.first_size(), count, spec.first_size().capacity());
        let of_native = |filter: &Filter| {
            let newest = &filter.chain[filter.chain.len() - 1];
            let size = SubFilterSize::Native(newest.size());
            of_chain(filter.chain.len(), size, newest.count(), filter.capacity())
        };
        match filter {
            BloomFilter::Compact(filter) => {
                let count = filter.count();
                let when_full = of_first(count);
                match filter.until_dense() {
                    Some((room, unpaid)) if room < when_full.room => {
                        Self { room, capacity: count + room, unpaid, chain: None }
                    }
                    Some((_, unpaid)) => Self { unpaid, ..when_full },
                    None => when_full,
                }
            }
            BloomFilter::Native(filter) => of_native(filter),
            BloomFilter::Windowed(filter) => filter.open_chain(now).map_or(of_first(0), of_native),
            BloomFilter::Classic(filter) => {
                let chain = &filter.sub_filters;
                let capacities = chain.iter().map(|sub_filter| sub_filter.size.capacity);
                let capacity = capacities.fold(0, u64::saturating_add);
                let newest = &chain[chain.len() - 1];
                of_chain(chain.len(), SubFilterSize::Classic(newest.size), newest.count, capacity)
            }
        }
    }

    /// What the growth will be charged, or `None` if the filter cannot grow.
    pub fn charge(self) -> Option<u64> {
        let Some(ChainEnd { spec, length, newest }) = self.chain else { return Some(self.unpaid) };
        spec.next_size(length, newest).ok().map(|size| self.unpaid + size.charge())
    }

    /// Whether [`Self::charge`] is at most `free`. This seldom needs the search for a size, which
    /// would take half a minute for a million filters that all differ.
    pub fn fits(self, free: u64) -> Option<bool> {
        match self.charge_bounds() {
            Some(bounds) if *bounds.end() <= free => Some(true),
            Some(bounds) if *bounds.start() > free => Some(false),
            _ => self.charge().map(|charge| charge <= free),
        }
    }

    fn charge_bounds(self) -> Option<RangeInclusive<u64>> {
        let ChainEnd {
            spec: FilterSpec::Native { parameters, .. } | FilterSpec::Windowed { parameters, .. },
            length,
            newest: SubFilterSize::Native(newest),
        } = self.chain?
        else {
            return None;
        };
        let capacity = parameters.next_capacity(length, newest).ok()?;
        let (least, most) = NativeSize::bounds(capacity, parameters.rate_of(length))?.into_inner();
        let charge = |size| self.unpaid + SubFilterSize::Native(size).charge();
        Some(charge(least)..=charge(most))
    }
}
