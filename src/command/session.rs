//! What a connection remembers between commands.

use std::sync::Arc;
use std::time::Instant;

use super::clients::{Activity, Backlog, Client, Traffic};
use super::{Action, Shared};
use crate::keyspace::{Db, Mode, Shards, Watch};
use crate::resp::Protocol;

/// A transaction between `MULTI` and `EXEC`. Its commands are in the connection's scratch.
#[derive(Default)]
pub(super) struct Transaction {
    pub length: usize,
    pub shards: Shards,
    pub mode: Mode,
    /// A command was refused, so none may run.
    pub doomed: bool,
}

pub struct Session {
    pub client: Arc<Client>,
    pub traffic: Traffic,
    pub backlog: Backlog,
    /// To be carried out before the next command.
    pub action: Option<Action>,
    /// No further command is run, and the connection closes once its replies are out.
    pub closing: bool,
    pub(super) db: Db,
    pub(super) protocol: Protocol,
    pub(super) authenticated: bool,
    pub(super) transaction: Option<Transaction>,
    pub(super) watch: Option<Box<Watch>>,
    pub(super) last_command: Option<&'static str>,
    pub(super) label_bytes: usize,
}

impl Session {
    pub fn new(client: Arc<Client>, shared: &Shared) -> Self {
        Self {
            client,
            traffic: Traffic::default(),
            backlog: Backlog::default(),
            action: None,
            closing: false,
            db: 0,
            protocol: Protocol::default(),
            authenticated: shared.config().requirepass.is_empty(),
            transaction: None,
            watch: None,
            last_command: None,
            label_bytes: 0,
        }
    }

    #[inline]
    pub fn is_authenticated(&self, shared: &Shared) -> bool {
        self.authenticated || shared.config().requirepass.is_empty()
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    /// What the client has made the session hold.
    pub fn memory(&self) -> usize {
        self.label_bytes + self.watch.as_ref().map_or(0, |watch| watch.memory())
    }

    /// Shows other connections what this one is doing.
    pub fn publish(&self, idle_since: Option<Instant>) {
        *self.client.activity.lock() = Activity {
            db: self.db,
            protocol: self.protocol,
            queued: self.transaction.as_ref().map(|transaction| transaction.length),
            watched: self.watch.as_ref().map_or(0, |watch| watch.key_count()),
            last_command: self.last_command,
            traffic: self.traffic,
            backlog: self.backlog,
            idle_since,
        };
    }
}
