//! What a filter tells whoever keeps it.

use super::record::FilterRecord;
use super::sub_filter_info::SubFilterId;
use crate::filter::hash::ItemHash;
use crate::memory::MemoryAccount;

/// Whoever pays for a filter's memory and wants to hear of its changes.
pub trait FilterObserver: MemoryAccount {
    /// Any change but an add.
    fn changed(&mut self, _record: FilterRecord<'_>) {}
    /// Those of `hashes` that are `new` went into a sub-filter, which now holds `count`.
    fn added(&mut self, _id: SubFilterId, _count: u64, _hashes: &[ItemHash], _new: &[bool]) {}
}

/// The host of a filter that stands alone.
impl FilterObserver for () {}
