//! One turn of a connection: running the requests that have arrived, and all that their replies
//! must wait for. Nothing here touches the socket.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Context;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::buffers::ConnectionBuffers;
use crate::command::{
    CommitFailure, Deferred, DeferredCall, Feed, HeldUp, Session, execute, refresh_user,
};
use crate::resp::{Limits, OutputLimiter, ProtocolError};
use crate::server::blocking::{self, Outcome};
use crate::server::handle::Server;
use crate::server::workers::hand_off_thread;
use crate::state::{Client, ClientState, WriteOffset};

/// With this many reply bytes unsent, no more commands run. Reading goes on, because a client that
/// writes a whole pipeline before it reads anything would otherwise wait for ever.
const PAUSE_AT_BYTES: usize = 64 << 20;

const UNAUTHENTICATED_PAUSE_AT_BYTES: usize = 64 << 10;

/// Growing, compacting or freeing larger buffers is long work.
const MAX_QUICK_BUFFER_BYTES: usize = 32 << 20;

/// After long work, and before a request that may be long, the clients that were held up get this
/// much time to themselves.
pub const PAUSE_FOR_OTHERS: Duration = Duration::from_millis(2);
/// A request that is held up is tried again when long work ends. Other causes wake nobody, so it is
/// also tried after a pause, which doubles up to the longest.
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_millis(64);

pub enum Mode {
    Serving,
    /// In `WAIT`, until this future ends. Input is read meanwhile, to notice a client that leaves.
    Waiting(Pin<Box<dyn Future<Output = ()> + Send>>),
    /// The next request has met long work, and is tried again when this future ends.
    HeldUp(Pin<Box<dyn Future<Output = ()> + Send>>),
    /// The client is a replica, or takes a backup. Its stream starts once the replies have been
    /// sent. The feed is `None` from then on.
    BecomingFeed(Option<Feed>),
}

pub struct Executor {
    pub server: Arc<Server>,
    pub session: Session,
    /// Input has arrived that has been neither run nor found to be incomplete.
    pub has_pending_input: bool,
    pub mode: Mode,
    /// Charges growing replies to the client, and stops them once the client is evicted.
    limiter: OutputLimiter,
    retry_pause: Duration,
}

impl Executor {
    pub fn new(server: Arc<Server>, client: Arc<Client>) -> Self {
        let session = Session::new(client.clone(), &server.state, hand_off_thread);
        let state = server.state.clone();
        let limiter = Arc::new(move |bytes| state.clients.charge_more(&client, bytes));
        Self {
            server,
            session,
            has_pending_input: false,
            limiter,
            mode: Mode::Serving,
            retry_pause: FIRST_RETRY_PAUSE,
        }
    }

    /// Afterwards the replies in the buffers are final, and may be sent.
    pub async fn take_turn(
        &mut self,
        mut buffers: Box<ConnectionBuffers>,
    ) -> Box<ConnectionBuffers> {
        self.session.publish_activity(None);
        buffers.replies.set_limiter(Some(self.limiter.clone()));
        let start = self.server.state.role.write_offset(0);
        self.run_pending_input(&mut buffers);
        if self.session.did_long_work {
            self.server.long_work_ended.notify_waiters();
        }
        if let Some(held_up) = self.session.held_up.take() {
            self.wait_to_retry(held_up);
        }
        let mut buffers = self.finish_turn(buffers, start).await;
        buffers.replies.set_limiter(None);
        buffers
    }

    /// Charges the client for its buffers, and puts them where an eviction can free them. Call
    /// before every wait.
    pub fn park(&mut self, mut buffers: Box<ConnectionBuffers>) {
        if self.server.state.clients.should_shrink(buffers.memory()) {
            buffers.shrink();
        }
        self.set_charge(buffers.memory());
        self.session.client.park(buffers);
    }

    /// The buffers are empty if the client has been closed meanwhile.
    pub fn unpark(&self) -> Box<ConnectionBuffers> {
        let parked = self.session.client.unpark().and_then(|parked| parked.downcast().ok());
        let buffers: Box<ConnectionBuffers> = parked.unwrap_or_default();
        if buffers.memory() > MAX_QUICK_BUFFER_BYTES {
            hand_off_thread();
        }
        buffers
    }

    /// Applies any change of the client's user, which may close the connection.
    #[inline]
    pub fn refresh_user(&mut self) {
        refresh_user(&self.server.state, &mut self.session);
    }

    pub fn set_charge(&mut self, buffer_bytes: usize) {
        self.session.set_charge(buffer_bytes, &self.server.state);
    }

