//! Writing lengths, compressed strings and module fields.

use bytes::BufMut;

use super::module::{DOUBLE, STRING, UNSIGNED};

const MAX_LZF_LITERAL_BYTES: usize = 32;
/// An LZF reference of three bytes repeats between these numbers of bytes.
const MIN_LONG_LZF_REFERENCE_BYTES: usize = 9;
const MAX_LZF_REFERENCE_BYTES: usize = 264;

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

/// Writes the start of a string of `length` bytes. The caller must append its `packed` bytes of
/// LZF.
pub fn start_compressed_string(out: &mut Vec<u8>, packed: u64, length: u64) {
    out.put_u8(0xc3);
    put_length(out, packed);
    put_length(out, length);
}

/// Emits LZF that stands for `bytes`, without compressing them.
pub fn lzf_literals(bytes: &[u8], emit: &mut impl FnMut(&[u8])) {
    for run in bytes.chunks(MAX_LZF_LITERAL_BYTES) {
        emit(&[run.len() as u8 - 1]);
        emit(run);
    }
}

/// Emits LZF that stands for `count` zeros: a literal one, and references that repeat it.
pub fn lzf_zeros(count: usize, emit: &mut impl FnMut(&[u8])) {
    let mut rest = count;
    while rest > 0 {
        let is_literal = rest == count || rest < MIN_LONG_LZF_REFERENCE_BYTES;
        let length = if is_literal { 1 } else { rest.min(MAX_LZF_REFERENCE_BYTES) };
        if is_literal {
            lzf_literals(&[0], emit);
        } else {
            emit(&[0xe0, (length - MIN_LONG_LZF_REFERENCE_BYTES) as u8, 0]);
        }
        rest -= length;
    }
}
