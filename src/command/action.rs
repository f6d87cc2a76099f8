//! The work that a handler leaves to its connection, because it blocks.

use tracing::error;

use super::{Session, Shared};
use crate::persist::FinalSave;
use crate::resp::Replies;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Save,
    Reload,
    /// Follows a `CONFIG SET` of an option that turns the log or the save points on or off.
    /// Within a transaction, its reply cannot wait for the outcome.
    ReconcileStore {
        has_replied: bool,
    },
    /// With `force`, a failed snapshot does not keep the server up.
    Shutdown {
        save: FinalSave,
        force: bool,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Ok,
    Error(String),
    /// The handler has written the reply.
    Replied,
    /// The server must now stop. There is no reply.
    Stop(FinalSave),
}

impl Outcome {
    pub fn conclude(self, session: &mut Session, replies: &mut Replies) {
        match self {
            Self::Ok => replies.ok(),
            Self::Error(text) => replies.error(&text),
            Self::Replied => {}
            Self::Stop(_) => session.closing = true,
        }
    }
}

impl Action {
    /// Call with no lock held, on a thread that may block.
    pub fn perform(self, shared: &Shared) -> Outcome {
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
            Self::ReconcileStore { has_replied } => match store.reconcile() {
                _ if has_replied => Outcome::Replied,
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
