//! What is fixed when a filter is made, with every choice resolved.

use super::chain::{ChainParameters, SUB_FILTER_OVERHEAD};
use super::classic::{ClassicLayout, ClassicSize, Funnel};
use super::options::Options;
use super::sizing::NativeSize;
use super::window::Window;
use crate::filter::error::Error;

/// What a user asks of a new filter.
#[derive(Clone, Copy, Debug)]
pub struct FilterRequest {
    pub options: Options,
    /// Apart from an expansion of 0, because RedisBloom's dumps show the difference.
    pub non_scaling: bool,
    pub as_redisbloom: bool,
    /// A filter with a window has the native layout, and must be able to grow.
    pub window: Option<Window>,
}

impl FilterRequest {
    pub fn spec(self) -> Result<FilterSpec, Error> {
        let Self { options, non_scaling, .. } = self;
        if let Some(window) = self.window {
            let (parameters, shape) = Window::resolve(options)?;
            Ok(FilterSpec::Windowed { parameters, shape, window, capacity: options.capacity })
        } else if self.as_redisbloom {
            let (layout, layer) = ClassicLayout::redisbloom(options, non_scaling)?;
            Ok(FilterSpec::Classic { layout, layer })
        } else {
            let options = if non_scaling { options.non_scaling() } else { options };
            options.resolve().map(|(parameters, shape)| FilterSpec::Native { parameters, shape })
        }
    }
}

/// A filter's rules, and its first sub-filter: in a window, the first of each generation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FilterSpec {
    Native { parameters: ChainParameters, shape: NativeSize },
    Windowed { parameters: ChainParameters, shape: NativeSize, window: Window, capacity: u64 },
    Classic { layout: ClassicLayout, layer: ClassicSize },
}

impl FilterSpec {
    pub fn first(self) -> SubFilterSize {
        match self {
            Self::Native { shape, .. } | Self::Windowed { shape, .. } => {
                SubFilterSize::Native(shape)
            }
            Self::Classic { layer, .. } => SubFilterSize::Classic(layer),
        }
    }

    /// The sub-filter at `index`, which follows `last`.
    pub fn next(self, index: usize, last: SubFilterSize) -> Result<SubFilterSize, Error> {
        match (self, last) {
            (
                Self::Native { parameters, .. } | Self::Windowed { parameters, .. },
                SubFilterSize::Native(last),
            ) => parameters.next_shape(index, last).map(SubFilterSize::Native),
            (Self::Classic { layout, .. }, SubFilterSize::Classic(last)) => {
                layout.next_layer(index, last).map(SubFilterSize::Classic)
            }
            _ => Err(Error::CannotGrow),
        }
    }

    /// The size that users are told. A classic filter's is counted as RedisBloom counts it.
    pub fn size_of(self, sub_filters: impl Iterator<Item = SubFilterSize>) -> u64 {
        match self {
            Self::Classic { .. } => 32 + sub_filters.map(|layer| 64 + layer.bytes()).sum::<u64>(),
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
            Self::Classic { layout, layer } => layer.error_rate / layout.first_share(),
        }
    }

    /// The rate that a sub-filter is sized for.
    pub fn rate_of(self, index: usize, size: SubFilterSize) -> f64 {
        match (self, size) {
            (_, SubFilterSize::Classic(layer)) | (Self::Classic { layer, .. }, _) => {
                layer.error_rate
            }
            (Self::Native { parameters, .. } | Self::Windowed { parameters, .. }, _) => {
                parameters.rate_of(index)
            }
        }
    }

    /// None if the filter does not grow.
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

    /// For designs that come from outside.
    pub fn is_valid(self) -> bool {
        match self {
            Self::Native { parameters, .. } => parameters.is_valid(),
            Self::Windowed { parameters, window, capacity, .. } => {
                parameters.is_valid() && window.seconds > 0 && capacity > 0
            }
            Self::Classic { layout, layer } => layout.allows(0, layer),
        }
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
            Self::Native(shape) => shape.capacity,
            Self::Classic(layer) => layer.capacity,
        }
    }

    pub fn bytes(self) -> u64 {
        match self {
            Self::Native(shape) => shape.bytes(),
            Self::Classic(layer) => layer.bytes,
        }
    }

    /// What the sub-filter is charged.
    pub fn memory(self) -> u64 {
        match self {
            Self::Native(shape) => shape.bytes() + SUB_FILTER_OVERHEAD,
            Self::Classic(layer) => layer.memory(),
        }
    }

    /// How many bits an item sets.
    pub fn probes(self) -> u32 {
        match self {
            Self::Native(shape) => shape.bits_per_item(),
            Self::Classic(layer) => layer.probes,
        }
    }

    /// The chance that a stranger passes, once `items` have been put in.
    pub(super) fn error_rate(self, items: u64) -> f64 {
        match self {
            Self::Native(shape) => shape.error_rate(items),
            Self::Classic(layer) => {
                let fill = -(-(items as f64) / self.bits_per_probe()).exp_m1();
                fill.powi(layer.probes as i32)
            }
        }
    }

    /// How many distinct items set `ones` bits, and the standard error of that estimate.
    pub fn estimate(self, ones: u64) -> (f64, f64) {
        let (per_probe, probes) = (self.bits_per_probe(), f64::from(self.probes()));
        // With every bit set there is no upper bound, so half a bit is taken as clear.
        let fill = (ones as f64).min(per_probe * probes - 0.5) / (per_probe * probes);
        let load = -(-fill).ln_1p();
        (per_probe * load, (per_probe / probes * (load.exp_m1() - load).max(0.0)).sqrt())
    }

    fn bits_per_probe(self) -> f64 {
        let bits = match self {
            Self::Native(shape) => shape.bytes() * 8,
            Self::Classic(layer) => layer.modulus(),
        };
        bits as f64 / f64::from(self.probes())
    }
}
