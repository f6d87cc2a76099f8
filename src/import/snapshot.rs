//! Turning the filters of an RDB file into records.

use std::io::{self, BufRead, ErrorKind};
use std::num::NonZeroU64;

use super::report::{Cause, Report, Unavailable, explain_memory_limit, filter_name};
use crate::config::Db;
use crate::keyspace::{Keyspace, key_memory};
use crate::rdb::{Input, ModuleId, RdbFile, RdbKey, RdbProperties};
use crate::value::dump::{RecordSink, RedisFilter, ValueReader, filter_type_of, read_filter};
use crate::value::{FilterType, Record, ValueMetadata};

pub struct SnapshotReader<'a> {
    /// Gives the limits: its databases, and its `maxmemory`.
    pub keyspace: &'a Keyspace,
    pub sink: RecordSink<'a>,
    /// Whether a cuckoo filter is taken that has entries for over 99% of its items, but not all.
    ///
    /// Redis shows no other sign that `CF.LOADCHUNK` has not finished. But a filter also stays a
    /// little short if it was once dumped in chunks while items were deleted.
    pub tolerates_missing_entries: bool,
    pub report: &'a mut Report,
}

impl SnapshotReader<'_> {
    /// Reads one RDB file off the front of `reader`. After an error, the records that were emitted
    /// must be discarded.
    pub fn read(mut self, reader: impl BufRead) -> io::Result<RdbProperties> {
        let mut input = Input::new(reader);
        let limit = self.keyspace.budget().limit();
        self.read_keys(&mut input, limit).map_err(|error| {
            let problem = match error.kind() {
                ErrorKind::UnexpectedEof => "it is cut short".into(),
                ErrorKind::InvalidData => error.to_string(),
                ErrorKind::OutOfMemory => explain_memory_limit(error, limit).to_string(),
                _ => return error,
            };
            io::Error::other(format!("at offset {} of the snapshot, {problem}", input.offset()))
        })
    }

    fn read_keys(
        &mut self,
        input: &mut Input<impl BufRead>,
        mut room: u64,
    ) -> io::Result<RdbProperties> {
        let mut file = RdbFile::open(input)?;
        while let Some(entry) = file.next_key(room)? {
            let other_type = match entry {
                RdbKey::Other(name) => name.into(),
                RdbKey::Module { db, key, deadline, id } => {
                    let Some(kind) = filter_type_of(id) else {
                        file.input.skip_fields()?;
                        *self.report.other_keys.entry(id.name()).or_default() += 1;
                        continue;
                    };
                    let db = self.keyspace.database(db).map_err(io::Error::other)?;
                    room = room.checked_sub(key_memory(&key)).ok_or(ErrorKind::OutOfMemory)?;
                    (self.sink)(Record::SelectKey { db, key: &key })?;
                    self.read_value(file.input, (db, key), (kind, id), &mut room)?;
                    if let Some(time) = deadline {
                        (self.sink)(Record::Expire { deadline: deadline_at(time) })?;
                    }
                    continue;
                }
            };
            *self.report.other_keys.entry(other_type).or_default() += 1;
        }
        if file.properties.is_of_cluster {
            let warning =
                "the snapshot is of one shard of a cluster, and lacks the others' filters";
            self.report.warnings.push(warning.into());
        }
        Ok(file.properties)
    }

    fn read_value(
        &mut self,
        input: &mut Input<impl BufRead>,
        (db, key): (Db, Vec<u8>),
        (kind, id): (FilterType, ModuleId),
        room: &mut u64,
    ) -> io::Result<()> {
        let reader = &mut ValueReader { input, sink: Some(&mut *self.sink), room: *room };
        let filter = read_filter(id, reader)?;
        *room = reader.room;
        let cause = match filter {
            RedisFilter::Unconvertible(cause) => Cause::Unconvertible(cause),
            RedisFilter::Converted { count, .. } => {
                let (items, entries) = count.map_or((0, 0), |count| (count.items, count.entries));
                let missing_items = items.saturating_sub(entries);
                let is_tolerated = self.tolerates_missing_entries && missing_items < items / 100;
                if missing_items == 0 || is_tolerated {
                    if missing_items > 0 {
                        let name = filter_name(db, &key);
                        self.report.warnings.push(format!("{name} lacks {missing_items} of the items that it counts, as it did in Redis"));
                    }
                    self.report.filters += 1;
                    return Ok(());
                }
                Cause::MissingChunks
            }
        };
        let metadata = ValueMetadata::unavailable(kind);
        *room = room.checked_sub(metadata.memory()).ok_or(ErrorKind::OutOfMemory)?;
        self.report.unavailable.push(Unavailable { db, key, cause });
        metadata.all_records().try_for_each(&mut *self.sink)
    }
}

/// Converts milliseconds since 1970. A time before that has passed as well.
pub fn deadline_at(time: i64) -> Option<NonZeroU64> {
    NonZeroU64::new(time.max(1) as u64)
}
