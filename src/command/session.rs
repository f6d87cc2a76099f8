//! What a connection remembers between commands.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::deferred::DeferredCall;
use super::errors;
use super::flags::Flags;
use crate::acl::User;
use crate::config::Db;
use crate::filter::bloom::AddPrefetcher;
use crate::keyspace::{KeyHash, ShardSet, Watch};
use crate::resp::{Protocol, Replies};
use crate::slot::Slot;
use crate::state::{
    Activity, Client, ClientType, Login, PendingBytes, Permit, ServerState, Subscriptions, Traffic,
    WriteOffset,
};

/// A transaction between `MULTI` and `EXEC`. Its requests are queued in the connection's
/// `CommandBuffers`.
#[derive(Default)]
pub(super) struct Transaction {
    /// The number of queued requests.
    pub length: usize,
    /// The shards that the queued commands must lock.
    pub shards: ShardSet,
    /// The union of the queued commands' flags.
    pub flags: Flags,
    /// In cluster mode, the slot of the queued commands' keys.
    pub slot: Option<Slot>,
    pub spans_slots: bool,
    /// A command was rejected instead of queued, so `EXEC` must fail.
    pub has_errors: bool,
}

/// Why the client's next request cannot run yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HeldUp {
    Quick,
    /// The request may be long work itself, so it lets the quick ones go first.
    MaybeLong,
}

/// What earlier attempts at the next request have left behind.
#[derive(Default)]
pub(super) struct Attempts {
    /// How often it has been begun, and given up because of other clients' work on its keys.
    pub conflicts: u8,
    pub was_shown_to_monitors: bool,
}

/// Others wait for all the scripts of a transaction, so `BUSY` and `SCRIPT KILL` treat them as one.
#[derive(Clone, Copy, Default)]
pub(super) struct EarlierScripts {
    pub time: Duration,
    pub was_killed: bool,
}

pub struct Session {
    pub client: Arc<Client>,
    pub traffic: Traffic,
    pub pending_bytes: PendingBytes,
    /// What the connection must run before the next command.
    pub deferred: Vec<DeferredCall>,
    /// The next request has met other clients' long work. The connection must wait, and try again.
    pub held_up: Option<HeldUp>,
    /// This turn has done long work, so it ends, and others go before the next.
    pub did_long_work: bool,
    pub(super) attempts: Attempts,
    pub(super) earlier_scripts: EarlierScripts,
    /// One of the client's scripts has used a key that it did not declare, so others likely will.
    pub(super) scripts_need_all_shards: bool,
    /// From the client's last large add, for its next one to the same key.
    pub(super) add_prefetcher: Option<(KeyHash, AddPrefetcher)>,
    pub(super) long_work_permit: Option<Permit>,
    /// Moves the thread's other connections to another thread.
    pub(super) hand_off_thread: fn(),
    /// The connection is waiting in `WAIT`.
    pub is_blocked: bool,
    /// The replication offset after the client's last write, which `WAIT` waits for.
    pub last_write: WriteOffset,
    /// Until the client writes, a demotion loses nothing of its own, and so does not fail `WAIT`.
    pub(super) has_written: bool,
    /// No further command is run, and the connection closes once its replies are out.
    pub close_after_replies: bool,
    pub(super) db: Db,
    /// In cluster mode, the slot of the request or the transaction that is running.
    pub(super) slot: Option<Slot>,
    /// `READONLY`: a replica in a cluster answers this client's reads.
    pub(super) reads_from_replica: bool,
    pub(super) protocol: Protocol,
    /// The default user's until the client logs in.
    pub(super) login: Login,
    /// The client has logged in, or has connected while the default user needed no password.
    authenticated: bool,
    pub(super) transaction: Option<Transaction>,
    pub(super) watch: Option<Box<Watch>>,
    pub(super) last_command: Option<&'static str>,
    /// The size of the client's name and its library's name and version, cached so that
    /// [`Self::memory`] need not lock them.
    pub(super) label_bytes: usize,
    pub(super) subscriptions: Subscriptions,
    /// `CLIENT NO-TOUCH`: only `TOUCH` resets the idle time of keys.
    pub(super) no_touch: bool,
    pub(super) is_monitor: bool,
    pub(super) peer_is_replica: bool,
    /// The command that has turned the connection into a stream of all keys.
    pub(super) feed_command: Option<&'static str>,
    /// How much of the client's charge is for [`Self::memory`].
    charged: usize,
}

impl Session {
    pub fn new(client: Arc<Client>, state: &ServerState, hand_off_thread: fn()) -> Self {
        let login = state.users.default_login();
        Self {
            client,
            traffic: Traffic::default(),
            pending_bytes: PendingBytes::default(),
            deferred: Vec::new(),
            held_up: None,
            did_long_work: false,
            attempts: Attempts::default(),
            earlier_scripts: EarlierScripts::default(),
            scripts_need_all_shards: false,
            add_prefetcher: None,
            long_work_permit: None,
            hand_off_thread,
            is_blocked: false,
            last_write: state.role.write_offset(0),
            has_written: false,
            close_after_replies: false,
            db: 0,
            slot: None,
            reads_from_replica: false,
            protocol: Protocol::default(),
            authenticated: login.user.is_open(),
            login,
            transaction: None,
            watch: None,
            last_command: None,
            label_bytes: 0,
            subscriptions: Subscriptions::default(),
            no_touch: false,
            is_monitor: false,
            peer_is_replica: false,
            feed_command: None,
            charged: 0,
        }
    }

