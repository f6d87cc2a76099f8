//! Every change to one filter, and its stored form. docs/file-format.md describes the bytes.
//!
//! The log, snapshots and native dumps are all made of these. A step tests no bit and decides
//! nothing, so it may be applied to a filter that already has some or all of its effect. That is
//! what lets a snapshot copy a filter that is changing.

use super::spec::SubFilterSize;
use crate::filter::hash::ItemHash;

/// Names a sub-filter for as long as it exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubFilterId {
    /// When its generation was opened, or 0 if the filter has no window.
    pub generation: u64,
    /// Its place in its chain.
    pub index: usize,
}

impl SubFilterId {
    pub const FIRST: Self = Self::of(0);

    pub const fn of(index: usize) -> Self {
        Self { generation: 0, index }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FilterRecord<'a> {
    /// Opens a sub-filter, and with index 0 a generation.
    Grow {
        at: SubFilterId,
        size: SubFilterSize,
    },
    /// `count` is the sub-filter's count afterwards.
    Add {
        at: SubFilterId,
        count: u64,
        hashes: &'a [ItemHash],
    },
    Bits {
        at: SubFilterId,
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
