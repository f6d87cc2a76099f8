//! `mayhold compare`
//!
//! It only reads, and both servers may take writes meanwhile. A filter that does not pass is looked
//! at again for a while, since the second server may be following the first.
//!
//! - `verdict` names the findings, and `lag` tells a loss from replication lag.
//! - `contents` reads a filter, `bloom` and `cuckoo` compare two, and `round` does so for a batch.
//! - `strings` compares a batch of strings.

mod bloom;
mod contents;
mod cuckoo;
mod lag;
mod round;
mod strings;
mod verdict;

use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::Result;
use super::failures::Failures;
use super::remote::RemoteError;
use super::routing::Purpose;
use super::survey::{MAX_BATCH_KEYS, Node, Servers, Source};
use super::terminal::{pluralize, progress_bar};
use round::{Case, Round, State};
use strings::StringCase;
use verdict::Finding;

const FIRST_PAUSE: Duration = Duration::from_millis(50);

/// Tell whether the second server has every filter, expiry and member of the first
///
/// It exits with 0 only if that is certain. Both servers may take writes meanwhile, and the second
/// may have more. Members can be compared only between filters of the same layout and size. The
/// strings that --strings chooses must be equal.
#[derive(clap::Args)]
pub struct Compare {
    /// For how long to look again at what the second server lacks, in case it is behind
    #[arg(long, value_name = "SECONDS", default_value_t = 3)]
    wait: u32,
    #[command(flatten)]
    servers: Servers,
}

/// The cases of one database on one node of the first server.
struct Pending<'a> {
    db: i64,
    cases: Vec<Case<'a>>,
    strings: Vec<StringCase<'a>>,
}

impl Pending<'_> {
    /// Each key with its state.
    fn states(&mut self) -> impl Iterator<Item = (&Vec<u8>, &mut State)> {
        let strings = self.strings.iter_mut().map(|case| (&case.string.key, &mut case.state));
        self.cases.iter_mut().map(|case| (&case.filter.key, &mut case.state)).chain(strings)
    }
}

/// One run of the subcommand.
struct Job<'a> {
    source: Source,
    second: Node,
    all_databases: bool,
    pending: Vec<Pending<'a>>,
    confirmed: u64,
    gone: u64,
}

impl Compare {
    pub fn run(self) -> Result {
        let (mut source, second) = self.servers.connect(Purpose::Reading)?;
        let inventory = source.inventory()?;
        let pending = inventory.groups.iter().map(|group| Pending {
            db: group.db,
            cases: group.filters.iter().map(Case::new).collect(),
            strings: group
                .strings
                .iter()
                .map(|string| StringCase { string, state: State::Unseen })
                .collect(),
        });
        let all_databases = self.servers.all_databases;
        let pending = pending.collect();
        let mut job = Job { source, second, all_databases, pending, confirmed: 0, gone: 0 };
        job.run_round(&progress_bar(Some(inventory.bytes())))?;
        job.retry_for(Duration::from_secs(self.wait.into()))?;

        let mut differing = Failures::new("not matched");
        let mut doubtful = Failures::new("in doubt");
        for group in &inventory.groups {
            group.obstacles.iter().for_each(|(key, cause)| doubtful.record(group.db, key, cause));
        }
        for pending in &mut job.pending {
            let db = pending.db;
            for (key, state) in pending.states() {
                match state {
                    State::Open(Finding::Doubt(doubt)) => doubtful.record(db, key, doubt),
                    State::Open(finding) => differing.record(db, key, finding),
                    State::Unseen | State::Confirmed | State::Gone => {
                        unreachable!("a round leaves only open cases")
                    }
                }
            }
        }
        let noun = job.source.selection.noun();
        let total = job.confirmed + differing.count() + doubtful.count();
        eprintln!(
            "Confirmed {} of {}, and passed over {}.",
            job.confirmed,
            pluralize(total, noun),
            inventory.describe_other_keys()
        );
        eprint!("{differing}{doubtful}");
        if job.gone > 0 {
            eprintln!("{} left the first server meanwhile.", pluralize(job.gone, noun));
        }
        let remarks = job.source.remarks(&inventory)?;
        remarks.print();
        if differing.count() > 0 {
            Err("the second server does not have all that the first has".into())
        } else if doubtful.count() > 0 || !remarks.gaps.is_empty() {
            Err("cannot tell whether the second server has all that the first has".into())
        } else if total == 0 {
            Err("the first server has no filters to compare".into())
        } else {
            eprintln!("The second server has each of them, with its expiry and all its members.");
            Ok(())
        }
    }
}

impl Job<'_> {
    fn retry_for(&mut self, wait: Duration) -> Result {
        let start = Instant::now();
        let mut pause = FIRST_PAUSE;
        while !self.pending.is_empty() && start.elapsed() < wait {
            std::thread::sleep(pause.min(wait.saturating_sub(start.elapsed())));
            pause *= 2;
            self.run_round(&ProgressBar::hidden())?;
        }
        Ok(())
    }

    /// Compares every pending case once, and keeps those that stay open.
    fn run_round(&mut self, bar: &ProgressBar) -> Result {
        let mut remembered_ids = 0;
        for pending in &mut self.pending {
            let first = &mut self.source.node;
            first.remote.select(pending.db)?;
            match if self.all_databases { self.second.remote.select(pending.db) } else { Ok(()) } {
                Ok(()) => {}
                Err(error @ RemoteError::ErrorReply { .. }) => {
                    pending
                        .states()
                        .for_each(|(_, state)| *state = State::Open(error.clone().into()));
                    continue;
                }
                Err(error) => return Err(error.into()),
            }
            let mut round =
                Round { first, second: &mut self.second, remembered_ids: &mut remembered_ids };
            for batch in pending.cases.chunks_mut(MAX_BATCH_KEYS) {
                round.examine(batch)?;
                bar.inc(batch.iter().map(|case| case.filter.bytes).sum());
            }
            for batch in pending.strings.chunks_mut(MAX_BATCH_KEYS) {
                strings::examine(first, &mut self.second, batch)?;
                bar.inc(batch.iter().map(|case| case.string.bytes).sum());
            }
            for (_, state) in pending.states() {
                self.confirmed += u64::from(matches!(state, State::Confirmed));
                self.gone += u64::from(matches!(state, State::Gone));
            }
            pending.cases.retain(|case| matches!(case.state, State::Open(_)));
            pending.strings.retain(|case| matches!(case.state, State::Open(_)));
        }
        self.pending.retain(|pending| !(pending.cases.is_empty() && pending.strings.is_empty()));
        Ok(())
    }
}
