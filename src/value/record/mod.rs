//! Every record and its encoding, which docs/file-format.md describes too.
//!
//! The log, snapshots, the replication stream and native dumps are all made of records. A record is
//! an effect, not a command: its parameters are resolved and its items are hashes, so replaying it
//! depends on no option and no clock.

mod bloom;
mod cuckoo;
mod fields;
mod redis_position;
mod string;

use std::num::NonZeroU64;

use bytes::{Buf, BufMut};

pub use bloom::extend_add;
pub use cuckoo::extend_slots;
pub use fields::{Malformed, get_bytes, put_bytes};
pub use redis_position::{FollowStage, RedisPosition, RedisReplicationId};

use super::loading::DumpOrigin;
use super::string::StringRecord;
use crate::config::Db;
use crate::filter::bloom::{FilterRecord, FilterSpec};
use crate::filter::cuckoo::{AnyCuckooFilter, CuckooRecord, CuckooSpec};
use bloom::{get_filter_record, get_filter_spec, put_filter_record, put_filter_spec};
use cuckoo::{get_cuckoo_record, get_cuckoo_spec, put_cuckoo_record, put_cuckoo_spec};
use fields::{put_numbers, spec_tag, tag};
use string::{get_string_record, put_string_record};

const FIRST_FORMAT_WITH_STRINGS: u32 = 6;

/// A change to the keyspace. Those that concern one key apply to that of the last `SelectKey`.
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
    /// The keys have every change of a Redis up to here.
    RedisPosition(RedisPosition),
    /// A client has written to keys that were taken from a Redis.
    OwnWrite,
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
            Self::RedisPosition(position) => {
                out.put_u8(tag::REDIS_POSITION);
                position.encode(out);
            }
            Self::OwnWrite => out.put_u8(tag::OWN_WRITE),
        }
    }

    /// The highest database that must exist for this record to apply.
    #[inline]
    pub fn required_database(self) -> Option<Db> {
        match self {
            Self::SelectKey { db, .. } | Self::Move { to: db } | Self::Flush { db } => Some(db),
            Self::SwapDatabases(first, second) => Some(first.max(second)),
            Self::Create(_)
            | Self::Change(_)
            | Self::Expire { .. }
            | Self::Rename { .. }
            | Self::Delete
            | Self::RedisPosition(_)
            | Self::OwnWrite => None,
        }
    }

    /// Reads one record off the front of `input`.
    #[inline(always)]
    pub fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let start = *input;
        Ok(match input.try_get_u8()? {
            tag::SELECT_KEY => Self::SelectKey { db: input.try_get_u8()?, key: get_bytes(input)? },
            tag::CREATE => Self::Create(ValueSpec::decode(input)?),
            tag::EXPIRE => Self::Expire { deadline: NonZeroU64::new(input.try_get_u64_le()?) },
            tag::RENAME => Self::Rename { to: get_bytes(input)? },
            tag::DELETE => Self::Delete,
            tag::FLUSH => Self::Flush { db: input.try_get_u8()? },
            tag::MOVE => Self::Move { to: input.try_get_u8()? },
            tag::SWAP_DATABASES => Self::SwapDatabases(input.try_get_u8()?, input.try_get_u8()?),
            tag::REDIS_POSITION => Self::RedisPosition(RedisPosition::decode(input)?),
            tag::OWN_WRITE => Self::OwnWrite,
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
    Cuckoo(CuckooSpec),
    String,
}

/// The kinds of filter. Each has its own commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterType {
    Bloom,
    Cuckoo,
}

impl FilterType {
    pub const ALL: [Self; 2] = [Self::Bloom, Self::Cuckoo];

    /// Returns the full name of one of this kind's commands, such as `BF.INFO` for `INFO`.
    pub fn command(self, name: &str) -> String {
        match self {
            Self::Bloom => format!("BF.{name}"),
            Self::Cuckoo => format!("CF.{name}"),
        }
    }

    /// What `TYPE` answers, which is Redis's name for the kind.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bloom => "MBbloom--",
            Self::Cuckoo => "MBbloomCF",
        }
    }

    /// The first version of the file format that has this kind's records.
    pub fn first_format(self) -> u32 {
        match self {
            Self::Bloom => 1,
            Self::Cuckoo => 4,
        }
    }
}

impl ValueSpec {
    pub fn filter_type(self) -> Option<FilterType> {
        match self {
            Self::Bloom(_) => Some(FilterType::Bloom),
            Self::Cuckoo(_) => Some(FilterType::Cuckoo),
            Self::String => None,
        }
    }

    /// The first version of the file format that has the value's records.
    pub fn first_format(self) -> u32 {
        self.filter_type().map_or(FIRST_FORMAT_WITH_STRINGS, FilterType::first_format)
    }

