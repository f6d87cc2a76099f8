//! `mayhold copy`
//!
//! `copier` chooses how a filter travels, `destination` writes it, and `ledger` keeps the outcome.

mod copier;
mod destination;
mod error;
mod ledger;

use std::io::{self, Write};

use indicatif::HumanBytes;

use super::Result;
use super::failures::key_name;
use super::remote::unless_refused;
use super::survey::{Filter, Inventory, MAX_BATCH_KEYS, Remarks, Servers, Source, batches};
use super::terminal::{pluralize, progress_bar};
use copier::Copier;
use destination::Destination;
use ledger::Ledger;

/// Copy filters with their expiry times, between any two servers that have RedisBloom's commands
///
/// It passes over keys of other types. Each filter appears only when it is whole. It fails if a
/// filter is left behind, or is written to meanwhile. Redis can take only filters in the redisbloom
/// layout.
#[derive(clap::Args)]
pub struct CopyFilters {
    /// Take the place of keys that exist
    #[arg(long)]
    replace: bool,
    /// List the filters that would be copied, and write nothing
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

/// The filters of one group that the destination is expected to accept.
struct Admitted<'a> {
    node: usize,
    db: i64,
    filters: Vec<&'a Filter>,
}

impl CopyFilters {
    pub fn run(self) -> Result {
        let (mut source, to) = self.servers.connect()?;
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
            let (count, bytes) = list(&admitted);
            let filters = pluralize(count, "filter");
            eprintln!("Would copy {filters} of {}, and pass over {others}.", HumanBytes(bytes));
            Ok(())
        } else {
            let outcome = job.copy(&admitted).and_then(|()| job.recheck());
            let filters = pluralize(job.ledger.copied, "filter");
            eprintln!("Copied {filters}, and passed over {others}.");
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
        verdict(&job.ledger, &remarks)
    }
}

fn verdict(ledger: &Ledger, remarks: &Remarks) -> Result {
    match (ledger.not_copied.count(), ledger.outdated.count()) {
        (0, 0) if remarks.gaps.is_empty() => Ok(()),
        (0, 0) => Err("filters may have been left behind".into()),
        (0, outdated) => {
            Err(format!("the destination lacks writes to {}", pluralize(outdated, "filter")).into())
        }
        (failed, _) => Err(format!("{} could not be copied", pluralize(failed, "key")).into()),
    }
}

/// Prints the filters, and returns their number and size.
fn list(admitted: &[Admitted<'_>]) -> (u64, u64) {
    let mut out = io::stdout().lock();
    let (mut count, mut total) = (0, 0);
    for Admitted { db, filters, .. } in admitted {
        for Filter { key, bytes, .. } in filters {
            // The report and the exit status still count if the reader of the list has left.
            let _ = writeln!(out, "{}\t{}", key_name(*db, key), HumanBytes(*bytes));
            (count, total) = (count + 1, total + bytes);
        }
    }
    (count, total)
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
                for Filter { key, .. } in &group.filters {
                    self.ledger.record(db, key, Err(error.clone().into()))?;
                }
                continue;
            }
            let mut filters = Vec::new();
            for batch in group.filters.chunks(MAX_BATCH_KEYS) {
                for (filter, outcome) in batch.iter().zip(self.to.admit(batch)?) {
                    match outcome {
                        Ok(()) => filters.push(filter),
                        Err(error) => self.ledger.record(db, &filter.key, Err(error))?,
                    }
                }
            }
            admitted.push(Admitted { node: group.node, db, filters });
        }
        Ok(admitted)
    }

    fn copy(&mut self, admitted: &[Admitted<'_>]) -> Result {
        let size = |filters: &[&Filter]| filters.iter().map(|filter| filter.bytes).sum::<u64>();
        let bar = progress_bar(Some(admitted.iter().map(|group| size(&group.filters)).sum()));
        for &Admitted { node, db, ref filters } in admitted {
            let from = &mut self.source.nodes[node];
            from.remote.select(db)?;
            if self.all_databases {
                self.to.remote.select(db)?;
            }
            let mut copier = Copier { from, to: &mut self.to, bar: &bar };
            for batch in batches(filters, |filter| filter.bytes) {
                for (filter, outcome) in batch.iter().zip(copier.copy(batch)?) {
                    self.ledger.record(db, &filter.key, outcome)?;
                }
                bar.inc(size(batch));
            }
        }
        Ok(())
    }

    /// Lists the source again, for the filters that have been created or written to meanwhile.
    fn recheck(&mut self) -> Result {
        for group in self.source.inventory()?.groups {
            for (key, obstacle) in &group.obstacles {
                self.ledger.record_failure(group.db, key, obstacle);
            }
            let from = &mut self.source.nodes[group.node];
            from.remote.select(group.db)?;
            // If the destination has no such database, nothing of it counts as copied.
            if self.all_databases {
                unless_refused(self.to.remote.select(group.db))?;
            }
            for batch in group.filters.chunks(MAX_BATCH_KEYS) {
                self.ledger.recheck(from, &mut self.to.remote, batch)?;
            }
        }
        Ok(())
    }
}
