//! Sends the filters and strings that have been loaded to the server.

use std::ops::Range;
use std::sync::Arc;

use indicatif::ProgressBar;
use redis::cmd;

use crate::cli::Result;
use crate::cli::chunks::scan_value;
use crate::cli::failures::Failures;
use crate::cli::remote::{Remote, RemoteError};
use crate::cli::restore::{WholeFilter, restore_filters};
use crate::cli::staging::StagedKey;
use crate::cli::strings::{StagedString, WholeString, set_strings};
use crate::cli::survey::{MAX_BATCH_BYTES, batches};
use crate::keyspace::StoredValue;
use crate::memory::split_at_multiples;
use crate::value::StringValue;
use crate::value::dump::write_payload;

const KEY_EXISTS: &str = "the server has that key; --replace takes its place";

/// False if the key exists, and must be kept.
type IsStored = std::result::Result<bool, RemoteError>;

/// A filter or a string that is whole.
pub struct LoadedKey<V> {
    pub db: i64,
    pub key: Vec<u8>,
    pub value: V,
    pub deadline: Option<i64>,
    pub bytes: u64,
}

pub struct Sender<'a> {
    pub remote: Remote,
    pub replace: bool,
    pub bar: ProgressBar,
    pub failures: &'a mut Failures,
    pub imported: u64,
}

impl Sender<'_> {
    pub fn send_filters(&mut self, filters: &[LoadedKey<Arc<StoredValue>>]) -> Result {
        self.send_in_batches(filters, |sender, batch| match batch {
            [filter] if filter.bytes > MAX_BATCH_BYTES && has_chunks(&filter.value) => {
                Ok(vec![sender.send_chunks(filter)])
            }
            _ => sender.send_payloads(batch),
        })
    }

    pub fn send_strings(&mut self, strings: &[LoadedKey<StringValue>]) -> Result {
        self.send_in_batches(strings, |sender, batch| match batch {
            [string] if string.value.len() as u64 > MAX_BATCH_BYTES => {
                Ok(vec![sender.send_ranges(string)])
            }
            _ => {
                let contents =
                    Vec::from_iter(batch.iter().map(|it| bytes_of(&it.value, 0..it.value.len())));
                let whole = batch.iter().zip(&contents).map(|(string, bytes)| WholeString {
                    key: &string.key,
                    bytes,
                    deadline: string.deadline,
                });
                Ok(set_strings(&mut sender.remote, whole, sender.replace)?)
            }
        })
    }

    /// `keys` must be sorted by database. Only a lost connection ends the whole import.
    fn send_in_batches<V>(
        &mut self,
        keys: &[LoadedKey<V>],
        send: impl Fn(&mut Self, &[LoadedKey<V>]) -> Result<Vec<IsStored>>,
    ) -> Result {
        for group in keys.chunk_by(|one, other| one.db == other.db) {
            let db = group[0].db;
            match self.remote.select(db) {
                Err(error)
                    if error.reply_contains("out of range") || error.reply_contains("cluster") =>
                {
                    let cause = match self.remote.slot_map() {
                        Some(_) => {
                            "a cluster has only database 0; import into a single server, and copy that database from there"
                        }
                        None => "the server lacks that database; raise its option databases",
                    };
                    group.iter().for_each(|loaded| self.failures.record(db, &loaded.key, cause));
                    continue;
                }
                selected => selected?,
            }
            for batch in batches(group, |loaded| loaded.bytes) {
                let end =
                    self.bar.position() + batch.iter().map(|loaded| loaded.bytes).sum::<u64>();
                for (LoadedKey { key, .. }, is_stored) in batch.iter().zip(send(self, batch)?) {
                    match is_stored {
                        Ok(true) => self.imported += 1,
                        Ok(false) => self.failures.record(db, key, KEY_EXISTS),
                        Err(error @ RemoteError::ErrorReply { .. }) => {
                            self.failures.record(db, key, error)
                        }
                        Err(error) => return Err(error.into()),
                    }
                }
                self.bar.set_position(end);
            }
        }
        Ok(())
    }

    fn send_payloads(&mut self, filters: &[LoadedKey<Arc<StoredValue>>]) -> Result<Vec<IsStored>> {
        let mut payloads = vec![Vec::new(); filters.len()];
        for (filter, payload) in filters.iter().zip(&mut payloads) {
            write_payload(|| Ok(filter.value.read()), payload)?;
        }
        let whole = filters.iter().zip(&payloads).map(|(filter, payload)| WholeFilter {
            key: &filter.key,
            payload,
            deadline: filter.deadline,
        });
        Ok(restore_filters(&mut self.remote, &Vec::from_iter(whole), self.replace)?)
    }

    fn send_chunks(&mut self, filter: &LoadedKey<Arc<StoredValue>>) -> IsStored {
        if self.is_in_the_way(&filter.key)? {
            return Ok(false);
        }
        let value = filter.value.read();
        let kind = value.filter_type().expect("only filters are loaded");
        let position = self.bar.position();
        self.remote.restarting(|remote| {
            self.bar.set_position(position);
            let (mut iterator, header) = scan_value(&value, 0);
            let mut staged =
                StagedKey::begin_loading(remote, &filter.key, kind, iterator, &header)?;
            while let (next @ 1.., data) = scan_value(&value, iterator) {
                staged.load_chunk(kind, next, &data)?;
                self.bar.inc(data.len() as u64);
                iterator = next;
            }
            staged.rename(filter.deadline, self.replace)
        })
    }

    fn send_ranges(&mut self, string: &LoadedKey<StringValue>) -> IsStored {
        let LoadedKey { key, value, deadline, .. } = string;
        if self.is_in_the_way(key)? {
            return Ok(false);
        }
        let length = value.len();
        let mut string =
            StagedString::begin(&mut self.remote, key, length, value.byte(length - 1))?;
        for range in split_at_multiples(0..length, MAX_BATCH_BYTES as usize) {
            self.bar.inc(range.len() as u64);
            string.write(range.start, &bytes_of(value, range))?;
        }
        string.staged.rename(*deadline, self.replace)
    }

    fn is_in_the_way(&mut self, key: &[u8]) -> std::result::Result<bool, RemoteError> {
        Ok(!self.replace && self.remote.query(cmd("EXISTS").arg(key))?)
    }
}

/// In RedisBloom's format, a cuckoo filter without items has none.
fn has_chunks(filter: &StoredValue) -> bool {
    let value = filter.read();
    value.bloom().is_ok() || value.summary(0).is_some_and(|summary| summary.items > 0)
}

fn bytes_of(string: &StringValue, range: Range<usize>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(range.len());
    string.visit_bytes(range, |piece| bytes.extend_from_slice(piece));
    bytes
}
