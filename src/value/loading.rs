//! Which bytes of a value have arrived, while a `LOADCHUNK` command loads it chunk by chunk.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::memory::{MemoryAccount, OutOfMemory};

/// The memory of one entry in the map of ranges, with its share of half-empty nodes.
const RANGE_COST: u64 = 48;

/// Identifies the stored value that a dump reads.
#[derive(Clone, Copy)]
pub struct DumpSource {
    /// Random, and different for a value that replaces this one under the same key.
    pub value_id: u64,
    /// How many dumps the server has begun.
    pub dumps_begun: u64,
}

/// Identifies the dump that a native chunk belongs to. RedisBloom's chunks carry no origin, and get
/// the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DumpOrigin {
    /// A fingerprint of one filter with one set of sub-filters.
    pub fingerprint: u64,
    /// How many dumps the server had begun when the data was read. A chunk that is older than its
    /// header may lack members. A cuckoo filter's chunks must also be read in order, so reading each
    /// of them raises this count too.
    pub dumps_begun: u64,
}

impl DumpOrigin {
    /// Marks a value that stands for a filter which could not be taken from Redis. No chunk will
    /// come for it.
    pub const UNAVAILABLE: Self = Self { fingerprint: u64::MAX, dumps_begun: u64::MAX };
}

/// The byte ranges that have arrived. Offsets count through all the sub-filters' bytes, as if they
/// were one array.
pub struct LoadProgress {
    pub origin: DumpOrigin,
    /// The start and end of each range that has arrived. Ranges that touch are merged.
    ranges: BTreeMap<u64, u64>,
    total: u64,
    missing: u64,
}

impl LoadProgress {
    pub fn new(origin: DumpOrigin, total: u64) -> Self {
        Self { origin, ranges: BTreeMap::new(), total, missing: total }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn missing(&self) -> u64 {
        self.missing
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.ranges.iter().map(|(&start, &end)| start..end)
    }

    /// What the ranges are charged. The first is part of a loading value's fixed overhead.
    pub fn memory(&self) -> u64 {
        RANGE_COST * self.ranges.len().saturating_sub(1) as u64
    }

    /// Marks `range` as arrived. The first range, and any that touches another, needs no memory and
    /// always succeeds.
    pub fn add_range(
        &mut self,
        mut range: Range<u64>,
        account: &mut impl MemoryAccount,
    ) -> Result<(), OutOfMemory> {
        let count_before = self.ranges.len() as u64;
        if count_before > 0
            && self.last_touching(&range).is_none()
            && !account.try_charge(RANGE_COST)
        {
            return Err(OutOfMemory);
        }
        while let Some(other) = self.last_touching(&range) {
            self.ranges.remove(&other.start);
            self.missing += other.end - other.start;
            range = range.start.min(other.start)..range.end.max(other.end);
        }
        self.ranges.insert(range.start, range.end);
        self.missing -= range.end - range.start;
        account.release(RANGE_COST * count_before.saturating_sub(self.ranges.len() as u64));
        Ok(())
    }

    fn last_touching(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let (&start, &end) = self.ranges.range(..=range.end).next_back()?;
        (end >= range.start).then_some(start..end)
    }
}
