//! What a handler leaves for its connection to do, because it blocks or waits.
//!
//! The connection runs a deferred operation after it has released the locks, and before the
//! client's next command.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::Primary;
use crate::persist::{BacklogReader, FinalSave};
use crate::state::Permit;
use crate::topology::{Move, Request};

pub enum Deferred {
    Save,
    /// `DEBUG RELOAD`: takes a snapshot and loads it again.
    Reload,
    /// Applies a `CONFIG SET` that has turned the log, the save points or
    /// `stop-writes-on-bgsave-error` on or off.
    ReconcileStore,
    RewriteConfig,
    LoadUsers,
    SaveUsers(PathBuf),
    /// With `force`, a failed snapshot does not keep the server up.
    Shutdown {
        save: FinalSave,
        force: bool,
    },
    /// Becomes a replica, unless a first check of the primary shows that replication could never
    /// work.
    ReplicaOf(Primary),
    /// Replies once this many replicas have the client's writes, or at the timeout.
    Wait {
        replicas: usize,
        timeout: Option<Duration>,
    },
    /// Replies once etcd has the request.
    ClusterRequest(Request),
    /// Ends the requests and replies on this connection, which then carries a stream.
    Feed(Feed),
}

pub enum Feed {
    /// The replica resumes from the backlog reader if there is one, and otherwise gets a full sync.
    Replica(Option<BacklogReader>),
    Backup(Permit),
    Export(Move),
}

impl Feed {
    pub(super) fn command(&self) -> &'static str {
        match self {
            Self::Replica(_) => "mayhold.sync",
            Self::Backup(_) => "mayhold.backup",
            Self::Export(_) => "mayhold.export",
        }
    }
}

pub struct DeferredCall {
    pub operation: Deferred,
    /// True within a transaction, whose reply cannot wait. A failure is then only logged.
    pub has_replied: bool,
}
