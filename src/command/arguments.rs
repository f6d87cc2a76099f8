//! Reading a command's arguments.

use super::definition::Command;
use super::errors::{NOT_AN_INTEGER, Result};
use crate::config::Setting;
use crate::resp::{Args, parse_integer};

/// Longer than any option's name.
const MAX_KEYWORD_BYTES: usize = 32;

/// Returns an argument in upper case, for matching against option names. A long argument is
/// truncated, and still matches no name.
pub fn keyword(argument: &[u8]) -> String {
    String::from_utf8_lossy(&argument[..argument.len().min(MAX_KEYWORD_BYTES)]).to_ascii_uppercase()
}

pub fn integer(argument: &[u8]) -> Result<i64> {
    parse_integer(argument).ok_or(NOT_AN_INTEGER)
}

pub fn float(argument: &[u8]) -> Option<f64> {
    str::from_utf8(argument).ok()?.parse().ok().filter(|number: &f64| !number.is_nan())
}

/// Returns a whole request with its secrets replaced, for `MONITOR` and the slow log. An argument
/// that might be a misplaced password is replaced too.
pub fn redacted<'a>(command: &Command, args: Args<'a>) -> impl Iterator<Item = &'a [u8]> {
    let is_public_setting =
        |name| Setting::find(&keyword(name)).is_some_and(|setting| !setting.is_secret);
    args.iter().enumerate().map(move |(index, argument)| {
        let is_secret = match command.name {
            "auth" => index >= 1,
            "hello" | "acl|setuser" => index >= 2,
            "acl|dryrun" => index >= 4,
            "config|set" if index >= 2 && index % 2 == 0 => {
                Setting::find(&keyword(argument)).is_none()
            }
            "config|set" => {
                index >= 2 && !is_public_setting(args.get(index - 1).unwrap_or_default())
            }
            _ => false,
        };
        if is_secret { b"(redacted)" } else { argument }
    })
}
