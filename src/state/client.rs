//! One connected client, as other connections see it.

use std::any::Any;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::warn;

use super::push::{PushMessage, PushQueue};
use crate::acl::DEFAULT_USER;
use crate::config::Db;
use crate::keyspace::Clock;
use crate::resp::Protocol;

#[derive(Clone)]
pub enum ClientAddress {
    Tcp(SocketAddr),
    /// A Unix socket has no addresses, so both ends are shown as its path.
    Unix(Arc<str>),
}

impl ClientAddress {
    pub fn is_local(&self) -> bool {
        !matches!(self, Self::Tcp(address) if !address.ip().to_canonical().is_loopback())
    }

    pub fn port(&self) -> Option<u16> {
        if let Self::Tcp(address) = self { Some(address.port()) } else { None }
    }

    /// Whether `text`, from `CLIENT KILL`, is this address.
    pub fn matches_text(&self, text: &[u8]) -> bool {
        match self {
            Self::Tcp(address) => {
                str::from_utf8(text).is_ok_and(|text| text.parse() == Ok(*address))
            }
            Self::Unix(_) => self.to_string().as_bytes() == text,
        }
    }
}

impl fmt::Display for ClientAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(formatter),
            Self::Unix(path) => write!(formatter, "{path}:0"),
        }
    }
}

/// The two ends of a connection.
pub struct Peer {
    pub remote: ClientAddress,
    pub local: ClientAddress,
    pub descriptor: i32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ClientType {
    #[default]
    Normal,
    /// In `WAIT`.
    Blocked,
    Monitor,
    Subscriber,
    Replica,
}

/// Whether the server wants the connection closed. The state only ever moves down this list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClientState {
    Open,
    /// The server is shutting down: answer what has been received, then close.
    Draining,
    Closing,
}

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub commands: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// How often a command that reads found its key.
    pub keyspace_hits: u64,
    pub keyspace_misses: u64,
}

impl Traffic {
    #[inline]
    pub fn count_lookups(&mut self, hits: usize, misses: usize) {
        self.keyspace_hits += hits as u64;
        self.keyspace_misses += misses as u64;
    }

    pub(super) fn add(&mut self, other: Self) {
        self.commands += other.commands;
        self.bytes_in += other.bytes_in;
        self.bytes_out += other.bytes_out;
        self.keyspace_hits += other.keyspace_hits;
        self.keyspace_misses += other.keyspace_misses;
    }

    pub(super) fn since(self, earlier: Self) -> Self {
        Self {
            commands: self.commands - earlier.commands,
            bytes_in: self.bytes_in - earlier.bytes_in,
            bytes_out: self.bytes_out - earlier.bytes_out,
            keyspace_hits: self.keyspace_hits - earlier.keyspace_hits,
            keyspace_misses: self.keyspace_misses - earlier.keyspace_misses,
        }
    }
}

/// Input that has not been run yet, and replies that have not been sent yet.
#[derive(Clone, Copy, Default)]
pub struct PendingBytes {
    pub input: usize,
    pub replies: usize,
}

/// A copy of a session's state, which it publishes so that `CLIENT LIST` and `INFO` can read it
/// from other threads.
#[derive(Clone, Default)]
pub struct Activity {
    pub client_type: ClientType,
    pub subscriptions: usize,
    pub db: Db,
    pub protocol: Protocol,
    /// How many commands are queued, if the client is in a transaction.
    pub queued: Option<usize>,
    pub watched: usize,
    pub no_touch: bool,
    pub reads_from_replica: bool,
    pub last_command: Option<&'static str>,
    pub traffic: Traffic,
    pub pending_bytes: PendingBytes,
    /// `None` while the client's commands are running.
    pub idle_since: Option<Instant>,
}

/// The names that a client has given itself. They are printable ASCII without spaces, so they
/// cannot forge a field of `CLIENT LIST`.
#[derive(Default)]
pub struct Labels {
    pub name: String,
    pub library: String,
    pub library_version: String,
}

pub struct Client {
    pub id: u64,
    pub peer: Peer,
    pub connected: Instant,
    clock: Clock,
    pub activity: Mutex<Activity>,
    pub labels: Mutex<Labels>,
    pub username: Mutex<Arc<str>>,
    pub push_queue: PushQueue,
    /// `CLIENT NO-EVICT`: at `maxmemory-clients`, all other clients are closed before this one.
    pub no_evict: AtomicBool,
    /// What the client is charged against `maxmemory-clients`.
    pub(super) memory: AtomicUsize,
    /// The connection's buffers while it waits. An eviction frees them at once, since the
    /// connection may not run again until many others have taken more memory.
    parked: Mutex<Option<Box<dyn Any + Send>>>,
    /// The index of the I/O thread that serves it.
    pub io_thread: AtomicUsize,
    state: AtomicU8,
    waker: Mutex<Option<Waker>>,
}

impl Client {
    pub(super) fn new(id: u64, peer: Peer, clock: Clock) -> Self {
        let idle_since = Some(clock.instant());
        Self {
            id,
            peer,
            connected: Instant::now(),
            clock,
            activity: Mutex::new(Activity { idle_since, ..Activity::default() }),
            labels: Mutex::default(),
            username: Mutex::new(DEFAULT_USER.into()),
            push_queue: PushQueue::default(),
            no_evict: false.into(),
            memory: 0.into(),
            parked: Mutex::default(),
            state: (ClientState::Open as u8).into(),
            waker: Mutex::default(),
            io_thread: 0.into(),
        }
    }

    #[inline]
    pub fn state(&self) -> ClientState {
        [ClientState::Open, ClientState::Draining, ClientState::Closing]
            [usize::from(self.state.load(SeqCst))]
    }

    /// Has no effect if the client is already in a later state.
    pub fn advance_to(&self, state: ClientState) {
        self.state.fetch_max(state as u8, SeqCst);
        self.wake();
    }

    pub fn wake(&self) {
        if let Some(waker) = &*self.waker.lock() {
            waker.wake_by_ref();
        }
    }

    /// Sets the waker of the connection's task, which a change of state or a push message wakes.
    pub fn set_waker(&self, waker: Waker) {
        *self.waker.lock() = Some(waker);
    }

    pub fn memory(&self) -> usize {
        self.memory.load(Relaxed)
    }

    /// Keeps the connection's buffers until [`Self::unpark`], unless the client is being closed.
    pub fn park(&self, buffers: Box<dyn Any + Send>) {
        let mut parked = self.parked.lock();
        if self.state() != ClientState::Closing {
            *parked = Some(buffers);
        }
    }

    /// Returns `None` if the client is being closed, and its buffers have been freed.
    pub fn unpark(&self) -> Option<Box<dyn Any + Send>> {
        self.parked.lock().take()
    }

    pub fn client_type(&self) -> ClientType {
        self.activity.lock().client_type
    }

    pub fn idle(&self) -> Duration {
        let idle_since = self.activity.lock().idle_since;
        idle_since.map(|since| self.clock.instant() - since).unwrap_or_default()
    }

    /// Queues a message. A client that has too many unread is closed instead.
    pub fn push(&self, message: &Arc<PushMessage>) {
        if self.push_queue.try_push(message) {
            self.wake();
        } else if self.state() != ClientState::Closing {
            warn!("closing client {} at {}: it is too far behind", self.id, self.peer.remote);
            self.advance_to(ClientState::Closing);
        }
    }
}
