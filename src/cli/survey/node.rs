//! Reads the sizes, counts, expiry times and payloads of many filters in one round trip.

use std::collections::BTreeMap;

use redis::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::cli::expiry::KeyExpiry;
use crate::cli::remote::{Remote, RemoteError};
use crate::value::FilterType;

/// The most that the filters of one round trip take together. A larger filter is read in chunks.
pub const MAX_BATCH_BYTES: u64 = 4 << 20;
pub const MAX_BATCH_KEYS: usize = 500;
/// `PTTL` is only as exact as the round trip, and so is an expiry that was set from it.
pub const DEADLINE_TOLERANCE_MS: u64 = 1_000;

type Result<T> = std::result::Result<T, RemoteError>;
/// One reply for each key, which is `None` if it is missing.
pub type Replies<T> = Vec<Result<Option<T>>>;

pub struct Filter {
    pub key: Vec<u8>,
    pub kind: FilterType,
    /// Its size when it was found.
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub struct KeyStatus {
    pub is_string: bool,
    /// The size that `BF.INFO` or `CF.INFO` reports, or a string's length.
    pub bytes: u64,
    /// A hash of that whole reply, whose counts change with each add and delete, or of a string's
    /// bytes.
    pub hash: u64,
    /// When the key expires, in Unix milliseconds.
    pub deadline: Option<i64>,
}

impl KeyStatus {
    pub fn expires_with(self, other: Self) -> bool {
        match (self.deadline, other.deadline) {
            (Some(own), Some(other)) => own.abs_diff(other) <= DEADLINE_TOLERANCE_MS,
            (own, other) => own == other,
        }
    }
}

/// A server, a whole cluster, or one of its primaries.
pub struct Node {
    pub remote: Remote,
    /// `PEXPIRETIME` is more exact than `PTTL`, but needs Redis 7. It is used until it is refused.
    has_pexpiretime: bool,
    /// RedisBloom before 2.2 has no `BF.INFO` or `CF.INFO`, but its `DEBUG` commands tell as much.
    has_info: bool,
}

impl Node {
    pub fn new(remote: Remote) -> Self {
        Self { remote, has_pexpiretime: true, has_info: true }
    }

    pub fn status(&mut self, filter: &Filter) -> Result<Option<KeyStatus>> {
        self.statuses(&[filter])?.remove(0)
    }

    pub fn statuses(&mut self, filters: &[&Filter]) -> Result<Replies<KeyStatus>> {
        let mut commands = redis::pipe();
        for Filter { key, kind, .. } in filters {
            commands.cmd(&kind.command(if self.has_info { "INFO" } else { "DEBUG" })).arg(key);
            commands.cmd(self.expiry_command()).arg(key);
        }
        let replies: Vec<Result<Value>> = self.remote.query_each(&commands)?;
        let pairs = replies.as_chunks::<2>().0;
        let lacks_info = |[info, _]: &[Result<Value>; 2]| {
            info.as_ref().is_err_and(RemoteError::is_unknown_command)
        };
        if self.has_info && !pairs.is_empty() && pairs.iter().all(lacks_info) {
            self.has_info = false;
            return self.statuses(filters);
        }
        if self.has_pexpiretime && pairs.iter().any(|pair| matches!(pair, [Ok(_), Err(_)])) {
            self.has_pexpiretime = false;
            return self.statuses(filters);
        }
        let parse = |[info, expiry]: &[Result<Value>; 2]| match info {
            Err(error) if error.reply_contains("not found") => Ok(None),
            _ => self.parse_status(info.clone()?, expiry.clone()?),
        };
        Ok(pairs.iter().map(parse).collect())
    }

    fn parse_status(&self, info: Value, expiry: Value) -> Result<Option<KeyStatus>> {
        let (bytes, hash) = if self.has_info {
            let info: BTreeMap<String, Option<u64>> = self.remote.parse_reply(info)?;
            let numbers = Vec::from_iter(info.values().flatten().copied());
            (info.get("Size").copied().flatten(), xxh3_64(bytemuck::cast_slice(&numbers)))
        } else {
            let lines: Vec<String> = self.remote.parse_reply(info)?;
            let text = lines.join(" ");
            let size = |word: &str| word.strip_prefix("bytes:")?.parse::<u64>().ok();
            (text.split(' ').filter_map(size).reduce(u64::saturating_add), xxh3_64(text.as_bytes()))
        };
        let expiry = self.parse_expiry(self.remote.parse_reply(expiry)?);
        let (bytes, deadline) = (bytes.unwrap_or(0), expiry.deadline());
        Ok(expiry.exists().then_some(KeyStatus { is_string: false, bytes, hash, deadline }))
    }

    pub fn expiries<'a>(
        &mut self,
        keys: impl Iterator<Item = &'a Vec<u8>> + Clone,
    ) -> Result<Vec<Result<KeyExpiry>>> {
        let replies = self.remote.query_keys::<i64>(self.expiry_command(), keys.clone())?;
        if self.has_pexpiretime && replies.iter().any(Result::is_err) {
            self.has_pexpiretime = false;
            return self.expiries(keys);
        }
        Ok(replies.into_iter().map(|reply| reply.map(|reply| self.parse_expiry(reply))).collect())
    }

    fn expiry_command(&self) -> &'static str {
        if self.has_pexpiretime { "PEXPIRETIME" } else { "PTTL" }
    }

    fn parse_expiry(&self, reply: i64) -> KeyExpiry {
        if self.has_pexpiretime {
            KeyExpiry::from_pexpiretime(reply)
        } else {
            KeyExpiry::from_pttl(reply)
        }
    }

    pub fn dumps(&mut self, filters: &[&Filter]) -> Result<Replies<Vec<u8>>> {
        self.remote.query_keys("DUMP", filters.iter().map(|filter| &filter.key))
    }
}

/// Splits `items` into those of one round trip each. An item that is too large is alone.
pub fn batches<T>(mut items: &[T], bytes: impl Fn(&T) -> u64) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut total = 0_u64;
        let fits = |item: &&T| {
            total = total.saturating_add(bytes(item));
            total <= MAX_BATCH_BYTES
        };
        let count = items.iter().take(MAX_BATCH_KEYS).take_while(fits).count();
        items.split_off(..count.max(1))
    })
}
