//! The limits and the errors that all kinds of filter share.

use crate::memory::OutOfMemory;

/// A higher error rate is lowered to this one, as in RedisBloom. It would save little memory.
pub const MAX_ERROR_RATE: f64 = 0.25;

/// Below this, collisions of the 128-bit hash itself would break the rate of a large filter.
pub const MIN_ERROR_RATE: f64 = 1e-20;

/// Below this, the fingerprints of a long chain would not fit in 64 bits.
pub const MIN_CUCKOO_ERROR_RATE: f64 = 1e-15;

/// The largest integer that a reply can carry. Memory runs out long before.
pub const MAX_CAPACITY: u64 = i64::MAX as u64;

pub const MAX_EXPANSION: u32 = 32_768;

/// A check reads every sub-filter, so this bounds the time that one item can take.
pub const MAX_SUB_FILTERS: usize = 4_096;

/// Why a filter could not be made, or could not take an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The error rate is below 1e-20, or not below 1.
    #[error("error rate must be at least {MIN_ERROR_RATE:e} and less than 1")]
    ErrorRate,
    /// The capacity is 0 or above `i64::MAX`.
    #[error("capacity must be in the range [1, {MAX_CAPACITY}]")]
    Capacity,
    /// The expansion factor is above 32,768.
    #[error("expansion must be in the range [0, {MAX_EXPANSION}]")]
    Expansion,
    /// A non-scaling filter holds as many items as its capacity.
    #[error("non scaling filter is full")]
    Full,
    /// The filter has 4,096 sub-filters, all full.
    #[error("the filter has reached the limit of {MAX_SUB_FILTERS} sub-filters")]
    TooManySubFilters,
    /// There is no memory for a new sub-filter.
    #[error("not enough memory")]
    OutOfMemory,
    /// An imported filter's own rules allow no further sub-filter.
    #[error("problem inserting into filter")]
    CannotGrow,
    /// The error rate of a cuckoo filter is below 1e-15, or not below 1.
    #[error("error rate must be at least {MIN_CUCKOO_ERROR_RATE:e} and less than 1")]
    CuckooErrorRate,
}

impl From<OutOfMemory> for Error {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

/// Why a record could not be applied to a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApplyError {
    #[error("a record does not fit its filter")]
    Mismatch,
    #[error("the system refuses the memory for a filter")]
    OutOfMemory,
}

/// Once its size is known, creating a filter or a sub-filter can only fail for lack of memory.
impl From<Error> for ApplyError {
    fn from(_: Error) -> Self {
        Self::OutOfMemory
    }
}

/// Fails unless a record meets `condition`.
pub fn require(condition: bool) -> Result<(), ApplyError> {
    if condition { Ok(()) } else { Err(ApplyError::Mismatch) }
}
