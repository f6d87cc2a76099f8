//! The work that a handler leaves to its connection, because it blocks.

use std::time::Duration;

use tracing::{error, warn};

use super::Session;
use crate::config::Primary;
use crate::persist::{BacklogReader, FinalSave};
use crate::resp::Replies;
use crate::state::ServerState;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Save,
    Reload,
    /// Follows a `CONFIG SET` of an option that turns the log or the save points on or off.
    ReconcileStore,
    RewriteConfig,
    /// With `force`, a failed snapshot does not keep the server up.
    Shutdown {
        save: FinalSave,
        force: bool,
    },
}

/// Like an [`Action`], but it involves other servers.
pub enum Errand {
    /// Answer once so many replicas have the client's writes.
    Wait { replicas: usize, patience: Option<Duration> },
    /// Follow this primary, unless it turns out to be one that nobody could follow.
    Follow(Primary),
    /// The client is a replica. Without a follower it needs a snapshot first.
    Feed(Option<BacklogReader>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Ok,
    Error(String),
    /// The server must now stop. There is no reply.
    Stop(FinalSave),
}

impl Outcome {
    pub fn conclude(self, has_replied: bool, session: &mut Session, replies: &mut Replies) {
        match self {
            Self::Ok if has_replied => {}
            Self::Ok => replies.ok(),
            Self::Error(text) if has_replied => warn!("after a transaction: {text}"),
            Self::Error(text) => replies.error(&text),
            Self::Stop(_) => session.closing = true,
        }
    }
}

impl Action {
    /// Call with no lock held, on a thread that may block.
    pub fn perform(self, shared: &ServerState) -> Outcome {
        let store = &shared.store;
        let failed = |what, error: &dyn std::error::Error| {
            Outcome::Error(format!("ERR {what} failed: {error}"))
        };
        match self {
            Self::Save => {
                store.save().map_or_else(|error| failed("the snapshot", &error), |()| Outcome::Ok)
            }
            Self::Reload => {
                store.reload().map_or_else(|error| failed("the reload", &error), |()| Outcome::Ok)
            }
            Self::RewriteConfig => match shared.rewrite_config() {
                Ok(()) => Outcome::Ok,
                Err(error) => Outcome::Error(format!("ERR Rewriting config file: {error}")),
            },
            Self::ReconcileStore => match store.reconcile() {
                Ok(()) => Outcome::Ok,
                Err(error) => failed(
                    "appendonly is set, and writes are refused until it works, but the first snapshot",
                    &error,
                ),
            },
            Self::Shutdown { save, force } => match store.prepare_close(save) {
                Ok(()) => Outcome::Stop(save),
                Err(_) if force => Outcome::Stop(FinalSave::Never),
                Err(error) => {
                    error!(
                        "not shutting down, since data would be lost ({error}); SHUTDOWN NOSAVE overrides this"
                    );
                    Outcome::Error("ERR Errors trying to SHUTDOWN. Check logs.".into())
                }
            },
        }
    }
}
