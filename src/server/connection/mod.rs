//! One connection: read what is there, run it, wait for the log, and write all replies at once.

mod buffers;
mod turn;

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::BufMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tracing::{debug, warn};

use super::Server;
use crate::command::{Errand, Session};
use crate::config::with_tls_advice;
use crate::persist::BacklogReader;
use crate::resp::{Meter, ProtocolError};
use crate::state::{Client, ClientState, ClientType, PendingBytes};
use buffers::{ConnectionBuffers, POOLED_BYTES};

const READ_BYTES: usize = 128 << 10;
/// With this much unsent, no more is run. Reading goes on, or a client that writes a whole
/// pipeline before it reads anything would wait for ever.
const PAUSE_AT_BYTES: usize = 64 << 20;
const UNAUTHENTICATED_PAUSE_AT_BYTES: usize = 64 << 10;
const UNAUTHENTICATED_INPUT_BYTES: usize = 1 << 20;
/// With this much unsent, mail stays in the inbox, whose limit then closes the connection.
const PUSH_PAUSE_AT_BYTES: usize = 64 << 10;
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
const LINGER_QUIET: Duration = Duration::from_millis(50);
const LINGER_MOST: Duration = Duration::from_secs(2);

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

enum NextStep {
    Execute,
    /// All replies are out, and no more will come.
    Finish,
    /// All replies are out, and the client is a replica.
    Feed(Option<BacklogReader>),
}

