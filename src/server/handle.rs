//! The running server, as its connections see it.

use std::io;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::commit::GroupCommit;
use crate::command::{Action, Outcome};
use crate::config::Primary;
use crate::persist::FinalSave;
use crate::replication::ReplicaHub;
use crate::state::ServerState;

/// Looks at a primary before this server follows it, and returns why that could never work.
pub type PrimaryCheck = Box<dyn Fn(&Arc<ServerState>, &Primary) -> Option<io::Error> + Send + Sync>;

pub struct Server {
    pub shared: Arc<ServerState>,
    pub group_commit: Arc<GroupCommit>,
    pub hub: ReplicaHub,
    /// A field, so that in-process tests and the fuzzer connect to no host that a command names.
    check_primary: PrimaryCheck,
    stop: mpsc::UnboundedSender<FinalSave>,
}

impl Server {
    /// `stop` is told when the server has agreed to shut down.
    pub fn new(
        shared: ServerState,
        check_primary: PrimaryCheck,
        stop: mpsc::UnboundedSender<FinalSave>,
    ) -> Arc<Self> {
        let group_commit = GroupCommit::new(shared.store.log.clone());
        Arc::new(Self {
            shared: shared.into(),
            group_commit,
            hub: ReplicaHub::default(),
            check_primary,
            stop,
        })
    }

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
            if let Some(objection) = (server.check_primary)(shared, &primary) {
                return Outcome::Error(format!("ERR cannot follow {primary}: {objection}"));
            }
            shared.exclusively(|keys| shared.follow(Some(primary), keys));
            Outcome::Ok
        });
        outcome.await.unwrap_or_else(|error| Outcome::Error(format!("ERR {error}")))
    }
}
