//! `BITFIELD` and `BITFIELD_RO`: integers of any width, at any bit of a string.

use std::ops::Range;

use super::access::{apply, bit_offset, change_string, max_length, read_string};
use crate::acl::KeyAccess;
use crate::command::handlers::prelude::*;
use crate::keyspace::PREFETCH_LOOKAHEAD;
use crate::memory::SMALL_PAGE_BYTES;
use crate::value::{ChangeRecorder, MAX_STRING_BYTES, StringRecord, StringValue};

/// The most that the record of one field takes.
const RECORD_BYTES_PER_FIELD: u64 = 18;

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
struct FieldOperation {
    field: Field,
    action: Action,
    overflow: Overflow,
}

impl Field {
    fn parse(encoding: &[u8], offset: &[u8], max_length: usize) -> Result<Self> {
        let (sign, width) = encoding.split_first().ok_or(errors::BAD_FIELD_TYPE)?;
        let (is_signed, width) = match (sign, parse_integer(width)) {
            (b'i', Some(width @ 1..=64)) => (true, width),
            (b'u', Some(width @ 1..=63)) => (false, width),
            _ => return Err(errors::BAD_FIELD_TYPE),
        };
        let offset = match offset.strip_prefix(b"#") {
            Some(index) => parse_integer(index).and_then(|index| index.checked_mul(width)),
            None => parse_integer(offset),
        };
        Ok(Self { offset: bit_offset(offset, max_length)?, width: width as u8, is_signed })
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

    fn read(self, string: &StringValue) -> i64 {
        self.wrap(self.load(string) >> self.trailing_bits())
    }

    fn write(
        self,
        string: &mut StringValue,
        number: i64,
        recorder: &mut ChangeRecorder<'_>,
    ) -> Result {
        let mask = ((1 << self.width) - 1) << self.trailing_bits();
        let bytes = self.load(string) & !mask | i128::from(number) << self.trailing_bits() & mask;
        let bytes = &bytes.to_be_bytes()[size_of::<i128>() - self.bytes().len()..];
        apply(string, StringRecord::Write { offset: self.offset / 8, bytes }, recorder)
    }
}

impl FieldOperation {
    fn writes(&self) -> bool {
        self.action != Action::Get
    }

    /// Returns the reply, which is null if the result does not fit and must not be made to.
    fn run(
        self,
        string: &mut StringValue,
        recorder: &mut ChangeRecorder<'_>,
    ) -> Result<Option<i64>> {
        let Self { field, action, overflow } = self;
        let old = field.read(string);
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
            field.write(string, new, recorder)?;
        }
        Ok(Some(if let Action::Set(_) = action { old } else { new }))
    }
}

/// What a user needs for this request of `BITFIELD`.
pub fn key_access(request: Args<'_>) -> KeyAccess {
    let only_reads = parse_operations(request.skip(2), MAX_STRING_BYTES)
        .is_ok_and(|operations| !operations.iter().any(FieldOperation::writes));
    if only_reads { KeyAccess::READ } else { KeyAccess::READ_WRITE }
}

pub fn read_only(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let operations = parse_operations(args.skip(1), max_length(context.state))?;
    if operations.iter().any(FieldOperation::writes) {
        return Err(errors::BITFIELD_READ_ONLY);
    }
    read_fields(context, &args[0], &operations, replies)
}

pub fn read_write(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let key = &args[0];
    let operations = parse_operations(args.skip(1), max_length(context.state))?;
    let written = operations.iter().filter(|it| it.writes()).map(|it| it.field.bytes());
    let Some(length) = written.clone().map(|bytes| bytes.end).max() else {
        return read_fields(context, key, &operations, replies);
    };
    if length > MAX_STRING_BYTES {
        return Err(errors::STRING_TOO_LONG);
    }
    let ends = written.flat_map(|bytes| [bytes.start, bytes.end - 1]);
    let mut pages = Vec::from_iter(ends.map(|index| index / SMALL_PAGE_BYTES));
    pages.sort_unstable();
    pages.dedup();
    context.charges().charge_for_records(operations.len() as u64 * RECORD_BYTES_PER_FIELD)?;
    let results: Vec<_> = change_string(context, key, |string, recorder| {
        let extends = length > string.len();
        // All memory is taken first, so that the command cannot fail halfway.
        string
            .reserve(length, pages.iter().copied(), recorder)
            .map_err(|_| errors::OUT_OF_MEMORY)?;
        if extends {
            apply(string, StringRecord::Extend { length: length as u32 }, recorder)?;
        }
        let mut results = Vec::with_capacity(operations.len());
        for group in operations.chunks(PREFETCH_LOOKAHEAD) {
            string.prefetch(group.iter().map(|operation| operation.field.offset));
            for operation in group {
                results.push(operation.run(string, recorder)?);
            }
        }
        Ok(results)
    })?;
    replies.array(results.len());
    for result in results {
        match result {
            Some(number) => replies.integer(number),
            None => replies.null(),
        }
    }
    Ok(())
}

fn read_fields(
    context: &Context<'_, '_>,
    key: &[u8],
    operations: &[FieldOperation],
    replies: &mut Replies,
) -> Result {
    let mut write = |string: &StringValue| {
        replies.array(operations.len());
        for group in operations.chunks(PREFETCH_LOOKAHEAD) {
            string.prefetch(group.iter().map(|operation| operation.field.offset));
            group.iter().for_each(|operation| replies.integer(operation.field.read(string)));
        }
    };
    read_string(context, key, &mut write)?.unwrap_or_else(|| write(&StringValue::default()));
    Ok(())
}

fn parse_operations(mut args: Args<'_>, max_length: usize) -> Result<Vec<FieldOperation>> {
    let mut operations = Vec::new();
    let mut overflow = Overflow::Wrap;
    while let Some(name) = args.pop_front() {
        let is = |wanted: &str, count| {
            name.eq_ignore_ascii_case(wanted.as_bytes()) && args.len() >= count
        };
        let field = || Field::parse(&args[0], &args[1], max_length);
        let (field, action, count) = if is("GET", 2) {
            (field()?, Action::Get, 2)
        } else if is("SET", 3) {
            (field()?, Action::Set(integer(&args[2])?), 3)
        } else if is("INCRBY", 3) {
            (field()?, Action::Increment(integer(&args[2])?), 3)
        } else if is("OVERFLOW", 1) {
            overflow = match keyword(&args[0]).as_str() {
                "WRAP" => Overflow::Wrap,
                "SAT" => Overflow::Saturate,
                "FAIL" => Overflow::Fail,
                _ => return Err(errors::BAD_OVERFLOW_TYPE),
            };
            args = args.skip(1);
            continue;
        } else {
            return Err(errors::SYNTAX);
        };
        operations.push(FieldOperation { field, action, overflow });
        args = args.skip(count);
    }
    Ok(operations)
}
