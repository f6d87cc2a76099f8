//! Every change to one filter, and its stored form. docs/file-format.md describes the bytes.
//!
//! The log, snapshots and native dumps are all made of these. A step tests no bit and decides
//! nothing, so it may be applied to a filter that already has some or all of its effect. That is
//! what lets a snapshot copy a filter that is changing.

use bytes::{Buf, BufMut, TryGetError};

use super::hash::ItemHash;
use super::loading::DumpOrigin;
use super::spec::{SubFilterSize, get_classic_size, get_native_size};

// The keyspace's own records have the other tags below 10.
const GROW: u8 = 3;
const ADD: u8 = 4;
const BITS: u8 = 5;
const GROW_CLASSIC: u8 = 10;
const IN_GENERATION: u8 = 11;
const FORGET: u8 = 12;
const RENEWED: u8 = 13;
const AWAIT: u8 = 14;
const ARRIVED: u8 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record is malformed")]
pub struct Malformed;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

/// Names a sub-filter for as long as it exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubFilterId {
    /// When its generation was opened, or 0 if the filter has no window.
    pub generation: u64,
    /// Its place in its chain.
    pub index: usize,
}

impl SubFilterId {
    pub const FIRST: Self = Self::of(0);

    pub const fn of(index: usize) -> Self {
        Self { generation: 0, index }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FilterRecord<'a> {
    /// Opens a sub-filter, and with index 0 a generation.
    Grow {
        at: SubFilterId,
        size: SubFilterSize,
    },
    /// `count` is the sub-filter's count afterwards.
    Add {
        at: SubFilterId,
        count: u64,
        hashes: &'a [ItemHash],
    },
    Bits {
        at: SubFilterId,
        offset: u64,
        bytes: &'a [u8],
    },
    /// Drops the generations that were opened up to this time.
    ExpireGenerations {
        until: u64,
    },
    /// How many of a generation's items are counted in a later one by now.
    Renewed {
        generation: u64,
        count: u64,
    },
    /// The filter's bits are still to come, in the chunks of a dump.
    BeginLoad(DumpOrigin),
    /// This stretch of all the sub-filters' bytes, joined, has come.
    RangeLoaded {
        start: u64,
        end: u64,
    },
}

impl<'a> FilterRecord<'a> {
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Grow { at, size } => {
                let is_native = matches!(size, SubFilterSize::Native(_));
                put_address(out, if is_native { GROW } else { GROW_CLASSIC }, at);
                size.encode(out);
            }
            Self::Add { at, count, hashes } => {
                put_address(out, ADD, at);
                out.put_u64_le(count);
                put_bytes(out, bytemuck::cast_slice(hashes));
            }
            Self::Bits { at, offset, bytes } => {
                put_address(out, BITS, at);
                out.put_u64_le(offset);
                put_bytes(out, bytes);
            }
            Self::ExpireGenerations { until } => put_numbers(out, FORGET, &[until]),
            Self::Renewed { generation, count } => put_numbers(out, RENEWED, &[generation, count]),
            Self::BeginLoad(origin) => put_numbers(out, AWAIT, &[origin.filter, origin.dump]),
            Self::RangeLoaded { start, end } => put_numbers(out, ARRIVED, &[start, end]),
        }
    }

    /// Reads one step off the front of `input`.
    pub fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let (generation, tag) = match input.try_get_u8()? {
            IN_GENERATION => (input.try_get_u64_le()?, input.try_get_u8()?),
            tag => (0, tag),
        };
        let at = |input: &mut &[u8]| {
            input.try_get_u16_le().map(|index| SubFilterId { generation, index: index.into() })
        };
        Ok(match tag {
            GROW => {
                Self::Grow { at: at(input)?, size: SubFilterSize::Native(get_native_size(input)?) }
            }
            GROW_CLASSIC => Self::Grow {
                at: at(input)?,
                size: SubFilterSize::Classic(get_classic_size(input)?),
            },
            ADD => Self::Add {
                at: at(input)?,
                count: input.try_get_u64_le()?,
                hashes: bytemuck::try_cast_slice(get_bytes(input)?).map_err(|_| Malformed)?,
            },
            BITS => Self::Bits {
                at: at(input)?,
                offset: input.try_get_u64_le()?,
                bytes: get_bytes(input)?,
            },
            _ if generation != 0 => return Err(Malformed),
            FORGET => Self::ExpireGenerations { until: input.try_get_u64_le()? },
            RENEWED => Self::Renewed {
                generation: input.try_get_u64_le()?,
                count: input.try_get_u64_le()?,
            },
            AWAIT => Self::BeginLoad(DumpOrigin {
                filter: input.try_get_u64_le()?,
                dump: input.try_get_u64_le()?,
            }),
            ARRIVED => {
                Self::RangeLoaded { start: input.try_get_u64_le()?, end: input.try_get_u64_le()? }
            }
            _ => return Err(Malformed),
        })
    }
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
        put_numbers(out, IN_GENERATION, &[at.generation]);
    }
    out.put_u8(tag);
    out.put_u16_le(at.index as u16);
}

fn put_numbers(out: &mut Vec<u8>, tag: u8, numbers: &[u64]) {
    out.put_u8(tag);
    numbers.iter().for_each(|&number| out.put_u64_le(number));
}
