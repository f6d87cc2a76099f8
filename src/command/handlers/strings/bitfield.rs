//! `BITFIELD` and `BITFIELD_RO`: integers of any width, at any bit of a string.

use super::access::{apply, change_string, max_length, read_string};
use crate::acl::KeyAccess;
use crate::command::handlers::prelude::*;
use crate::command::steps::lock_long_if_large;
use crate::keyspace::PREFETCH_LOOKAHEAD;
use crate::memory::SMALL_PAGE_BYTES;
use crate::value::{BadBitfield, FieldOperation, MAX_STRING_BYTES, StringRecord, StringValue};

/// The most that the record of one field takes.
const RECORD_BYTES_PER_FIELD: u64 = 18;

/// What a user needs for this request of `BITFIELD`.
pub fn key_access(request: Args<'_>) -> KeyAccess {
    let only_reads = parse_operations(request.skip(2), MAX_STRING_BYTES)
        .is_ok_and(|operations| !operations.iter().any(writes));
    if only_reads { KeyAccess::READ } else { KeyAccess::READ_WRITE }
}

pub fn read_only(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let operations = parse_operations(args.skip(1), max_length(context.state))?;
    if operations.iter().any(writes) {
        return Err(errors::BITFIELD_READ_ONLY);
    }
    read_fields(context, &args[0], &operations, replies)
}

pub fn read_write(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let key = &args[0];
    let operations = parse_operations(args.skip(1), max_length(context.state))?;
    let written = operations.iter().filter_map(FieldOperation::written_bytes);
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
    // Fresh pages take long to fault in.
    let cost_of = |string: &StringValue| string.cost_of(length, pages.iter().copied());
    let cost =
        read_string(context, key, cost_of)?.unwrap_or_else(|| cost_of(&StringValue::default()));
    lock_long_if_large(context, cost)?;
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
            string.prefetch(group.iter().map(FieldOperation::offset));
            for operation in group {
                results
                    .push(operation.run(string, |string, write| apply(string, write, recorder))?);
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
            string.prefetch(group.iter().map(FieldOperation::offset));
            group.iter().for_each(|operation| replies.integer(operation.read(string)));
        }
    };
    read_string(context, key, &mut write)?.unwrap_or_else(|| write(&StringValue::default()));
    Ok(())
}

fn writes(operation: &FieldOperation) -> bool {
    operation.written_bytes().is_some()
}

fn parse_operations(args: Args<'_>, max_length: usize) -> Result<Vec<FieldOperation>> {
    FieldOperation::parse_all(args.iter(), max_length).map_err(|error| match error {
        BadBitfield::Syntax => errors::SYNTAX,
        BadBitfield::FieldType => errors::BAD_FIELD_TYPE,
        BadBitfield::Offset => errors::BAD_BIT_OFFSET,
        BadBitfield::Integer => errors::NOT_AN_INTEGER,
        BadBitfield::OverflowType => errors::BAD_OVERFLOW_TYPE,
    })
}
