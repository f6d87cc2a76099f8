//! What a filter tells whoever keeps it.

use super::hash::ItemHash;
use super::record::{FilterRecord, SubFilterId};

/// Whoever pays for a filter's memory and wants to hear of its changes.
pub trait FilterObserver {
    /// Asks for memory before it is allocated.
    fn reserve(&mut self, _bytes: u64) -> bool {
        true
    }
    /// Returns what has been freed, or was reserved but could not be allocated.
    fn release(&mut self, _bytes: u64) {}
    /// Any change but an add.
    fn changed(&mut self, _step: FilterRecord<'_>) {}
    /// Those of `hashes` that are `new` went into a sub-filter, which now holds `count`.
    fn added(&mut self, _at: SubFilterId, _count: u64, _hashes: &[ItemHash], _new: &[bool]) {}
}

/// The host of a filter that stands alone.
impl FilterObserver for () {}