    #[inline]
    pub fn is_authenticated(&self) -> bool {
        self.authenticated || self.user().is_open()
    }

    #[inline]
    pub(super) fn user(&self) -> &User {
        &self.login.user
    }

    pub(super) fn log_in(&mut self, login: Login) {
        *self.client.username.lock() = login.user.name().clone();
        self.login = login;
        self.authenticated = true;
    }

    /// Goes back to the default user, as a new connection does.
    pub(super) fn log_out(&mut self, state: &ServerState) {
        self.log_in(state.users.default_login());
        self.authenticated = self.user().is_open();
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    /// The bytes used by the client's labels, watches, subscriptions and undelivered push messages.
    pub fn memory(&self) -> usize {
        let watch = self.watch.as_ref().map_or(0, |watch| watch.memory());
        self.label_bytes + watch + self.subscriptions.memory() + self.client.push_queue.bytes()
    }

    /// Sets the client's charge to the session's memory, and `buffer_bytes` for its connection.
    #[inline]
    pub fn set_charge(&mut self, buffer_bytes: usize, state: &ServerState) {
        self.charged = self.memory();
        state.clients.set_charge(&self.client, buffer_bytes + self.charged);
    }

    /// Charges the client so that [`Self::memory`] may grow by `bytes`. Returns false if they do
    /// not fit within `maxmemory-clients`.
    pub(super) fn try_charge(&mut self, bytes: usize, state: &ServerState) -> bool {
        let needed = self.memory() + bytes;
        if needed > state.clients.memory_limit() {
            return false;
        }
        let growth = needed.saturating_sub(self.charged);
        self.charged += growth;
        state.clients.charge_more(&self.client, growth)
    }

    /// Whether the client has subscribed over RESP2, where it could not tell most replies from
    /// messages.
    #[inline]
    pub(super) fn is_resp2_subscriber(&self) -> bool {
        !self.subscriptions.is_empty() && self.protocol == Protocol::Resp2
    }

    #[inline]
    pub fn has_pushes(&self) -> bool {
        self.client.push_queue.bytes() > 0
    }

    /// Moves the push messages that other connections have queued for this client into `replies`.
    #[inline]
    pub fn deliver_pushes(&self, replies: &mut Replies) {
        if self.has_pushes() {
            replies.protocol = self.protocol;
            self.client.push_queue.empty_into(replies);
        }
    }

    /// Returns whether the session has a permit, which it keeps until the end of the turn.
    pub(super) fn take_long_work_permit(&mut self, state: &ServerState) -> bool {
        self.long_work_permit =
            self.long_work_permit.take().or_else(|| state.long_work_permits.try_take());
        self.long_work_permit.is_some()
    }

    /// Without a permit, the thread's other connections wait for the work.
    pub(super) fn begin_long_work(&mut self, state: &ServerState) {
        if !std::mem::replace(&mut self.did_long_work, true) && self.take_long_work_permit(state) {
            (self.hand_off_thread)();
        }
    }

    /// Holds up a request whose handler has begun but changed nothing. Monitors do not see it again.
    pub(super) fn retry_later(&mut self) {
        self.held_up = Some(HeldUp::MaybeLong);
        self.attempts.was_shown_to_monitors = true;
    }

    /// Call after each write, whether it is logged or not.
    #[inline]
    pub(super) fn note_write(&mut self, state: &ServerState) {
        self.has_written = true;
        self.last_write = state.role.renewed_offset(self.last_write);
    }

    /// Writes the reply of `WAIT`.
    pub fn reply_to_wait(&mut self, state: &ServerState, replies: &mut Replies) {
        match state.role.count_replicas_with(self.last_write) {
            Some(count) => replies.integer(count),
            None => {
                self.has_written = false;
                replies.error(&errors::WAIT_AFTER_DEMOTION.0);
            }
        }
    }

    /// Unsubscribes from all channels, and ends `MONITOR`.
    pub fn end_subscriptions_and_monitor(&mut self, state: &ServerState) {
        for channel in self.subscriptions.names() {
            state.channels.unsubscribe(&self.client, &mut self.subscriptions, &channel);
        }
        if std::mem::take(&mut self.is_monitor) {
            state.monitors.remove(&self.client);
        }
    }

    fn client_type(&self) -> ClientType {
        match self {
            Self { peer_is_replica: true, .. } => ClientType::Replica,
            _ if !self.subscriptions.is_empty() => ClientType::Subscriber,
            Self { is_monitor: true, .. } => ClientType::Monitor,
            Self { is_blocked: true, .. } => ClientType::Blocked,
            _ => ClientType::Normal,
        }
    }

    /// Copies the session's state to where other connections can read it, as `CLIENT LIST` does.
    pub fn publish_activity(&self, idle_since: Option<Instant>) {
        *self.client.activity.lock() = Activity {
            client_type: self.client_type(),
            subscriptions: self.subscriptions.len(),
            db: self.db,
            protocol: self.protocol,
            queued: self.transaction.as_ref().map(|transaction| transaction.length),
            watched: self.watch.as_ref().map_or(0, |watch| watch.key_count()),
            no_touch: self.no_touch,
            reads_from_replica: self.reads_from_replica,
            last_command: self.last_command,
            traffic: self.traffic,
            pending_bytes: self.pending_bytes,
            idle_since,
        };
    }
}
