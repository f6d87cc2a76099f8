//! `mayhold copy`
//!
//! A small filter is copied with `DUMP` and `RESTORE`, so it is read atomically. A large filter is
//! copied in chunks to a temporary key, while `WATCH` detects changes to the source.

mod copier;
mod destination;
mod error;
mod ledger;

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;

use indicatif::ProgressBar;
use redis::{InfoDict, Value, cmd};

use super::Result;
use super::chunks::ChunkReader;
use super::failures::Failures;
use super::remote::{ConnectOptions, Remote, RemoteError, URL_FORM};
use super::staging::{self, StagedFilter};

use super::terminal::{pluralize, progress_bar};
use crate::value::ValueType;
use crate::value::dump::native;

/// The maximum total size of the filters copied in one round trip. A larger filter is copied in
/// chunks.
const MAX_BATCH_BYTES: u64 = 4 << 20;
const MAX_BATCH_KEYS: usize = 500;
const MAX_ATTEMPTS: usize = 3;

/// Copy filters with their expiry times, between any two servers that have RedisBloom's commands
///
/// It copies one database, and passes over keys of other types. Each filter appears only when it is
/// whole. Redis can take only filters in the redisbloom layout.
#[derive(clap::Args)]
pub struct CopyFilters {
    #[arg(value_name = "FROM_URL", help = URL_FORM)]
    from: String,
    #[arg(value_name = "TO_URL", help = URL_FORM)]
    to: String,
    /// Copy only the keys that match
    #[arg(long = "match", value_name = "PATTERN", default_value = "*")]
    pattern: OsString,
    /// Take the place of keys that exist
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    connect_options: ConnectOptions,
}

/// Why one filter was not copied.
#[derive(Debug, thiserror::Error)]
enum CopyError {
    #[error("the destination has that key; --replace takes its place")]
    Exists,
    #[error("it kept changing while it was read; pause its writers, and copy it again")]
    Changed,
    #[error(
        "it has a layout of mayhold's own, which {0} cannot load; load it there from its source"
    )]
    NativeLayout(String),
    #[error("{0} has no cuckoo filters")]
    NoCuckooFilters(String),
    /// The key expired or was deleted during the copy, which does not count as a failure.
    #[error("it is gone")]
    Gone,
    #[error(transparent)]
    Server(#[from] RemoteError),
}

type Key = Vec<u8>;

struct SourceFilter {
    key: Key,
    kind: ValueType,
    /// The size that `BF.INFO` or `CF.INFO` reports.
    bytes: u64,
}

/// What the matching keys on the source server hold.
struct SourceKeys {
    filters: Vec<SourceFilter>,
    /// The number of keys of other types.
    other_keys: u64,
}

/// Identifies a database, whichever URL it is reached by.
#[derive(PartialEq)]
struct DatabaseId {
    run_id: String,
    db: i64,
}

struct Copier {
    from: Remote,
    to: Remote,
    replace: bool,
    /// Whether the source has `PEXPIRETIME`, which is more exact than `PTTL` but needs Redis 7.
    has_pexpiretime: bool,
    bar: ProgressBar,
    copied: u64,
    failures: Failures,
}

impl CopyFilters {
    pub fn run(self) -> Result {
        let mut from = self.connect_options.connect(&self.from)?;
        let mut to = self.connect_options.connect(&self.to)?;
        if database_id(&mut from)?
            .is_some_and(|source| database_id(&mut to).is_ok_and(|other| other == Some(source)))
        {
            return Err("the two URLs name the same database".into());
        }
        let keys = scan(&mut from, self.pattern.as_encoded_bytes())?;
        let SourceKeys { mut filters, other_keys } = find_filters(&mut from, keys)?;
        let is_cuckoo = |filter: &SourceFilter| filter.kind == ValueType::Cuckoo;
        let lacks_cuckoo = filters.iter().any(is_cuckoo)
            && to
                .query::<()>(cmd("CF.INFO").arg(staging::KEY_PREFIX))
                .is_err_and(|error| error.is_unknown_command());
        let unsupported =
            Vec::from_iter(filters.extract_if(.., |filter| lacks_cuckoo && is_cuckoo(filter)));
        let mut copier = Copier {
            has_pexpiretime: from.query::<i64>(cmd("PEXPIRETIME").arg(staging::KEY_PREFIX)).is_ok(),
            bar: progress_bar(Some(filters.iter().map(|filter| filter.bytes).sum())),
            from,
            to,
            replace: self.replace,
            copied: 0,
            failures: Failures::new("not copied"),
        };
        for SourceFilter { key, .. } in unsupported {
            copier
                .record_outcome(&key, Err(CopyError::NoCuckooFilters(copier.to.address.clone())))?;
        }
        let outcome = copier.copy_all(&filters);
        let Copier { copied, failures, bar, .. } = copier;
        drop(bar);
        eprintln!(
            "Copied {}, and passed over {} of other types.",
            pluralize(copied, "filter"),
            pluralize(other_keys, "key")
        );
        eprint!("{failures}");
        outcome?;
        let failed = failures.count();
        if failed == 0 {
            Ok(())
        } else {
            Err(format!("{} could not be copied", pluralize(failed, "filter")).into())
        }
    }
}

