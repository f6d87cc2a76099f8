//! One connection's socket loop: read what has arrived, take a turn to run it, and write all the
//! replies at once.

mod buffers;
mod executor;

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::BufMut;
use tokio::io::AsyncReadExt;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::handle::Server;
use super::stream::Stream;
use super::workers::yield_to_others;
use crate::command::Feed;
use crate::config::with_tls_advice;
use crate::replication::{send_backup, send_export};
use crate::resp::ProtocolError;
use crate::server::stream::linger;
use crate::state::{Client, ClientState, ClientType, PendingBytes};
use buffers::{ConnectionBuffers, POOLED_BYTES};
use executor::{Executor, Mode, PAUSE_FOR_OTHERS};

const READ_BYTES: usize = 128 << 10;
const UNAUTHENTICATED_INPUT_BYTES: usize = 1 << 20;
/// With this many reply bytes unsent, push messages stay in their queue. A client that never reads
/// then reaches the limit of that queue, and is closed.
const PUSH_PAUSE_AT_BYTES: usize = 64 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

enum NextStep {
    Execute,
    /// All replies have been sent, and the connection is to close.
    Finish,
    /// All replies have been sent, and the connection becomes a replica's link or carries a backup.
    Feed(Feed),
}

pub struct Connection {
    executor: Executor,
    /// The connection waits, and has left its buffers with the client, where an eviction can free
    /// them. An idle connection returns them to the thread's pool instead.
    is_parked: bool,
    /// The client has closed its side. It still gets all its replies.
    input_ended: bool,
    /// This connection has taken a turn, and the thread has not run any other since.
    must_yield: bool,
    last_active: Instant,
}

impl Connection {
    pub fn new(server: Arc<Server>, client: Arc<Client>) -> Self {
        Self {
            last_active: server.state.clock().instant(),
            executor: Executor::new(server, client),
            is_parked: false,
            input_ended: false,
            must_yield: false,
        }
    }

    pub fn client(&self) -> Arc<Client> {
        self.executor.session.client.clone()
    }

