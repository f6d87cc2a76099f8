//! Counts of commands, their times and their errors. Threads count commands in separate stripes, so
//! they rarely contend, and a report adds the stripes up. Errors are counted under one lock.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use ahash::AHashMap;
use parking_lot::{Mutex, MutexGuard};

/// The upper ends of the histogram's buckets, in nanoseconds.
pub const LATENCY_BOUNDS: [u64; 8] =
    [1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000, u64::MAX];
const STRIPES: usize = 32;
/// A script can invent error codes, so codes beyond this many are counted as `ERR`.
const MAX_ERROR_CODES: usize = 128;

#[derive(Clone, Copy, Default)]
pub struct CommandStats {
    pub calls: u64,
    pub nanoseconds: u64,
    /// Refused before they ran or were queued, and so not among the calls. A refusal while `EXEC`
    /// runs counts as a failed call instead. A command refused in a script is not counted.
    pub rejected: u64,
    pub failed: u64,
}

#[derive(Default)]
struct Counts {
    /// By the address and the length of the name, which are quicker to hash than its text.
    commands: AHashMap<(usize, usize), (&'static str, CommandStats)>,
    latencies: [u64; LATENCY_BOUNDS.len()],
}

impl Counts {
    fn of(&mut self, command: &'static str) -> &mut CommandStats {
        let key = (command.as_ptr().addr(), command.len());
        &mut self.commands.entry(key).or_insert((command, CommandStats::default())).1
    }
}

#[repr(align(128))]
#[derive(Default)]
struct Stripe(Mutex<Counts>);

#[derive(Default)]
pub struct Report {
    pub commands: BTreeMap<&'static str, CommandStats>,
    pub latencies: [u64; LATENCY_BOUNDS.len()],
    pub errors: BTreeMap<String, u64>,
}

#[derive(Default)]
pub struct Stats {
    stripes: [Stripe; STRIPES],
    errors: Mutex<BTreeMap<String, u64>>,
    /// When the commands were last counted, and how many there had been.
    last_sample: Mutex<Option<(Instant, u64)>>,
    pub commands_per_second: AtomicU64,
    pub expired_at_reset: AtomicU64,
    pub full_syncs: AtomicU64,
    pub resumed_syncs: AtomicU64,
    pub refused_resumes: AtomicU64,
    /// Replies that became `UNCONFIRMED`.
    pub unconfirmed_writes: AtomicU64,
    /// Items, not commands.
    pub adds_refused_as_full: AtomicU64,
    pub adds_refused_for_memory: AtomicU64,
}

impl Stats {
    /// Counts calls that ran together, each with an equal share of their time.
    pub fn count(&self, command: &'static str, calls: u64, failed: u64, took: Duration) {
        let mut counts = self.counts_of_this_thread();
        let nanoseconds = took.as_nanos() as u64;
        let stats = counts.of(command);
        stats.calls += calls;
        stats.nanoseconds += nanoseconds;
        stats.failed += failed;
        counts.latencies[LATENCY_BOUNDS.partition_point(|&bound| bound < nanoseconds / calls)] +=
            calls;
    }

    pub fn count_rejected(&self, command: &'static str) {
        self.counts_of_this_thread().of(command).rejected += 1;
    }

    /// Counts error replies by their code, and returns their total.
    #[inline]
    pub fn count_errors(&self, errors: Vec<(String, u64)>) -> u64 {
        let mut total = 0;
        for (code, count) in errors {
            let mut all = self.errors.lock();
            let has_room = all.len() < MAX_ERROR_CODES || all.contains_key(&code);
            *all.entry(if has_room { code } else { "ERR".into() }).or_default() += count;
            total += count;
        }
        total
    }

    /// Updates the commands per second. Call it regularly, with the total number of commands so
    /// far.
    pub fn sample_rate(&self, commands: u64) {
        if let Some((then, before)) = self.last_sample.lock().replace((Instant::now(), commands)) {
            let rate = commands.saturating_sub(before) as f64 / then.elapsed().as_secs_f64();
            self.commands_per_second.store(rate as u64, Relaxed);
        }
    }

    pub fn report(&self) -> Report {
        let mut report = Report { errors: self.errors.lock().clone(), ..Report::default() };
        for Stripe(counts) in &self.stripes {
            let counts = counts.lock();
            for (name, stats) in counts.commands.values() {
                let total = report.commands.entry(name).or_default();
                total.calls += stats.calls;
                total.nanoseconds += stats.nanoseconds;
                total.rejected += stats.rejected;
                total.failed += stats.failed;
            }
            report
                .latencies
                .iter_mut()
                .zip(counts.latencies)
                .for_each(|(total, count)| *total += count);
        }
        report
    }

    pub fn reset(&self, expired_keys: u64) {
        self.stripes.iter().for_each(|Stripe(counts)| *counts.lock() = Counts::default());
        self.errors.lock().clear();
        self.expired_at_reset.store(expired_keys, Relaxed);
        for counter in [
            &self.full_syncs,
            &self.resumed_syncs,
            &self.refused_resumes,
            &self.unconfirmed_writes,
            &self.adds_refused_as_full,
            &self.adds_refused_for_memory,
        ] {
            counter.store(0, Relaxed);
        }
    }

    fn counts_of_this_thread(&self) -> MutexGuard<'_, Counts> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);
        self.stripes[STRIPE.with(|&index| index)].0.lock()
    }
}
