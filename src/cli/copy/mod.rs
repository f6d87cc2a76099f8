//! `mayhold copy`
//!
//! `copier` chooses how a filter travels, and `strings` how a string does. `watch` notices writes
//! meanwhile, `destination` stores the values, and `ledger` keeps the outcome.

mod copier;
mod destination;
mod error;
mod ledger;
mod strings;
mod watch;

use std::io::{self, Write};

use indicatif::HumanBytes;

use super::Result;
use super::failures::key_name;
use super::remote::{RemoteError, unless_refused};
use super::routing::Purpose;
use super::survey::{
    Filter, FoundString, Inventory, MAX_BATCH_KEYS, Remarks, Servers, Source, batches,
    string_statuses,
};
use super::terminal::{pluralize, progress_bar};
use copier::Copier;
use destination::Destination;
use error::CopyError;
use ledger::Ledger;
use strings::StringCopier;

/// Copy filters with their expiry times, between any two servers that have RedisBloom's commands
///
/// It passes over keys of other types, except for the strings that --strings chooses. Each key
/// appears only when it is whole. It fails if a key is left behind, or is written to meanwhile.
/// Redis can take only filters in the redisbloom layout.
#[derive(clap::Args)]
pub struct CopyFilters {
    /// Take the place of keys that exist
    #[arg(long)]
    replace: bool,
    /// List the keys that would be copied, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    servers: Servers,
}

/// One run of the subcommand.
struct Job {
    source: Source,
    to: Destination,
    all_databases: bool,
    ledger: Ledger,
}

/// The keys of one group that the destination is expected to accept.
struct Admitted<'a> {
    db: i64,
    filters: Vec<&'a Filter>,
    strings: Vec<&'a FoundString>,
}

impl Admitted<'_> {
    /// Each key with its size.
    fn keys(&self) -> impl Iterator<Item = (&Vec<u8>, u64)> {
        let strings = self.strings.iter().map(|string| (&string.key, string.bytes));
        self.filters.iter().map(|filter| (&filter.key, filter.bytes)).chain(strings)
    }
}

impl CopyFilters {
    pub fn run(self) -> Result {
        let (mut source, to) = self.servers.connect(Purpose::Writing)?;
        let inventory = source.inventory()?;
        let mut job = Job {
            source,
            to: Destination::new(to.remote, self.replace)?,
            all_databases: self.servers.all_databases,
            ledger: Ledger::new(),
        };
        let admitted = job.admit(&inventory)?;
        let others = inventory.describe_other_keys();
        let outcome = if self.dry_run {
            list(&admitted);
            let filters = admitted.iter().map(|group| group.filters.len() as u64).sum();
            let strings = admitted.iter().map(|group| group.strings.len() as u64).sum();
            let keys = job.source.selection.describe_counts(filters, strings);
            let size = HumanBytes(total_bytes(&admitted));
            eprintln!("Would copy {keys} of {size}, and pass over {others}.");
            Ok(())
        } else {
            let outcome = job.copy(&admitted).and_then(|()| job.recheck());
            let (filters, strings) = job.ledger.copied();
            let keys = job.source.selection.describe_counts(filters, strings);
            eprintln!("Copied {keys}, and passed over {others}.");
            outcome
        };
        let Ledger { not_copied, outdated, .. } = &job.ledger;
        eprint!("{not_copied}{outdated}");
        outcome?;
        let mut remarks = job.source.remarks(&inventory)?;
        if job.to.has_unlogged_chunks {
            remarks.notes.push("Redis gives the chunks of a cuckoo filter to neither its AOF nor its replicas. Run BGREWRITEAOF there, and sync its replicas anew.".into());
        }
        remarks.print();
        verdict(&job.ledger, &remarks, job.source.selection.noun())
    }
}

fn verdict(ledger: &Ledger, remarks: &Remarks, noun: &str) -> Result {
    match (ledger.not_copied.count(), ledger.outdated.count()) {
        (0, 0) if remarks.gaps.is_empty() => Ok(()),
        (0, 0) => Err(format!("{noun}s may have been left behind").into()),
        (0, outdated) => {
            Err(format!("the destination lacks writes to {}", pluralize(outdated, noun)).into())
        }
        (failed, _) => Err(format!("{} could not be copied", pluralize(failed, "key")).into()),
    }
}