    /// Whether the client is blocked in `WAIT`, or held up.
    pub fn is_waiting(&self) -> bool {
        matches!(self.mode, Mode::Waiting(_) | Mode::HeldUp(_))
    }

    pub fn is_held_up(&self) -> bool {
        matches!(self.mode, Mode::HeldUp(_))
    }

    /// How many unsent reply bytes stop this client's commands from running.
    pub fn pause_at(&self) -> usize {
        let state = &self.server.state;
        let limit = if self.session.is_authenticated() {
            PAUSE_AT_BYTES
        } else {
            UNAUTHENTICATED_PAUSE_AT_BYTES
        };
        // With a small `maxmemory-clients`, a slow reader must be paused before it is evicted.
        limit.min(state.clients.memory_limit() / 4)
    }

    pub fn close_with_error(
        &mut self,
        buffers: &mut ConnectionBuffers,
        protocol_error: ProtocolError,
    ) {
        debug!(
            "closing client {}: {}",
            self.session.client.id,
            protocol_error.to_string().escape_debug()
        );
        buffers.replies.error(&format!("ERR Protocol error: {protocol_error}"));
        self.server.state.stats.count_errors(buffers.replies.take_errors());
        self.session.close_after_replies = true;
    }

    /// Decodes and runs one turn's requests.
    fn run_pending_input(&mut self, buffers: &mut ConnectionBuffers) {
        let state = &self.server.state;
        let ConnectionBuffers {
            input,
            decoder,
            executed,
            protocol_error,
            command_buffers,
            replies,
        } = buffers;
        let mut has_more = true;
        if *executed == 0 && protocol_error.is_none() {
            let limits = Limits {
                max_bulk_len: state.argument_limit(),
                authenticated: self.session.is_authenticated(),
            };
            has_more = decoder
                .decode(input.as_mut_slice(), limits)
                .unwrap_or_else(|error| protocol_error.replace(error).is_some());
        }
        let requests = decoder.requests(input.as_slice());
        let pause_at = self.pause_at();
        let count = execute(
            state,
            &mut self.session,
            command_buffers,
            requests.slice(*executed..requests.len()),
            replies,
            pause_at,
        );
        *executed += count;
        if count > 0 {
            self.retry_pause = FIRST_RETRY_PAUSE;
        }
        if *executed == requests.len() {
            *executed = 0;
            input.consume(decoder.discard_complete());
            self.has_pending_input = has_more && !input.is_empty();
        }
    }

    /// Does what must happen before the replies may be sent: the commit, freeing, and deferred
    /// operations. `start` is from before the turn's first write.
    async fn finish_turn(
        &mut self,
        mut buffers: Box<ConnectionBuffers>,
        start: WriteOffset,
    ) -> Box<ConnectionBuffers> {
        let effects = &mut buffers.command_buffers.effects;
        let garbage = std::mem::take(&mut effects.garbage);
        let temporary_charges = std::mem::take(&mut effects.temporary_charges);
        if let Some(lsn) = buffers.command_buffers.take_commit_lsn() {
            let state = &self.server.state;
            let log = &state.store.log;
            let written = state.role.delays_replies().then(|| state.role.end_of_writes(start));
            if log.is_feeding() {
                self.session.last_write = self.server.state.role.write_offset(log.backlog().end());
                self.server.hub.wake_feeders();
            }
            let mut failure = None;
            if !log.is_committed(lsn) || written.is_some() {
                self.park(buffers);
                failure = self.commit(lsn, written).await.err();
                buffers = self.unpark();
            }
            let is_unconfirmed = matches!(failure, Some(CommitFailure::Unconfirmed));
            let replaced = buffers.command_buffers.finish_commit(&mut buffers.replies, failure);
            if is_unconfirmed {
                self.server.state.stats.unconfirmed_writes.fetch_add(replaced, Relaxed);
            }
        }
        drop(temporary_charges);
        if !garbage.is_empty() {
            // Freeing is awaited, so that the client's next command finds the memory available.
            self.park(buffers);
            let _ = spawn_blocking(|| drop(garbage)).await;
            buffers = self.unpark();
        }
        for DeferredCall { operation, has_replied } in std::mem::take(&mut self.session.deferred) {
            self.park(buffers);
            let outcome = self.run_deferred(operation).await;
            buffers = self.unpark();
            match outcome {
                None => {}
                Some(Outcome::Ok) if has_replied => {}
                Some(Outcome::Ok) => buffers.replies.ok(),
                Some(Outcome::Integer(number)) => buffers.replies.integer(number),
                Some(Outcome::Error(text)) if has_replied => warn!("after a transaction: {text}"),
                Some(Outcome::Error(text)) => buffers.replies.error(&text),
                Some(Outcome::Stopping) => self.session.close_after_replies = true,
            }
        }
        self.server.state.stats.count_errors(buffers.replies.take_errors());
        self.report_protocol_error(&mut buffers);
        buffers
    }

