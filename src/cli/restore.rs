//! Stores many filters at a time with `RESTORE`.

use redis::cmd;

use super::remote::{Remote, RemoteError};
use crate::value::dump::{Payload, write_payload};

pub struct WholeFilter<'a> {
    pub key: &'a [u8],
    pub payload: &'a [u8],
    pub deadline: Option<i64>,
}

/// The outcome for a filter is false if its key exists, and `replace` is false.
pub fn restore_filters(
    remote: &mut Remote,
    filters: &[WholeFilter<'_>],
    replace: bool,
) -> Result<Vec<Result<bool, RemoteError>>, RemoteError> {
    let mut commands = redis::pipe();
    for WholeFilter { key, payload, deadline } in filters {
        commands.cmd("RESTORE").arg(key).arg(deadline.unwrap_or(0)).arg(payload);
        commands.arg("ABSTTL").arg(replace.then_some("REPLACE"));
    }
    let retries = remote.retries();
    let replies = remote.query_each::<()>(&commands)?;
    let is_repeated = remote.retries() != retries;
    let outcomes = filters.iter().zip(replies).map(|(filter, reply)| match reply {
        // What is in the way of a repeated request may have come from its first attempt.
        Err(error) if error.reply_contains("BUSYKEY") => Ok(is_repeated && holds(remote, filter)?),
        other => other.map(|()| true),
    });
    Ok(outcomes.collect())
}

fn holds(remote: &mut Remote, filter: &WholeFilter<'_>) -> Result<bool, RemoteError> {
    let stored: Option<Vec<u8>> = remote.query(cmd("DUMP").arg(filter.key))?;
    let stored = stored.as_deref().and_then(rewritten);
    Ok(stored.is_some() && stored == rewritten(filter.payload))
}

/// Servers differ in the payload that they write for the same filter.
fn rewritten(payload: &[u8]) -> Option<Vec<u8>> {
    let value = Payload::read(payload).ok()?.build().ok()?;
    let mut bytes = Vec::new();
    write_payload(|| Ok(&value), &mut bytes).ok().map(|()| bytes)
}
