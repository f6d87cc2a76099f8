//! Turning the filters of an RDB file into records.

use std::io::{self, BufRead, ErrorKind};

use super::deadline::deadline_at;
use super::report::{Cause, Report, Unavailable, explain_memory_limit, filter_name};
use super::strings::KeptStrings;
use crate::config::Db;
use crate::keyspace::{Keyspace, key_memory};
use crate::rdb::{Input, Layout, ModuleId, RdbFile, RdbKey, RdbProperties};
use crate::value::dump::{RecordSink, RedisFilter, ValueReader, filter_type_of, read_filter};
use crate::value::{FilterType, Record, STRING_TYPE_NAME, ValueMetadata};

pub struct SnapshotReader<'a, 's> {
    /// Gives the limits: its databases, and its `maxmemory`.
    pub keyspace: &'a Keyspace,
    pub sink: RecordSink<'a>,
    /// Whether a cuckoo filter is taken that has entries for over 99% of its items, but not all.
    ///
    /// Redis shows no other sign that `CF.LOADCHUNK` has not finished. But a filter also stays a
    /// little short if it was once dumped in chunks while items were deleted.
    pub tolerates_missing_entries: bool,
    /// Without this, all strings are passed over.
    pub strings: Option<&'a mut KeptStrings<'s>>,
    pub report: &'a mut Report,
}

impl SnapshotReader<'_, '_> {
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
            let (db, key, deadline, id) = match entry {
                RdbKey::Module { db, key, deadline, id } => (db, key, deadline, id),
                RdbKey::Builtin { db, deadline, layout } => {
                    self.read_builtin(file.input, db, deadline, &layout, &mut room)?;
                    continue;
                }
            };
            if let Some(strings) = self.strings.as_mut().filter(|it| it.selection.keeps(&key)) {
                strings.expire(db, &key, deadline.and_then(deadline_at))?;
            }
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
        }
        if file.properties.is_of_cluster {
            self.report.is_of_cluster = true;
            let warning =
                "the snapshot is of one shard of a cluster, and lacks the others' filters";
            self.report.warnings.push(warning.into());
        }
        Ok(file.properties)
    }

    /// Reads or skips a key's name and its value.
    fn read_builtin(
        &mut self,
        input: &mut Input<impl BufRead>,
        db: u64,
        deadline: Option<i64>,
        layout: &Layout,
        room: &mut u64,
    ) -> io::Result<()> {
        let is_string = layout.name == STRING_TYPE_NAME;
        let deadline = deadline.and_then(deadline_at);
        let mut is_chosen = false;
        if let Some(strings) = self.strings.as_mut().filter(|_| is_string || deadline.is_some()) {
            let key = input.string_up_to(*room)?.ok_or(ErrorKind::OutOfMemory)?;
            let is_kept = strings.selection.keeps(&key);
            if is_kept && is_string {
                *room = room.saturating_sub(strings.read(input, db, &key, deadline)?);
                is_chosen = (strings.selection.is_chosen)(&key);
            } else {
                layout.skip_value(input)?;
                strings.expire(db, &key, deadline.filter(|_| is_kept))?;
            }
        } else {
            input.skip_string()?;
            layout.skip_value(input)?;
        }
        if !is_chosen {
            *self.report.other_keys.entry(layout.name.into()).or_default() += 1;
        }
        Ok(())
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