    /// Waits for the log, and with `written` for the replicas, which work meanwhile.
    async fn commit(
        &mut self,
        lsn: u64,
        written: Option<WriteOffset>,
    ) -> Result<(), CommitFailure> {
        let Server { state, hub, .. } = &*self.server;
        self.server.commit(lsn).await.map_err(CommitFailure::Log)?;
        match written {
            Some(written) if !hub.until_confirmed(state, &self.session.client, written).await => {
                Err(CommitFailure::Unconfirmed)
            }
            _ => Ok(()),
        }
    }

    /// Returns `None` for an operation that goes on while the connection reads and writes, and that
    /// its loop therefore takes over.
    async fn run_deferred(&mut self, operation: Deferred) -> Option<Outcome> {
        let server = &self.server;
        Some(match operation {
            Deferred::Save => blocking::run(server, blocking::save).await,
            Deferred::Reload => blocking::run(server, blocking::reload).await,
            Deferred::ReconcileStore => blocking::run(server, blocking::reconcile_store).await,
            Deferred::RewriteConfig => blocking::run(server, blocking::rewrite_config).await,
            Deferred::LoadUsers => blocking::run(server, blocking::load_users).await,
            Deferred::SaveUsers(path) => {
                blocking::run(server, move |server| blocking::save_users(server, &path)).await
            }
            Deferred::Shutdown { save, force } => {
                blocking::run(server, move |server| blocking::shut_down(server, save, force)).await
            }
            Deferred::ReplicaOf(primary) => {
                blocking::run(server, |server| blocking::become_replica(server, primary)).await
            }
            Deferred::ClusterRequest(request) => {
                blocking::run(server, |server| blocking::submit_request(server, request)).await
            }
            Deferred::Wait { replicas, timeout } => {
                self.start_wait(replicas, timeout);
                return None;
            }
            Deferred::Feed(feed) => {
                self.mode = Mode::BecomingFeed(Some(feed));
                return None;
            }
        })
    }

    fn wait_to_retry(&mut self, held_up: HeldUp) {
        let server = self.server.clone();
        let pause = self.retry_pause;
        self.retry_pause = LONGEST_RETRY_PAUSE.min(2 * pause);
        self.mode = Mode::HeldUp(Box::pin(async move {
            let _ = timeout(pause, server.long_work_ended.notified()).await;
            if held_up == HeldUp::MaybeLong {
                sleep(PAUSE_FOR_OTHERS).await;
            }
        }));
    }

    fn start_wait(&mut self, replicas: usize, limit: Option<Duration>) {
        let server = self.server.clone();
        let written = self.session.last_write;
        self.session.is_blocked = true;
        self.mode = Mode::Waiting(Box::pin(async move {
            let replicated = server.hub.until_replicated(&server.state, written, replicas);
            let _ = timeout(limit.unwrap_or(Duration::MAX), replicated).await;
        }));
    }

    /// Answers a `WAIT` that is over, or whose client is leaving, and returns whether it did. Also
    /// lets a request that was held up be tried again.
    pub fn end_wait_if_due(
        &mut self,
        buffers: &mut ConnectionBuffers,
        input_ended: bool,
        context: &mut Context<'_>,
    ) -> bool {
        if let Mode::HeldUp(pause) = &mut self.mode
            && pause.as_mut().poll(context).is_ready()
        {
            self.mode = Mode::Serving;
        }
        let Mode::Waiting(waiting) = &mut self.mode else { return false };
        let is_leaving = input_ended
            || self.session.close_after_replies
            || self.session.client.state() != ClientState::Open;
        if !is_leaving && waiting.as_mut().poll(context).is_pending() {
            return false;
        }
        self.mode = Mode::Serving;
        self.session.is_blocked = false;
        if !self.session.close_after_replies {
            self.session.reply_to_wait(&self.server.state, &mut buffers.replies);
            self.server.state.stats.count_errors(buffers.replies.take_errors());
            self.report_protocol_error(buffers);
        }
        true
    }

    /// Reports malformed input, once all requests before it have their replies.
    fn report_protocol_error(&mut self, buffers: &mut ConnectionBuffers) {
        if buffers.executed == 0
            && !self.is_waiting()
            && !self.session.close_after_replies
            && let Some(protocol_error) = buffers.protocol_error
        {
            self.close_with_error(buffers, protocol_error);
        }
    }
}
