//! The library `cjson`, with the results and the messages that it has in Redis by default.
//!
//! A JSON crate would not do: here a string is any bytes, and a number is whatever C reads as one.

mod decode;
mod encode;
mod numbers;
mod tokens;

use super::stack::builtin::{Builtin, BuiltinError, BuiltinResult, Frame};

/// Redis also has functions that change settings, for all later scripts. No script here may do so.
pub const LIBRARY: &[Builtin] = &[
    Builtin { name: c"encode", run: |frame| encode::encode(with_one_argument(frame)?) },
    Builtin { name: c"decode", run: |frame| decode::decode(with_one_argument(frame)?) },
];

fn with_one_argument(frame: &mut Frame) -> BuiltinResult<&mut Frame> {
    match frame.len() {
        1 => Ok(frame),
        _ => Err(BuiltinError::Argument(1, "expected 1 argument".into())),
    }
}
