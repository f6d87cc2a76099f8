//! One turn: running the requests that have arrived, and what their replies must wait for.

use std::task::Context;
use std::time::{Duration, Instant};

use tokio::task::{spawn_blocking, yield_now};
use tokio::time::timeout;

use super::Connection;
use super::buffers::ConnectionBuffers;
use crate::command::{Errand, execute};
use crate::resp::Limits;
use crate::server::commit::commit;
use crate::state::ClientState;

impl Connection {
    pub(super) async fn take_turn(&mut self) {
        if std::mem::replace(&mut self.owes_yield, true) {
            yield_now().await;
        }
        let mut buffers = self.buffers.take().expect("a backlog lies in a workspace");
        self.session.publish(None);
        buffers.replies.set_meter(Some(self.meter.clone()));
        self.run_pending_input(&mut buffers);
        self.settle(&mut buffers).await;
        buffers.replies.set_meter(None);
        self.buffers = Some(buffers);
        self.last_active = Instant::now();
        self.session.publish(Some(self.last_active));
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
    async fn settle(&mut self, buffers: &mut ConnectionBuffers) {
        let ConnectionBuffers { command_buffers, replies, .. } = buffers;
        let (log, garbage) =
            (&self.server.shared.store.log, std::mem::take(&mut command_buffers.effects.garbage));
        if let Some(position) = command_buffers.take_awaited() {
            if log.is_feeding() {
                self.session.written = self.server.shared.role.written_up_to(log.backlog().end());
                self.server.hub.announce();
            }
            command_buffers.settle(replies, commit(&self.server, position).await.err());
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

    pub(super) fn end_wait_if_due(
        &mut self,
        buffers: &mut ConnectionBuffers,
        context: &mut Context<'_>,
    ) {
        let Some(waiting) = &mut self.waiting else { return };
        let is_leaving = self.input_ended
            || self.session.closing
            || self.session.client.state() != ClientState::Open;
        if is_leaving || waiting.as_mut().poll(context).is_ready() {
            (self.waiting, self.session.is_blocked, self.last_active) =
                (None, false, Instant::now());
            if !self.session.closing {
                self.session.count_replicas(&self.server.shared, &mut buffers.replies);
                self.server.shared.stats.count_errors(buffers.replies.take_errors());
                self.report_fault(buffers);
            }
        }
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
