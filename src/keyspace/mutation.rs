//! Every change to the keyspace, and its stored form. docs/file-format.md describes the bytes.
//!
//! A mutation holds an effect, not a command: every parameter is resolved and every item is a
//! hash, so replaying it depends on no setting and no clock.

use std::num::NonZeroU64;

use bytes::{Buf, BufMut, TryGetError};

use super::Db;
use crate::config::DATABASES;
use crate::filter::{ItemHash, Parameters, Shape};

const TARGET: u8 = 1;
const CREATE: u8 = 2;
const GROW: u8 = 3;
const ADD: u8 = 4;
const BITS: u8 = 5;
const EXPIRE: u8 = 6;
const RENAME: u8 = 7;
const DELETE: u8 = 8;
const FLUSH: u8 = 9;

const NATIVE_LAYOUT: u8 = 1;

/// `index` is a sub-filter's place in its chain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mutation<'a> {
    /// Names the key that the following mutations change.
    Target {
        db: Db,
        key: &'a [u8],
    },
    Create {
        parameters: Parameters,
        shape: Shape,
    },
    Grow {
        index: usize,
        shape: Shape,
    },
    /// `count` is the sub-filter's count afterwards, so that applying this twice does no harm.
    Add {
        index: usize,
        count: u64,
        hashes: &'a [ItemHash],
    },
    Bits {
        index: usize,
        offset: u64,
        bytes: &'a [u8],
    },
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record is malformed")]
pub struct Malformed;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

impl<'a> Mutation<'a> {
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Target { db, key } => {
                out.put_slice(&[TARGET, db]);
                put_bytes(out, key);
            }
            Self::Create { parameters, shape } => {
                out.put_slice(&[CREATE, NATIVE_LAYOUT]);
                out.put_f64_le(parameters.error_rate);
                out.put_u32_le(parameters.expansion);
                out.put_u64_le(parameters.seed);
                put_shape(out, shape);
            }
            Self::Grow { index, shape } => {
                out.put_u8(GROW);
                out.put_u16_le(index as u16);
                put_shape(out, shape);
            }
            Self::Add { index, count, hashes } => {
                out.put_u8(ADD);
                out.put_u16_le(index as u16);
                out.put_u64_le(count);
                put_bytes(out, bytemuck::cast_slice(hashes));
            }
            Self::Bits { index, offset, bytes } => {
                out.put_u8(BITS);
                out.put_u16_le(index as u16);
                out.put_u64_le(offset);
                put_bytes(out, bytes);
            }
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
        Ok(match input.try_get_u8()? {
            TARGET => Self::Target { db: get_db(input)?, key: get_bytes(input)? },
            CREATE => Self::Create { parameters: get_parameters(input)?, shape: get_shape(input)? },
            GROW => Self::Grow { index: input.try_get_u16_le()?.into(), shape: get_shape(input)? },
            ADD => Self::Add {
                index: input.try_get_u16_le()?.into(),
                count: input.try_get_u64_le()?,
                hashes: bytemuck::try_cast_slice(get_bytes(input)?).map_err(|_| Malformed)?,
            },
            BITS => Self::Bits {
                index: input.try_get_u16_le()?.into(),
                offset: input.try_get_u64_le()?,
                bytes: get_bytes(input)?,
            },
            EXPIRE => Self::Expire { deadline: NonZeroU64::new(input.try_get_u64_le()?) },
            RENAME => Self::Rename { to: get_bytes(input)? },
            DELETE => Self::Delete,
            FLUSH => Self::Flush { db: get_db(input)? },
            _ => return Err(Malformed),
        })
    }
}

#[inline]
fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32_le(bytes.len() as u32);
    out.put_slice(bytes);
}

fn get_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let length = input.try_get_u32_le()? as usize;
    input.split_off(..length).ok_or(Malformed)
}

fn put_shape(out: &mut Vec<u8>, shape: Shape) {
    out.put_u64_le(shape.capacity);
    out.put_u32_le(shape.regions);
    out.put_u32_le(shape.region_lines);
}

fn get_shape(input: &mut &[u8]) -> Result<Shape, Malformed> {
    let shape = Shape {
        capacity: input.try_get_u64_le()?,
        regions: input.try_get_u32_le()?,
        region_lines: input.try_get_u32_le()?,
    };
    if shape.is_valid() { Ok(shape) } else { Err(Malformed) }
}

fn get_parameters(input: &mut &[u8]) -> Result<Parameters, Malformed> {
    let layout = input.try_get_u8()?;
    let parameters = Parameters {
        error_rate: input.try_get_f64_le()?,
        expansion: input.try_get_u32_le()?,
        seed: input.try_get_u64_le()?,
    };
    if layout == NATIVE_LAYOUT && parameters.is_valid() { Ok(parameters) } else { Err(Malformed) }
}

fn get_db(input: &mut &[u8]) -> Result<Db, Malformed> {
    let db = input.try_get_u8()?;
    if usize::from(db) < DATABASES { Ok(db) } else { Err(Malformed) }
}
