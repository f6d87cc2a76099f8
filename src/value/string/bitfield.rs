//! The operations of `BITFIELD`: integers of any width, at any bit of a string.

use std::ops::Range;

use super::{StringRecord, StringValue, bit_offset_within};
use crate::resp::parse_integer;

pub enum BadBitfield {
    Syntax,
    FieldType,
    Offset,
    Integer,
    OverflowType,
}

/// An integer whose highest bit comes first.
#[derive(Clone, Copy)]
struct Field {
    offset: u32,
    width: u8,
    is_signed: bool,
}

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Get,
    Set(i64),
    Increment(i64),
}

#[derive(Clone, Copy)]
pub struct FieldOperation {
    field: Field,
    action: Action,
    overflow: Overflow,
}

impl Field {
    fn parse(encoding: &[u8], offset: &[u8], max_length: usize) -> Result<Self, BadBitfield> {
        let (sign, width) = encoding.split_first().ok_or(BadBitfield::FieldType)?;
        let (is_signed, width) = match (sign, parse_integer(width)) {
            (b'i', Some(width @ 1..=64)) => (true, width),
            (b'u', Some(width @ 1..=63)) => (false, width),
            _ => return Err(BadBitfield::FieldType),
        };
        let offset = match offset.strip_prefix(b"#") {
            Some(index) => parse_integer(index).and_then(|index| index.checked_mul(width)),
            None => parse_integer(offset),
        };
        let offset = offset.and_then(|offset| bit_offset_within(offset, max_length));
        Ok(Self { offset: offset.ok_or(BadBitfield::Offset)?, width: width as u8, is_signed })
    }

    /// The up to nine bytes in which the field lies.
    fn bytes(self) -> Range<usize> {
        self.offset as usize / 8..self.end().div_ceil(8)
    }

    fn end(self) -> usize {
        self.offset as usize + usize::from(self.width)
    }

    /// How many bits of its last byte follow the field.
    fn trailing_bits(self) -> usize {
        self.bytes().end * 8 - self.end()
    }

    fn limits(self) -> (i128, i128) {
        let count = 1 << self.width;
        if self.is_signed { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }

    fn wrap(self, number: i128) -> i64 {
        let (min, _) = self.limits();
        ((number - min).rem_euclid(1 << self.width) + min) as i64
    }

    /// The field's bytes, as one number.
    fn load(self, string: &StringValue) -> i128 {
        self.bytes().fold(0, |bytes, index| bytes << 8 | i128::from(string.byte(index)))
    }
}

impl Overflow {
    fn parse(name: &[u8]) -> Result<Self, BadBitfield> {
        let names = [("WRAP", Self::Wrap), ("SAT", Self::Saturate), ("FAIL", Self::Fail)];
        let found = names.into_iter().find(|(it, _)| name.eq_ignore_ascii_case(it.as_bytes()));
        found.map(|(_, overflow)| overflow).ok_or(BadBitfield::OverflowType)
    }
}

impl FieldOperation {
    /// Parses the arguments after the key. Each field must begin within `max_length` bytes.
    pub fn parse_all<'a>(
        mut arguments: impl Iterator<Item = &'a [u8]>,
        max_length: usize,
    ) -> Result<Vec<Self>, BadBitfield> {
        let mut operations = Vec::new();
        let mut overflow = Overflow::Wrap;
        while let Some(name) = arguments.next() {
            let is = |wanted: &str| name.eq_ignore_ascii_case(wanted.as_bytes());
            let mut next = || arguments.next().ok_or(BadBitfield::Syntax);
            if is("GET") {
                let field = Field::parse(next()?, next()?, max_length)?;
                operations.push(Self { field, action: Action::Get, overflow });
            } else if is("SET") || is("INCRBY") {
                let (encoding, offset, number) = (next()?, next()?, next()?);
                let field = Field::parse(encoding, offset, max_length)?;
                let number = parse_integer(number).ok_or(BadBitfield::Integer)?;
                let action =
                    if is("SET") { Action::Set(number) } else { Action::Increment(number) };
                operations.push(Self { field, action, overflow });
            } else if is("OVERFLOW") {
                overflow = Overflow::parse(next()?)?;
            } else {
                return Err(BadBitfield::Syntax);
            }
        }
        Ok(operations)
    }

    /// The offset of the field's first bit.
    pub fn offset(&self) -> u32 {
        self.field.offset
    }

    /// Returns `None` for a `GET`. The string must be extended to these bytes before any operation
    /// runs, even if this one then changes nothing.
    pub fn written_bytes(&self) -> Option<Range<usize>> {
        (self.action != Action::Get).then(|| self.field.bytes())
    }

    pub fn read(&self, string: &StringValue) -> i64 {
        self.field.wrap(self.field.load(string) >> self.field.trailing_bits())
    }

    /// Has `apply` make the change, if there is one. Returns the reply, which is null if the result
    /// does not fit and must not be made to.
    pub fn run<E>(
        &self,
        string: &mut StringValue,
        apply: impl FnOnce(&mut StringValue, StringRecord<'_>) -> Result<(), E>,
    ) -> Result<Option<i64>, E> {
        let Self { field, action, overflow } = *self;
        let old = self.read(string);
        let wanted = match action {
            Action::Get => return Ok(Some(old)),
            Action::Set(number) if field.is_signed => i128::from(number),
            // To Redis a negative number is then too large, and not too small.
            Action::Set(number) => i128::from(number as u64),
            Action::Increment(amount) => i128::from(old) + i128::from(amount),
        };
        let (min, max) = field.limits();
        let new = match overflow {
            Overflow::Saturate => wanted.clamp(min, max) as i64,
            Overflow::Fail if !(min..=max).contains(&wanted) => return Ok(None),
            Overflow::Wrap | Overflow::Fail => field.wrap(wanted),
        };
        if new != old {
            let shift = field.trailing_bits();
            let mask = ((1 << field.width) - 1) << shift;
            let bytes = field.load(string) & !mask | i128::from(new) << shift & mask;
            let bytes = &bytes.to_be_bytes()[size_of::<i128>() - field.bytes().len()..];
            apply(string, StringRecord::Write { offset: field.offset / 8, bytes })?;
        }
        Ok(Some(if let Action::Set(_) = action { old } else { new }))
    }
}
