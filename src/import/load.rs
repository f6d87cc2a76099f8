//! Reading Redis's files into a keyspace.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use tracing::{info, warn};

use super::apply::Applier;
use super::defaults::FilterDefaults;
use super::files::{RedisFiles, error_at};
use super::redis_cluster;
use super::report::{Cause, Report, Unavailable, explain_memory_limit};
use super::selection::StringSelection;
use super::snapshot::SnapshotReader;
use super::stream::{ChangeStream, Progress, StreamPosition};
use super::strings::{KeptStrings, LoadedString, Loss};
use crate::config::Config;
use crate::keyspace::{
    DatabaseReader, DatabaseWriter, Keyspace, LockMode, Replay, ShardGuard, ShardSet, WriteEffects,
};
use crate::persist::Error;
use crate::value::Record;

const BUFFER_BYTES: usize = 256 << 10;
const BATCH_BYTES: u64 = 128 << 10;
/// `redis-cli --rdb -` leaves a marker of this many hexadecimal digits after the snapshot.
const END_MARKER_BYTES: usize = 40;
/// Each further pass over the files follows a string back through one more key that is not chosen.
const MAX_PASSES: usize = 4;

/// Loads Redis's files from the data directory, and returns whether there were any.
pub fn import_at_first_start(config: &Config, keyspace: &Keyspace) -> Result<bool, Error> {
    let Some(files) = RedisFiles::find(&config.dir, config)? else {
        // Redis keeps its files in the working directory unless it is told otherwise.
        if let Ok(Some(files)) = RedisFiles::find(Path::new("."), config) {
            warn!(
                "{:?} is not imported, because dir is {:?}; load it with `mayhold import`",
                files.path, config.dir
            );
        }
        return Ok(false);
    };
    let path = &files.path;
    let may_be_one_shard = config.is_cluster() && !redis_cluster::check_node_list(config)?;
    info!("this is a first start, so the filters of Redis's {path:?} are imported");
    let report = load_files(&files, keyspace, FilterDefaults::of(config), |file| file)?;
    if may_be_one_shard && report.is_of_cluster {
        return Err(redis_cluster::unlisted_shard(path));
    }
    report.log(format!("{path:?}"));
    Ok(true)
}

/// `keyspace` must be empty and unlogged, and must be discarded after an error. `watch` may wrap
/// each file, to see the progress.
pub fn load_files<'f, R: Read>(
    files: &'f RedisFiles,
    keyspace: &Keyspace,
    defaults: FilterDefaults,
    watch: impl Fn(&'f File) -> R,
) -> Result<Report, Error> {
    load_once(files, keyspace, defaults, None, watch)
}

/// Like [`load_files`], and also returns the strings whose keys are chosen.
///
/// Other strings are skipped. If one turns out to be renamed or copied to a chosen key, the files
/// are read again, and then it is kept too.
pub fn load_files_with_strings<'f, R: Read>(
    files: &'f RedisFiles,
    keyspace: &Keyspace,
    defaults: FilterDefaults,
    is_chosen: &dyn Fn(&[u8]) -> bool,
    watch: impl Fn(&'f File) -> R,
) -> Result<(Report, Vec<LoadedString>), Error> {
    let mut selection = StringSelection { is_chosen, sources: HashSet::new() };
    let mut passes = 0;
    loop {
        let mut kept = KeptStrings::new(&selection, keyspace.budget());
        let report = load_once(files, keyspace, defaults, Some(&mut kept), &watch)?;
        let strings = kept.finish(keyspace.clock().now());
        passes += 1;
        let known = selection.sources.len();
        for string in &strings {
            if let Err(Loss::UnkeptSource(key)) = &string.value {
                selection.sources.insert(key.clone());
            }
        }
        if selection.sources.len() == known || passes == MAX_PASSES || files.rewind().is_err() {
            return Ok((report, strings));
        }
        let effects = &mut WriteEffects::default();
        let mut guard = ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Write, effects);
        keyspace.databases().for_each(|db| DatabaseWriter::new(&mut guard, db).flush());
    }
}

fn load_once<'f, R: Read>(
    files: &'f RedisFiles,
    keyspace: &Keyspace,
    defaults: FilterDefaults,
    strings: Option<&mut KeptStrings<'_>>,
    watch: impl Fn(&'f File) -> R,
) -> Result<Report, Error> {
    let mut loader =
        Loader { keyspace, applier: Applier::new(defaults), strings, report: Report::default() };
    if let Some(other) = &files.passed_over {
        loader
            .report
            .warnings
            .push(format!("{other:?} is passed over in favour of {:?}", files.path));
    }
    let count = files.parts.len();
    for (index, (path, file)) in files.parts.iter().enumerate() {
        let reader = &mut BufReader::with_capacity(BUFFER_BYTES, watch(file).take(u64::MAX));
        // Only the increments of an AOF directory start empty.
        let may_be_empty =
            *path != files.path || path.extension().is_some_and(|kind| kind == "aof");
        let torn_at =
            loader.load_part(reader, may_be_empty).map_err(|error| error_at(path, error))?;
        match torn_at {
            None => {}
            Some(offset) if index + 1 == count => loader.report.warnings.push(format!(
                "{path:?} ends within the command at offset {offset}, as a crash leaves it; that command is dropped"
            )),
            Some(offset) => {
                let problem = format!("it ends within the command at offset {offset}");
                return Err(error_at(path, io::Error::other(problem)));
            }
        }
    }
    Ok(loader.finish())
}

