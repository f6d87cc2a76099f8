//! Has the nodes carry out planned transfers, and repeats those that are cancelled.

use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar};

use super::diagnosis;
use super::nodes::Nodes;
use super::overview::Overview;
use super::patience::Patience;
use super::planner::{Round, Transfer};
use crate::cli::Result;
use crate::cli::terminal::{pluralize, progress_bar};
use crate::state::NodeStatus;

const MOST_ATTEMPTS: u32 = 5;
/// Grows with each failure, so that the attempts outlast a short outage.
const RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Tally {
    pub slots: u64,
    pub bytes: u64,
    pub longest_hold: Duration,
}

struct Job {
    transfer: Transfer,
    /// The id of its move, while that is under way.
    id: Option<u64>,
    /// Whether the last look has shown the slots at the target.
    has_arrived: bool,
    failures: u32,
    not_before: Instant,
}

pub struct Mover<'a> {
    nodes: &'a mut Nodes,
    bar: ProgressBar,
    tally: Tally,
}

impl<'a> Mover<'a> {
    pub fn new(nodes: &'a mut Nodes, total_bytes: u64) -> Self {
        Self { nodes, bar: progress_bar(Some(total_bytes)), tally: Tally::default() }
    }

    pub fn run(&mut self, round: Round) -> Result {
        let job = |transfer| Job {
            transfer,
            id: None,
            has_arrived: false,
            failures: 0,
            not_before: Instant::now(),
        };
        let mut jobs = Vec::from_iter(round.into_iter().map(job));
        let mut patience = Patience::default();
        while !jobs.is_empty() {
            let trouble = self.trouble(&jobs)?;
            if trouble.is_none() {
                self.start_what_can(&mut jobs)?;
            }
            patience.bear(trouble, &self.nodes.overview)?;
            self.nodes.look_again();
            for job in std::mem::take(&mut jobs) {
                jobs.extend(self.follow(job)?);
            }
            let arrived: u64 = jobs.iter().map(|job| job.arrived_bytes(&self.nodes.overview)).sum();
            self.bar.set_position(self.tally.bytes + arrived);
        }
        Ok(())
    }

    /// Clears the progress bar.
    pub fn finish(self) -> Tally {
        self.tally
    }

    fn trouble(&self, jobs: &[Job]) -> Result<Option<String>> {
        let overview = &self.nodes.overview;
        for Job { transfer: Transfer { to, .. }, .. } in jobs {
            let target = overview.shard(to)?;
            if !overview.is_served(target) {
                return Ok(Some(diagnosis::outage(overview, to, target)));
            }
        }
        Ok(diagnosis::obstacle(overview))
    }

    /// A shard takes part in one move at a time, be it ours or another tool's.
    fn start_what_can(&self, jobs: &mut [Job]) -> Result {
        let moves = self.nodes.overview.topology.moves.iter().map(|it| [&it.from, &it.to]);
        let started =
            jobs.iter().filter(|job| job.id.is_some() || job.has_arrived).map(Job::shards);
        let mut busy = Vec::from_iter(moves.chain(started).flatten().cloned());
        for job in jobs.iter_mut().filter(|job| job.not_before <= Instant::now()) {
            if !job.shards().iter().any(|shard| busy.contains(shard)) {
                busy.extend(job.shards().map(String::clone));
                self.start(job)?;
            }
        }
        Ok(())
    }

    fn start(&self, job: &mut Job) -> Result {
        let overview = &self.nodes.overview;
        let Transfer { from, to, slots, bytes } = &job.transfer;
        if !slots.without(&overview.shard(from)?.slots).is_empty() {
            return Err(format!("someone else has moved slots of {from} meanwhile").into());
        }
        let lacks_room = |it: &NodeStatus| {
            *bytes > 0 && it.max_memory > 0 && it.used_memory + bytes > it.max_memory
        };
        if overview.answering(overview.shard(to)?).any(|(_, _, status)| lacks_room(status)) {
            return self.note_failure(job, "it no longer fits within the target's maxmemory");
        }
        match self.nodes.request("MOVE", &[&slots.to_string(), to]) {
            Ok(id) => job.id = Some(id),
            Err(error) if error.reply_starts_with("NOPERM") => return Err(error.into()),
            // The request may take effect all the same, which a later look will show.
            Err(error) => return self.note_failure(job, &error.to_string()),
        }
        if self.bar.is_hidden() {
            eprintln!("Moving {}.", describe(&job.transfer));
        }
        Ok(())
    }

    /// Returns the job unless it is done.
    fn follow(&mut self, mut job: Job) -> Result<Option<Job>> {
        let overview = &self.nodes.overview;
        let Transfer { from, to, slots, bytes } = &job.transfer;
        let source = overview.topology.shards.get(from);
        let source_status = source.and_then(|shard| overview.status(&shard.primary));
        // The source knows how long its hold was only when it has heard of the end.
        let informed = source_status.filter(|status| status.reaches_etcd);
        let views = [Some(&overview.topology), informed.map(|status| &status.topology)];
        let is_under_way = job.id.is_some_and(|id| {
            views
                .iter()
                .flatten()
                .any(|it| it.version < id || it.moves.iter().any(|it| it.id == id))
        });
        if is_under_way {
            return Ok(Some(job));
        }
        if slots.without(&overview.shard(to)?.slots).is_empty() {
            // The source ends its hold just after it has heard, so that takes one more look.
            if !std::mem::replace(&mut job.has_arrived, true) {
                return Ok(Some(job));
            }
            let hold = source_status.map_or(0, |status| status.last_hold_microseconds);
            self.tally.longest_hold = self.tally.longest_hold.max(Duration::from_micros(hold));
            self.tally.slots += slots.len() as u64;
            self.tally.bytes += bytes;
            return Ok(None);
        }
        if job.id.take().is_some() {
            let reason = source.and_then(|shard| shard.move_error.as_deref());
            self.note_failure(&mut job, reason.unwrap_or("it was cancelled"))?;
        }
        Ok(Some(job))
    }

    fn note_failure(&self, job: &mut Job, reason: &str) -> Result {
        job.failures += 1;
        job.not_before = Instant::now() + RETRY_DELAY * job.failures;
        let what = describe(&job.transfer);
        if job.failures == MOST_ATTEMPTS {
            return Err(format!("cannot move {what} in {MOST_ATTEMPTS} attempts: {reason}").into());
        }
        self.bar.suspend(|| eprintln!("Could not move {what}, and will try again: {reason}."));
        Ok(())
    }
}

impl Job {
    fn shards(&self) -> [&String; 2] {
        [&self.transfer.from, &self.transfer.to]
    }

    fn arrived_bytes(&self, overview: &Overview) -> u64 {
        let target = overview.topology.shards.get(&self.transfer.to);
        let status = target.and_then(|shard| overview.status(&shard.primary));
        let importing =
            status.filter(|it| it.topology.moves.iter().any(|it| Some(it.id) == self.id));
        importing.map_or(0, |status| status.imported_bytes.min(self.transfer.bytes))
    }
}

pub fn describe(Transfer { from, to, slots, bytes }: &Transfer) -> String {
    format!(
        "{} ({}) from {from} to {to}",
        pluralize(slots.len() as u64, "slot"),
        HumanBytes(*bytes)
    )
}
