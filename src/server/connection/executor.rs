//! One turn of a connection: running the requests that have arrived, and all that their replies
//! must wait for. Nothing here touches the socket.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{debug, warn};

use super::buffers::ConnectionBuffers;
use crate::command::{Deferred, DeferredCall, Session, execute};
use crate::persist::BacklogReader;
use crate::resp::{Limits, OutputLimiter, ProtocolError, Replies};
use crate::server::blocking::{self, Outcome};
use crate::server::handle::Server;
use crate::state::{Client, ClientState};

/// With this many reply bytes unsent, no more commands run. Reading goes on, because a client that
/// writes a whole pipeline before it reads anything would otherwise wait for ever.
const PAUSE_AT_BYTES: usize = 64 << 20;

const UNAUTHENTICATED_PAUSE_AT_BYTES: usize = 64 << 10;

pub enum Mode {
    Serving,
    /// In `WAIT`, until this future ends. Input is read meanwhile, to notice a client that leaves.
    Waiting(Pin<Box<dyn Future<Output = ()> + Send>>),
    /// The client is a replica. Its link starts once the replies have been sent.
    BecomingLink(Option<BacklogReader>),
}

pub struct Executor {
    pub server: Arc<Server>,
    pub session: Session,
    /// Input has arrived that has been neither run nor found to be incomplete.
    pub has_pending_input: bool,
    pub mode: Mode,
    /// Charges growing replies to the client, and stops them once the client is evicted.
    limiter: OutputLimiter,
}

impl Executor {
    pub fn new(server: Arc<Server>, client: Arc<Client>) -> Self {
        let session = Session::new(client.clone(), &server.state);
        let state = server.state.clone();
        let limiter = Arc::new(move |bytes| state.clients.charge_more(&client, bytes));
        Self { server, session, has_pending_input: false, limiter, mode: Mode::Serving }
    }

    /// Afterwards the replies in `buffers` are final, and may be sent.
    pub async fn take_turn(&mut self, buffers: &mut ConnectionBuffers) {
        self.session.publish_activity(None);
        buffers.replies.set_limiter(Some(self.limiter.clone()));
        self.run_pending_input(buffers);
        self.finish_turn(buffers).await;
        buffers.replies.set_limiter(None);
    }

    /// Whether the client is blocked in `WAIT`.
    pub fn is_waiting(&self) -> bool {
        matches!(self.mode, Mode::Waiting(_))
    }

    /// How many unsent reply bytes stop this client's commands from running.
    pub fn pause_at(&self) -> usize {
        let state = &self.server.state;
        let limit = if self.session.is_authenticated(state) {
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
        if *executed == 0 {
            let limits = Limits {
                max_bulk_len: state.argument_limit(),
                authenticated: self.session.is_authenticated(state),
            };
            has_more = decoder
                .decode(input.as_mut_slice(), limits)
                .unwrap_or_else(|error| protocol_error.replace(error).is_some());
        }
        let requests = decoder.requests(input.as_slice());
        let pause_at = self.pause_at();
        *executed += execute(
            state,
            &mut self.session,
            command_buffers,
            requests.slice(*executed..requests.len()),
            replies,
            pause_at,
        );
        if *executed == requests.len() {
            *executed = 0;
            input.consume(decoder.discard_complete());
            self.has_pending_input = has_more && !input.is_empty();
        }
    }

    /// Does what must happen before the replies may be sent: the commit, freeing, and deferred
    /// operations.
    async fn finish_turn(&mut self, buffers: &mut ConnectionBuffers) {
        let ConnectionBuffers { command_buffers, replies, .. } = buffers;
        let log = &self.server.state.store.log;
        let garbage = std::mem::take(&mut command_buffers.effects.garbage);
        if let Some(lsn) = command_buffers.take_commit_lsn() {
            if log.is_feeding() {
                self.session.last_write = self.server.state.role.write_offset(log.backlog().end());
                self.server.hub.wake_feeders();
            }
            command_buffers
                .finish_commit(replies, self.server.group_commit.commit(lsn).await.err());
        }
        command_buffers.effects.temporary_charges.clear();
        if !garbage.is_empty() {
            // Freeing is awaited, so that the client's next command finds the memory available.
            let _ = spawn_blocking(|| drop(garbage)).await;
        }
        for call in std::mem::take(&mut self.session.deferred) {
            self.run_deferred(call, replies).await;
        }
        self.server.state.stats.count_errors(replies.take_errors());
        self.report_protocol_error(buffers);
    }

    async fn run_deferred(&mut self, call: DeferredCall, replies: &mut Replies) {
        let server = &self.server;
        let outcome = match call.operation {
            Deferred::Save => blocking::run(server, blocking::save).await,
            Deferred::Reload => blocking::run(server, blocking::reload).await,
            Deferred::ReconcileStore => blocking::run(server, blocking::reconcile_store).await,
            Deferred::RewriteConfig => blocking::run(server, blocking::rewrite_config).await,
            Deferred::Shutdown { save, force } => {
                blocking::run(server, move |server| blocking::shut_down(server, save, force)).await
            }
            Deferred::ReplicaOf(primary) => {
                blocking::run(server, |server| blocking::become_replica(server, primary)).await
            }
            // These two go on while the connection reads and writes, so its loop takes them over.
            Deferred::Wait { replicas, timeout } => return self.start_wait(replicas, timeout),
            Deferred::FeedReplica(reader) => return self.mode = Mode::BecomingLink(reader),
        };
        match outcome {
            Outcome::Ok if call.has_replied => {}
            Outcome::Ok => replies.ok(),
            Outcome::Error(text) if call.has_replied => warn!("after a transaction: {text}"),
            Outcome::Error(text) => replies.error(&text),
            Outcome::Stopping => self.session.close_after_replies = true,
        }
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

    /// Answers a `WAIT` that is over, or whose client is leaving. Returns whether it did.
    pub fn end_wait_if_due(
        &mut self,
        buffers: &mut ConnectionBuffers,
        input_ended: bool,
        context: &mut Context<'_>,
    ) -> bool {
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
