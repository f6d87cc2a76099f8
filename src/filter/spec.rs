//! What is fixed when a filter is made, with every choice resolved.

use bytes::{Buf, BufMut};

use super::chain::{ChainParameters, SUB_FILTER_OVERHEAD};
use super::classic::{ClassicLayout, ClassicSize, Funnel};
use super::options::{Error, Options};
use super::record::Malformed;
use super::sizing::NativeSize;
use super::window::Window;

const NATIVE: u8 = 1;
const REDISBLOOM: u8 = 2;
const GUAVA: u8 = 3;
const WINDOWED: u8 = 4;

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

    pub fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Native { parameters, .. } => {
                out.put_u8(NATIVE);
                put_parameters(out, parameters);
            }
            Self::Windowed { parameters, window, capacity, .. } => {
                out.put_u8(WINDOWED);
                put_parameters(out, parameters);
                out.put_u32_le(window.seconds);
                out.put_u8(window.renews.into());
                out.put_u64_le(capacity);
            }
            Self::Classic { layout: ClassicLayout::RedisBloom { flags, expansion }, .. } => {
                out.put_slice(&[REDISBLOOM, flags]);
                out.put_u32_le(expansion);
            }
            Self::Classic { layout: ClassicLayout::Guava(funnel), .. } => {
                out.put_slice(&[GUAVA, funnel as u8]);
            }
        }
        self.first().encode(out);
    }

    pub fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        let spec = match input.try_get_u8()? {
            NATIVE => Self::Native {
                parameters: get_parameters(input, false)?,
                shape: get_native_size(input)?,
            },
            WINDOWED => Self::Windowed {
                parameters: get_parameters(input, true)?,
                window: Window {
                    seconds: input.try_get_u32_le()?,
                    renews: input.try_get_u8()?.try_into().map_err(|_| Malformed)?,
                },
                capacity: input.try_get_u64_le()?,
                shape: get_native_size(input)?,
            },
            REDISBLOOM => Self::Classic {
                layout: ClassicLayout::RedisBloom {
                    flags: input.try_get_u8()?,
                    expansion: input.try_get_u32_le()?,
                },
                layer: get_classic_size(input)?,
            },
            GUAVA => Self::Classic {
                layout: ClassicLayout::Guava(
                    Funnel::from_byte(input.try_get_u8()?).ok_or(Malformed)?,
                ),
                layer: get_classic_size(input)?,
            },
            _ => return Err(Malformed),
        };
        spec.checked()
    }

    /// For designs that come from outside.
    pub(super) fn checked(self) -> Result<Self, Malformed> {
        let is_valid = match self {
            Self::Native { parameters, .. } => parameters.is_valid(),
            Self::Windowed { parameters, window, capacity, .. } => {
                parameters.is_valid() && window.seconds > 0 && capacity > 0
            }
            Self::Classic { layout, layer } => layout.allows(0, layer),
        };
        if is_valid { Ok(self) } else { Err(Malformed) }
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

    pub(super) fn encode(self, out: &mut Vec<u8>) {
        out.put_u64_le(self.capacity());
        match self {
            Self::Native(shape) => {
                out.put_u32_le(shape.regions);
                out.put_u32_le(shape.region_lines);
            }
            Self::Classic(layer) => {
                out.put_f64_le(layer.error_rate);
                out.put_f64_le(layer.bits_per_item);
                out.put_u32_le(layer.probes);
                out.put_u64_le(layer.bytes);
                out.put_u8(layer.log2);
            }
        }
    }
}

pub fn get_native_size(input: &mut &[u8]) -> Result<NativeSize, Malformed> {
    let shape = NativeSize {
        capacity: input.try_get_u64_le()?,
        regions: input.try_get_u32_le()?,
        region_lines: input.try_get_u32_le()?,
    };
    if shape.is_valid() { Ok(shape) } else { Err(Malformed) }
}

pub fn get_classic_size(input: &mut &[u8]) -> Result<ClassicSize, Malformed> {
    let layer = ClassicSize {
        capacity: input.try_get_u64_le()?,
        error_rate: input.try_get_f64_le()?,
        bits_per_item: input.try_get_f64_le()?,
        probes: input.try_get_u32_le()?,
        bytes: input.try_get_u64_le()?,
        log2: input.try_get_u8()?,
    };
    if layer.is_valid() { Ok(layer) } else { Err(Malformed) }
}

fn put_parameters(out: &mut Vec<u8>, parameters: ChainParameters) {
    out.put_f64_le(parameters.error_rate);
    out.put_u32_le(parameters.expansion);
    out.put_u64_le(parameters.seed);
}

fn get_parameters(input: &mut &[u8], in_window: bool) -> Result<ChainParameters, Malformed> {
    Ok(ChainParameters {
        error_rate: input.try_get_f64_le()?,
        expansion: input.try_get_u32_le()?,
        seed: input.try_get_u64_le()?,
        in_window,
    })
}