pub struct Connection {
    server: Arc<Server>,
    session: Session,
    meter: Meter,
    buffers: Option<Box<ConnectionBuffers>>,
    /// Input has arrived that has not been run, or found to be incomplete.
    has_pending_input: bool,
    /// The client has closed its side. It still gets all its replies.
    input_ended: bool,
    /// A turn has been taken since other connections last had a chance.
    owes_yield: bool,
    last_active: Instant,
    /// Ends when `WAIT` has its answer. Meanwhile input is read, to notice a client that leaves.
    waiting: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl Connection {
    pub fn new(server: Arc<Server>, client: Arc<Client>) -> Self {
        let session = Session::new(client.clone(), &server.shared);
        let metering = server.clone();
        let meter = Arc::new(move |bytes| metering.shared.clients.charge_more(&client, bytes));
        Self {
            server,
            session,
            meter,
            buffers: None,
            has_pending_input: false,
            input_ended: false,
            owes_yield: false,
            last_active: Instant::now(),
            waiting: None,
        }
    }

    /// `opening` gives the stream, after any handshake.
    pub async fn serve<S: Stream>(mut self, opening: impl Future<Output = io::Result<S>>) {
        let client = self.session.client.clone();
        debug!("client {} connects from {}", client.id, client.peer.remote);
        client.attach(poll_fn(|context| Poll::Ready(context.waker().clone())).await);
        let dismissed = poll_fn(|_| {
            if client.state() == ClientState::Open { Poll::Pending } else { Poll::Ready(()) }
        });
        let opened = tokio::select! {
            biased;
            opened = timeout(HANDSHAKE_PATIENCE, opening) => opened.map_err(io::Error::from).flatten(),
            () = dismissed => return,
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
        let outcome = self.converse(&mut stream).await;
        drop(self);
        match outcome {
            Ok(()) => linger(stream).await,
            Err(error) => debug!("client {} is gone: {error}", client.id),
        }
    }

    async fn converse(&mut self, stream: &mut impl Stream) -> io::Result<()> {
        loop {
            match poll_fn(|context| self.exchange(stream, context)).await? {
                NextStep::Execute => self.take_turn().await,
                NextStep::Finish => return Ok(()),
                NextStep::Feed(backlog_reader) => {
                    self.buffers = None;
                    self.charge(0);
                    let Server { hub, shared, .. } = &*self.server;
                    Box::pin(hub.feed(shared, &self.session.client, backlog_reader, stream)).await;
                    return Err(io::Error::other("its link has ended"));
                }
            }
        }
    }

    /// Writes and reads until there is something to run.
    fn exchange(
        &mut self,
        stream: &mut impl Stream,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<NextStep>> {
        let mut buffers = self.buffers.take().unwrap_or_else(ConnectionBuffers::borrow);
        let step = self.transfer(&mut buffers, stream, context);
        if step.is_pending() {
            self.owes_yield = false;
            self.session.pending_bytes = PendingBytes {
                input: buffers.input_bytes(),
                replies: buffers.replies.unsent().len(),
            };
            self.session.publish(Some(self.last_active));
            let is_empty = buffers.input.is_empty() && buffers.replies.unsent().is_empty();
            if is_empty && !self.session.is_in_transaction() && !self.session.closing {
                buffers.give_back();
                self.charge(0);
                return step;
            }
            self.charge(buffers.memory());
        }
        self.buffers = Some(buffers);
        step
    }

    fn transfer(
        &mut self,
        buffers: &mut ConnectionBuffers,
        stream: &mut impl Stream,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<NextStep>> {
        loop {
            // Less is not worth the shared counter, unless the connection goes to sleep with it.
            if buffers.memory() > POOLED_BYTES {
                self.charge(buffers.memory());
            }
            let client_state = self.session.client.state();
            if client_state == ClientState::Closing {
                return Poll::Ready(Err(io::Error::other("closed by the server")));
            }
            self.end_wait_if_due(buffers, context);
            if buffers.replies.unsent().len() < PUSH_PAUSE_AT_BYTES && !self.session.closing {
                self.session.deliver_pushes(&mut buffers.replies);
            }
            let is_flushed = self.send(buffers, stream, context)?;
            let unsent = buffers.replies.unsent().len();
            if self.session.errand.is_some() && !is_flushed {
                return Poll::Pending;
            } else if let Some(Errand::Feed(backlog_reader)) = self.session.errand.take() {
                return Poll::Ready(Ok(NextStep::Feed(backlog_reader)));
            } else if self.session.has_pushes()
                && unsent < PUSH_PAUSE_AT_BYTES
                && !self.session.closing
                && client_state == ClientState::Open
            {
                // The mail's own wake-up may have been spent while there was no room.
                context.waker().wake_by_ref();
            }
            let has_work =
                self.has_pending_input && !self.session.closing && self.waiting.is_none();
            if has_work && unsent < self.pause_at() {
                return Poll::Ready(Ok(NextStep::Execute));
            }
            // While draining, a request that has not arrived whole is not waited for.
            self.session.closing |= !has_work
                && self.waiting.is_none()
                && (self.input_ended || client_state == ClientState::Draining);
            if self.session.closing && is_flushed {
                return Poll::Ready(Ok(NextStep::Finish));
            }
            if self.input_ended {
                return Poll::Pending;
            }
            std::task::ready!(self.receive(buffers, stream, context))?;
        }
    }

    /// Tells whether all replies have left. TLS has a buffer of its own.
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
            self.session.traffic.bytes_out += written as u64;
            if !self.owes_yield {
                self.last_active = Instant::now();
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
        let tail = buffers.input.tail();
        tail.reserve(READ_BYTES);
        let count = match std::task::ready!(
            pin!(stream.read_buf(&mut tail.limit(READ_BYTES))).poll(context)
        ) {
            // Few clients say goodbye in TLS, and a request that is cut short is never run.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
            outcome => outcome?,
        };
        self.session.traffic.bytes_in += count as u64;
        self.input_ended = count == 0;
        // A paused client that is still writing is not idle, though it gets no turn.
        if self.has_pending_input && !self.session.closing {
            self.last_active = Instant::now();
        }
        self.has_pending_input |= count > 0;
        if !self.session.closing && buffers.input_bytes() > self.input_limit() {
            self.fail(buffers, ProtocolError::TooMuchInput);
        }
        if self.session.closing {
            // Read only so that a client that is still writing can get on to its replies.
            *buffers = ConnectionBuffers {
                replies: std::mem::take(&mut buffers.replies),
                ..ConnectionBuffers::default()
            };
        }
        Poll::Ready(Ok(()))
    }

    fn fail(&mut self, buffers: &mut ConnectionBuffers, fault: ProtocolError) {
        debug!("closing client {}: {}", self.session.client.id, fault.to_string().escape_debug());
        buffers.replies.error(&format!("ERR Protocol error: {fault}"));
        self.server.shared.stats.count_errors(buffers.replies.take_errors());
        self.session.closing = true;
    }

    fn charge(&self, buffers: usize) {
        self.server.shared.clients.charge(&self.session.client, buffers + self.session.memory());
    }

    fn pause_at(&self) -> usize {
        let shared = &self.server.shared;
        let most = if self.session.is_authenticated(shared) {
            PAUSE_AT_BYTES
        } else {
            UNAUTHENTICATED_PAUSE_AT_BYTES
        };
        // In a small container, a slow reader must be paused before it is closed.
        most.min(shared.clients.memory_limit() / 4)
    }

    fn input_limit(&self) -> usize {
        let shared = &self.server.shared;
        if self.session.is_authenticated(shared) {
            shared.input_limit()
        } else {
            UNAUTHENTICATED_INPUT_BYTES
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let shared = &self.server.shared;
        if self.session.client.kind() == ClientType::Replica {
            shared.role.detach(&self.session.client);
        }
        self.session.stop_listening(shared);
        self.session.publish(None);
        shared.clients.remove(&self.session.client);
    }
}

/// Closes once the client has stopped writing. Closing on unread input resets the connection,
/// which can destroy replies that the client has not read yet.
pub async fn linger(mut stream: impl Stream) {
    let read_until_quiet = async {
        let mut discarded = vec![0; 16 << 10];
        if stream.shutdown().await.is_ok() {
            while let Ok(Ok(1..)) = timeout(LINGER_QUIET, stream.read(&mut discarded)).await {}
        }
    };
    let _ = timeout(LINGER_MOST, read_until_quiet).await;
}
