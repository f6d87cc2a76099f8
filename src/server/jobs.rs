//! The background jobs. Each has its own loop, so that a slow job delays no other.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::task::spawn_blocking;

use super::handle::Server;
use crate::config::resident_memory;
use crate::state::ServerState;

const TICK: Duration = Duration::from_millis(100);
/// For jobs that look at every client, or at the operating system.
const SLOW_TICK: Duration = Duration::from_millis(500);

pub fn start(server: &Arc<Server>) {
    every(TICK, server, |state| state.store.remove_expired());
    every(TICK, server, |state| state.store.log.maintain());
    every(TICK, server, |state| state.store.save_if_due());
    every(TICK, server, |state| state.role.refresh());
    every(SLOW_TICK, server, |state| state.stats.sample_rate(state.clients.totals().1.commands));
    every(SLOW_TICK, server, close_idle_clients);
    every(SLOW_TICK, server, sample_memory);
    sample_memory(&server.state);
}

fn every(pause: Duration, server: &Arc<Server>, job: fn(&ServerState)) {
    let server = server.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(pause).await;
            let server = server.clone();
            // If the job panics, the panic is printed and the job runs again at its next tick.
            let _ = spawn_blocking(move || job(&server.state)).await;
        }
    });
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