fn list(admitted: &[Admitted<'_>]) {
    let mut out = io::stdout().lock();
    for group in admitted {
        for (key, bytes) in group.keys() {
            // The report and the exit status still count if the reader of the list has left.
            let _ = writeln!(out, "{}\t{}", key_name(group.db, key), HumanBytes(bytes));
        }
    }
}

fn total_bytes(admitted: &[Admitted<'_>]) -> u64 {
    admitted.iter().flat_map(Admitted::keys).map(|(_, bytes)| bytes).sum()
}

impl Job {
    fn admit<'a>(&mut self, inventory: &'a Inventory) -> Result<Vec<Admitted<'a>>> {
        let mut admitted = Vec::new();
        for group in &inventory.groups {
            let db = group.db;
            for (key, obstacle) in &group.obstacles {
                self.ledger.record_failure(db, key, obstacle);
            }
            if self.all_databases
                && let Err(error) = self.to.remote.select(db)
            {
                let filters = group.filters.iter().map(|filter| &filter.key);
                for key in filters.chain(group.string_keys()) {
                    self.ledger.record(db, key, Err(error.clone().into()))?;
                }
                continue;
            }
            let (mut filters, mut strings) = (Vec::new(), Vec::new());
            for batch in group.filters.chunks(MAX_BATCH_KEYS) {
                for (filter, outcome) in batch.iter().zip(self.to.admit(batch)?) {
                    filters.extend(self.is_admitted(db, &filter.key, outcome)?.then_some(filter));
                }
            }
            for batch in group.strings.chunks(MAX_BATCH_KEYS) {
                let outcomes = self.to.admit_keys(batch.iter().map(|string| &string.key))?;
                for (string, outcome) in batch.iter().zip(outcomes) {
                    strings.extend(self.is_admitted(db, &string.key, outcome)?.then_some(string));
                }
            }
            admitted.push(Admitted { db, filters, strings });
        }
        Ok(admitted)
    }

    /// Records a refusal.
    fn is_admitted(
        &mut self,
        db: i64,
        key: &[u8],
        outcome: std::result::Result<(), CopyError>,
    ) -> std::result::Result<bool, RemoteError> {
        let Err(error) = outcome else { return Ok(true) };
        self.ledger.record(db, key, Err(error)).map(|()| false)
    }

    fn copy(&mut self, admitted: &[Admitted<'_>]) -> Result {
        let bar = progress_bar(Some(total_bytes(admitted)));
        for &Admitted { db, ref filters, ref strings } in admitted {
            let from = &mut self.source.node;
            from.remote.select(db)?;
            if self.all_databases {
                self.to.remote.select(db)?;
            }
            let mut copier = Copier { from, to: &mut self.to, bar: &bar };
            for batch in batches(filters, |filter| filter.bytes) {
                for (filter, outcome) in batch.iter().zip(copier.copy(batch)?) {
                    self.ledger.record(db, &filter.key, outcome)?;
                }
                bar.inc(batch.iter().map(|filter| filter.bytes).sum());
            }
            let mut copier = StringCopier { from, to: &mut self.to, bar: &bar };
            for batch in batches(strings, |string| string.bytes) {
                for (string, outcome) in batch.iter().zip(copier.copy(batch)?) {
                    self.ledger.record(db, &string.key, outcome)?;
                }
                bar.inc(batch.iter().map(|string| string.bytes).sum());
            }
        }
        Ok(())
    }

    /// Lists the source again, for the keys that were created, written to or deleted meanwhile.
    fn recheck(&mut self) -> Result {
        for group in self.source.inventory()?.groups {
            for (key, obstacle) in &group.obstacles {
                self.ledger.record_failure(group.db, key, obstacle);
            }
            let from = &mut self.source.node;
            from.remote.select(group.db)?;
            // If the destination has no such database, nothing of it counts as copied.
            if self.all_databases {
                unless_refused(self.to.remote.select(group.db))?;
            }
            let to = &mut self.to.remote;
            for batch in Vec::from_iter(&group.filters).chunks(MAX_BATCH_KEYS) {
                let keys = Vec::from_iter(batch.iter().map(|filter| &filter.key));
                self.ledger.recheck(group.db, &keys, to, || from.statuses(batch))?;
            }
            for batch in Vec::from_iter(&group.strings).chunks(MAX_BATCH_KEYS) {
                let keys = Vec::from_iter(batch.iter().map(|string| &string.key));
                self.ledger.recheck(group.db, &keys, to, || string_statuses(from, batch))?;
            }
        }
        self.ledger.record_deleted_strings();
        Ok(())
    }
}
