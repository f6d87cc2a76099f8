//! Every record and its encoding, which docs/file-format.md describes too.
//!
//! The log, snapshots, the replication stream and native dumps are all made of records. A record is
//! an effect, not a command: its parameters are resolved and its items are hashes, so replaying it
//! depends on no option and no clock.

use std::num::NonZeroU64;

use bytes::{Buf, BufMut, TryGetError};

use super::loading::DumpOrigin;
use crate::config::{DATABASES, Db};
use crate::filter::ItemHash;
use crate::filter::bloom::{
    ChainParameters, ClassicLayout, ClassicSize, FilterRecord, FilterSpec, Funnel, NativeSize,
    SubFilterId, SubFilterSize, Window,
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
    pub const MOVE: u8 = 16;
    pub const SWAP_DATABASES: u8 = 17;
    pub const SPARSE_BITS: u8 = 18;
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

/// A change to the keyspace. All but `Flush` and `SwapDatabases` apply to the key of the last
/// `SelectKey`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Record<'a> {
    /// Selects the key that the following records change.
    SelectKey {
        db: Db,
        key: &'a [u8],
    },
    /// Stores an empty value without an expiry, replacing any value that the key had.
    Create(ValueSpec),
    Change(ValueRecord<'a>),
    /// Sets the last millisecond since 1970 in which the key exists, or removes the expiry.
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
    /// Moves the key to another database, replacing any value that it has there.
    Move {
        to: Db,
    },
    SwapDatabases(Db, Db),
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
                spec.encode(out);
            }
            Self::Change(record) => record.encode(out),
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
            Self::Move { to } => out.put_slice(&[tag::MOVE, to]),
            Self::SwapDatabases(first, second) => {
                out.put_slice(&[tag::SWAP_DATABASES, first, second])
            }
        }
    }

    /// Reads one record off the front of `input`.
    #[inline(always)]
    pub fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let start = *input;
        Ok(match input.try_get_u8()? {
            tag::SELECT_KEY => Self::SelectKey { db: get_db(input)?, key: get_bytes(input)? },
            tag::CREATE => Self::Create(ValueSpec::decode(input)?),
            tag::EXPIRE => Self::Expire { deadline: NonZeroU64::new(input.try_get_u64_le()?) },
            tag::RENAME => Self::Rename { to: get_bytes(input)? },
            tag::DELETE => Self::Delete,
            tag::FLUSH => Self::Flush { db: get_db(input)? },
            tag::MOVE => Self::Move { to: get_db(input)? },
            tag::SWAP_DATABASES => Self::SwapDatabases(get_db(input)?, get_db(input)?),
            _ => {
                *input = start;
                Self::Change(ValueRecord::decode(input)?)
            }
        })
    }
}

/// What is fixed when a value is created, for each kind of value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueSpec {
    Bloom(FilterSpec),
}

impl ValueSpec {
    /// What a new value is charged until it grows.
    pub fn memory(self) -> u64 {
        match self {
            Self::Bloom(spec) => spec.memory(),
        }
    }

    /// Like [`Self::memory`], for a value that is overcommitted.
    pub fn overcommitted_memory(self) -> u64 {
        match self {
            Self::Bloom(spec) if spec.starts_sparse() => 0,
            Self::Bloom(spec) => spec.memory(),
        }
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Bloom(spec) => put_filter_spec(out, spec),
        }
    }

    #[inline(always)]
    pub fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        get_filter_spec(input).map(Self::Bloom)
    }
}

/// A change within one value.
///
/// A snapshot copies values while they change, so a record must also replay correctly over a
/// value of which any part already has its effect, or the effect of later records. Setting bits and
/// overwriting bytes do; "add one" and "remove this item" do not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueRecord<'a> {
    Bloom(FilterRecord<'a>),
    /// The value's contents are still to come, in the chunks of a dump.
    BeginLoad(DumpOrigin),
    /// This range of the contents has arrived.
    RangeLoaded {
        start: u64,
        end: u64,
    },
}

