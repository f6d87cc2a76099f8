//! Reads strings: small ones many at a time, and a large one in ranges.
//!
//! It uses `GETRANGE`, so that a string that has grown since it was found holds up neither the
//! server nor this process.

use redis::cmd;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::node::{KeyStatus, MAX_BATCH_BYTES, Node, Replies, batches};
use crate::cli::remote::RemoteError;

const RANGE_BYTES: usize = MAX_BATCH_BYTES as usize;
/// By how much a string may have grown since it was found, and still be read with its batch.
const SLACK_BYTES: u64 = 1 << 10;

type Result<T> = std::result::Result<T, RemoteError>;

pub struct FoundString {
    pub key: Vec<u8>,
    /// Its length when it was found.
    pub bytes: u64,
}

pub enum StringRead {
    /// The bytes are those of one instant.
    Whole(Vec<u8>, KeyStatus),
    /// It must be read with [`read_in_ranges`].
    TooLong,
}

/// Reads one of the [`batches`].
pub fn read_batch(node: &mut Node, strings: &[&FoundString]) -> Result<Replies<StringRead>> {
    if let [string] = strings
        && string.bytes > MAX_BATCH_BYTES
    {
        return Ok(vec![Ok(Some(StringRead::TooLong))]);
    }
    let mut commands = redis::pipe();
    for FoundString { key, bytes } in strings {
        commands.cmd("GETRANGE").arg(key).arg(0).arg(bytes + SLACK_BYTES);
    }
    let mut contents = node.remote.query_each::<Option<Vec<u8>>>(&commands)?;
    // `GETRANGE` answers alike for an empty string and for a key that is missing just then.
    let is_empty = |read: &Result<_>| matches!(read, Ok(Some(bytes)) if Vec::is_empty(bytes));
    let empty = Vec::from_iter((0..strings.len()).filter(|&index| is_empty(&contents[index])));
    let reads = node.remote.query_keys("GET", empty.iter().map(|&index| &strings[index].key))?;
    empty.into_iter().zip(reads).for_each(|(index, read)| contents[index] = read);
    let expiries = node.expiries(strings.iter().map(|string| &string.key))?;
    let reads = strings.iter().zip(contents).zip(expiries).map(|((string, contents), expiry)| {
        let Some(contents) = contents? else { return Ok(None) };
        let expiry = expiry?;
        let (bytes, deadline) = (contents.len() as u64, expiry.deadline());
        Ok(expiry.exists().then(|| {
            if bytes > string.bytes + SLACK_BYTES {
                return StringRead::TooLong;
            }
            let status = KeyStatus { is_string: true, bytes, hash: xxh3_64(&contents), deadline };
            StringRead::Whole(contents, status)
        }))
    });
    Ok(reads.collect())
}

/// Visits each range with its offset. Returns `None` if the key is missing at the end.
pub fn read_in_ranges(
    node: &mut Node,
    key: &Vec<u8>,
    mut visit: impl FnMut(usize, &[u8]) -> Result<()>,
) -> Result<Option<KeyStatus>> {
    let mut hasher = Xxh3Default::new();
    let mut offset = 0;
    loop {
        let last = offset + RANGE_BYTES - 1;
        let range: Vec<u8> = node.remote.query(cmd("GETRANGE").arg(key).arg(offset).arg(last))?;
        visit(offset, &range)?;
        hasher.update(&range);
        offset += range.len();
        if range.len() < RANGE_BYTES {
            break;
        }
    }
    let expiry = node.expiries([key].into_iter())?.remove(0)?;
    let (bytes, hash, deadline) = (offset as u64, hasher.digest(), expiry.deadline());
    Ok(expiry.exists().then_some(KeyStatus { is_string: true, bytes, hash, deadline }))
}

/// Reads all the bytes of these strings, since no smaller figure changes with each bit.
pub fn string_statuses(node: &mut Node, strings: &[&FoundString]) -> Result<Replies<KeyStatus>> {
    let mut statuses = Vec::new();
    for batch in batches(strings, |string| string.bytes) {
        for (string, read) in batch.iter().zip(read_batch(node, batch)?) {
            let status = read.and_then(|read| match read {
                Some(StringRead::Whole(_, status)) => Ok(Some(status)),
                Some(StringRead::TooLong) => read_in_ranges(node, &string.key, |_, _| Ok(())),
                None => Ok(None),
            });
            if let Err(error @ RemoteError::Unusable { .. }) = status {
                return Err(error);
            }
            statuses.push(status);
        }
    }
    Ok(statuses)
}
