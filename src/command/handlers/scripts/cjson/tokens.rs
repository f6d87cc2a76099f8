//! Splits JSON into tokens, as leniently as Redis does.

use std::ffi::CStr;

use super::numbers;

#[derive(Clone, Copy, PartialEq)]
pub enum JsonToken {
    ObjectBegin,
    ObjectEnd,
    ArrayBegin,
    ArrayEnd,
    Colon,
    Comma,
    /// Its bytes are in [`JsonLexer::string`].
    String,
    Number(f64),
    Boolean(bool),
    Null,
    End,
    Invalid(&'static str),
}

impl JsonToken {
    /// What Redis's messages call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::ObjectBegin => "T_OBJ_BEGIN",
            Self::ObjectEnd => "T_OBJ_END",
            Self::ArrayBegin => "T_ARR_BEGIN",
            Self::ArrayEnd => "T_ARR_END",
            Self::Colon => "T_COLON",
            Self::Comma => "T_COMMA",
            Self::String => "T_STRING",
            Self::Number(_) => "T_NUMBER",
            Self::Boolean(_) => "T_BOOLEAN",
            Self::Null => "T_NULL",
            Self::End => "T_END",
            Self::Invalid(problem) => problem,
        }
    }
}

pub struct JsonLexer<'a> {
    text: &'a CStr,
    offset: usize,
    /// Where the last token starts, or where it went wrong.
    pub token_offset: usize,
    /// The last string, with its escapes resolved.
    pub string: Vec<u8>,
}

impl<'a> JsonLexer<'a> {
    pub fn new(text: &'a CStr) -> Self {
        Self { text, offset: 0, token_offset: 0, string: Vec::new() }
    }

    pub fn next_token(&mut self) -> JsonToken {
        while let [b' ' | b'\t' | b'\n' | b'\r', ..] = self.rest() {
            self.offset += 1;
        }
        self.token_offset = self.offset;
        let rest = self.rest();
        let (token, length) = match rest.first() {
            None => (JsonToken::End, 0),
            Some(b'{') => (JsonToken::ObjectBegin, 1),
            Some(b'}') => (JsonToken::ObjectEnd, 1),
            Some(b'[') => (JsonToken::ArrayBegin, 1),
            Some(b']') => (JsonToken::ArrayEnd, 1),
            Some(b':') => (JsonToken::Colon, 1),
            Some(b',') => (JsonToken::Comma, 1),
            Some(b'"') => return self.read_string(),
            _ if starts_like_a_number(rest) => numbers::parse_prefix(&self.text[self.offset..])
                .map_or((JsonToken::Invalid("invalid number"), 0), |(number, length)| {
                    (JsonToken::Number(number), length)
                }),
            _ if rest.starts_with(b"true") => (JsonToken::Boolean(true), 4),
            _ if rest.starts_with(b"false") => (JsonToken::Boolean(false), 5),
            _ if rest.starts_with(b"null") => (JsonToken::Null, 4),
            _ => (JsonToken::Invalid("invalid token"), 0),
        };
        self.offset += length;
        token
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.to_bytes()[self.offset..]
    }

    /// Any byte may stand in a string unescaped, control characters too.
    fn read_string(&mut self) -> JsonToken {
        self.string.clear();
        self.offset += 1;
        let problem = loop {
            let rest = self.rest();
            let (plain, rest) =
                rest.split_at(memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len()));
            self.string.extend(plain);
            self.offset += plain.len();
            let (character, length) = match rest {
                [] => break "unexpected end of string",
                [b'"', ..] => {
                    self.offset += 1;
                    return JsonToken::String;
                }
                [_, byte @ (b'"' | b'\\' | b'/'), ..] => (char::from(*byte), 2),
                [_, b'b', ..] => ('\x08', 2),
                [_, b'f', ..] => ('\x0c', 2),
                [_, b'n', ..] => ('\n', 2),
                [_, b'r', ..] => ('\r', 2),
                [_, b't', ..] => ('\t', 2),
                [_, b'u', ..] => match unicode_escape(rest) {
                    Some(character) => (character, UNICODE_ESCAPE_BYTES * character.len_utf16()),
                    None => break "invalid unicode escape code",
                },
                _ => break "invalid escape code",
            };
            self.string.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
            self.offset += length;
        };
        self.token_offset = self.offset;
        JsonToken::Invalid(problem)
    }
}

fn starts_like_a_number(text: &[u8]) -> bool {
    match text {
        [b'0'..=b'9' | b'+' | b'-', ..] => true,
        _ => text.get(..3).is_some_and(|word| {
            word.eq_ignore_ascii_case(b"inf") || word.eq_ignore_ascii_case(b"nan")
        }),
    }
}

const UNICODE_ESCAPE_BYTES: usize = br"\u0000".len();

/// Reads one `\u` escape, or two that form a surrogate pair.
fn unicode_escape(text: &[u8]) -> Option<char> {
    let units = text.chunks(UNICODE_ESCAPE_BYTES).map_while(|escape| {
        let mut unit = [0; 2];
        hex::decode_to_slice(escape.strip_prefix(br"\u")?, &mut unit).ok()?;
        Some(u16::from_be_bytes(unit))
    });
    char::decode_utf16(units).next()?.ok()
}
