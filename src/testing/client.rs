//! A client of a `TestServer`. It drives the real connection code, over a stream in memory.

use std::collections::VecDeque;
use std::future::ready;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::{Condvar, Mutex};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::{Builder, Handle};

use crate::server::{Connection, Server};
use crate::state::{ClientAddress, Peer};

/// Gives all test connections their timers and blocking threads. The connections themselves are
/// polled by the test's own thread, so one can be used in the middle of another's disk operation.
pub(super) static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

pub struct TestClient {
    /// `None` once the connection has ended.
    connection: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    pipe: Arc<Mutex<Pipe>>,
    signal: Arc<Signal>,
    received: Vec<u8>,
}

impl TestClient {
    pub(super) fn connect(server: &Arc<Server>) -> Self {
        let address = ClientAddress::Tcp("127.0.0.1:1".parse().unwrap());
        let peer = Peer { remote: address.clone(), local: address, descriptor: 9 };
        let client = server.state.clients.register(peer, usize::MAX).unwrap();
        let pipe = Arc::<Mutex<Pipe>>::default();
        let stream = MemoryStream(pipe.clone());
        let connection = Connection::new(server.clone(), client).serve(ready(Ok(stream)));
        Self {
            connection: Some(Box::pin(connection)),
            pipe,
            signal: Arc::default(),
            received: Vec::new(),
        }
    }

    /// Runs inline commands, separated by `;`, as one pipeline. In the replies, a space stands
    /// for each line end.
    pub fn run(&mut self, commands: &str) -> String {
        let replies = self.send((commands.replace(';', "\n") + "\n").as_bytes());
        String::from_utf8_lossy(replies).replace("\r\n", " ").trim_end().into()
    }

    /// Sends `input`, and returns what the server writes until it waits for more or closes. A
    /// blocked `WAIT` has written nothing by then.
    pub fn send(&mut self, input: &[u8]) -> &[u8] {
        self.pipe.lock().input.extend(input);
        let _runtime = RUNTIME.enter();
        let waker = Waker::from(self.signal.clone());
        while let Some(connection) = &mut self.connection {
            self.pipe.lock().is_waiting_for_input = false;
            if connection.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
                self.connection = None;
            } else if self.pipe.lock().is_waiting_for_input {
                break;
            } else {
                self.signal.wait();
            }
        }
        self.received.clear();
        std::mem::swap(&mut self.received, &mut self.pipe.lock().output);
        &self.received
    }

    /// Returns the replies of commands that were held up, once there are any.
    pub fn await_replies(&mut self) -> String {
        loop {
            match self.run("") {
                replies if replies.is_empty() && self.connection.is_some() => self.signal.wait(),
                replies => return replies,
            }
        }
    }

    /// Whether the server has closed the connection.
    pub fn is_closed(&mut self) -> bool {
        self.send(&[]);
        self.connection.is_none() || self.pipe.lock().is_shut_down
    }
}

#[derive(Default)]
struct Pipe {
    input: VecDeque<u8>,
    output: Vec<u8>,
    /// A connection reads only when it has nothing left to run, so this means that it is done.
    is_waiting_for_input: bool,
    is_shut_down: bool,
}

/// The server's end of a pipe.
struct MemoryStream(Arc<Mutex<Pipe>>);

impl AsyncRead for MemoryStream {
    /// Keeps no waker, since the client polls the connection whenever it has sent something.
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut pipe = self.0.lock();
        if pipe.input.is_empty() {
            pipe.is_waiting_for_input = true;
            return Poll::Pending;
        }
        let input = pipe.input.make_contiguous();
        let count = input.len().min(buffer.remaining());
        buffer.put_slice(&input[..count]);
        pipe.input.drain(..count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for MemoryStream {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.lock().output.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().is_shut_down = true;
        Poll::Ready(Ok(()))
    }
}

/// A waker that any thread can wait for.
#[derive(Default)]
struct Signal {
    is_set: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    fn wait(&self) {
        let mut is_set = self.is_set.lock();
        self.changed.wait_while(&mut is_set, |is_set| !*is_set);
        *is_set = false;
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        *self.is_set.lock() = true;
        self.changed.notify_one();
    }
}
