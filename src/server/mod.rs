//! The running server: listeners, connections, background jobs and shutdown.
//!
//! The main thread accepts connections (`listen`, `accept`) and starts the background `jobs`. Each
//! I/O thread (`workers`) has a runtime of its own and keeps the connections that
//! it is given, so a request is read, run and answered without waking another thread. A
//! `connection` waits for the log in `commit`, and hands slow work to `blocking`. SIGHUP is
//! served by `reload`.

mod accept;
mod blocking;
mod commit;
mod connection;
mod error;
mod filter_metrics;
mod handle;
mod http;
mod jobs;
mod listen;
mod metrics;
mod reload;
mod stream;
mod supervision;
#[cfg(test)]
mod tests;
mod workers;

use std::io;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use tracing::{info, warn};

pub use error::Error;
pub use handle::Server;
pub use reload::{ReopenLog, SighupListener};
#[cfg(any(test, feature = "internals"))]
pub use {connection::Connection, jobs::JOBS};

use crate::cluster::{ClusterNode, note_start_without_etcd};
use crate::config::{Config, LogLevel, Tls};
use crate::keyspace::Clock;
use crate::persist::{Directory, FinalSave, Store};
use crate::state::{ClientState, ClientType, ServerState, Users, VERSION};
use crate::{command, replication};
use handle::PrimaryCheck;
use supervision::Supervision;
use workers::Workers;

/// For this long, clients wait in the listeners' queues, so that a small server never answers
/// `LOADING`.
const QUICK_START: Duration = Duration::from_millis(200);
/// A shutdown keeps serving while input still arrives, but for at most this many checks.
const INPUT_CHECKS: usize = 25;
const INPUT_CHECK_PAUSE: Duration = Duration::from_millis(20);

/// Serves until a signal or `SHUTDOWN`.
pub fn run(
    mut config: Config,
    set_log_level: impl Fn(LogLevel) + Send + Sync + 'static,
    reopen_log: ReopenLog,
    sighup: SighupListener,
) -> Result<(), Error> {
    let runtime = Builder::new_current_thread().enable_all().thread_name("mayhold-disk").build()?;
    let _context = runtime.enter();
    let users = Users::load(&config, command::catalog())?;
    let tls = Tls::load(&config)?;
    let listeners = listen::bind(&config)?;
    let mut signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    // With a handler, a write past `ulimit -f` fails like any other instead of killing the process.
    let _file_too_large = signal(SignalKind::from_raw(nix::libc::SIGXFSZ))?;
    let store = Store::new(Directory::open(&config.dir)?, Clock::System, config.databases);
    listen::fit_descriptor_limit(&mut config);
    listen::warn_if_exposed(&listeners, &config, &users);
    let supervision = Supervision::start(&config);

    let workers = Workers::start(config.io_threads)?;
    runtime.spawn(workers.clone().balance());
    let (stop, mut stop_requests) = mpsc::unbounded_channel();
    let check_primary: PrimaryCheck = Box::new(replication::check_primary);
    let server =
        Server::new(ServerState::new(config, store, users, set_log_level), check_primary, stop);
    *server.state.tls.write() = tls;
    reload::start(sighup, server.state.clone(), reopen_log, supervision.notifier.clone())?;
    let outcome = runtime.block_on(async {
        let state = server.state.clone();
        let mut loading = spawn_blocking(move || state.load());
        let mut loaded = timeout(QUICK_START, &mut loading).await.ok();
        let addresses = Vec::from_iter(listeners.iter().map(ToString::to_string)).join(" and ");
        let mut acceptors: JoinSet<()> = listeners
            .into_iter()
            .map(|listener| accept::run(listener, server.clone(), workers.clone()))
            .collect();
        if loaded.is_none() {
            info!("loading the data, and answering LOADING on {addresses} meanwhile");
            tokio::select! {
                outcome = loading => loaded = Some(outcome),
                _ = stop_requests.recv() => {}
                () = next_signal(&mut signals) => {}
            }
        }
        let Some(loaded) = loaded else {
            info!("shutting down before the data are loaded");
            return Ok(());
        };
        loaded.map_err(io::Error::from)??;
        server.state.end_startup();
        let cluster_node = join_cluster(&server)?;
        replication::supervise(server.state.clone())?;
        jobs::start(&server)?;
        supervision.notifier.report_ready();
        info!("mayhold {VERSION} is listening on {addresses}. Ready to accept connections");

        let save = loop {
            tokio::select! {
                biased;
                Some(save) = stop_requests.recv() => break save,
                () = next_signal(&mut signals) => {}
            }
            blocking::run(&server, |server| {
                blocking::shut_down(server, FinalSave::IfNeeded, false)
            })
            .await;
        };
        info!("shutting down");
        supervision.notifier.report_stopping();
        if let Some(node) = &cluster_node {
            let _ = timeout(node.begin_departure(), until(|| node.may_stop())).await;
        }
        acceptors.shutdown().await;
        drain(&server.state, &workers).await;
        server.state.store.close(save).map_err(Error::Unsaved)?;
        Ok(cluster_node.map_or(Ok(()), ClusterNode::close)?)
    });
    // The process is about to end, which frees millions of filters faster than dropping them.
    std::mem::forget(server);
    runtime.shutdown_background();
    outcome
}

fn join_cluster(server: &Server) -> io::Result<Option<ClusterNode>> {
    if !server.state.config().uses_etcd() {
        return note_start_without_etcd(&server.state).map(|()| None);
    }
    let stop = server.stop.clone();
    let stop = move || _ = stop.send(FinalSave::IfNeeded);
    ClusterNode::start(server.state.clone(), server.hub.clone(), stop).map(Some)
}

async fn next_signal([terminate, interrupt]: &mut [Signal; 2]) {
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
}

/// Answers the requests that have arrived, lets the replicas catch up, and closes all connections.
async fn drain(state: &ServerState, workers: &Workers) {
    // Requests that were sent before the signal may still be in the kernel's buffers.
    let received = || state.clients.totals().traffic.bytes_in;
    for _ in 0..INPUT_CHECKS {
        let before = received();
        tokio::time::sleep(INPUT_CHECK_PAUSE).await;
        if received() == before {
            break;
        }
    }
    state.with_all_shards_locked(|_| state.role.break_link(true));
    let advance_all = |client_state| {
        state.clients.list().iter().for_each(|client| client.advance_to(client_state))
    };
    advance_all(ClientState::Draining);
    let clients = || {
        state
            .clients
            .list()
            .iter()
            .filter(|client| client.client_type() != ClientType::Replica)
            .count()
    };
    let lagging_replicas = || {
        let end = state.role.offset();
        let replicas = state.role.state().replicas;
        replicas.iter().filter(|replica| replica.offset.is_some_and(|offset| offset < end)).count()
    };
    let limit = Duration::from_secs(state.config().shutdown_timeout);
    let finished = until(|| clients() == 0 && lagging_replicas() == 0);
    if timeout(limit, finished).await.is_err() {
        warn!(
            "leaving {} clients without their replies, and {} replicas behind",
            clients(),
            lagging_replicas()
        );
    }
    advance_all(ClientState::Closing);
    until(|| workers.are_idle()).await;
}

async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