impl<'a> ValueRecord<'a> {
    /// The bytes of the value's contents that this record overwrites, if it is such a record.
    pub fn contents(self) -> Option<&'a [u8]> {
        match self {
            Self::Bloom(FilterRecord::Bits { bytes, .. }) => Some(bytes),
            Self::Bloom(_) | Self::BeginLoad(_) | Self::RangeLoaded { .. } => None,
        }
    }

    /// Returns this record if the metadata in a dump may contain it.
    pub fn into_dump_metadata(self) -> Option<ValueRecord<'static>> {
        match self {
            Self::Bloom(record) => record.into_metadata().map(ValueRecord::Bloom),
            Self::BeginLoad(_) | Self::RangeLoaded { .. } => None,
        }
    }

    /// Whether this record counts as a change towards a save point.
    pub fn counts_as_change(self) -> bool {
        match self {
            // Growth and renewals always come with an add, and dropping an expired generation
            // changes no answer.
            Self::Bloom(record) => {
                matches!(
                    record,
                    FilterRecord::Add { .. }
                        | FilterRecord::Bits { .. }
                        | FilterRecord::SparseBits { .. }
                )
            }
            // These always come with a new value or with contents.
            Self::BeginLoad(_) | Self::RangeLoaded { .. } => false,
        }
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Bloom(record) => put_filter_record(out, record),
            Self::BeginLoad(origin) => {
                put_numbers(out, tag::BEGIN_LOAD, &[origin.fingerprint, origin.dumps_begun])
            }
            Self::RangeLoaded { start, end } => put_numbers(out, tag::RANGE_LOADED, &[start, end]),
        }
    }

    /// Reads one record off the front of `input`.
    #[inline(always)]
    pub fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        Ok(match input.try_get_u8()? {
            tag::BEGIN_LOAD => Self::BeginLoad(DumpOrigin {
                fingerprint: input.try_get_u64_le()?,
                dumps_begun: input.try_get_u64_le()?,
            }),
            tag::RANGE_LOADED => {
                Self::RangeLoaded { start: input.try_get_u64_le()?, end: input.try_get_u64_le()? }
            }
            tag::IN_GENERATION => {
                let generation = input.try_get_u64_le()?;
                Self::Bloom(get_filter_record(input.try_get_u8()?, generation, input)?)
            }
            tag => Self::Bloom(get_filter_record(tag, 0, input)?),
        })
    }
}

#[inline]
fn put_filter_record(out: &mut Vec<u8>, record: FilterRecord<'_>) {
    match record {
        FilterRecord::Grow { id, size } => {
            let is_native = matches!(size, SubFilterSize::Native(_));
            put_tag_and_id(out, if is_native { tag::GROW } else { tag::GROW_CLASSIC }, id);
            put_size(out, size);
        }
        FilterRecord::Add { id, count, hashes } => {
            put_tag_and_id(out, tag::ADD, id);
            out.put_u64_le(count);
            put_bytes(out, bytemuck::cast_slice(hashes));
        }
        FilterRecord::Bits { id, offset, bytes } => {
            put_tag_and_id(out, tag::BITS, id);
            out.put_u64_le(offset);
            put_bytes(out, bytes);
        }
        FilterRecord::SparseBits { id, entries } => {
            put_tag_and_id(out, tag::SPARSE_BITS, id);
            put_bytes(out, bytemuck::cast_slice(entries));
        }
        FilterRecord::ExpireGenerations { until } => {
            put_numbers(out, tag::EXPIRE_GENERATIONS, &[until])
        }
        FilterRecord::Renewed { generation, count } => {
            put_numbers(out, tag::RENEWED, &[generation, count])
        }
    }
}

/// Appends `hashes` to the `Add` record that ends `out`, whose own hashes begin at `start`, and
/// gives it a new count.
pub fn extend_add(out: &mut Vec<u8>, start: usize, count: u64, hashes: &[ItemHash]) {
    out.put_slice(bytemuck::cast_slice(hashes));
    let length = (out.len() - start) as u32;
    let mut fields = &mut out[start - size_of::<u64>() - size_of::<u32>()..];
    fields.put_u64_le(count);
    fields.put_u32_le(length);
}

/// Reads the fields that follow `tag`. `generation` is 0 unless `tag::IN_GENERATION` came before.
#[inline(always)]
fn get_filter_record<'a>(
    tag: u8,
    generation: u64,
    input: &mut &'a [u8],
) -> Result<FilterRecord<'a>, Malformed> {
    let get_id = |input: &mut &[u8]| {
        input.try_get_u16_le().map(|index| SubFilterId { generation, index: index.into() })
    };
    Ok(match tag {
        tag::GROW => FilterRecord::Grow {
            id: get_id(input)?,
            size: SubFilterSize::Native(get_native_size(input)?),
        },
        tag::GROW_CLASSIC => FilterRecord::Grow {
            id: get_id(input)?,
            size: SubFilterSize::Classic(get_classic_size(input)?),
        },
        tag::ADD => FilterRecord::Add {
            id: get_id(input)?,
            count: input.try_get_u64_le()?,
            hashes: bytemuck::try_cast_slice(get_bytes(input)?).map_err(|_| Malformed)?,
        },
        tag::BITS => FilterRecord::Bits {
            id: get_id(input)?,
            offset: input.try_get_u64_le()?,
            bytes: get_bytes(input)?,
        },
        tag::SPARSE_BITS => FilterRecord::SparseBits {
            id: get_id(input)?,
            entries: bytemuck::try_cast_slice(get_bytes(input)?).map_err(|_| Malformed)?,
        },
        _ if generation != 0 => return Err(Malformed),
        tag::EXPIRE_GENERATIONS => {
            FilterRecord::ExpireGenerations { until: input.try_get_u64_le()? }
        }
        tag::RENEWED => FilterRecord::Renewed {
            generation: input.try_get_u64_le()?,
            count: input.try_get_u64_le()?,
        },
        _ => return Err(Malformed),
    })
}

