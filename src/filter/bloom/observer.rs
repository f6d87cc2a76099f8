//! How a filter reports its changes to its owner, which logs them.

use super::record::FilterRecord;
use super::sub_filter_info::SubFilterId;
use crate::filter::hash::ItemHash;
use crate::memory::MemoryAccount;

/// Grants a filter's memory, and is told of each change after it is made.
pub trait FilterObserver: MemoryAccount {
    /// Reports a change as a record. The items of a batch go to [`added`](Self::added) instead.
    fn changed(&mut self, _record: FilterRecord<'_>) {}
    /// Reports that each of `hashes` whose flag in `new` is set went into a sub-filter, which now
    /// holds `count` items.
    fn added(&mut self, _id: SubFilterId, _count: u64, _hashes: &[ItemHash], _new: &[bool]) {}
}

/// Ignores all changes, for a filter outside the server or one that is not in the keyspace yet.
impl FilterObserver for () {}
