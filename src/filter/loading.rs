//! A filter whose bits are still arriving in chunks. It would deny its members, so it answers nothing.

use std::collections::BTreeMap;

use super::any::BloomFilter;
use super::observer::FilterObserver;

/// An entry of the map of stretches, with its share of half-empty nodes.
const STRETCH_COST: u64 = 48;
/// The struct, and the map's first node.
pub const OVERHEAD: u64 = size_of::<Loading>() as u64 + 192;

/// Where a native dump comes from. RedisBloom's format does not say, and has zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DumpOrigin {
    /// Stands for one filter with one set of sub-filters.
    pub filter: u64,
    /// How many dumps the server had begun. A chunk that is older than its header may lack members.
    pub dump: u64,
}

pub struct Loading {
    pub filter: BloomFilter,
    pub origin: DumpOrigin,
    /// The start and end of each stretch that has arrived. None touches another.
    pub(super) arrived: BTreeMap<u64, u64>,
    pub(super) total: u64,
    pub(super) missing: u64,
}

impl Loading {
    pub(super) fn new(filter: BloomFilter, origin: DumpOrigin) -> Self {
        let total = filter.sub_filters().iter().map(|sub_filter| sub_filter.size.bytes()).sum();
        Self { filter, origin, arrived: BTreeMap::new(), total, missing: total }
    }

    /// What is charged beside the filter itself.
    pub(super) fn overhead(&self) -> u64 {
        OVERHEAD + STRETCH_COST * self.arrived.len().saturating_sub(1) as u64
    }

    /// Tells whether there was memory for it. The first stretch, and any that touches another,
    /// needs none.
    pub(super) fn note(
        &mut self,
        mut start: u64,
        mut end: u64,
        observer: &mut impl FilterObserver,
    ) -> bool {
        let touching = |arrived: &BTreeMap<u64, u64>, start, end| {
            let last = arrived.range(..=end).next_back();
            last.map(|(&from, &to)| (from, to)).filter(|&(_, to)| to >= start)
        };
        let before = self.arrived.len() as u64;
        let stands_alone = touching(&self.arrived, start, end).is_none();
        if stands_alone && before > 0 && !observer.reserve(STRETCH_COST) {
            return false;
        }
        while let Some((from, to)) = touching(&self.arrived, start, end) {
            self.arrived.remove(&from);
            self.missing += to - from;
            (start, end) = (start.min(from), end.max(to));
        }
        self.arrived.insert(start, end);
        self.missing -= end - start;
        observer.release(STRETCH_COST * before.saturating_sub(self.arrived.len() as u64));
        true
    }
}
