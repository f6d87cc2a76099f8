//! `mayhold import`
//!
//! The files are read into a keyspace of this process first. An RDB file's checksum is at its end,
//! and an AOF may still change any filter, so nothing can be sent sooner.

use std::ffi::OsString;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use indicatif::ProgressBar;
use redis::cmd;

use super::Result;
use super::chunks::scan_value;
use super::failures::{Failures, key_name};
use super::remote::{Remote, RemoteError, ServerUrl};
use super::staging::StagedFilter;
use super::survey::{MAX_BATCH_BYTES, batches};
use super::terminal::{pluralize, progress_bar};
use crate::config::{self, Db};
use crate::glob::Glob;
use crate::import::{FilterDefaults, RedisFiles, load_files};
use crate::keyspace::{
    DatabaseReader, Entry, Keyspace, LockMode, ShardGuard, ShardSet, WriteEffects,
};
use crate::persist::unlogged_keyspace;
use crate::value::dump::write_payload;

const KEY_EXISTS: &str = "the server has that key; --replace takes its place";

/// Load the filters of Redis's RDB file or AOF into a server, each into its own database
///
/// Keys of other types are passed over. Nothing is sent unless the files are intact, and each
/// filter appears only when it is whole. This process needs memory for all filters in the files.
#[derive(clap::Args)]
pub struct Import {
    /// An RDB file, an AOF, an AOF directory, or Redis's data directory
    path: PathBuf,
    /// Load only the keys that match
    #[arg(long = "match", value_name = "PATTERN", default_value = "*")]
    pattern: OsString,
    /// Take the place of keys that exist
    #[arg(long)]
    replace: bool,
    /// Check the files and list their filters, without contacting the server
    #[arg(long)]
    dry_run: bool,
    /// Redis's configuration. An AOF needs it if that changes RedisBloom's defaults.
    #[arg(long, value_name = "FILE.conf")]
    config: Option<PathBuf>,
    #[command(flatten)]
    server: ServerUrl,
}

struct LoadedFilter {
    db: Db,
    key: Vec<u8>,
    entry: Entry,
    bytes: u64,
}

impl Import {
    pub fn run(self) -> Result {
        let pattern = Glob::new(self.pattern.as_encoded_bytes())?;
        let config = self.config.as_deref().map(config::load_for_import).transpose()?;
        let config = config.unwrap_or_else(config::default_config);
        let files = RedisFiles::open(&self.path, &config)?;
        // Fail before the files are read, which may take minutes.
        if !self.dry_run && self.server.connect()?.endpoint.db() != 0 {
            return Err("each filter keeps its database, so the URL must not name one".into());
        }
        let keyspace = unlogged_keyspace();
        keyspace.budget().set_limit(config::default_config().maxmemory.limit());
        let bar = progress_bar(Some(files.total_bytes()));
        let report =
            load_files(files, &keyspace, FilterDefaults::of(&config), |file| bar.wrap_read(file))?;
        bar.finish_and_clear();
        report.warnings.iter().for_each(|warning| eprintln!("Warning: {warning}."));

        let mut failures = Failures::new("not imported");
        for filter in report.unavailable.iter().filter(|filter| pattern.matches(&filter.key)) {
            failures.record(filter.db.into(), &filter.key, filter.cause);
        }
        let filters = whole_filters(&keyspace, &pattern);
        let is_empty = filters.is_empty() && failures.count() == 0;
        let (outcome, count) = if self.dry_run {
            list(&filters)?;
            (Ok(()), filters.len() as u64)
        } else {
            let mut sender = Sender {
                remote: self.server.connect()?,
                replace: self.replace,
                bar: progress_bar(Some(filters.iter().map(|filter| filter.bytes).sum())),
                failures: &mut failures,
                imported: 0,
            };
            (sender.send_all(&filters), sender.imported)
        };
        let verb = if self.dry_run { "Would import" } else { "Imported" };
        eprint!("{failures}");
        eprintln!(
            "{verb} {}, and passed over {}.",
            pluralize(count, "filter"),
            report.passed_over()
        );
        outcome?;
        match failures.count() {
            0 if is_empty && self.pattern != "*" => Err("--match matches no filter".into()),
            0 if is_empty => Err(format!("{:?} holds no filter", self.path).into()),
            0 => Ok(()),
            count => Err(format!("{} could not be imported", pluralize(count, "filter")).into()),
        }
    }
}

