//! A replica's connection to its primary. It uses blocking I/O on a thread of its own, because what
//! arrives is written to the disk.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::TICK;
use crate::config::Primary;
use crate::net::{Stream, connect_tcp, with_optional_tls};
use crate::state::ServerState;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const BUFFER_BYTES: usize = 256 << 10;
const REDIS_ACK_INTERVAL: Duration = Duration::from_secs(1);

/// What a connection is for, which decides how long it lasts.
#[derive(Clone, Copy)]
pub enum Purpose {
    Questions,
    /// Following a primary, until this epoch ends.
    Following(u64),
    /// Fetching slots, until the move with this id ends.
    Import(u64),
}

/// A socket whose reads and writes give up after a tick, with `WouldBlock`. They fail for good once
/// its purpose has ended, or after too long without progress.
struct Socket {
    stream: TcpStream,
    state: Arc<ServerState>,
    purpose: Purpose,
    waiting_since: Option<Instant>,
}

impl Socket {
    /// Returns `None` once the purpose has ended.
    fn silence_limit(&self) -> Option<(Duration, &'static str)> {
        let state = &self.state;
        match self.purpose {
            Purpose::Questions => Some((CONNECT_TIMEOUT, "a second")),
            Purpose::Following(epoch) => (state.role.epoch_continues_after(epoch, Duration::ZERO))
                .then(|| (Duration::from_secs(state.config().repl_timeout), "repl-timeout")),
            Purpose::Import(id) => {
                (state.cluster.as_ref()?.duty().import.as_ref()?.id == id).then(|| {
                    (
                        Duration::from_millis(state.config().cluster_node_timeout),
                        "cluster-node-timeout",
                    )
                })
            }
        }
    }

    fn attempt<T>(&mut self, call: impl FnOnce(&mut TcpStream) -> io::Result<T>) -> io::Result<T> {
        let (limit, name_of_limit) = self.silence_limit().ok_or(ErrorKind::ConnectionAborted)?;
        let since = self.waiting_since.take().unwrap_or_else(Instant::now);
        match call(&mut self.stream) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                if since.elapsed() > limit {
                    return Err(io::Error::other(format!(
                        "it has been silent for {name_of_limit}"
                    )));
                }
                self.waiting_since = Some(since);
                Err(ErrorKind::WouldBlock.into())
            }
            outcome => outcome,
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.attempt(|stream| stream.read(buffer))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Our own acks must not hide that the other side is silent.
        let silent_since = self.waiting_since.take();
        let written = retry(|| self.attempt(|stream| stream.write(bytes)));
        self.waiting_since = silent_since;
        written
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What a replica tells its primary while it reads.
#[derive(Clone, Copy)]
pub enum Ack {
    None,
    /// An offset, before each read: so one for each burst of records and for each heartbeat.
    Mayhold(u64),
    /// An offset, once a second.
    Redis(u64),
    /// A newline once a second, which tells Redis that its snapshot is still being loaded.
    RedisKeepAlive,
}

pub struct AckingStream {
    stream: Box<dyn Stream>,
    pub ack: Ack,
    last_ack: Instant,
    /// Whether a read returns `WouldBlock` after a tick, instead of waiting on.
    pub returns_when_idle: bool,
    /// Counts the bytes that arrive.
    pub received: Arc<AtomicU64>,
}

impl AckingStream {
    pub fn send_ack_if_due(&mut self) -> io::Result<()> {
        let is_due =
            matches!(self.ack, Ack::Mayhold(_)) || self.last_ack.elapsed() >= REDIS_ACK_INTERVAL;
        if is_due { self.send_ack() } else { Ok(()) }
    }

    pub fn send_ack(&mut self) -> io::Result<()> {
        self.last_ack = Instant::now();
        match self.ack {
            Ack::None => Ok(()),
            Ack::Mayhold(offset) => self.send(&offset.to_le_bytes()),
            Ack::Redis(offset) => self.send_command(&["REPLCONF", "ACK", &offset.to_string()]),
            Ack::RedisKeepAlive => self.send(b"\n"),
        }
    }

    pub fn send_command(&mut self, arguments: &[&str]) -> io::Result<()> {
        self.send(&redis::Cmd::new().arg(arguments).get_packed_command())
    }

    pub fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        // The first write over TLS also reads, for the handshake.
        while !bytes.is_empty() {
            bytes = &bytes[retry(|| self.stream.write(bytes))?..];
        }
        retry(|| self.stream.flush())
    }
}

impl Read for AckingStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let returns_when_idle = self.returns_when_idle;
        let mut attempt = || self.send_ack_if_due().and_then(|()| self.stream.read(buffer));
        let count = if returns_when_idle { attempt() } else { retry(attempt) }?;
        self.received.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

pub type Link = BufReader<AckingStream>;

pub fn connect(state: &Arc<ServerState>, primary: &Primary, purpose: Purpose) -> io::Result<Link> {
    let stream = connect_tcp(&primary.host, primary.port, CONNECT_TIMEOUT)?;
    stream.set_read_timeout(Some(TICK))?;
    stream.set_write_timeout(Some(TICK))?;
    let tls = state.tls.read().client.clone();
    let socket = Socket { stream, state: state.clone(), purpose, waiting_since: None };
    let stream = AckingStream {
        stream: with_optional_tls(socket, &primary.host, tls.as_ref())?,
        ack: Ack::None,
        last_ack: Instant::now(),
        returns_when_idle: false,
        received: Arc::default(),
    };
    Ok(BufReader::with_capacity(BUFFER_BYTES, stream))
}

fn retry<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => return outcome,
        }
    }
}
