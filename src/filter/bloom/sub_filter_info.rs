//! The description of a sub-filter of any layout: its id, its size and its count.

use smallvec::SmallVec;

use super::classic::ClassicSize;
use super::sizing::NativeSize;
use super::sub_filter::SUB_FILTER_OVERHEAD;
use crate::memory::{LINE_BYTES, allocated_bytes};

/// Names a sub-filter for as long as it exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubFilterId {
    /// When its generation was opened, or 0 if the filter has no window.
    pub generation: u64,
    /// Its index in its chain.
    pub index: usize,
}

impl SubFilterId {
    pub const FIRST: Self = Self::of(0);

    /// The id of the sub-filter at `index` in a filter without a window.
    pub const fn of(index: usize) -> Self {
        Self { generation: 0, index }
    }
}

/// A sub-filter's fixed dimensions, in any layout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SubFilterSize {
    Native(NativeSize),
    Classic(ClassicSize),
}

impl SubFilterSize {
    pub fn capacity(self) -> u64 {
        match self {
            Self::Native(size) => size.capacity,
            Self::Classic(size) => size.capacity,
        }
    }

    pub fn bytes(self) -> u64 {
        match self {
            Self::Native(size) => size.bytes(),
            Self::Classic(size) => size.bytes,
        }
    }

    /// The memory that the sub-filter is charged: [`Self::memory`], and what the allocator adds by
    /// rounding its size up.
    pub fn charge(self) -> u64 {
        let line_bytes = self.bytes().next_multiple_of(LINE_BYTES as u64);
        self.memory() + (allocated_bytes(line_bytes) - line_bytes)
    }

    /// The memory that the sub-filter asks for. The sizes of windows depend on it, so it must not
    /// vary with the allocator.
    pub fn memory(self) -> u64 {
        match self {
            Self::Native(size) => size.bytes() + SUB_FILTER_OVERHEAD,
            Self::Classic(size) => size.memory(),
        }
    }

    /// How many bits an item sets.
    pub fn probes(self) -> u32 {
        match self {
            Self::Native(size) => size.probes(),
            Self::Classic(size) => size.probes,
        }
    }

    /// Returns the false-positive rate once `items` items have been added.
    pub(super) fn error_rate(self, items: u64) -> f64 {
        match self {
            Self::Native(size) => size.error_rate(items),
            Self::Classic(size) => {
                let fill = -(-(items as f64) / self.bits_per_probe()).exp_m1();
                fill.powi(size.probes as i32)
            }
        }
    }

    /// Estimates how many distinct items were added, given that `ones` bits are set.
    pub fn estimate(self, ones: u64) -> Estimate {
        let per_probe = self.bits_per_probe();
        let probes = f64::from(self.probes());
        // With every bit set there is no upper bound, so half a bit is taken as clear.
        let fill = (ones as f64).min(per_probe * probes - 0.5) / (per_probe * probes);
        let load = -(-fill).ln_1p();
        Estimate {
            items: per_probe * load,
            standard_error: (per_probe / probes * (load.exp_m1() - load).max(0.0)).sqrt(),
        }
    }

    fn bits_per_probe(self) -> f64 {
        let bits = match self {
            Self::Native(size) => size.bytes() * 8,
            Self::Classic(size) => size.modulus(),
        };
        bits as f64 / f64::from(self.probes())
    }
}

/// How many distinct items a sub-filter holds, judged from the number of its set bits.
pub struct Estimate {
    pub items: f64,
    pub standard_error: f64,
}

/// A sub-filter without its bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SubFilterInfo {
    pub id: SubFilterId,
    pub size: SubFilterSize,
    pub count: u64,
}

pub type SubFilterList = SmallVec<[SubFilterInfo; 2]>;
