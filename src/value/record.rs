//! Every change to the keyspace, and its stored form. docs/file-format.md describes the bytes.
//!
//! A mutation holds an effect, not a command: every parameter is resolved and every item is a
//! hash, so replaying it depends on no setting and no clock.

use std::num::NonZeroU64;

use bytes::{Buf, BufMut, TryGetError};

use crate::config::{DATABASES, Db};
use crate::filter::{
    ChainParameters, ClassicLayout, ClassicSize, DumpOrigin, FilterRecord, FilterSpec, Funnel,
    NativeSize, SubFilterId, SubFilterSize, Window,
};

/// The first byte of each record. Stored data depend on these numbers.
mod tag {
    pub const SELECT_KEY: u8 = 1;
    pub const CREATE: u8 = 2;
    pub const GROW: u8 = 3;
    pub const ADD: u8 = 4;
    pub const BITS: u8 = 5;
    pub const EXPIRE: u8 = 6;
    pub const RENAME: u8 = 7;
    pub const DELETE: u8 = 8;
    pub const FLUSH: u8 = 9;
    pub const GROW_CLASSIC: u8 = 10;
    pub const IN_GENERATION: u8 = 11;
    pub const EXPIRE_GENERATIONS: u8 = 12;
    pub const RENEWED: u8 = 13;
    pub const BEGIN_LOAD: u8 = 14;
    pub const RANGE_LOADED: u8 = 15;
}

/// The byte after `tag::CREATE`, which says what is created.
mod spec_tag {
    pub const NATIVE: u8 = 1;
    pub const REDISBLOOM: u8 = 2;
    pub const GUAVA: u8 = 3;
    pub const WINDOWED: u8 = 4;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record is malformed")]
pub struct Malformed;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Record<'a> {
    /// Names the key that the following mutations change.
    SelectKey {
        db: Db,
        key: &'a [u8],
    },
    /// Puts an empty filter without a deadline in the place of any other.
    Create(FilterSpec),
    Change(FilterRecord<'a>),
    Expire {
        deadline: Option<NonZeroU64>,
    },
    Rename {
        to: &'a [u8],
    },
    Delete,
    Flush {
        db: Db,
    },
}

impl<'a> Record<'a> {
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::SelectKey { db, key } => {
                out.put_slice(&[tag::SELECT_KEY, db]);
                put_bytes(out, key);
            }
            Self::Create(spec) => {
                out.put_u8(tag::CREATE);
                encode_spec(spec, out);
            }
            Self::Change(record) => encode_change(record, out),
            Self::Expire { deadline } => {
                out.put_u8(tag::EXPIRE);
                out.put_u64_le(deadline.map_or(0, NonZeroU64::get));
            }
            Self::Rename { to } => {
                out.put_u8(tag::RENAME);
                put_bytes(out, to);
            }
            Self::Delete => out.put_u8(tag::DELETE),
            Self::Flush { db } => out.put_slice(&[tag::FLUSH, db]),
        }
    }

    /// Reads one mutation off the front of `input`.
    pub fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let whole = *input;
        Ok(match input.try_get_u8()? {
            tag::SELECT_KEY => Self::SelectKey { db: get_db(input)?, key: get_bytes(input)? },
            tag::CREATE => Self::Create(decode_spec(input)?),
            tag::EXPIRE => Self::Expire { deadline: NonZeroU64::new(input.try_get_u64_le()?) },
            tag::RENAME => Self::Rename { to: get_bytes(input)? },
            tag::DELETE => Self::Delete,
            tag::FLUSH => Self::Flush { db: get_db(input)? },
            _ => {
                *input = whole;
                Self::Change(decode_change(input)?)
            }
        })
    }
}

fn get_db(input: &mut &[u8]) -> Result<Db, Malformed> {
    let db = input.try_get_u8()?;
    if usize::from(db) < DATABASES { Ok(db) } else { Err(Malformed) }
}

#[inline]
pub fn encode_change(record: FilterRecord<'_>, out: &mut Vec<u8>) {
    match record {
        FilterRecord::Grow { at, size } => {
            let is_native = matches!(size, SubFilterSize::Native(_));
            put_address(out, if is_native { tag::GROW } else { tag::GROW_CLASSIC }, at);
            put_size(out, size);
        }
        FilterRecord::Add { at, count, hashes } => {
            put_address(out, tag::ADD, at);
            out.put_u64_le(count);
            put_bytes(out, bytemuck::cast_slice(hashes));
        }
        FilterRecord::Bits { at, offset, bytes } => {
            put_address(out, tag::BITS, at);
            out.put_u64_le(offset);
            put_bytes(out, bytes);
        }
        FilterRecord::ExpireGenerations { until } => {
            put_numbers(out, tag::EXPIRE_GENERATIONS, &[until])
        }
        FilterRecord::Renewed { generation, count } => {
            put_numbers(out, tag::RENEWED, &[generation, count])
        }
        FilterRecord::BeginLoad(origin) => {
            put_numbers(out, tag::BEGIN_LOAD, &[origin.filter, origin.dump])
        }
        FilterRecord::RangeLoaded { start, end } => {
            put_numbers(out, tag::RANGE_LOADED, &[start, end])
        }
    }
}