    /// `opening` yields the stream, after the TLS handshake if there is one.
    pub async fn serve<S: Stream>(mut self, opening: impl Future<Output = io::Result<S>>) {
        let client = self.client();
        debug!("client {} connects from {}", client.id, client.peer.remote);
        client.set_waker(poll_fn(|context| Poll::Ready(context.waker().clone())).await);
        let closed_by_server = poll_fn(|_| {
            if client.state() == ClientState::Open { Poll::Pending } else { Poll::Ready(()) }
        });
        let opened = tokio::select! {
            biased;
            opened = timeout(HANDSHAKE_TIMEOUT, opening) => opened.map_err(io::Error::from).flatten(),
            () = closed_by_server => return,
        };
        let mut stream = match opened {
            Ok(stream) => stream,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return warn!(
                    "refusing TLS from {}: {:?}",
                    client.peer.remote,
                    with_tls_advice(error)
                );
            }
            Err(error) => return debug!("client {} fails its handshake: {error}", client.id),
        };
        let outcome = self.run_until_closed(&mut stream).await;
        drop(self);
        match outcome {
            Ok(()) => linger(stream).await,
            Err(error) => debug!("client {} is gone: {error}", client.id),
        }
    }

    async fn run_until_closed(&mut self, stream: &mut impl Stream) -> io::Result<()> {
        let mut in_hand = None;
        loop {
            let (step, buffers) =
                poll_fn(|context| self.poll_next_step(stream, context, &mut in_hand)).await?;
            match step {
                NextStep::Execute => in_hand = Some(self.take_turn(buffers).await),
                NextStep::Finish => return Ok(()),
                NextStep::Feed(feed) => {
                    drop(buffers);
                    return Box::pin(self.feed(feed, stream)).await;
                }
            }
        }
    }

    /// Serves a replica or a backup until it ends, or its user loses the right to it.
    async fn feed(&mut self, feed: Feed, stream: &mut impl Stream) -> io::Result<()> {
        self.executor.set_charge(0);
        let (server, client) = (self.executor.server.clone(), self.client());
        let feeding = async {
            match feed {
                Feed::Replica(backlog_reader) => {
                    server.hub.feed(&server.state, &client, backlog_reader, stream).await;
                    Err(io::Error::other("its link has ended"))
                }
                Feed::Export(wanted) => send_export(&server.state, &client, wanted, stream).await,
                Feed::Backup(permit) => send_backup(&server.state, &client, permit, stream).await,
            }
        };
        let revoked = poll_fn(|_| {
            self.executor.refresh_user();
            if self.executor.session.close_after_replies { Poll::Ready(()) } else { Poll::Pending }
        });
        tokio::select! {
            biased;
            () = revoked => {
                warn!("closing the stream to {}: its user has lost that right", client.peer.remote);
                Err(io::ErrorKind::PermissionDenied.into())
            }
            outcome = feeding => outcome,
        }
    }

    async fn take_turn(&mut self, mut buffers: Box<ConnectionBuffers>) -> Box<ConnectionBuffers> {
        // A client that never pauses must not keep the thread's other connections waiting.
        let did_long_work = std::mem::take(&mut self.executor.session.did_long_work);
        if std::mem::replace(&mut self.must_yield, true) || did_long_work {
            self.executor.park(buffers);
            if did_long_work {
                sleep(PAUSE_FOR_OTHERS).await
            } else {
                yield_to_others().await
            }
            buffers = self.executor.unpark();
        }
        let buffers = self.executor.take_turn(buffers).await;
        self.mark_active();
        self.executor.session.publish_activity(Some(self.last_active));
        buffers
    }

    /// Writes and reads until there is something to do. `in_hand` has the buffers if the last turn
    /// has just returned them.
    fn poll_next_step(
        &mut self,
        stream: &mut impl Stream,
        context: &mut Context<'_>,
        in_hand: &mut Option<Box<ConnectionBuffers>>,
    ) -> Poll<io::Result<(NextStep, Box<ConnectionBuffers>)>> {
        let mut buffers = match in_hand.take() {
            Some(buffers) => buffers,
            None if std::mem::take(&mut self.is_parked) => self.executor.unpark(),
            None => ConnectionBuffers::take_from_pool(),
        };
        if let Poll::Ready(step) = self.poll_io(&mut buffers, stream, context)? {
            return Poll::Ready(Ok((step, buffers)));
        }
        self.must_yield = false;
        let is_held_up = self.executor.is_held_up();
        let session = &mut self.executor.session;
        session.pending_bytes =
            PendingBytes { input: buffers.input_bytes(), replies: buffers.replies.unsent().len() };
        // A client that is held up is not idle, and must not meet `timeout`.
        session.publish_activity((!is_held_up).then_some(self.last_active));
        let is_empty = buffers.input.is_empty() && buffers.replies.unsent().is_empty();
        self.is_parked = !is_empty || session.is_in_transaction() || session.close_after_replies;
        if self.is_parked {
            self.executor.park(buffers);
        } else {
            buffers.return_to_pool();
            self.executor.set_charge(0);
        }
        Poll::Pending
    }

    fn poll_io(
        &mut self,
        buffers: &mut ConnectionBuffers,
        stream: &mut impl Stream,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<NextStep>> {
        loop {
            // Small buffers are charged only when the connection waits with them, because the
            // counter is shared by all threads.
            if buffers.memory() > POOLED_BYTES {
                self.charge_for_large(buffers);
            }
            let client_state = self.executor.session.client.state();
            if client_state == ClientState::Closing {
                return Poll::Ready(Err(io::Error::other("closed by the server")));
            }
            self.executor.refresh_user();
            if self.executor.end_wait_if_due(buffers, self.input_ended, context) {
                self.mark_active();
            }
            if buffers.replies.unsent().len() < PUSH_PAUSE_AT_BYTES
                && !self.executor.session.close_after_replies
            {
                self.executor.session.deliver_pushes(&mut buffers.replies);
            }
            let is_flushed = self.send(buffers, stream, context)?;
            let unsent = buffers.replies.unsent().len();
            if let Mode::BecomingFeed(feed) = &mut self.executor.mode {
                let feed = feed.take_if(|_| is_flushed);
                return feed.map_or(Poll::Pending, |feed| Poll::Ready(Ok(NextStep::Feed(feed))));
            }
            if self.executor.session.has_pushes()
                && unsent < PUSH_PAUSE_AT_BYTES
                && !self.executor.session.close_after_replies
                && client_state == ClientState::Open
            {
                // The wake-up of a push message may have come while there was no room to write it.
                context.waker().wake_by_ref();
            }
            let has_work = self.executor.has_pending_input
                && !self.executor.session.close_after_replies
                && !self.executor.is_waiting();
            if has_work && unsent < self.executor.pause_at() {
                return Poll::Ready(Ok(NextStep::Execute));
            }
            // While draining, the rest of an incomplete request is not waited for.
            self.executor.session.close_after_replies |= !has_work
                && !self.executor.is_waiting()
                && (self.input_ended || client_state == ClientState::Draining);
            if self.executor.session.close_after_replies && is_flushed {
                return Poll::Ready(Ok(NextStep::Finish));
            }
            // A client that streams requests must not reach its input limit because of another's
            // work.
            let is_backed_up = self.executor.is_held_up() && buffers.input.len() >= READ_BYTES;
            if self.input_ended || is_backed_up {
                return Poll::Pending;
            }
            std::task::ready!(self.receive(buffers, stream, context))?;
        }
    }

    /// Writes as much as the socket takes. Returns whether everything has been sent, including what
    /// TLS buffers.
    fn send(
        &mut self,
        buffers: &mut ConnectionBuffers,
        stream: &mut impl Stream,
        context: &mut Context<'_>,
    ) -> io::Result<bool> {
        while !buffers.replies.unsent().is_empty()
            && let Poll::Ready(written) =
                Pin::new(&mut *stream).poll_write(context, buffers.replies.unsent())?
        {
            buffers.replies.mark_sent(written);
            self.executor.session.traffic.bytes_out += written as u64;
            if !self.must_yield {
                self.mark_active();
            }
        }
        Ok(buffers.replies.unsent().is_empty() && Pin::new(stream).poll_flush(context)?.is_ready())
    }

    fn receive(
        &mut self,
        buffers: &mut ConnectionBuffers,
        stream: &mut impl Stream,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        let tail = buffers.input.tail(READ_BYTES);
        let count = match std::task::ready!(
            pin!(stream.read_buf(&mut tail.limit(READ_BYTES))).poll(context)
        ) {
            // Many TLS clients close without close_notify. That is safe to accept, because an
            // incomplete request is never run.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
            outcome => outcome?,
        };
        self.executor.session.traffic.bytes_in += count as u64;
        self.input_ended = count == 0;
        // A client that is paused for its unread replies is not idle while it is still sending.
        if self.executor.has_pending_input && !self.executor.session.close_after_replies {
            self.mark_active();
        }
        self.executor.has_pending_input |= count > 0;
        if !self.executor.session.close_after_replies && buffers.input_bytes() > self.input_limit()
        {
            self.executor.close_with_error(buffers, ProtocolError::QueryBufferLimit);
        }
        if self.executor.session.close_after_replies {
            // The input is discarded. It is read only so that a client that is still writing can
            // get on to reading its replies.
            buffers.discard_input();
        }
        Poll::Ready(Ok(()))
    }

    fn mark_active(&mut self) {
        self.last_active = self.executor.server.state.clock().instant();
    }

    /// A client whose input alone passes `maxmemory-clients` is told so, which an eviction would
    /// not do.
    fn charge_for_large(&mut self, buffers: &mut ConnectionBuffers) {
        let clients = &self.executor.server.state.clients;
        if buffers.memory() > clients.memory_limit() {
            buffers.shrink();
        }
        if buffers.memory() > clients.memory_limit()
            && buffers.replies.memory() < POOLED_BYTES
            && !self.executor.session.close_after_replies
        {
            clients.evicted.fetch_add(1, Relaxed);
            self.executor.close_with_error(buffers, ProtocolError::ClientMemoryLimit);
            buffers.discard_input();
        }
        self.executor.set_charge(buffers.memory());
    }

    fn input_limit(&self) -> usize {
        let state = &self.executor.server.state;
        if self.executor.session.is_authenticated() {
            state.input_limit()
        } else {
            UNAUTHENTICATED_INPUT_BYTES
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let state = &self.executor.server.state;
        if self.executor.session.client.client_type() == ClientType::Replica {
            state.role.remove_replica(&self.executor.session.client);
        }
        self.executor.session.end_subscriptions_and_monitor(state);
        self.executor.session.publish_activity(None);
        state.clients.remove(&self.executor.session.client);
    }
}
