//! What a caller asks of a new filter.

use super::error::{Error, MAX_CAPACITY, MAX_ERROR_RATE, MAX_EXPANSION, MIN_ERROR_RATE};

/// The settings of a new [`Filter`](super::Filter) or [`CuckooFilter`](super::CuckooFilter).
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

    /// Validates the options, and lowers the error rate to [`MAX_ERROR_RATE`] if it is higher.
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
