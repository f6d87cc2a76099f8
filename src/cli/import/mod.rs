//! `mayhold import`
//!
//! The files are read into a keyspace of this process first. An RDB file's checksum is at its end,
//! and an AOF may still change any key, so nothing can be sent sooner.

mod sender;

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use super::Result;
use super::failures::{Failures, key_name};
use super::remote::ServerUrl;
use super::routing::Purpose;
use super::selection::{KeySelection, STRINGS_HINT, SelectionOptions};
use super::terminal::{pluralize, progress_bar};
use crate::config;
use crate::import::{
    FilterDefaults, LoadedString, RedisFiles, load_files, load_files_with_strings,
};
use crate::keyspace::{
    DatabaseReader, Keyspace, LockMode, ShardGuard, ShardSet, StoredValue, WriteEffects,
};
use crate::persist::unlogged_keyspace;
use crate::value::{STRING_TYPE_NAME, StringValue};
use sender::{LoadedKey, Sender};

/// Load the filters of Redis's RDB file or AOF into a server, each into its own database
///
/// Keys of other types are passed over, except for the strings that --strings chooses. Nothing is
/// sent unless the files are intact, and each key appears only when it is whole. This process needs
/// memory for all filters in the files, and for those strings.
#[derive(clap::Args)]
pub struct Import {
    /// An RDB file, an AOF, an AOF directory, or Redis's data directory
    path: PathBuf,
    #[command(flatten)]
    keys: SelectionOptions,
    /// Take the place of keys that exist
    #[arg(long)]
    replace: bool,
    /// Check the files and list the keys to be loaded, without contacting the server
    #[arg(long)]
    dry_run: bool,
    /// Redis's configuration. An AOF needs it if that changes RedisBloom's defaults.
    #[arg(long, value_name = "FILE.conf")]
    config: Option<PathBuf>,
    #[command(flatten)]
    server: ServerUrl,
}

impl Import {
    pub fn run(self) -> Result {
        let selection = self.keys.selection()?;
        let config = self.config.as_deref().map(config::load_for_import).transpose()?;
        let config = config.unwrap_or_else(config::default_config);
        let files = RedisFiles::open(&self.path, &config)?;
        // Fail before the files are read, which may take minutes.
        if !self.dry_run && self.server.connect()?.endpoint.db() != 0 {
            return Err("each key keeps its database, so the URL must not name one".into());
        }
        let keyspace = unlogged_keyspace();
        keyspace.budget().set_limit(config::default_config().maxmemory.limit());
        let bar = progress_bar(Some(files.total_bytes()));
        let defaults = FilterDefaults::of(&config);
        let watch = |file| bar.wrap_read(file);
        let (report, strings) = if selection.takes_strings() {
            let is_chosen = |key: &[u8]| selection.takes_string(key);
            load_files_with_strings(&files, &keyspace, defaults, &is_chosen, watch)?
        } else {
            (load_files(&files, &keyspace, defaults, watch)?, Vec::new())
        };
        bar.finish_and_clear();
        report.warnings.iter().for_each(|warning| eprintln!("Warning: {warning}."));

        let mut failures = Failures::new("not imported");
        for filter in report.unavailable.iter().filter(|it| selection.takes_filter(&it.key)) {
            failures.record(filter.db.into(), &filter.key, filter.cause);
        }
        let filters = whole_filters(&keyspace, &selection);
        let unmatched = selection.describe_unmatched(strings.iter().map(|it| &it.key));
        let strings = whole_strings(strings, &mut failures);
        let (outcome, filter_count, string_count) = if self.dry_run {
            list(&filters, &strings)?;
            (Ok(()), filters.len() as u64, strings.len() as u64)
        } else {
            let sizes = filters.iter().map(|it| it.bytes).chain(strings.iter().map(|it| it.bytes));
            let mut sender = Sender {
                remote: self.server.connect_for(Purpose::Writing)?,
                replace: self.replace,
                bar: progress_bar(Some(sizes.sum())),
                failures: &mut failures,
                imported: 0,
            };
            let outcome = sender.send_filters(&filters);
            let filter_count = std::mem::take(&mut sender.imported);
            (outcome.and_then(|()| sender.send_strings(&strings)), filter_count, sender.imported)
        };
        let verb = if self.dry_run { "Would import" } else { "Imported" };
        eprint!("{failures}");
        eprintln!(
            "{verb} {}, and passed over {}.",
            selection.describe_counts(filter_count, string_count),
            report.passed_over()
        );
        if !selection.takes_strings() && report.has_strings() {
            eprintln!("{STRINGS_HINT}");
        }
        unmatched.iter().for_each(|sentence| eprintln!("{sentence}"));
        outcome?;
        match failures.count() {
            0 if !unmatched.is_empty() => Err("a pattern of --strings matches no string".into()),
            0 if filters.is_empty() && selection.filter_pattern().is_some() => {
                Err("--match matches no filter".into())
            }
            0 if filters.is_empty() && strings.is_empty() => {
                Err(format!("{:?} holds no filter", self.path).into())
            }
            0 => Ok(()),
            count => {
                Err(format!("{} could not be imported", pluralize(count, selection.noun())).into())
            }
        }
    }
}

/// Sorted by database and key.
fn whole_filters(
    keyspace: &Keyspace,
    selection: &KeySelection,
) -> Vec<LoadedKey<Arc<StoredValue>>> {
    let effects = &mut WriteEffects::default();
    let guard = ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Read, effects);
    let mut filters = Vec::new();
    for db in keyspace.databases() {
        for (key, entry) in DatabaseReader::new(&guard, db).entries() {
            if let Ok(value) = entry.value.read().complete()
                && selection.takes_filter(key)
            {
                let bytes = value.memory() + key.len() as u64;
                let deadline = entry.deadline.map(|deadline| deadline.get() as i64);
                filters.push(LoadedKey {
                    db: db.into(),
                    key: key.to_vec(),
                    value: entry.value.clone(),
                    deadline,
                    bytes,
                });
            }
        }
    }
    filters.sort_unstable_by(|one, other| (one.db, &one.key).cmp(&(other.db, &other.key)));
    filters
}

/// Records the strings that are not whole.
fn whole_strings(
    strings: Vec<LoadedString>,
    failures: &mut Failures,
) -> Vec<LoadedKey<StringValue>> {
    let whole = strings.into_iter().filter_map(|LoadedString { db, key, value, deadline }| {
        let db = db as i64;
        let value = value.map_err(|loss| failures.record(db, &key, loss)).ok()?;
        let deadline = deadline.map(|deadline| deadline.get() as i64);
        Some(LoadedKey { db, bytes: (value.len() + key.len()) as u64, key, value, deadline })
    });
    whole.collect()
}

fn list(filters: &[LoadedKey<Arc<StoredValue>>], strings: &[LoadedKey<StringValue>]) -> Result {
    let mut out = BufWriter::new(std::io::stdout().lock());
    for LoadedKey { db, key, value, bytes, .. } in filters {
        let value = value.read();
        let (kind, items) = (value.type_name(), value.summary(0).map_or(0, |it| it.items));
        writeln!(out, "{} type={kind} items={items} bytes={bytes}", key_name(*db, key))?;
    }
    for LoadedKey { db, key, value, .. } in strings {
        writeln!(out, "{} type={STRING_TYPE_NAME} bytes={}", key_name(*db, key), value.len())?;
    }
    Ok(out.flush()?)
}
