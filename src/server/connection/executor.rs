//! One turn of a connection: running the requests that have arrived, and all that their replies
//! must wait for. Nothing here touches the socket.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::debug;

use super::buffers::ConnectionBuffers;
use crate::command::{Errand, Session, execute};
use crate::resp::{Limits, Meter, ProtocolError};
use crate::server::handle::Server;
use crate::state::{Client, ClientState};

/// With this much unsent, no more is run. Reading goes on, or a client that writes a whole
/// pipeline before it reads anything would wait for ever.
const PAUSE_AT_BYTES: usize = 64 << 20;

const UNAUTHENTICATED_PAUSE_AT_BYTES: usize = 64 << 10;

pub struct Executor {
    pub server: Arc<Server>,
    pub session: Session,
    /// Input has arrived that has been neither run nor found to be incomplete.
    pub has_pending_input: bool,
    meter: Meter,
    /// Ends when `WAIT` has its answer. Meanwhile input is read, to notice a client that leaves.
    waiting: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl Executor {
    pub fn new(server: Arc<Server>, client: Arc<Client>) -> Self {
        let session = Session::new(client.clone(), &server.shared);
        let shared = server.shared.clone();
        let meter = Arc::new(move |bytes| shared.clients.charge_more(&client, bytes));
        Self { server, session, has_pending_input: false, meter, waiting: None }
    }

    /// Afterwards the replies in `buffers` are final, and may be sent.
    pub async fn take_turn(&mut self, buffers: &mut ConnectionBuffers) {
        self.session.publish(None);
        buffers.replies.set_meter(Some(self.meter.clone()));
        self.run_pending_input(buffers);
        self.finish_turn(buffers).await;
        buffers.replies.set_meter(None);
    }

    /// Whether the client is blocked in `WAIT`.
    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    pub fn pause_at(&self) -> usize {
        let shared = &self.server.shared;
        let most = if self.session.is_authenticated(shared) {
            PAUSE_AT_BYTES
        } else {
            UNAUTHENTICATED_PAUSE_AT_BYTES
        };
        // In a small container, a slow reader must be paused before it is closed.
        most.min(shared.clients.memory_limit() / 4)
    }

    pub fn fail(&mut self, buffers: &mut ConnectionBuffers, fault: ProtocolError) {
        debug!("closing client {}: {}", self.session.client.id, fault.to_string().escape_debug());
        buffers.replies.error(&format!("ERR Protocol error: {fault}"));
        self.server.shared.stats.count_errors(buffers.replies.take_errors());
        self.session.closing = true;
    }

    /// Decodes and runs one turn's requests.
    fn run_pending_input(&mut self, buffers: &mut ConnectionBuffers) {
        let shared = &self.server.shared;
        let ConnectionBuffers { input, decoder, executed, fault, command_buffers, replies } =
            buffers;
        let mut has_more = true;
        if *executed == 0 {
            let limits = Limits {
                argument_bytes: shared.argument_limit(),
                authenticated: self.session.is_authenticated(shared),
            };
            has_more = decoder
                .decode(input.as_mut_slice(), limits)
                .unwrap_or_else(|error| fault.replace(error).is_some());
        }
        let (requests, pause_at) = (decoder.requests(input.as_slice()), self.pause_at());
        *executed += execute(
            shared,
            &mut self.session,
            command_buffers,
            requests.slice(*executed..requests.len()),
            replies,
            pause_at,
        );
        if *executed == requests.len() {
            *executed = 0;
            input.consume(decoder.release());
            self.has_pending_input = has_more && !input.is_empty();
        }
    }

    /// Does what the turn's commands left to be done before their replies may go out.
    async fn finish_turn(&mut self, buffers: &mut ConnectionBuffers) {
        let ConnectionBuffers { command_buffers, replies, .. } = buffers;
        let (log, garbage) =
            (&self.server.shared.store.log, std::mem::take(&mut command_buffers.effects.garbage));
        if let Some(position) = command_buffers.take_awaited() {
            if log.is_feeding() {
                self.session.written = self.server.shared.role.written_up_to(log.backlog().end());
                self.server.hub.announce();
            }
            command_buffers.settle(replies, self.server.group_commit.commit(position).await.err());
        }
        command_buffers.effects.temporary_charges.clear();
        if !garbage.is_empty() {
            // Waited for, so that the client's next command finds the memory free.
            let _ = spawn_blocking(|| drop(garbage)).await;
        }
        for (action, has_replied) in std::mem::take(&mut self.session.actions) {
            self.server.perform(action).await.conclude(has_replied, &mut self.session, replies);
        }
        match self.session.errand.take() {
            Some(Errand::Follow(primary)) => {
                self.server.follow(primary).await.conclude(false, &mut self.session, replies);
            }
            Some(Errand::Wait { replicas, patience }) => {
                let (server, written) = (self.server.clone(), self.session.written);
                self.session.is_blocked = true;
                self.waiting = Some(Box::pin(async move {
                    let replicated = server.hub.until_replicated(&server.shared, written, replicas);
                    let _ = timeout(patience.unwrap_or(Duration::MAX), replicated).await;
                }));
            }
            // Feeding begins once the replies are out.
            other => self.session.errand = other,
        }
        self.server.shared.stats.count_errors(replies.take_errors());
        self.report_fault(buffers);
    }

    /// Answers a `WAIT` that is over, or whose client is leaving. Returns whether it did.
    pub fn end_wait_if_due(
        &mut self,
        buffers: &mut ConnectionBuffers,
        input_ended: bool,
        context: &mut Context<'_>,
    ) -> bool {
        let Some(waiting) = &mut self.waiting else { return false };
        let is_leaving =
            input_ended || self.session.closing || self.session.client.state() != ClientState::Open;
        if !is_leaving && waiting.as_mut().poll(context).is_pending() {
            return false;
        }
        self.waiting = None;
        self.session.is_blocked = false;
        if !self.session.closing {
            self.session.count_replicas(&self.server.shared, &mut buffers.replies);
            self.server.shared.stats.count_errors(buffers.replies.take_errors());
            self.report_fault(buffers);
        }
        true
    }

    /// Reports what ended the decoding, once all requests before it have their replies.
    fn report_fault(&mut self, buffers: &mut ConnectionBuffers) {
        if buffers.executed == 0
            && self.waiting.is_none()
            && !self.session.closing
            && let Some(fault) = buffers.fault
        {
            self.fail(buffers, fault);
        }
    }
}