/// Sorted by database and key.
fn whole_filters(keyspace: &Keyspace, pattern: &Glob) -> Vec<LoadedFilter> {
    let effects = &mut WriteEffects::default();
    let guard = ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Read, effects);
    let mut filters = Vec::new();
    for db in keyspace.databases() {
        for (key, entry) in DatabaseReader::new(&guard, db).entries() {
            if let Ok(value) = entry.value.read().complete()
                && pattern.matches(key)
            {
                let bytes = value.memory() + key.len() as u64;
                filters.push(LoadedFilter { db, key: key.to_vec(), entry: entry.clone(), bytes });
            }
        }
    }
    filters.sort_unstable_by(|one, other| (one.db, &one.key).cmp(&(other.db, &other.key)));
    filters
}

fn list(filters: &[LoadedFilter]) -> Result {
    let mut out = BufWriter::new(std::io::stdout().lock());
    for LoadedFilter { db, key, entry, bytes } in filters {
        let value = entry.value.read();
        let (kind, items) = (value.type_name(), value.summary(0).map_or(0, |it| it.items));
        writeln!(out, "{} type={kind} items={items} bytes={bytes}", key_name((*db).into(), key))?;
    }
    Ok(out.flush()?)
}

struct Sender<'a> {
    remote: Remote,
    replace: bool,
    bar: ProgressBar,
    failures: &'a mut Failures,
    imported: u64,
}

impl Sender<'_> {
    fn send_all(&mut self, filters: &[LoadedFilter]) -> Result {
        for group in filters.chunk_by(|one, other| one.db == other.db) {
            match self.remote.select(group[0].db.into()) {
                Err(error) if error.reply_contains("out of range") => {
                    let cause = "the server lacks that database; raise its option databases";
                    group.iter().for_each(|filter| self.fail(filter, cause));
                    continue;
                }
                selected => selected?,
            }
            for batch in batches(group, |filter| filter.bytes) {
                let end =
                    self.bar.position() + batch.iter().map(|filter| filter.bytes).sum::<u64>();
                match batch {
                    [filter] if filter.bytes > MAX_BATCH_BYTES && filter.has_chunks() => {
                        let outcome = self.send_chunks(filter);
                        self.record(filter, outcome)?;
                    }
                    _ => self.send_payloads(batch)?,
                }
                self.bar.set_position(end);
            }
        }
        Ok(())
    }

    fn send_payloads(&mut self, filters: &[LoadedFilter]) -> Result {
        let mut commands = redis::pipe();
        for filter in filters {
            let mut payload = Vec::new();
            write_payload(|| Ok(filter.entry.value.read()), &mut payload)?;
            commands.cmd("RESTORE").arg(&filter.key).arg(filter.deadline().unwrap_or(0));
            commands.arg(payload).arg("ABSTTL").arg(self.replace.then_some("REPLACE"));
        }
        let replies = self.remote.query_each::<()>(&commands)?;
        for (filter, reply) in filters.iter().zip(replies) {
            let outcome = match reply {
                Err(error) if error.reply_contains("BUSYKEY") => Ok(false),
                other => other.map(|()| true),
            };
            self.record(filter, outcome)?;
        }
        Ok(())
    }

    /// Returns false if the key exists, and must be kept.
    fn send_chunks(&mut self, filter: &LoadedFilter) -> std::result::Result<bool, RemoteError> {
        if !self.replace && self.remote.query(cmd("EXISTS").arg(&filter.key))? {
            return Ok(false);
        }
        let value = filter.entry.value.read();
        let kind = value.filter_type().expect("only filters are loaded");
        let (mut iterator, header) = scan_value(&value, 0);
        let mut staged =
            StagedFilter::begin_loading(&mut self.remote, &filter.key, kind, iterator, &header)?;
        while let (next @ 1.., data) = scan_value(&value, iterator) {
            staged.load_chunk(kind, next, &data)?;
            self.bar.inc(data.len() as u64);
            iterator = next;
        }
        staged.rename(filter.deadline(), self.replace)
    }

    /// Only a lost connection ends the whole import.
    fn record(
        &mut self,
        filter: &LoadedFilter,
        is_stored: std::result::Result<bool, RemoteError>,
    ) -> Result {
        match is_stored {
            Ok(true) => self.imported += 1,
            Ok(false) => self.fail(filter, KEY_EXISTS),
            Err(error @ RemoteError::ErrorReply { .. }) => self.fail(filter, error),
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn fail(&mut self, filter: &LoadedFilter, cause: impl std::fmt::Display) {
        self.failures.record(filter.db.into(), &filter.key, cause);
    }
}

impl LoadedFilter {
    fn deadline(&self) -> Option<i64> {
        self.entry.deadline.map(|deadline| deadline.get() as i64)
    }

    /// In RedisBloom's format, a cuckoo filter without items has none.
    fn has_chunks(&self) -> bool {
        let value = self.entry.value.read();
        value.bloom().is_ok() || value.summary(0).is_some_and(|summary| summary.items > 0)
    }
}
