//! The tags of all records, and the fields that records of any kind are made of.

use bytes::{Buf, BufMut, TryGetError};

use crate::resp::extend_in_blocks;

/// The first byte of each record. Stored data depend on these numbers.
pub mod tag {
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
    pub const CUCKOO_TABLES: u8 = 19;
    pub const CUCKOO_SLOTS: u8 = 20;
    pub const CUCKOO_BYTES: u8 = 21;
    pub const CUCKOO_OVERFLOW: u8 = 22;
    pub const CUCKOO_ITEMS: u8 = 23;
    pub const CUCKOO_DELETES: u8 = 24;
    pub const CHUNK_READ_AT: u8 = 25;
    pub const REDIS_POSITION: u8 = 26;
    pub const OWN_WRITE: u8 = 27;
    pub const STRING_EXTEND: u8 = 28;
    pub const STRING_WRITE: u8 = 29;
    pub const STRING_SET_BITS: u8 = 30;
    pub const STRING_CLEAR_BITS: u8 = 31;
    pub const STRING_REPLACE: u8 = 32;
}

/// The byte after `tag::CREATE`, which says what is created.
pub mod spec_tag {
    pub const NATIVE: u8 = 1;
    pub const REDISBLOOM: u8 = 2;
    pub const GUAVA: u8 = 3;
    pub const WINDOWED: u8 = 4;
    pub const NATIVE_CUCKOO: u8 = 5;
    pub const REDISBLOOM_CUCKOO: u8 = 6;
    pub const STRING: u8 = 7;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record is malformed")]
pub struct Malformed;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32_le(bytes.len() as u32);
    extend_in_blocks(out, bytes);
}

pub fn get_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let length = input.try_get_u32_le()? as usize;
    input.split_off(..length).ok_or(Malformed)
}

pub fn put_numbers(out: &mut Vec<u8>, tag: u8, numbers: &[u64]) {
    out.put_u8(tag);
    numbers.iter().for_each(|&number| out.put_u64_le(number));
}
