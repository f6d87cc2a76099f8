//! What a caller asks of a filter, and the ways in which that can fail.

use super::chain::ChainParameters;
use super::sizing::NativeSize;

/// Above this a filter saves next to nothing. RedisBloom has the same cap.
pub const MAX_ERROR_RATE: f64 = 0.25;
/// Below this, collisions of the 128-bit hash itself would break the rate of a large filter.
pub const MIN_ERROR_RATE: f64 = 1e-20;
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
}

/// The settings of a new [`Filter`](super::Filter).
///
/// ```
/// use mayhold::filter::{Error, Filter, Options};
///
/// let mut pair = Filter::with_options(Options::new(0.0001, 2).non_scaling())?;
/// pair.insert("left")?;
/// pair.insert("right")?;
/// assert_eq!(pair.insert("third"), Err(Error::Full));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Options {
    pub(crate) error_rate: f64,
    pub(crate) capacity: u64,
    pub(crate) expansion: u32,
    pub(crate) seed: u64,
}

impl Options {
    /// Room for `capacity` items before the first growth, with false positives at no more than
    /// `error_rate`. A rate above 0.25 counts as 0.25.
    pub fn new(error_rate: f64, capacity: u64) -> Self {
        Self { error_rate, capacity, expansion: 2, seed: 0 }
    }

    /// Gives each sub-filter `factor` times the capacity of the last. The default is 2, and 0
    /// means [`non_scaling`](Self::non_scaling).
    pub fn expansion(self, factor: u32) -> Self {
        Self { expansion: factor, ..self }
    }

    /// Refuses items beyond the capacity instead of growing, for about a tenth less memory.
    pub fn non_scaling(self) -> Self {
        self.expansion(0)
    }

    /// Seeds the hash. Filters with different seeds have different false positives.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    pub(super) fn resolve(self) -> Result<(ChainParameters, NativeSize), Error> {
        let Self { error_rate, capacity, expansion, seed } = self.checked()?;
        let parameters = ChainParameters { error_rate, expansion, seed, in_window: false };
        let shape =
            NativeSize::smallest(capacity, parameters.rate_of(0)).ok_or(Error::OutOfMemory)?;
        Ok((parameters, shape))
    }

    pub(super) fn checked(self) -> Result<Self, Error> {
        if !(MIN_ERROR_RATE..1.0).contains(&self.error_rate) {
            Err(Error::ErrorRate)
        } else if !(1..=MAX_CAPACITY).contains(&self.capacity) {
            Err(Error::Capacity)
        } else if self.expansion > MAX_EXPANSION {
            Err(Error::Expansion)
        } else {
            Ok(Self { error_rate: self.error_rate.min(MAX_ERROR_RATE), ..self })
        }
    }
}
