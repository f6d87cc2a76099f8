//! The background jobs. Each has a thread of its own from the start, so that a slow job delays no
//! other, and none depends on a thread that the system may later refuse.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use tracing::warn;

use super::handle::Server;
use crate::config::resident_memory;
use crate::keyspace::{LockMode, ShardGuard, ShardSet, WriteEffects};
use crate::state::ServerState;

const TICK: Duration = Duration::from_millis(100);
/// For jobs that look at every client, or at the operating system.
const SLOW_TICK: Duration = Duration::from_millis(500);

pub struct Job {
    pause: Duration,
    pub run: fn(&ServerState),
}

pub const JOBS: &[Job] = &[
    Job { pause: TICK, run: |state| state.store.remove_expired() },
    Job { pause: TICK, run: |state| state.store.log.maintain() },
    Job { pause: TICK, run: |state| _ = state.store.plan_space() },
    Job { pause: TICK, run: |state| state.store.save_if_due() },
    Job { pause: TICK, run: |state| state.role.refresh() },
    Job { pause: TICK, run: |state| state.store.keyspace.budget().reclaim() },
    Job { pause: TICK, run: |state| state.store.keyspace.access_clock().tick() },
    Job { pause: TICK, run: |state| state.clients.evict_down_to_limit() },
    Job { pause: SLOW_TICK, run: sample_command_rate },
    Job { pause: SLOW_TICK, run: report_shortages },
    Job { pause: SLOW_TICK, run: report_filters_at_risk },
    Job { pause: SLOW_TICK, run: close_idle_clients },
    Job { pause: SLOW_TICK, run: sample_memory },
    Job { pause: SLOW_TICK, run: sample_keyspace },
];

/// The threads run until the process ends.
pub fn start(server: &Server) -> io::Result<()> {
    sample_memory(&server.state);
    for job in JOBS {
        let state = server.state.clone();
        thread::Builder::new().name("mayhold-job".into()).spawn(move || repeat(job, &state))?;
    }
    Ok(())
}

fn repeat(job: &Job, state: &ServerState) {
    loop {
        thread::sleep(job.pause);
        // A job that panics runs again at its next tick. Only a panic under a shard's write lock
        // aborts the process.
        let _ = catch_unwind(AssertUnwindSafe(|| (job.run)(state)));
    }
}

fn sample_command_rate(state: &ServerState) {
    let traffic = state.clients.totals().traffic;
    state.stats.sample_rate(traffic.commands);
}

fn report_shortages(state: &ServerState) {
    if let Some(report) = state.shortages.take_report(state.clock().instant()) {
        warn!("{report}");
    }
}

fn report_filters_at_risk(state: &ServerState) {
    let (limits, is_reported) = (state.growth_limits(), state.reported_keys());
    for line in state.risk_log.take_report(&state.store.keyspace, limits, is_reported) {
        warn!("{line}");
    }
}

fn close_idle_clients(state: &ServerState) {
    let timeout = state.config().timeout;
    if timeout > 0 {
        state.clients.close_idle(Duration::from_secs(timeout));
    }
}

fn sample_memory(state: &ServerState) {
    state.resident_memory.store(resident_memory().unwrap_or(0), Relaxed);
}

/// Gives `INFO` recent counts to show while long work has a shard.
fn sample_keyspace(state: &ServerState) {
    let effects = &mut WriteEffects::default();
    ShardGuard::lock(&state.store.keyspace, ShardSet::NONE, LockMode::Read, effects).stats();
}
