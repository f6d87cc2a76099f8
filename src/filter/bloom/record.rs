//! The changes that a filter reports, and can apply again. `value::record` encodes them.
//!
//! A record tests no bit and decides nothing, so it may be applied to a filter that already has some
//! or all of its effect. That is what lets a snapshot copy a filter that is changing.

use super::sub_filter_info::{SubFilterId, SubFilterSize};
use crate::filter::error::Error;
use crate::filter::hash::ItemHash;
use crate::memory::Storage;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FilterRecord<'a> {
    /// Opens a sub-filter, and with index 0 a generation.
    Grow {
        id: SubFilterId,
        size: SubFilterSize,
    },
    /// `count` is the sub-filter's count afterwards.
    Add {
        id: SubFilterId,
        count: u64,
        hashes: &'a [ItemHash],
    },
    Bits {
        id: SubFilterId,
        offset: u64,
        bytes: &'a [u8],
    },
    /// Drops the generations that were opened up to this time.
    ExpireGenerations {
        until: u64,
    },
    /// How many of a generation's items are counted in a later one by now.
    Renewed {
        generation: u64,
        count: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApplyError {
    #[error("a record does not fit its filter")]
    Mismatch,
    #[error("the system refuses the memory for a filter")]
    OutOfMemory,
}

/// Making a filter or a sub-filter of a given size can fail in no other way.
impl From<Error> for ApplyError {
    fn from(_: Error) -> Self {
        Self::OutOfMemory
    }
}

pub fn require(condition: bool) -> Result<(), ApplyError> {
    if condition { Ok(()) } else { Err(ApplyError::Mismatch) }
}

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
