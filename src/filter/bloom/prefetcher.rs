//! Prefetching for a filter that is not locked.

use super::chain::Filter;
use super::sizing::NativeSize;
use super::sub_filter::{CACHED_LINES, SubFilter};
use crate::filter::hash::ItemHash;
use crate::memory::{LINE_BYTES, prefetch_one_of_many};

/// The lines of this many items fit in the second-level cache.
const MAX_ITEMS: usize = 2_048;

/// Where a filter's newest sub-filter lay when this was made. A prefetch of any address is harmless,
/// so it need not be there still.
#[derive(Clone, Copy)]
pub struct AddPrefetcher {
    seed: u64,
    size: NativeSize,
    address: usize,
}

impl AddPrefetcher {
    /// Returns `None` if the lines are likely to be cached anyway.
    pub(super) fn of(filter: &Filter) -> Option<Self> {
        let newest =
            filter.chain.last().filter(|newest| newest.size().region_lines > CACHED_LINES)?;
        let address = newest.storage.lines().as_ptr().addr();
        Some(Self { seed: filter.parameters.seed, size: newest.size(), address })
    }

    /// Prefetches the lines that adding these items will change.
    pub fn prefetch<'a>(self, items: impl Iterator<Item = &'a [u8]>) {
        for hash in items.take(MAX_ITEMS).map(|item| ItemHash::of(item, self.seed)) {
            for region in 0..self.size.regions {
                let line = SubFilter::line_of(self.size, region, hash.word(region));
                prefetch_one_of_many(std::ptr::without_provenance::<u8>(
                    self.address + line * LINE_BYTES,
                ));
            }
        }
    }
}