fn database_id(remote: &mut Remote) -> Result<Option<DatabaseId>> {
    let info: InfoDict = remote.query(cmd("INFO").arg("server"))?;
    let db = remote.endpoint.db();
    Ok(info.get("run_id").map(|run_id| DatabaseId { run_id, db }))
}

/// Returns the matching keys without duplicates, since `SCAN` may return a key more than once.
fn scan(remote: &mut Remote, pattern: &[u8]) -> Result<Vec<Key>> {
    let mut cursor = 0_u64;
    let mut keys = BTreeSet::new();
    loop {
        let page: Vec<Key>;
        (cursor, page) = remote
            .query(cmd("SCAN").arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(1_000))?;
        keys.extend(
            page.into_iter().filter(|key| !key.starts_with(staging::KEY_PREFIX.as_bytes())),
        );
        if cursor == 0 {
            return Ok(keys.into_iter().collect());
        }
    }
}

fn find_filters(remote: &mut Remote, keys: Vec<Key>) -> Result<SourceKeys> {
    let mut filters = Vec::new();
    let mut other_keys = 0;
    for keys in keys.chunks(MAX_BATCH_KEYS) {
        let mut commands = redis::pipe();
        keys.iter().for_each(|key| _ = commands.cmd("TYPE").arg(key));
        let mut found = Vec::new();
        for (key, name) in keys.iter().zip(remote.query_pipeline::<Vec<String>>(&commands)?) {
            match ValueType::ALL.into_iter().find(|kind| kind.name() == name) {
                Some(kind) => found.push((key, kind)),
                None => other_keys += u64::from(name != "none"),
            }
        }
        if found.is_empty() {
            continue;
        }
        commands.clear();
        found.iter().for_each(|(key, kind)| _ = commands.cmd(&kind.command("INFO")).arg(key));
        let infos = remote.query_pipeline::<Vec<Value>>(commands.ignore_errors())?;
        for ((key, kind), info) in found.into_iter().zip(infos) {
            // If the key has been deleted in the meantime, that is detected when it is copied.
            let info = remote.parse_reply::<HashMap<String, Option<u64>>>(info).unwrap_or_default();
            let bytes = info.get("Size").copied().flatten().unwrap_or(0);
            filters.push(SourceFilter { key: key.clone(), kind, bytes });
        }
    }
    Ok(SourceKeys { filters, other_keys })
}

impl Copier {
    fn copy_all(&mut self, mut filters: &[SourceFilter]) -> std::result::Result<(), RemoteError> {
        while let Some(&SourceFilter { ref key, kind, .. }) = filters.first() {
            let mut total = 0;
            let fits = |filter: &&SourceFilter| {
                total += filter.bytes;
                total <= MAX_BATCH_BYTES
            };
            let small_count = filters.iter().take(MAX_BATCH_KEYS).take_while(fits).count();
            let batch = &filters[..small_count.max(1)];
            let position = self.bar.position();
            if small_count > 0 {
                self.copy_small(batch)?;
            } else {
                let mut outcome = Err(CopyError::Changed);
                for _ in 0..MAX_ATTEMPTS {
                    if let Err(CopyError::Changed) = outcome {
                        self.bar.set_position(position);
                        outcome = self.copy_large(key, kind);
                    }
                }
                self.record_outcome(key, outcome)?;
            }
            self.bar.set_position(position + batch.iter().map(|filter| filter.bytes).sum::<u64>());
            filters = &filters[batch.len()..];
        }
        Ok(())
    }

