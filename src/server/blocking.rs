//! The deferred operations that block. Each runs with no lock held, on a thread of its own.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tracing::error;

use super::handle::Server;
use crate::config::Primary;
use crate::persist::FinalSave;
use crate::state::{IfUnchanged, SubmitError};
use crate::topology::Request;

pub enum Outcome {
    Ok,
    /// Only for commands that a transaction refuses.
    Integer(u64),
    /// The text of the error reply.
    Error(String),
    /// The server is about to stop, and there is no reply.
    Stopping,
}

/// Runs one of the functions below, so that the calling thread can serve other connections.
pub async fn run(
    server: &Arc<Server>,
    operation: impl FnOnce(&Server) -> Outcome + Send + 'static,
) -> Outcome {
    let server = server.clone();
    let outcome = spawn_blocking(move || operation(&server)).await;
    outcome.unwrap_or_else(|error| Outcome::Error(format!("ERR {error}")))
}

pub fn save(server: &Server) -> Outcome {
    outcome_of("the snapshot", server.state.store.save())
}

pub fn reload(server: &Server) -> Outcome {
    outcome_of("the reload", server.state.store.reload())
}

pub fn reconcile_store(server: &Server) -> Outcome {
    let what = "appendonly is set, and writes are refused until it works, but the first snapshot";
    outcome_of(what, server.state.store.reconcile())
}

pub fn rewrite_config(server: &Server) -> Outcome {
    match server.state.rewrite_config() {
        Ok(()) => Outcome::Ok,
        Err(error) => Outcome::Error(format!("ERR Rewriting config file: {error}")),
    }
}

pub fn load_users(server: &Server) -> Outcome {
    match server.state.reload_users(IfUnchanged::Load) {
        Ok(()) => Outcome::Ok,
        Err(error) => Outcome::Error(format!(
            "ERR {error}. WARNING: ACL errors detected, no change to the previously active ACL rules was performed"
        )),
    }
}

pub fn save_users(server: &Server, path: &Path) -> Outcome {
    outcome_of("saving the aclfile", server.state.users.save(path))
}

pub fn shut_down(server: &Server, save: FinalSave, force: bool) -> Outcome {
    // A snapshot now would replace the files with an empty keyspace.
    if server.state.role.is_starting() {
        let _ = server.stop.send(FinalSave::IfNeeded);
        return Outcome::Stopping;
    }
    let is_urgent = save == FinalSave::Never || force;
    let grace = if is_urgent { 0 } else { server.state.config().shutdown_timeout };
    server.state.long_scripts.begin_stop(Duration::from_secs(grace));
    let save = match server.state.store.prepare_close(save) {
        Ok(()) => save,
        Err(_) if force => FinalSave::Never,
        Err(error) => {
            server.state.long_scripts.cancel_stop();
            error!(
                "not shutting down, since data would be lost ({error}); SHUTDOWN NOSAVE overrides this"
            );
            return Outcome::Error("ERR Errors trying to SHUTDOWN. Check logs.".into());
        }
    };
    // The receiver is gone if the server is stopping already.
    let _ = server.stop.send(save);
    Outcome::Stopping
}

pub fn become_replica(server: &Server, primary: Primary) -> Outcome {
    let state = &server.state;
    if let Some(problem) = (server.check_primary)(state, &primary) {
        return Outcome::Error(format!("ERR cannot follow {primary}: {problem}"));
    }
    state.with_all_shards_locked(|guard| state.set_primary(Some(primary), guard));
    Outcome::Ok
}

pub fn submit_request(server: &Server, request: Request) -> Outcome {
    let cluster = server.state.cluster.as_ref().expect("the handler has checked that");
    let patience = 2 * Duration::from_millis(server.state.config().cluster_node_timeout);
    match cluster.inbox.submit(request, patience) {
        Ok(version) => Outcome::Integer(version),
        Err(SubmitError::Refused(error)) => Outcome::Error(format!("ERR {error}")),
        Err(SubmitError::NoAnswer) => Outcome::Error(
            "CLUSTERDOWN etcd has not answered; the request may still take effect".into(),
        ),
    }
}

fn outcome_of(what: &str, result: Result<(), impl fmt::Display>) -> Outcome {
    result.map_or_else(
        |error| Outcome::Error(format!("ERR {what} failed: {error}")),
        |()| Outcome::Ok,
    )
}