fn get_db(input: &mut &[u8]) -> Result<Db, Malformed> {
    let db = input.try_get_u8()?;
    if usize::from(db) < DATABASES { Ok(db) } else { Err(Malformed) }
}

fn put_filter_spec(out: &mut Vec<u8>, spec: FilterSpec) {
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
    put_size(out, spec.first_size());
}

#[inline(always)]
fn get_filter_spec(input: &mut &[u8]) -> Result<FilterSpec, Malformed> {
    let spec = match input.try_get_u8()? {
        spec_tag::NATIVE => FilterSpec::Native {
            parameters: get_parameters(input, false)?,
            first_size: get_native_size(input)?,
        },
        spec_tag::WINDOWED => FilterSpec::Windowed {
            parameters: get_parameters(input, true)?,
            window: Window {
                seconds: input.try_get_u32_le()?,
                renews: input.try_get_u8()?.try_into().map_err(|_| Malformed)?,
            },
            capacity: input.try_get_u64_le()?,
            first_size: get_native_size(input)?,
        },
        spec_tag::REDISBLOOM => FilterSpec::Classic {
            layout: ClassicLayout::RedisBloom {
                flags: input.try_get_u8()?,
                expansion: input.try_get_u32_le()?,
            },
            first_size: get_classic_size(input)?,
        },
        spec_tag::GUAVA => FilterSpec::Classic {
            layout: ClassicLayout::Guava(Funnel::from_byte(input.try_get_u8()?).ok_or(Malformed)?),
            first_size: get_classic_size(input)?,
        },
        _ => return Err(Malformed),
    };
    if spec.is_valid() { Ok(spec) } else { Err(Malformed) }
}

fn put_size(out: &mut Vec<u8>, size: SubFilterSize) {
    out.put_u64_le(size.capacity());
    match size {
        SubFilterSize::Native(size) => {
            out.put_u32_le(size.regions);
            out.put_u32_le(size.region_lines);
        }
        SubFilterSize::Classic(size) => {
            out.put_f64_le(size.error_rate);
            out.put_f64_le(size.bits_per_item);
            out.put_u32_le(size.probes);
            out.put_u64_le(size.bytes);
            out.put_u8(size.log2);
        }
    }
}

#[inline(always)]
fn get_native_size(input: &mut &[u8]) -> Result<NativeSize, Malformed> {
    let size = NativeSize {
        capacity: input.try_get_u64_le()?,
        regions: input.try_get_u32_le()?,
        region_lines: input.try_get_u32_le()?,
    };
    if size.is_valid() { Ok(size) } else { Err(Malformed) }
}

fn get_classic_size(input: &mut &[u8]) -> Result<ClassicSize, Malformed> {
    let size = ClassicSize {
        capacity: input.try_get_u64_le()?,
        error_rate: input.try_get_f64_le()?,
        bits_per_item: input.try_get_f64_le()?,
        probes: input.try_get_u32_le()?,
        bytes: input.try_get_u64_le()?,
        log2: input.try_get_u8()?,
    };
    if size.is_valid() { Ok(size) } else { Err(Malformed) }
}

fn put_parameters(out: &mut Vec<u8>, parameters: ChainParameters) {
    out.put_f64_le(parameters.error_rate);
    out.put_u32_le(parameters.expansion);
    out.put_u64_le(parameters.seed);
}

#[inline(always)]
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
fn put_tag_and_id(out: &mut Vec<u8>, tag: u8, id: SubFilterId) {
    if id.generation != 0 {
        put_numbers(out, tag::IN_GENERATION, &[id.generation]);
    }
    out.put_u8(tag);
    out.put_u16_le(id.index as u16);
}

fn put_numbers(out: &mut Vec<u8>, tag: u8, numbers: &[u64]) {
    out.put_u8(tag);
    numbers.iter().for_each(|&number| out.put_u64_le(number));
}