    fn copy_small(&mut self, filters: &[SourceFilter]) -> std::result::Result<(), RemoteError> {
        let mut reads = redis::pipe();
        let mut writes = redis::pipe();
        for SourceFilter { key, .. } in filters {
            reads.cmd("DUMP").arg(key).cmd(self.expiry_command()).arg(key);
        }
        let mut replies =
            self.from.query_pipeline::<Vec<Value>>(reads.atomic().ignore_errors())?.into_iter();
        let mut written = Vec::new();
        for SourceFilter { key, .. } in filters {
            let payload = replies.next().unwrap_or_default();
            let expiry = replies.next().unwrap_or_default();
            let deadline = self.deadline(self.from.parse_reply(expiry)?);
            match self.from.parse_reply::<Option<Vec<u8>>>(payload) {
                Ok(Some(payload)) => {
                    written.push((key, native::is_dump(&payload)));
                    writes
                        .cmd("RESTORE")
                        .arg(key)
                        .arg(deadline.unwrap_or(0))
                        .arg(payload)
                        .arg("ABSTTL");
                    writes.arg(self.replace.then_some("REPLACE"));
                }
                Ok(None) => {}
                Err(error) => self.record_outcome(key, Err(error.into()))?,
            }
        }
        if written.is_empty() {
            return Ok(());
        }
        let replies: Vec<Value> = self.to.query_pipeline(writes.ignore_errors())?;
        for ((key, is_native), reply) in written.into_iter().zip(replies) {
            let outcome = self.to.parse_reply(reply).map_err(|error| match error {
                _ if error.reply_contains("BUSYKEY") => CopyError::Exists,
                _ if is_native && error.reply_contains("payload version") => {
                    CopyError::NativeLayout(self.to.address.clone())
                }
                _ => error.into(),
            });
            self.record_outcome(key, outcome)?;
        }
        Ok(())
    }

    fn copy_large(&mut self, key: &[u8], kind: ValueType) -> std::result::Result<(), CopyError> {
        if !self.replace && self.to.query(cmd("EXISTS").arg(key))? {
            return Err(CopyError::Exists);
        }
        self.from.query_pipeline::<()>(redis::pipe().cmd("UNWATCH").cmd("WATCH").arg(key))?;
        let expiry = self.from.query(cmd(self.expiry_command()).arg(key))?;
        let deadline = self.deadline(expiry);
        let mut chunks = ChunkReader::new(&mut self.from, kind, key);
        let mut read = |iterator: i64| {
            chunks.read(iterator).map_err(|error| match error {
                _ if iterator == 0 && error.reply_contains("not found") => CopyError::Gone,
                _ if error.reply_contains("maxmemory-clients") => error.into(),
                RemoteError::ErrorReply { .. } if iterator != 0 => CopyError::Changed,
                _ => error.into(),
            })
        };
        let (mut iterator, header) = read(0)?;
        let address = self.to.address.clone();
        let mut staging = StagedFilter::begin_loading(&mut self.to, kind, iterator, &header)
            .map_err(|error| {
                if native::is_dump(&header) && error.reply_contains("not found") {
                    CopyError::NativeLayout(address)
                } else {
                    error.into()
                }
            })?;
        let loaded = loop {
            let data;
            (iterator, data) = read(iterator)?;
            if iterator == 0 {
                break Ok(());
            }
            if let Err(error) = staging.load_chunk(kind, iterator, &data) {
                break Err(error);
            }
            self.bar.inc(data.len() as u64);
        };
        // EXEC returns nil if the watched key has changed. Check this first, since a change may
        // also be the reason why a chunk failed to load.
        self.from
            .query_pipeline::<Option<Value>>(redis::pipe().atomic().cmd("PING"))?
            .ok_or(CopyError::Changed)?;
        loaded?;
        match staging.rename_to(key, deadline, self.replace) {
            Ok(true) => Ok(()),
            Ok(false) => Err(CopyError::Exists),
            Err(error) if deadline.is_some() && error.reply_contains("no such key") => {
                Err(CopyError::Gone)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn expiry_command(&self) -> &'static str {
        if self.has_pexpiretime { "PEXPIRETIME" } else { "PTTL" }
    }

    /// Converts the reply to `expiry_command` to Unix milliseconds, or `None` if there is no
    /// expiry.
    fn deadline(&self, expiry: i64) -> Option<i64> {
        let base =
            if self.has_pexpiretime { 0 } else { crate::keyspace::Clock::System.now() as i64 };
        (expiry >= 0).then(|| base.saturating_add(expiry))
    }

    /// Counts and reports the outcome for one filter. Only a lost connection aborts the whole copy.
    fn record_outcome(
        &mut self,
        key: &[u8],
        outcome: std::result::Result<(), CopyError>,
    ) -> std::result::Result<(), RemoteError> {
        match outcome {
            Ok(()) => self.copied += 1,
            Err(CopyError::Gone) => {}
            Err(CopyError::Server(error @ RemoteError::Unusable { .. })) => return Err(error),
            Err(error) => self.failures.record(self.from.endpoint.db(), key, error),
        }
        Ok(())
    }
}
