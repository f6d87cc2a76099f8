//! C's conversions between numbers and text, which define what `cjson` reads and writes.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr::null_mut;

use nix::libc;

/// Reads the longest number at the start of `text`, and returns it with its length. It may be
/// hexadecimal, `inf` or `nan`.
pub fn parse_prefix(text: &CStr) -> Option<(f64, usize)> {
    let mut end = null_mut();
    // SAFETY: `text` ends in a zero byte.
    let number = unsafe { libc::strtod(text.as_ptr(), &raw mut end) };
    let length = end.addr() - text.as_ptr().addr();
    (length > 0).then_some((number, length))
}

/// Appends a number, rounded to 14 significant digits.
pub fn append(number: f64, output: &mut Vec<u8>) {
    // Most numbers are short integers, for which C takes ten times as long. Zero may have a sign.
    if (1.0..1e14).contains(&number.abs()) && number as i64 as f64 == number {
        return output.extend(itoa::Buffer::new().format(number as i64).as_bytes());
    }
    let mut text = [0_u8; 32];
    // SAFETY: the format takes one double, and `snprintf` keeps within the length.
    let length =
        unsafe { libc::snprintf(text.as_mut_ptr().cast(), text.len(), c"%.14g".as_ptr(), number) };
    output.extend(&text[..length as usize]);
}
