//! Commands: the table that describes them, the gate that they pass, and their handlers.
//!
//! Nothing here awaits or does I/O under a lock. A handler is a plain function of its context,
//! its arguments and a reply buffer; what must wait is left to the connection as an [`Action`].

mod action;
mod arguments;
mod dispatch;
mod errors;
mod gate;
mod gather;
mod glob;
mod handlers;
mod monitor;
mod script;
mod session;
mod slow_log;
mod spec;
mod table;
#[cfg(test)]
mod tests;
mod timer;
mod usage;

pub use action::{Action, Errand, Outcome};
pub use dispatch::{CommandBuffers, execute};
pub use session::Session;

use crate::keyspace::{DatabaseReader, DatabaseWriter, Entry, ShardGuard};
use crate::resp::Replies;
use crate::state::ServerState;

/// What a handler works with.
struct Context<'a, 'k> {
    shared: &'a ServerState,
    session: &'a mut Session,
    /// The shards that the command's row in the table asks for.
    keys: &'a mut ShardGuard<'k>,
    batch: &'a mut handlers::items::Batch,
    caller: Caller,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Caller {
    Client,
    Transaction,
    Script,
}

impl<'k> Context<'_, 'k> {
    /// The key's entry in the client's database, unless it is missing or has expired.
    #[inline]
    fn get(&self, key: &[u8]) -> Option<&Entry> {
        self.keys.get(self.session.db, key)
    }

    /// The client's database. The command must have the flag `ALL_KEYS`.
    fn reader(&self) -> DatabaseReader<'_, 'k> {
        DatabaseReader::new(self.keys, self.session.db)
    }

    /// The client's database. The command must have the flag `WRITE`.
    #[inline]
    fn writer(&mut self) -> DatabaseWriter<'_, 'k> {
        DatabaseWriter::new(self.keys, self.session.db)
    }

    fn filter(&self, key: &[u8]) -> errors::Result<&Entry> {
        self.get(key).ok_or(errors::FILTER_NOT_FOUND)
    }

    /// Leaves the work, and its reply, until the locks are released. A transaction's reply cannot
    /// wait for that, so there it is `OK`.
    fn defer(&mut self, action: Action, replies: &mut Replies) {
        let has_replied = self.caller != Caller::Client;
        if has_replied {
            replies.ok();
        }
        if !self.session.actions.contains(&(action, has_replied)) {
            self.session.actions.push((action, has_replied));
        }
    }
}
