//! Reading a command's arguments.

use super::errors::{NOT_AN_INTEGER, Result};
use crate::resp::parse_integer;

/// Longer than any option's name.
const LONGEST_KEYWORD: usize = 32;

/// An option in upper case, to match on. What is too long to be one matches nothing.
pub fn keyword(argument: &[u8]) -> String {
    String::from_utf8_lossy(&argument[..argument.len().min(LONGEST_KEYWORD)]).to_ascii_uppercase()
}

pub fn integer(argument: &[u8]) -> Result<i64> {
    parse_integer(argument).ok_or(NOT_AN_INTEGER)
}

pub fn float(argument: &[u8]) -> Option<f64> {
    str::from_utf8(argument).ok()?.parse().ok().filter(|number: &f64| !number.is_nan())
}
