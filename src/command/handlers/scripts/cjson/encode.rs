//! `cjson.encode`. A table can contain itself, or another value many times over, so depth, time and
//! size are checked at each step.

use super::numbers;
use crate::command::handlers::scripts::stack::Value;
use crate::command::handlers::scripts::stack::builtin::{BuiltinError, BuiltinResult, Frame};

/// How deeply tables may nest.
const MAX_DEPTH: usize = 1000;
/// An array up to this length may have any number of gaps. A longer one must be half full.
const MAX_SPARSE_LENGTH: i32 = 10;

pub fn encode(frame: &mut Frame) -> BuiltinResult {
    let mut output = JsonText { bytes: Vec::new(), max_bytes: frame.max_bytes() };
    write_value(frame, 1, &mut output)?;
    frame.push_string(&output.bytes);
    Ok(())
}

/// Writes the value on top.
fn write_value(frame: &mut Frame, depth: usize, output: &mut JsonText) -> BuiltinResult {
    frame.check_time();
    match frame.get(-1) {
        Value::Nil | Value::JsonNull => output.raw(b"null"),
        Value::Boolean(true) => output.raw(b"true"),
        Value::Boolean(false) => output.raw(b"false"),
        Value::Number(number) => output.number(number),
        Value::String(text) => output.string(text),
        Value::Table if depth > MAX_DEPTH => {
            Err(BuiltinError::Message(format!("Cannot serialise, excessive nesting ({depth})")))
        }
        Value::Table => match array_length(frame)? {
            Some(length) => write_array(frame, length, depth, output),
            None => write_object(frame, depth, output),
        },
        Value::Other => Err(refusal(frame.type_name(-1), "type not supported")),
    }
}

/// Returns the highest key of the table on top, if it has keys and all are positive integers.
fn array_length(frame: &mut Frame) -> BuiltinResult<Option<i32>> {
    let (mut length, mut count, mut cursor) = (0, 0, 0);
    while frame.push_next_entry(&mut cursor) {
        frame.pop();
        let position = match frame.get(-1) {
            Value::Number(key) if key >= 1.0 && f64::from(key as i32) == key => Some(key as i32),
            _ => None,
        };
        frame.pop();
        let Some(position) = position else { return Ok(None) };
        length = length.max(position);
        count += 1;
    }
    if length > MAX_SPARSE_LENGTH.max(2 * count) {
        return Err(refusal("table", "excessively sparse array"));
    }
    Ok((length > 0).then_some(length))
}

fn write_array(
    frame: &mut Frame,
    length: i32,
    depth: usize,
    output: &mut JsonText,
) -> BuiltinResult {
    for position in 1..=length {
        output.raw(if position == 1 { b"[" } else { b"," })?;
        frame.push_element(position);
        write_value(frame, depth + 1, output)?;
        frame.pop();
    }
    output.raw(b"]")
}

fn write_object(frame: &mut Frame, depth: usize, output: &mut JsonText) -> BuiltinResult {
    output.raw(b"{")?;
    let (mut cursor, mut separator) = (0, "");
    while frame.push_next_entry(&mut cursor) {
        output.raw(separator.as_bytes())?;
        separator = ",";
        match frame.get(-2) {
            Value::String(key) => output.string(key)?,
            Value::Number(key) => {
                output.raw(b"\"")?;
                output.number(key)?;
                output.raw(b"\"")?;
            }
            _ => return Err(refusal(frame.type_name(-2), "table key must be a number or string")),
        }
        output.raw(b":")?;
        write_value(frame, depth + 1, output)?;
        frame.pop();
        frame.pop();
    }
    output.raw(b"}")
}

fn refusal(type_name: &str, reason: &str) -> BuiltinError {
    BuiltinError::Message(format!("Cannot serialise {type_name}: {reason}"))
}

/// The text so far. It lies outside Lua's memory, and so needs a limit of its own.
struct JsonText {
    bytes: Vec<u8>,
    max_bytes: usize,
}

impl JsonText {
    fn raw(&mut self, bytes: &[u8]) -> BuiltinResult {
        if self.bytes.len() + bytes.len() > self.max_bytes {
            return Err(BuiltinError::OutOfMemory);
        }
        self.bytes.extend(bytes);
        Ok(())
    }

    fn number(&mut self, number: f64) -> BuiltinResult {
        if !number.is_finite() {
            return Err(refusal("number", "must not be NaN or Inf"));
        }
        numbers::append(number, &mut self.bytes);
        Ok(())
    }

    /// Bytes beyond ASCII pass unchanged, whether or not they are UTF-8.
    fn string(&mut self, mut text: &[u8]) -> BuiltinResult {
        let needs_escape = |byte: &u8| matches!(byte, ..b' ' | b'"' | b'\\' | b'/' | 0x7f);
        self.raw(b"\"")?;
        while let Some(position) = text.iter().position(needs_escape) {
            self.raw(&text[..position])?;
            self.escaped(text[position])?;
            text = &text[position + 1..];
        }
        self.raw(text)?;
        self.raw(b"\"")
    }

    fn escaped(&mut self, byte: u8) -> BuiltinResult {
        match byte {
            b'"' | b'\\' | b'/' => self.raw(&[b'\\', byte]),
            0x08 => self.raw(br"\b"),
            0x0c => self.raw(br"\f"),
            b'\n' => self.raw(br"\n"),
            b'\r' => self.raw(br"\r"),
            b'\t' => self.raw(br"\t"),
            _ => {
                let mut escape = *br"\u0000";
                hex::encode_to_slice([byte], &mut escape[4..]).expect("a byte has two digits");
                self.raw(&escape)
            }
        }
    }
}
