//! Converts values between Lua and RESP, by Redis's rules. A script always sees RESP2 replies.

use std::ffi::CStr;

use super::stack::{OUT_OF_MEMORY, Stack, Value};
use crate::command::errors::{self, Error, Result};
use crate::resp::{Replies, RequestQueue};

/// How deeply the tables in a script's result may nest.
const MAX_DEPTH: usize = 100;

/// Fills `request` with the arguments of a `redis.call`, which are on the stack. A script can pass
/// one large string many times, so the size is limited to `max_bytes`.
pub fn build_request(stack: &Stack, max_bytes: usize, request: &mut RequestQueue) -> Result {
    request.clear();
    let count = stack.len();
    for index in 1..=count {
        match stack.get(index) {
            Value::String(text) => request.push_argument(text),
            Value::Number(number) => push_number(number, request),
            _ => return Err(errors::CALL_BAD_ARGUMENT),
        }
        if request.size() > max_bytes {
            return Err(errors::SCRIPT_OUT_OF_MEMORY);
        }
    }
    if count == 0 { Err(errors::CALL_WITHOUT_COMMAND) } else { Ok(()) }
}

/// Formats a number exactly as Redis does. Otherwise a script would add a different item here than
/// there for the same number.
fn push_number(number: f64, request: &mut RequestQueue) {
    if number.abs() <= (1_u64 << 62) as f64 && number as i64 as f64 == number {
        request.push_argument(itoa::Buffer::new().format(number as i64).as_bytes());
    } else {
        request.push_argument(format_float(number).as_bytes());
    }
}

fn format_float(number: f64) -> String {
    let scientific = format!("{number:e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else {
        return scientific.to_lowercase();
    };
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    let exponent: i32 = exponent.parse().unwrap_or_default();
    let decimals = digits - 1 - exponent;
    if (-7..7).contains(&decimals) || (decimals > 0 && exponent.abs() < 4) {
        number.to_string()
    } else {
        format!("{mantissa}e{exponent:+}")
    }
}

/// Takes one reply off the front of `replies`, and pushes it as a Lua value. The reply must come
/// from this server. redis-protocol's decoder would take longer than the command.
pub fn push_reply(stack: &mut Stack, replies: &mut &[u8]) {
    if let [b':', digit @ b'0'..=b'9', b'\r', b'\n', rest @ ..] = *replies {
        *replies = rest;
        return stack.push_number((digit - b'0').into());
    }
    let end = memchr::memchr(b'\r', replies).expect("a reply has a line");
    let (kind, line) = (replies[0], &replies[1..end]);
    *replies = &replies[end + 2..];
    let number = || crate::resp::parse_integer(line).expect("a header has a number");
    match kind {
        b'+' => push_text_table(stack, c"ok", line),
        b'-' => push_text_table(stack, c"err", line),
        b':' => stack.push_number(number() as f64),
        _ if line == b"-1" => stack.push_boolean(false),
        b'$' => {
            let (text, rest) = replies.split_at(number() as usize);
            stack.push_string(text);
            *replies = &rest[2..];
        }
        _ => {
            stack.push_table(number() as usize);
            for position in 1..=number() as usize {
                push_reply(stack, replies);
                stack.set_element(position);
            }
        }
    }
}

fn push_text_table(stack: &mut Stack, name: &CStr, text: &[u8]) {
    stack.push_table(0);
    stack.push_string(text);
    stack.set_field(name);
}

/// Returns a field of the table on top, if it is a string.
fn text_field(stack: &mut Stack, name: &CStr) -> Option<String> {
    stack.push_field(name);
    let text = match stack.get(-1) {
        Value::String(text) => Some(String::from_utf8_lossy(text).into()),
        _ => None,
    };
    stack.pop();
    text
}

/// Converts the value on top, which a script has raised, to an error reply. `sandbox.lua` has made
/// it a string unless it is a table.
pub fn raised_error(stack: &mut Stack) -> Error {
    match stack.get(-1) {
        Value::String(OUT_OF_MEMORY) => errors::SCRIPT_OUT_OF_MEMORY,
        Value::String(text) => Error::new(format!("ERR {}", String::from_utf8_lossy(text))),
        _ => Error::new(text_field(stack, c"err").unwrap_or("ERR unknown error".into())),
    }
}

/// Writes the value on top as a reply. A table can contain itself, or another table many times
/// over, so depth, time and size are checked at each step.
pub fn write_reply(
    stack: &mut Stack,
    check_time: &mut impl FnMut() -> Result,
    depth: usize,
    replies: &mut Replies,
) -> Result {
    match stack.get(-1) {
        Value::Boolean(true) => replies.integer(1),
        Value::Number(number) => replies.integer(number as i64),
        Value::String(text) => replies.bulk(text),
        Value::Table if depth == MAX_DEPTH => return Err(errors::SCRIPT_REPLY_TOO_DEEP),
        Value::Table => {
            check_time()?;
            if let Some(error) = text_field(stack, c"err") {
                replies.error(&error);
            } else if let Some(status) = text_field(stack, c"ok") {
                replies.status(&status);
            } else {
                let length = sequence_length(stack);
                replies.array(length as usize);
                for position in 1..=length {
                    stack.push_element(position);
                    write_reply(stack, check_time, depth + 1, replies)?;
                    stack.pop();
                }
            }
        }
        Value::Nil | Value::Boolean(false) | Value::JsonNull | Value::Other => replies.null(),
    }
    if replies.overflowed() { Err(errors::SCRIPT_OUT_OF_MEMORY) } else { Ok(()) }
}

/// Counts the elements of the table on top, up to its first `nil`.
fn sequence_length(stack: &mut Stack) -> i32 {
    let has_element = |&position: &i32| {
        stack.push_element(position);
        let is_nil = matches!(stack.get(-1), Value::Nil);
        stack.pop();
        !is_nil
    };
    (1..).take_while(has_element).count() as i32
}
