//! Every change to the keyspace, and its stored form. docs/file-format.md describes the bytes.
//!
//! A mutation holds an effect, not a command: every parameter is resolved and every item is a
//! hash, so replaying it depends on no setting and no clock.

use std::num::NonZeroU64;

use bytes::{Buf, BufMut};

use super::{Db, Entry};
use crate::config::DATABASES;
use crate::filter::{BloomFilter, FilterRecord, FilterSpec, Malformed, get_bytes, put_bytes};

// A filter's steps have the other tags.
const TARGET: u8 = 1;
const CREATE: u8 = 2;
const EXPIRE: u8 = 6;
const RENAME: u8 = 7;
const DELETE: u8 = 8;
const FLUSH: u8 = 9;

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
                out.put_slice(&[TARGET, db]);
                put_bytes(out, key);
            }
            Self::Create(spec) => {
                out.put_u8(CREATE);
                spec.encode(out);
            }
            Self::Change(record) => record.encode(out),
            Self::Expire { deadline } => {
                out.put_u8(EXPIRE);
                out.put_u64_le(deadline.map_or(0, NonZeroU64::get));
            }
            Self::Rename { to } => {
                out.put_u8(RENAME);
                put_bytes(out, to);
            }
            Self::Delete => out.put_u8(DELETE),
            Self::Flush { db } => out.put_slice(&[FLUSH, db]),
        }
    }

    /// Reads one mutation off the front of `input`.
    pub fn decode(input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let whole = *input;
        Ok(match input.try_get_u8()? {
            TARGET => Self::SelectKey { db: get_db(input)?, key: get_bytes(input)? },
            CREATE => Self::Create(FilterSpec::decode(input)?),
            EXPIRE => Self::Expire { deadline: NonZeroU64::new(input.try_get_u64_le()?) },
            RENAME => Self::Rename { to: get_bytes(input)? },
            DELETE => Self::Delete,
            FLUSH => Self::Flush { db: get_db(input)? },
            _ => {
                *input = whole;
                Self::Change(FilterRecord::decode(input)?)
            }
        })
    }
}

/// Records all of a filter but its bits, as the key's new value.
pub fn encode_metadata(db: Db, key: &[u8], entry: &Entry, filter: &BloomFilter, out: &mut Vec<u8>) {
    Record::SelectKey { db, key }.encode(out);
    Record::Create(filter.spec()).encode(out);
    filter.visit_metadata(&mut |record| record.encode(out));
    if entry.deadline.is_some() {
        Record::Expire { deadline: entry.deadline }.encode(out);
    }
}

fn get_db(input: &mut &[u8]) -> Result<Db, Malformed> {
    let db = input.try_get_u8()?;
    if usize::from(db) < DATABASES { Ok(db) } else { Err(Malformed) }
}
