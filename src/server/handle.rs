//! The running server, as its connections see it.

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::commit::GroupCommit;
use crate::command::{Action, Outcome};
use crate::config::{Primary, Tls};
use crate::persist::FinalSave;
use crate::replication::{self, ReplicaHub};
use crate::state::ServerState;

/// What a connection needs of the server.
pub struct Server {
    pub shared: Arc<ServerState>,
    pub group_commit: Arc<GroupCommit>,
    pub hub: ReplicaHub,
    pub tls: Tls,
    pub stop: mpsc::UnboundedSender<FinalSave>,
}

impl Server {
    pub async fn perform(self: &Arc<Self>, action: Action) -> Outcome {
        let server = self.clone();
        let outcome = spawn_blocking(move || action.perform(&server.shared)).await;
        let outcome = outcome.unwrap_or_else(|error| Outcome::Error(format!("ERR {error}")));
        if let Outcome::Stop(save) = outcome {
            // Nobody listens any more if the server is stopping already.
            let _ = self.stop.send(save);
        }
        outcome
    }

    pub async fn follow(self: &Arc<Self>, primary: Primary) -> Outcome {
        let server = self.clone();
        let outcome = spawn_blocking(move || {
            let shared = &server.shared;
            if let Some(objection) =
                replication::check_primary(shared, server.tls.client.as_ref(), &primary)
            {
                return Outcome::Error(format!("ERR cannot follow {primary}: {objection}"));
            }
            shared.exclusively(|keys| shared.follow(Some(primary), keys));
            Outcome::Ok
        });
        outcome.await.unwrap_or_else(|error| Outcome::Error(format!("ERR {error}")))
    }
}
