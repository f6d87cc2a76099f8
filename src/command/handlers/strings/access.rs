//! Reading and changing a key's string, and the arguments that point into one.

use std::ops::Range;

use crate::command::handlers::prelude::*;
use crate::command::steps::lock_long_if_large;
use crate::keyspace::{HashedKey, ValueAccess};
use crate::state::ServerState;
use crate::value::{
    ChangeRecorder, MAX_STRING_BYTES, StringRecord, StringValue, ValueRecord, ValueSpec,
};

/// Calls `read` with the key's string. Returns `None` if there is no such key.
#[inline]
pub fn read_string<T>(
    context: &Context<'_, '_>,
    key: &[u8],
    read: impl FnOnce(&StringValue) -> T,
) -> Result<Option<T>> {
    context.get(key).map(|entry| Ok(read(entry.value.read().string()?))).transpose()
}

/// The length of the key's string, which is 0 if there is no such key.
pub fn length_of(context: &Context<'_, '_>, key: &[u8]) -> Result<usize> {
    Ok(read_string(context, key, StringValue::len)?.unwrap_or(0))
}

/// Calls `change` with the key's string, which is created if it is missing. `change` must leave it
/// unchanged if it fails, and then no key is created either.
#[inline]
pub fn change_string<T>(
    context: &mut Context<'_, '_>,
    key: &[u8],
    mut change: impl FnMut(&mut StringValue, &mut ChangeRecorder<'_>) -> Result<T>,
) -> Result<T> {
    let (hashed_key, clock) = (HashedKey::new(key), context.access_clock());
    let mut change = |ValueAccess { entry, value, recorder, .. }: ValueAccess<'_, '_>| {
        clock.inspect(|clock| clock.renew(&entry.usage.last_access));
        change(value.string_mut()?, recorder)
    };
    if let Some(outcome) = context.writer().modify_touching_if_changed(hashed_key, &mut change) {
        return outcome;
    }
    context.require_replica_format(ValueSpec::String.first_format())?;
    let mut writer = context.writer();
    writer.create(key, ValueSpec::String, None)?;
    let outcome = writer.modify(hashed_key, change).expect("the key has just been created");
    outcome.inspect_err(|_| _ = writer.delete(key))
}

/// Makes a change, and records it.
pub fn apply(
    string: &mut StringValue,
    record: StringRecord<'_>,
    recorder: &mut ChangeRecorder<'_>,
) -> Result {
    string.apply(record, recorder)?;
    recorder.record(ValueRecord::String(record));
    Ok(())
}

/// Prepares for a reply with `bytes` of strings, or refuses it.
pub fn admit_reply(context: &mut Context<'_, '_>, bytes: usize) -> Result {
    if bytes > context.state.clients.memory_limit() {
        return Err(errors::STRING_REPLY_TOO_LARGE);
    }
    lock_long_if_large(context, bytes as u64)
}

/// Replies with these bytes of the string.
pub fn write_range(string: &StringValue, range: Range<usize>, replies: &mut Replies) {
    if let Some(bytes) = string.as_short() {
        return replies.bulk(&bytes[range]);
    }
    let Ok(()) = replies.bulk_in_place(range.len(), |out| {
        string.visit_bytes(range, |bytes| out.extend_from_slice(bytes));
        Ok::<_, std::convert::Infallible>(())
    });
}

/// Replies with the key's whole string, or with null if it has none. Call [`admit_reply`] first.
pub fn write_or_null(context: &Context<'_, '_>, key: &[u8], replies: &mut Replies) {
    let written = read_string(context, key, |string| write_range(string, 0..string.len(), replies));
    if written != Ok(Some(())) {
        replies.null();
    }
}

/// The longest that a command may make a string.
#[inline]
pub fn max_length(state: &ServerState) -> usize {
    state.argument_limit().min(MAX_STRING_BYTES)
}

pub fn require_length(state: &ServerState, length: usize) -> Result {
    if length <= max_length(state) { Ok(()) } else { Err(errors::STRING_TOO_LONG) }
}

/// Turns Redis's inclusive `first` and `last`, which count from the end if they are negative, into
/// a range within `0..length`.
pub fn range_within(length: usize, first: i64, last: i64) -> Range<usize> {
    if last < first && first < 0 {
        return 0..0;
    }
    let position = |index: i64| (if index < 0 { index + length as i64 } else { index }).max(0);
    let end = length.min(position(last) as usize + 1);
    end.min(position(first) as usize)..end
}