struct Loader<'a, 's> {
    keyspace: &'a Keyspace,
    applier: Applier,
    strings: Option<&'a mut KeptStrings<'s>>,
    report: Report,
}

impl Loader<'_, '_> {
    /// Loads a snapshot, commands, or both. Returns the offset of a last command that is cut short.
    fn load_part(
        &mut self,
        reader: &mut BufReader<io::Take<impl Read>>,
        may_be_empty: bool,
    ) -> io::Result<Option<u64>> {
        match reader.fill_buf()? {
            [b'R' | b'V', ..] => self.load_snapshot(&mut *reader)?,
            [b'*' | b'#', ..] => {}
            [] if may_be_empty => {}
            [] => return Err(io::Error::other("it is empty")),
            [0x1f, 0x8b, ..] => return Err(io::Error::other("it is packed with gzip; unpack it")),
            _ => return Err(io::Error::other("at offset 0, it is neither an RDB file nor an AOF")),
        }
        let offset = u64::MAX - reader.get_ref().limit() - reader.buffer().len() as u64;
        if reader.fill_buf()?.first().is_some_and(u8::is_ascii_hexdigit) {
            let mut rest = Vec::new();
            reader.take(END_MARKER_BYTES as u64 + 1).read_to_end(&mut rest)?;
            return if rest.len() == END_MARKER_BYTES && rest.iter().all(u8::is_ascii_hexdigit) {
                Ok(None)
            } else {
                Err(io::Error::other(format!("at offset {offset}, something follows the snapshot")))
            };
        }
        self.load_commands(reader, offset)
    }

    fn load_snapshot(&mut self, reader: impl BufRead) -> io::Result<()> {
        let effects = &mut WriteEffects::default();
        let mut replay = Replay::new(self.keyspace, effects);
        let snapshot = SnapshotReader {
            keyspace: self.keyspace,
            sink: &mut |record: Record<'_>| {
                replay.apply_recovered(record).map_err(io::Error::other)
            },
            tolerates_missing_entries: true,
            strings: self.strings.as_deref_mut(),
            report: &mut self.report,
        };
        snapshot.read(reader).map(drop)
    }

    fn load_commands(&mut self, reader: &mut impl BufRead, offset: u64) -> io::Result<Option<u64>> {
        let mut stream = ChangeStream::new(self.keyspace, StreamPosition { offset, db: 0 });
        stream.strings = self.strings.as_ref().map(|strings| strings.selection);
        let limit = self.keyspace.budget().limit();
        let effects = &mut WriteEffects::default();
        loop {
            let is_torn = match stream.read(reader) {
                Ok(Progress::Ended) => Some(false),
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => Some(true),
                Err(error) => return Err(error),
                Ok(_) if stream.batch.bytes < BATCH_BYTES => continue,
                Ok(_) => None,
            };
            let batch = std::mem::take(&mut stream.batch);
            let known = self.applier.unavailable.len();
            let mut guard = ShardGuard::lock(self.keyspace, batch.shards, LockMode::Write, effects);
            self.applier.apply(self.keyspace, &mut guard, &batch);
            drop(guard);
            effects.garbage.clear();
            self.applier.divergence.take().map_or(Ok(()), |cause| Err(io::Error::other(cause)))?;
            let new = &self.applier.unavailable[known..];
            if new.iter().any(|filter| filter.cause == Cause::OutOfMemory) {
                return Err(explain_memory_limit(ErrorKind::OutOfMemory.into(), limit));
            }
            if let Some(strings) = &mut self.strings {
                let applied = batch.changes.iter().try_for_each(|change| strings.apply(change));
                applied.map_err(|error| explain_memory_limit(error, limit))?;
            }
            if let Some(is_torn) = is_torn {
                self.report.has_string_commands |= stream.has_string_commands;
                self.report.other_commands += stream.other_commands;
                return Ok(is_torn.then_some(stream.position.offset));
            }
        }
    }

    /// Removes the keys that have expired, which a later command could have revived until now, and
    /// reports on those that are left.
    fn finish(self) -> Report {
        let Self { keyspace, applier, mut report, .. } = self;
        let known = report.unavailable.drain(..).chain(applier.unavailable);
        let causes: HashMap<_, _> = known.map(|filter| (filter.key, filter.cause)).collect();
        report.filters = 0;
        let effects = &mut WriteEffects::default();
        let mut guard = ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Write, effects);
        for db in keyspace.databases() {
            let mut expired = Vec::new();
            for (key, entry) in DatabaseReader::new(&guard, db).entries() {
                if guard.get(db, key).is_none() {
                    expired.push(key.to_vec());
                } else if entry.value.read().complete().is_ok() {
                    report.filters += 1;
                } else {
                    let cause = causes.get(&**key).copied().unwrap_or(Cause::MissingChunks);
                    report.unavailable.push(Unavailable { db, key: key.to_vec(), cause });
                }
            }
            expired.iter().for_each(|key| _ = DatabaseWriter::new(&mut guard, db).delete(key));
        }
        report
    }
}
