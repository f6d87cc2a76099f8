//! `cjson.decode`. It builds its result in Lua's memory, whose limit therefore applies.

use std::ffi::CStr;

use super::tokens::{JsonLexer, JsonToken};
use crate::command::handlers::scripts::stack::builtin::{BuiltinError, BuiltinResult, Frame};

/// How deeply arrays and objects may nest.
const MAX_DEPTH: usize = 1000;

pub fn decode(frame: &mut Frame) -> BuiltinResult {
    let text = frame.string_argument(1)?;
    if let [0, _, ..] | [_, 0, ..] = text {
        return Err(BuiltinError::Message("JSON parser does not support UTF-16 or UTF-32".into()));
    }
    // As in Redis, the text ends at its first zero byte.
    let text = [text, b"\0"].concat();
    let lexer = JsonLexer::new(CStr::from_bytes_until_nul(&text).expect("a zero was appended"));
    let mut parser = JsonParser { frame, lexer };
    let token = parser.lexer.next_token();
    parser.push_value(token, 1)?;
    match parser.lexer.next_token() {
        JsonToken::End => Ok(()),
        token => Err(parser.unexpected(token, "the end")),
    }
}

struct JsonParser<'a> {
    frame: &'a mut Frame,
    lexer: JsonLexer<'a>,
}

impl JsonParser<'_> {
    /// Pushes the value that starts with `token`.
    fn push_value(&mut self, token: JsonToken, depth: usize) -> BuiltinResult {
        self.frame.check_time();
        match token {
            JsonToken::Null => self.frame.push_json_null(),
            JsonToken::Boolean(value) => self.frame.push_boolean(value),
            JsonToken::Number(number) => self.frame.push_number(number),
            JsonToken::String => self.frame.push_string(&self.lexer.string),
            JsonToken::ArrayBegin | JsonToken::ObjectBegin if depth > MAX_DEPTH => {
                return Err(self.error(&format!("Found too many nested data structures ({depth})")));
            }
            JsonToken::ArrayBegin => return self.push_array(depth),
            JsonToken::ObjectBegin => return self.push_object(depth),
            _ => return Err(self.unexpected(token, "value")),
        }
        Ok(())
    }

    fn push_array(&mut self, depth: usize) -> BuiltinResult {
        let mut length = 0;
        self.push_table(JsonToken::ArrayEnd, "comma or array end", |parser, token| {
            parser.push_value(token, depth + 1)?;
            length += 1;
            parser.frame.set_element(length);
            Ok(())
        })
    }

    fn push_object(&mut self, depth: usize) -> BuiltinResult {
        self.push_table(JsonToken::ObjectEnd, "comma or object end", |parser, key| {
            if key != JsonToken::String {
                return Err(parser.unexpected(key, "object key string"));
            }
            parser.frame.push_string(&parser.lexer.string);
            let token = match parser.lexer.next_token() {
                JsonToken::Colon => parser.lexer.next_token(),
                token => return Err(parser.unexpected(token, "colon")),
            };
            parser.push_value(token, depth + 1)?;
            parser.frame.set_entry();
            Ok(())
        })
    }

    /// Pushes a table, and calls `add_member` with the first token of each member up to `end`.
    fn push_table(
        &mut self,
        end: JsonToken,
        expected_after_member: &str,
        mut add_member: impl FnMut(&mut Self, JsonToken) -> BuiltinResult,
    ) -> BuiltinResult {
        self.frame.push_table(0);
        let mut token = self.lexer.next_token();
        if token == end {
            return Ok(());
        }
        loop {
            add_member(self, token)?;
            token = match self.lexer.next_token() {
                JsonToken::Comma => self.lexer.next_token(),
                token if token == end => return Ok(()),
                token => return Err(self.unexpected(token, expected_after_member)),
            };
        }
    }

    fn unexpected(&self, token: JsonToken, expected: &str) -> BuiltinError {
        self.error(&format!("Expected {expected} but found {}", token.name()))
    }

    fn error(&self, problem: &str) -> BuiltinError {
        BuiltinError::Message(format!("{problem} at character {}", self.lexer.token_offset + 1))
    }
}