    /// What an error calls the value.
    pub fn noun(self) -> &'static str {
        if self == Self::String { "the string" } else { "the filter" }
    }

    pub fn can_grow(self) -> bool {
        match self {
            Self::Bloom(spec) => spec.expansion().is_some(),
            Self::Cuckoo(spec) => spec.tables().nth(1).is_some(),
            Self::String => true,
        }
    }

    /// What a new value is charged until it grows.
    pub fn memory(self) -> u64 {
        match self {
            Self::Bloom(spec) => spec.memory(),
            Self::Cuckoo(spec) => spec.memory(1),
            Self::String => 0,
        }
    }

    /// Like [`Self::memory`], for a value that is overcommitted.
    pub fn overcommitted_memory(self) -> u64 {
        match self {
            Self::Bloom(spec) if spec.starts_sparse() => 0,
            Self::Bloom(_) | Self::Cuckoo(_) | Self::String => self.memory(),
        }
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Bloom(spec) => put_filter_spec(out, spec),
            Self::Cuckoo(spec) => put_cuckoo_spec(out, spec),
            Self::String => out.put_u8(spec_tag::STRING),
        }
    }

    #[inline(always)]
    pub fn decode(input: &mut &[u8]) -> Result<Self, Malformed> {
        match input.first() {
            Some(&(spec_tag::NATIVE_CUCKOO | spec_tag::REDISBLOOM_CUCKOO)) => {
                get_cuckoo_spec(input).map(Self::Cuckoo)
            }
            Some(&spec_tag::STRING) => {
                input.advance(1);
                Ok(Self::String)
            }
            _ => get_filter_spec(input).map(Self::Bloom),
        }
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
    Cuckoo(CuckooRecord<'a>),
    String(StringRecord<'a>),
    /// The value's contents are still to come, in the chunks of a dump.
    BeginLoad(DumpOrigin),
    /// This range of the contents has arrived.
    RangeLoaded {
        start: u64,
        end: u64,
    },
    /// Notes [`DumpOrigin::dumps_begun`] of the latest chunk, so that an older chunk is refused.
    ChunkReadAt {
        dumps_begun: u64,
    },
}

impl<'a> ValueRecord<'a> {
    /// The bytes of the value's contents that this record overwrites, if it is such a record.
    pub fn contents(self) -> Option<&'a [u8]> {
        match self {
            Self::Bloom(FilterRecord::Bits { bytes, .. })
            | Self::Cuckoo(CuckooRecord::Bytes { bytes, .. })
            | Self::String(StringRecord::Write { bytes, .. }) => Some(bytes),
            Self::Cuckoo(CuckooRecord::Overflow { entries, .. }) => {
                Some(bytemuck::cast_slice(entries))
            }
            Self::Bloom(_)
            | Self::Cuckoo(_)
            | Self::String(_)
            | Self::BeginLoad(_)
            | Self::RangeLoaded { .. }
            | Self::ChunkReadAt { .. } => None,
        }
    }

    /// An upper bound on what this record adds to a filter's variable memory.
    pub fn variable_memory(self) -> u64 {
        match self {
            Self::Cuckoo(record) => AnyCuckooFilter::overflow_memory_of(record),
            Self::Bloom(_)
            | Self::String(_)
            | Self::BeginLoad(_)
            | Self::RangeLoaded { .. }
            | Self::ChunkReadAt { .. } => 0,
        }
    }

    /// Returns this record if the metadata in a dump may contain it.
    pub fn into_dump_metadata(self) -> Option<ValueRecord<'static>> {
        match self {
            Self::Bloom(record) => record.into_metadata().map(ValueRecord::Bloom),
            Self::Cuckoo(record) => record.into_metadata().map(ValueRecord::Cuckoo),
            Self::String(_)
            | Self::BeginLoad(_)
            | Self::RangeLoaded { .. }
            | Self::ChunkReadAt { .. } => None,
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
            Self::Cuckoo(record) => record.into_metadata().is_none(),
            Self::String(_) => true,
            // These always come with a new value or with contents.
            Self::BeginLoad(_) | Self::RangeLoaded { .. } | Self::ChunkReadAt { .. } => false,
        }
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Bloom(record) => put_filter_record(out, record),
            Self::Cuckoo(record) => put_cuckoo_record(out, record),
            Self::String(record) => put_string_record(out, record),
            Self::BeginLoad(origin) => {
                put_numbers(out, tag::BEGIN_LOAD, &[origin.fingerprint, origin.dumps_begun])
            }
            Self::RangeLoaded { start, end } => put_numbers(out, tag::RANGE_LOADED, &[start, end]),
            Self::ChunkReadAt { dumps_begun } => {
                put_numbers(out, tag::CHUNK_READ_AT, &[dumps_begun])
            }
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
            tag::CHUNK_READ_AT => Self::ChunkReadAt { dumps_begun: input.try_get_u64_le()? },
            tag::IN_GENERATION => {
                let generation = input.try_get_u64_le()?;
                Self::Bloom(get_filter_record(input.try_get_u8()?, generation, input)?)
            }
            tag @ tag::CUCKOO_TABLES..=tag::CUCKOO_DELETES => {
                Self::Cuckoo(get_cuckoo_record(tag, input)?)
            }
            tag @ tag::STRING_EXTEND..=tag::STRING_REPLACE => {
                Self::String(get_string_record(tag, input)?)
            }
            tag => Self::Bloom(get_filter_record(tag, 0, input)?),
        })
    }
}
