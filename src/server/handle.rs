//! The running server, as its connections see it.

use std::io;
use std::sync::Arc;

use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_blocking;

use super::commit::GroupCommit;
use crate::config::Primary;
use crate::persist::{FinalSave, LogFailure};
use crate::replication::ReplicaHub;
use crate::state::ServerState;

/// Looks at a primary before this server follows it, and returns why that could never work.
pub type PrimaryCheck = Box<dyn Fn(&Arc<ServerState>, &Primary) -> Option<io::Error> + Send + Sync>;

pub struct Server {
    pub state: Arc<ServerState>,
    group_commit: Arc<GroupCommit>,
    pub hub: Arc<ReplicaHub>,
    /// Wakes the connections that were held up by long work.
    pub(super) long_work_ended: Notify,
    /// A field, so that in-process tests and the fuzzer connect to no host that a command names.
    pub(super) check_primary: PrimaryCheck,
    pub(super) stop: mpsc::UnboundedSender<FinalSave>,
}

impl Server {
    /// `stop` is told when the server has agreed to shut down.
    pub fn new(
        state: ServerState,
        check_primary: PrimaryCheck,
        stop: mpsc::UnboundedSender<FinalSave>,
    ) -> Arc<Self> {
        let group_commit = GroupCommit::new(state.store.log.clone());
        Arc::new(Self {
            state: state.into(),
            group_commit,
            hub: Arc::default(),
            long_work_ended: Notify::new(),
            check_primary,
            stop,
        })
    }

    /// Waits until the changes before `lsn` are in the log, or in a snapshot that replaces it.
    pub async fn commit(&self, lsn: u64) -> Result<(), LogFailure> {
        match self.group_commit.commit(lsn).await {
            Err(LogFailure::AwaitsSnapshot) => {
                let state = self.state.clone();
                spawn_blocking(move || state.store.flush()).await.expect("a flush does not panic")
            }
            outcome => outcome,
        }
    }
}
