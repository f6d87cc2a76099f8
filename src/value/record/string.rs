//! The bytes of a string's records.

use bytes::{Buf, BufMut};

use super::fields::{Malformed, get_bytes, put_bytes, tag};
use crate::value::string::StringRecord;

#[inline]
pub fn put_string_record(out: &mut Vec<u8>, record: StringRecord<'_>) {
    match record {
        StringRecord::Extend { length } => {
            out.put_u8(tag::STRING_EXTEND);
            out.put_u32_le(length);
        }
        StringRecord::Write { offset, bytes } => {
            out.put_u8(tag::STRING_WRITE);
            out.put_u32_le(offset);
            put_bytes(out, bytes);
        }
        StringRecord::Bits { bit, offsets } => {
            out.put_u8(if bit { tag::STRING_SET_BITS } else { tag::STRING_CLEAR_BITS });
            put_bytes(out, offsets.as_flattened());
        }
        StringRecord::Replace { bytes } => {
            out.put_u8(tag::STRING_REPLACE);
            put_bytes(out, bytes);
        }
    }
}

/// Reads the fields that follow `tag`.
pub fn get_string_record<'a>(tag: u8, input: &mut &'a [u8]) -> Result<StringRecord<'a>, Malformed> {
    Ok(match tag {
        tag::STRING_EXTEND => StringRecord::Extend { length: input.try_get_u32_le()? },
        tag::STRING_WRITE => {
            StringRecord::Write { offset: input.try_get_u32_le()?, bytes: get_bytes(input)? }
        }
        tag::STRING_SET_BITS | tag::STRING_CLEAR_BITS => StringRecord::Bits {
            bit: tag == tag::STRING_SET_BITS,
            offsets: bytemuck::try_cast_slice(get_bytes(input)?).map_err(|_| Malformed)?,
        },
        tag::STRING_REPLACE => StringRecord::Replace { bytes: get_bytes(input)? },
        _ => return Err(Malformed),
    })
}
