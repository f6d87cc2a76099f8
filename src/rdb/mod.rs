//! The lengths, strings and tagged module fields of Redis's RDB format.
//!
//! The top two bits of a length's first byte give its form: 6 bits, 14 bits, or 32 or 64 bits in
//! the bytes that follow. A string is a length and that many bytes, unless its first byte is 0xc0
//! to 0xc2 (an integer of 1, 2 or 4 bytes) or 0xc3 (LZF-compressed). A module's value is a series
//! of fields, each after a tag for its type, and then the tag [`END`].

use std::borrow::Cow;

use bytes::{Buf, BufMut, TryGetError};

pub const END: u64 = 0;
const UNSIGNED: u64 = 2;
const DOUBLE: u64 = 4;
const STRING: u64 = 5;

/// Three bytes of LZF expand to at most 264.
const MAX_LZF_RATIO: u64 = 88;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    Malformed,
    /// A compressed string of 2 GiB or more.
    TooLargeToDecompress,
}

impl From<TryGetError> for Error {
    fn from(_: TryGetError) -> Self {
        Self::Malformed
    }
}

/// A string as it was read. Decompressing is a separate step, so that its memory can be charged
/// first.
pub enum RdbString<'a> {
    Plain(Cow<'a, [u8]>),
    Compressed { lzf: &'a [u8], length: u64 },
}

impl RdbString<'_> {
    /// The length after decompression.
    pub fn len(&self) -> u64 {
        match self {
            Self::Plain(bytes) => bytes.len() as u64,
            Self::Compressed { length, .. } => *length,
        }
    }

    /// The bytes that [`decompress`](Self::decompress) allocates.
    pub fn working_memory(&self) -> u64 {
        if let Self::Compressed { length, .. } = self { *length } else { 0 }
    }

    pub fn decompress(&self) -> Result<Cow<'_, [u8]>, Error> {
        match *self {
            Self::Plain(ref bytes) => Ok(Cow::Borrowed(bytes)),
            Self::Compressed { lzf, length } => {
                // The lzf crate keeps its position in an i32.
                let length =
                    i32::try_from(length).map_err(|_| Error::TooLargeToDecompress)? as usize;
                let bytes = lzf::decompress(lzf, length).ok().filter(|bytes| bytes.len() == length);
                bytes.map(Cow::Owned).ok_or(Error::Malformed)
            }
        }
    }
}

pub fn put_length(out: &mut Vec<u8>, length: u64) {
    match length {
        0..0x40 => out.put_u8(length as u8),
        0x40..0x4000 => out.put_u16(0x4000 | length as u16),
        0x4000..=0xffff_ffff => {
            out.put_u8(0x80);
            out.put_u32(length as u32);
        }
        _ => {
            out.put_u8(0x81);
            out.put_u64(length);
        }
    }
}

pub fn put_unsigned(out: &mut Vec<u8>, number: impl Into<u64>) {
    put_length(out, UNSIGNED);
    put_length(out, number.into());
}

pub fn put_double(out: &mut Vec<u8>, number: f64) {
    put_length(out, DOUBLE);
    out.put_f64_le(number);
}

/// Writes the tag and the length of a string field. The caller must append its bytes.
pub fn start_string(out: &mut Vec<u8>, length: u64) {
    put_length(out, STRING);
    put_length(out, length);
}

pub fn get_length(input: &mut &[u8]) -> Result<u64, Error> {
    Ok(match input.try_get_u8()? {
        first @ 0..0x40 => first.into(),
        first @ 0x40..0x80 => u64::from(first & 0x3f) << 8 | u64::from(input.try_get_u8()?),
        0x80 => input.try_get_u32()?.into(),
        0x81 => input.try_get_u64()?,
        _ => return Err(Error::Malformed),
    })
}

pub fn expect_tag(input: &mut &[u8], tag: u64) -> Result<(), Error> {
    if get_length(input)? == tag { Ok(()) } else { Err(Error::Malformed) }
}

pub fn get_unsigned<T: TryFrom<u64>>(input: &mut &[u8]) -> Result<T, Error> {
    expect_tag(input, UNSIGNED)?;
    get_length(input)?.try_into().map_err(|_| Error::Malformed)
}

pub fn get_double(input: &mut &[u8]) -> Result<f64, Error> {
    expect_tag(input, DOUBLE)?;
    Ok(input.try_get_f64_le()?)
}

pub fn get_string<'a>(input: &mut &'a [u8]) -> Result<RdbString<'a>, Error> {
    let take = |input: &mut &'a [u8], length: u64| {
        input.split_off(..length as usize).ok_or(Error::Malformed)
    };
    expect_tag(input, STRING)?;
    let Some(&form @ 0xc0..=0xc3) = input.first() else {
        let length = get_length(input)?;
        return Ok(RdbString::Plain(take(input, length)?.into()));
    };
    input.advance(1);
    let number: i32 = match form {
        0xc0 => input.try_get_i8()?.into(),
        0xc1 => input.try_get_i16_le()?.into(),
        0xc2 => input.try_get_i32_le()?,
        _ => {
            let compressed = get_length(input)?;
            let length = get_length(input)?;
            let lzf = take(input, compressed)?;
            return (length <= compressed * MAX_LZF_RATIO)
                .then_some(RdbString::Compressed { lzf, length })
                .ok_or(Error::Malformed);
        }
    };
    Ok(RdbString::Plain(number.to_string().into_bytes().into()))
}
