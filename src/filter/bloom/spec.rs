//! From a user's request for a filter to its spec: all that is fixed when the filter is created.

use super::classic::{CLASSIC_OVERHEAD, ClassicLayout, ClassicSize, Funnel};
use super::compact::{can_be_compact, sparse_charges};
use super::parameters::{ChainParameters, GENERATIONS};
use super::sizing::NativeSize;
use super::sub_filter_info::SubFilterSize;
use super::window::{self, Window};
use crate::filter::error::Error;
use crate::filter::options::Options;

/// What a user asks of a new filter.
#[derive(Clone, Copy, Debug)]
pub struct FilterRequest {
    pub options: Options,
    /// Kept separate from an expansion of 0, because RedisBloom's dumps show the difference.
    pub non_scaling: bool,
    pub as_redisbloom: bool,
    /// A filter with a window has the native layout, and must be able to grow.
    pub window: Option<Window>,
}

impl FilterRequest {
    pub fn spec(self) -> Result<FilterSpec, Error> {
        let Self { options, non_scaling, .. } = self;
        if let Some(window) = self.window {
            let (parameters, first_size) = Window::resolve(options)?;
            Ok(FilterSpec::Windowed { parameters, first_size, window, capacity: options.capacity })
        } else if self.as_redisbloom {
            let (layout, first_size) = ClassicLayout::redisbloom(options, non_scaling)?;
            Ok(FilterSpec::Classic { layout, first_size })
        } else {
            let options = if non_scaling { options.non_scaling() } else { options };
            ChainParameters::resolve(options)
                .map(|(parameters, first_size)| FilterSpec::Native { parameters, first_size })
        }
    }
}

/// A filter's parameters, and the size of its first sub-filter. In a window, that is the first
/// sub-filter of each generation, and `capacity` is the requested number of items in one window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FilterSpec {
    Native { parameters: ChainParameters, first_size: NativeSize },
    Windowed { parameters: ChainParameters, first_size: NativeSize, window: Window, capacity: u64 },
    Classic { layout: ClassicLayout, first_size: ClassicSize },
}

impl FilterSpec {
    pub fn first_size(self) -> SubFilterSize {
        match self {
            Self::Native { first_size, .. } | Self::Windowed { first_size, .. } => {
                SubFilterSize::Native(first_size)
            }
            Self::Classic { first_size, .. } => SubFilterSize::Classic(first_size),
        }
    }

    /// Returns the size of the sub-filter at `index`, given the size of the one before it.
    pub fn next_size(self, index: usize, last: SubFilterSize) -> Result<SubFilterSize, Error> {
        match (self, last) {
            (
                Self::Native { parameters, .. } | Self::Windowed { parameters, .. },
                SubFilterSize::Native(last),
            ) => parameters.next_size(index, last).map(SubFilterSize::Native),
            (Self::Classic { layout, .. }, SubFilterSize::Classic(last)) => {
                layout.next_size(index, last).map(SubFilterSize::Classic)
            }
            _ => Err(Error::CannotGrow),
        }
    }

    /// The size in bytes that `BF.INFO` reports. A classic filter's is counted as RedisBloom counts
    /// it.
    pub fn reported_size(self, sub_filters: impl Iterator<Item = SubFilterSize>) -> u64 {
        match self {
            Self::Classic { .. } => 32 + sub_filters.map(|size| 64 + size.bytes()).sum::<u64>(),
            _ => sub_filters.map(SubFilterSize::memory).sum(),
        }
    }

    pub fn layout_name(self) -> &'static str {
        match self {
            Self::Native { .. } | Self::Windowed { .. } => "native",
            Self::Classic { layout: ClassicLayout::RedisBloom { .. }, .. } => "redisbloom",
            Self::Classic { layout: ClassicLayout::Guava(_), .. } => "guava",
        }
    }

    /// The rate that was asked for.
    pub fn error_rate(self) -> f64 {
        match self {
            Self::Native { parameters, .. } | Self::Windowed { parameters, .. } => {
                parameters.error_rate
            }
            Self::Classic { layout, first_size } => first_size.error_rate / layout.first_share(),
        }
    }

    /// The rate that a sub-filter is sized for.
    pub fn rate_of(self, index: usize, size: SubFilterSize) -> f64 {
        match (self, size) {
            (_, SubFilterSize::Classic(size)) | (Self::Classic { first_size: size, .. }, _) => {
                size.error_rate
            }
            (Self::Native { parameters, .. } | Self::Windowed { parameters, .. }, _) => {
                parameters.rate_of(index)
            }
        }
    }

    /// Returns `None` if the filter does not grow.
    pub fn expansion(self) -> Option<u32> {
        match self {
            Self::Native { parameters, .. } | Self::Windowed { parameters, .. } => {
                Some(parameters.expansion).filter(|&factor| factor > 0)
            }
            Self::Classic { layout, .. } => layout.expansion(),
        }
    }

    pub fn hash_bits(self) -> u32 {
        match self {
            Self::Classic { layout, .. } => layout.hash_bits(),
            _ => 128,
        }
    }

    pub fn window(self) -> Option<Window> {
        if let Self::Windowed { window, .. } = self { Some(window) } else { None }
    }

    pub fn funnel(self) -> Option<Funnel> {
        if let Self::Classic { layout: ClassicLayout::Guava(funnel), .. } = self {
            Some(funnel)
        } else {
            None
        }
    }

    /// Validates a spec that was read from a file or a dump.
    pub fn is_valid(self) -> bool {
        match self {
            Self::Native { parameters, .. } => parameters.is_valid(),
            Self::Windowed { parameters, window, capacity, .. } => {
                parameters.is_valid() && window.seconds > 0 && capacity > 0
            }
            Self::Classic { layout, first_size } => layout.allows(0, first_size),
        }
    }

    /// Whether a new filter holds nothing, and so costs nothing if it is overcommitted.
    pub fn starts_sparse(self) -> bool {
        matches!(self, Self::Native { first_size, .. } if can_be_compact(first_size))
    }

    /// The steps in which an overcommitted filter's charge rises while it is sparse: up to how many
    /// items, and how many bytes.
    pub fn sparse_charges(self) -> Vec<(u64, u64)> {
        match self {
            Self::Native { first_size, .. } if self.starts_sparse() => {
                sparse_charges(first_size).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The memory that a filter is charged in addition to its sub-filters.
    pub fn overhead(self) -> u64 {
        match self {
            Self::Native { .. } => 0,
            Self::Windowed { .. } => window::CHARGED_OVERHEAD,
            Self::Classic { .. } => CLASSIC_OVERHEAD,
        }
    }

    /// The memory that a filter is charged until it grows. A window is charged for all its
    /// generations, whether they are open or not.
    pub fn memory(self) -> u64 {
        let chains = if self.window().is_some() { GENERATIONS as u64 } else { 1 };
        self.overhead() + chains * self.first_size().charge()
    }
}
