//! When a filter of any kind will grow, and whether it can.

use crate::filter::bloom::FilterGrowth;
use crate::filter::cuckoo::CuckooGrowth;

/// What the server allows a filter that is about to grow.
#[derive(Clone, Copy)]
pub struct GrowthLimits {
    /// What `maxmemory` leaves.
    pub free: u64,
    /// The option `cf-max-expansions`.
    pub max_layers: usize,
}

/// How a filter's next growth would end, if it were due now.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum GrowthStatus {
    Fits,
    /// It needs more memory than is free.
    Blocked,
    /// The filter cannot grow.
    Never,
}

impl GrowthStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fits => "fits",
            Self::Blocked => "blocked",
            Self::Never => "never",
        }
    }
}

#[derive(Clone, Copy)]
pub enum Growth {
    Bloom(FilterGrowth),
    Cuckoo(CuckooGrowth),
}

impl Growth {
    /// How many more new items the filter takes before it must grow.
    pub fn room(self) -> u64 {
        match self {
            Self::Bloom(growth) => growth.room,
            Self::Cuckoo(growth) => growth.room,
        }
    }

    /// What the growth will be charged, or `None` if the filter cannot grow. This can be slow.
    pub fn charge(self) -> Option<u64> {
        match self {
            Self::Bloom(growth) => growth.charge(),
            Self::Cuckoo(growth) => growth.charge,
        }
    }

    pub fn status(self, free: u64) -> GrowthStatus {
        let fits = match self {
            Self::Bloom(growth) => growth.fits(free),
            Self::Cuckoo(growth) => growth.charge.map(|charge| charge <= free),
        };
        match fits {
            Some(true) => GrowthStatus::Fits,
            Some(false) => GrowthStatus::Blocked,
            None => GrowthStatus::Never,
        }
    }

    /// Whether at most a tenth of the room is left. A filter that may run out much sooner counts
    /// from a quarter of its capacity, once it `has_refused` an add.
    pub fn is_near_full(self, has_refused: bool) -> bool {
        match self {
            Self::Bloom(growth) => growth.room <= growth.capacity / 10,
            Self::Cuckoo(growth) if growth.may_come_early && has_refused => {
                growth.capacity - growth.room >= growth.capacity / 4
            }
            Self::Cuckoo(growth) => growth.room <= growth.capacity / 10,
        }
    }
}
