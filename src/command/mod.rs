//! Commands: the table that describes them, the gate that they pass, and their handlers.
//!
//! Nothing here awaits or does I/O under a lock. A handler is a plain function of its context,
//! its arguments and a reply buffer; what must wait is left to the connection as an [`Action`].

mod action;
mod arguments;
mod clients;
mod dispatch;
mod errors;
mod gather;
mod glob;
mod handlers;
mod session;
mod shared;
mod spec;
mod table;
#[cfg(test)]
mod tests;
mod usage;

pub use action::{Action, Outcome};
pub use clients::{Backlog, Client, Order, Peer};
pub use dispatch::{Scratch, execute};
pub use session::Session;
pub use shared::{REDIS_VERSION, Shared, VERSION};

use crate::keyspace::{Entry, Locked};

/// What a handler works with.
struct Context<'a, 'k> {
    shared: &'a Shared,
    session: &'a mut Session,
    /// The shards that the command's row in the table asks for.
    keys: &'a mut Locked<'k>,
    batch: &'a mut handlers::items::Batch,
    within_exec: bool,
}

impl Context<'_, '_> {
    fn filter(&self, key: &[u8]) -> errors::Result<&Entry> {
        self.keys.get(self.session.db, key).ok_or(errors::FILTER_NOT_FOUND)
    }
}
