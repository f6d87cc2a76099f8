//! Writing lengths and module fields.

use bytes::BufMut;

use super::module::{DOUBLE, STRING, UNSIGNED};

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
