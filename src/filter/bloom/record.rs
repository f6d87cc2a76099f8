//! The changes that a filter reports, and can replay. `value::record` encodes them.
//!
//! Applying a record does not depend on the filter's bits, so it may be applied to a filter that
//! already has some or all of its effect. That lets a snapshot copy a filter that is changing.

use super::sparse::SparseEntry;
use super::sub_filter_info::{SubFilterId, SubFilterSize};
use crate::filter::error::{ApplyError, require};
use crate::filter::hash::ItemHash;
use crate::memory::Storage;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FilterRecord<'a> {
    /// Appends a sub-filter, unless it exists. In a window, index 0 opens a new generation.
    Grow { id: SubFilterId, size: SubFilterSize },
    /// Sets the bits of `hashes`, and raises the sub-filter's count to `count`.
    Add { id: SubFilterId, count: u64, hashes: &'a [ItemHash] },
    /// Overwrites the sub-filter's bytes from `offset` on.
    Bits { id: SubFilterId, offset: u64, bytes: &'a [u8] },
    /// Sets the bits of these entries, in a native sub-filter.
    SparseBits { id: SubFilterId, entries: &'a [SparseEntry] },
    /// Drops the generations that were opened up to this time.
    ExpireGenerations { until: u64 },
    /// Raises the generation's count of renewed items, which a later generation also has, to
    /// `count`.
    Renewed { generation: u64, count: u64 },
}

impl FilterRecord<'_> {
    /// Returns this record if it carries neither items nor bits.
    pub fn into_metadata(self) -> Option<FilterRecord<'static>> {
        Some(match self {
            Self::Grow { id, size } => FilterRecord::Grow { id, size },
            Self::Add { id, count, hashes: [] } => FilterRecord::Add { id, count, hashes: &[] },
            Self::ExpireGenerations { until } => FilterRecord::ExpireGenerations { until },
            Self::Renewed { generation, count } => FilterRecord::Renewed { generation, count },
            Self::Add { .. } | Self::Bits { .. } | Self::SparseBits { .. } => return None,
        })
    }
}

/// Writes `bytes` at `offset`, unless they would end beyond the sub-filter's `length`.
pub fn write_within(
    storage: &mut Storage,
    length: u64,
    offset: u64,
    bytes: &[u8],
) -> Result<(), ApplyError> {
    require(offset.saturating_add(bytes.len() as u64) <= length)?;
    storage.write_bytes(offset as usize, bytes);
    Ok(())
}
