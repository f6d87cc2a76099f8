//! How the values of Redis's own types are laid out, as far as is needed to skip them.

use std::io::{self, BufRead};

use super::input::{Input, malformed};
use Field::{Bytes, Length, List, Since, String};

enum Field {
    Length,
    String,
    Bytes(u64),
    /// A length, and then these fields that many times.
    List(&'static [Field]),
    /// Fields that only this type byte and later ones have.
    Since(u8, &'static [Field]),
    /// A number as text, whose length byte may stand for NaN or an infinity instead.
    TextScore,
    ArrayElements,
}

const STREAM_CONSUMER: &[Field] = &[String, Bytes(8), Since(21, &[Bytes(8)]), List(&[Bytes(16)])];
const STREAM_GROUP: &[Field] = &[
    String,
    Length,
    Length,
    Since(19, &[Length]),
    List(&[Bytes(24), Length]),
    List(STREAM_CONSUMER),
    Since(27, &[List(&[Bytes(16)])]),
];
const STREAM_PRODUCERS: Field = List(&[String, List(&[String, Length, Length])]);
const STREAM: &[Field] = &[
    List(&[String, String]),
    Length,
    Length,
    Length,
    Since(19, &[Length, Length, Length, Length, Length]),
    List(STREAM_GROUP),
    Since(26, &[Length, Length, STREAM_PRODUCERS, Length, Length]),
];

/// The layout of the values that have one type byte.
pub struct Layout {
    /// What `TYPE` answers.
    pub name: &'static str,
    type_byte: u8,
    fields: &'static [Field],
}

impl Layout {
    /// Returns `None` for a type that is unknown, and so cannot be skipped.
    pub fn of(type_byte: u8, is_valkey: bool) -> Option<Self> {
        let (name, fields): (_, &[Field]) = match type_byte {
            // Valkey has numbered its new types by itself since it was forked.
            22 if is_valkey => ("hash", &[List(&[String, String, Bytes(8)])]),
            23.. if is_valkey => return None,
            0 => ("string", &[String]),
            1 | 14 => ("list", &[List(&[String])]),
            10 => ("list", &[String]),
            18 => ("list", &[List(&[Length, String])]),
            2 => ("set", &[List(&[String])]),
            11 | 20 => ("set", &[String]),
            3 => ("zset", &[List(&[String, Field::TextScore])]),
            5 => ("zset", &[List(&[String, Bytes(8)])]),
            12 | 17 => ("zset", &[String]),
            4 => ("hash", &[List(&[String, String])]),
            9 | 13 | 16 | 23 => ("hash", &[String]),
            22 => ("hash", &[List(&[Length, String, String])]),
            24 => ("hash", &[Bytes(8), List(&[Length, String, String])]),
            25 => ("hash", &[Bytes(8), String]),
            15 | 19 | 21 | 26 | 27 => ("stream", STREAM),
            28 => ("array", &[Field::ArrayElements]),
            _ => return None,
        };
        Some(Self { name, type_byte, fields })
    }

    pub fn skip_value(&self, input: &mut Input<impl BufRead>) -> io::Result<()> {
        self.skip_fields(self.fields, input)
    }

    fn skip_fields(&self, fields: &[Field], input: &mut Input<impl BufRead>) -> io::Result<()> {
        fields.iter().try_for_each(|field| match *field {
            Length => input.length().map(drop),
            String => input.skip_string(),
            Bytes(count) => input.skip(count),
            List(fields) => (0..input.length()?).try_for_each(|_| self.skip_fields(fields, input)),
            Since(first, fields) if self.type_byte >= first => self.skip_fields(fields, input),
            Since(..) => Ok(()),
            Field::TextScore => match input.byte()? {
                length @ ..253 => input.skip(length.into()),
                _ => Ok(()),
            },
            Field::ArrayElements => skip_array_elements(input),
        })
    }
}

fn skip_array_elements(input: &mut Input<impl BufRead>) -> io::Result<()> {
    let count = input.length()?;
    if input.length()? == 1 {
        input.length()?;
    }
    (0..count).try_for_each(|_| {
        let _index = input.length()?;
        match input.length()? {
            0 | 3 => input.skip_string(),
            1 | 2 => input.skip(8),
            tag => Err(malformed(format!("an array's element has the unknown tag {tag}"))),
        }
    })
}