/// Reads one step off the front of `input`.
pub fn decode_change<'a>(input: &mut &'a [u8]) -> Result<FilterRecord<'a>, Malformed> {
    let (generation, tag) = match input.try_get_u8()? {
        tag::IN_GENERATION => (input.try_get_u64_le()?, input.try_get_u8()?),
        tag => (0, tag),
    };
    let at = |input: &mut &[u8]| {
        input.try_get_u16_le().map(|index| SubFilterId { generation, index: index.into() })
    };
    Ok(match tag {
        tag::GROW => FilterRecord::Grow {
            at: at(input)?,
            size: SubFilterSize::Native(get_native_size(input)?),
        },
        tag::GROW_CLASSIC => FilterRecord::Grow {
            at: at(input)?,
            size: SubFilterSize::Classic(get_classic_size(input)?),
        },
        tag::ADD => FilterRecord::Add {
            at: at(input)?,
            count: input.try_get_u64_le()?,
            hashes: bytemuck::try_cast_slice(get_bytes(input)?).map_err(|_| Malformed)?,
        },
        tag::BITS => FilterRecord::Bits {
            at: at(input)?,
            offset: input.try_get_u64_le()?,
            bytes: get_bytes(input)?,
        },
        _ if generation != 0 => return Err(Malformed),
        tag::EXPIRE_GENERATIONS => {
            FilterRecord::ExpireGenerations { until: input.try_get_u64_le()? }
        }
        tag::RENEWED => FilterRecord::Renewed {
            generation: input.try_get_u64_le()?,
            count: input.try_get_u64_le()?,
        },
        tag::BEGIN_LOAD => FilterRecord::BeginLoad(DumpOrigin {
            filter: input.try_get_u64_le()?,
            dump: input.try_get_u64_le()?,
        }),
        tag::RANGE_LOADED => FilterRecord::RangeLoaded {
            start: input.try_get_u64_le()?,
            end: input.try_get_u64_le()?,
        },
        _ => return Err(Malformed),
    })
}

pub fn encode_spec(spec: FilterSpec, out: &mut Vec<u8>) {
    match spec {
        FilterSpec::Native { parameters, .. } => {
            out.put_u8(spec_tag::NATIVE);
            put_parameters(out, parameters);
        }
        FilterSpec::Windowed { parameters, window, capacity, .. } => {
            out.put_u8(spec_tag::WINDOWED);
            put_parameters(out, parameters);
            out.put_u32_le(window.seconds);
            out.put_u8(window.renews.into());
            out.put_u64_le(capacity);
        }
        FilterSpec::Classic { layout: ClassicLayout::RedisBloom { flags, expansion }, .. } => {
            out.put_slice(&[spec_tag::REDISBLOOM, flags]);
            out.put_u32_le(expansion);
        }
        FilterSpec::Classic { layout: ClassicLayout::Guava(funnel), .. } => {
            out.put_slice(&[spec_tag::GUAVA, funnel as u8]);
        }
    }
    put_size(out, spec.first());
}

pub fn decode_spec(input: &mut &[u8]) -> Result<FilterSpec, Malformed> {
    let spec = match input.try_get_u8()? {
        spec_tag::NATIVE => FilterSpec::Native {
            parameters: get_parameters(input, false)?,
            shape: get_native_size(input)?,
        },
        spec_tag::WINDOWED => FilterSpec::Windowed {
            parameters: get_parameters(input, true)?,
            window: Window {
                seconds: input.try_get_u32_le()?,
                renews: input.try_get_u8()?.try_into().map_err(|_| Malformed)?,
            },
            capacity: input.try_get_u64_le()?,
            shape: get_native_size(input)?,
        },
        spec_tag::REDISBLOOM => FilterSpec::Classic {
            layout: ClassicLayout::RedisBloom {
                flags: input.try_get_u8()?,
                expansion: input.try_get_u32_le()?,
            },
            layer: get_classic_size(input)?,
        },
        spec_tag::GUAVA => FilterSpec::Classic {
            layout: ClassicLayout::Guava(Funnel::from_byte(input.try_get_u8()?).ok_or(Malformed)?),
            layer: get_classic_size(input)?,
        },
        _ => return Err(Malformed),
    };
    if spec.is_valid() { Ok(spec) } else { Err(Malformed) }
}

fn put_size(out: &mut Vec<u8>, size: SubFilterSize) {
    out.put_u64_le(size.capacity());
    match size {
        SubFilterSize::Native(shape) => {
            out.put_u32_le(shape.regions);
            out.put_u32_le(shape.region_lines);
        }
        SubFilterSize::Classic(layer) => {
            out.put_f64_le(layer.error_rate);
            out.put_f64_le(layer.bits_per_item);
            out.put_u32_le(layer.probes);
            out.put_u64_le(layer.bytes);
            out.put_u8(layer.log2);
        }
    }
}

fn get_native_size(input: &mut &[u8]) -> Result<NativeSize, Malformed> {
    let shape = NativeSize {
        capacity: input.try_get_u64_le()?,
        regions: input.try_get_u32_le()?,
        region_lines: input.try_get_u32_le()?,
    };
    if shape.is_valid() { Ok(shape) } else { Err(Malformed) }
}

fn get_classic_size(input: &mut &[u8]) -> Result<ClassicSize, Malformed> {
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

#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32_le(bytes.len() as u32);
    out.put_slice(bytes);
}

pub fn get_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let length = input.try_get_u32_le()? as usize;
    input.split_off(..length).ok_or(Malformed)
}

#[inline]
fn put_address(out: &mut Vec<u8>, tag: u8, at: SubFilterId) {
    if at.generation != 0 {
        put_numbers(out, tag::IN_GENERATION, &[at.generation]);
    }
    out.put_u8(tag);
    out.put_u16_le(at.index as u16);
}

fn put_numbers(out: &mut Vec<u8>, tag: u8, numbers: &[u64]) {
    out.put_u8(tag);
    numbers.iter().for_each(|&number| out.put_u64_le(number));
}
