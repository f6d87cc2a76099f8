//! The parameters of a chain of native sub-filters, and the rate and size of each sub-filter.

use super::sizing::{NativeSize, share_of_rate};
use crate::filter::error::{Error, MAX_SUB_FILTERS};
use crate::filter::options::Options;

/// How many generations a time window has at most. They share its error rate equally.
pub const GENERATIONS: usize = 5;

/// A generation seldom grows, so its first sub-filter gets most of its rate.
const FIRST_SHARE_IN_WINDOW: f64 = 0.8;

/// The settings that all sub-filters of a chain share.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ChainParameters {
    pub error_rate: f64,
    /// 0 if the filter does not grow.
    pub expansion: u32,
    pub seed: u64,
    /// Whether the chain is one generation of a time window.
    pub in_window: bool,
}

impl ChainParameters {
    /// The parameters and the first sub-filter of a filter with these options.
    pub(super) fn resolve(options: Options) -> Result<(Self, NativeSize), Error> {
        let Options { error_rate, capacity, expansion, seed } = options.checked()?;
        let parameters = Self { error_rate, expansion, seed, in_window: false };
        let first_size =
            NativeSize::smallest(capacity, parameters.rate_of(0)).ok_or(Error::OutOfMemory)?;
        Ok((parameters, first_size))
    }

    /// Validates parameters that were read from a file or a dump.
    pub fn is_valid(self) -> bool {
        Options::new(self.error_rate, 1).expansion(self.expansion).checked().is_ok()
            && (self.expansion > 0 || !self.in_window)
    }

    /// The error rate that the sub-filter at `index` is sized for.
    pub fn rate_of(self, index: usize) -> f64 {
        let of_generation = self.error_rate / GENERATIONS as f64;
        match index {
            0 if self.in_window => of_generation * FIRST_SHARE_IN_WINDOW,
            _ if self.in_window => {
                of_generation * (1.0 - FIRST_SHARE_IN_WINDOW) * share_of_rate(index - 1)
            }
            _ if self.expansion == 0 => self.error_rate,
            _ => self.error_rate * share_of_rate(index),
        }
    }

    /// Returns the size of the sub-filter at `index`, given the size of the one before it.
    pub fn next_size(self, index: usize, last: NativeSize) -> Result<NativeSize, Error> {
        NativeSize::smallest(self.next_capacity(index, last)?, self.rate_of(index))
            .ok_or(Error::OutOfMemory)
    }

    /// The capacity of [`Self::next_size`].
    pub(super) fn next_capacity(self, index: usize, last: NativeSize) -> Result<u64, Error> {
        if self.expansion == 0 {
            return Err(Error::Full);
        }
        if index >= MAX_SUB_FILTERS {
            return Err(Error::TooManySubFilters);
        }
        // A generation's second sub-filter is small, so that slightly more adds than expected cost
        // only slightly more memory.
        let capacity = if self.in_window && index == 1 {
            Some(last.capacity.div_ceil(4))
        } else {
            last.capacity.checked_mul(self.expansion.into())
        };
        capacity.ok_or(Error::OutOfMemory)
    }
}
