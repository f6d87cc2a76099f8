//! The connected clients, as other connections see them, and the cap on their buffers.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{debug, warn};

use super::push::PushQueue;
use crate::config::Db;
use crate::resp::Protocol;

#[derive(Clone)]
pub enum ClientAddress {
    Tcp(SocketAddr),
    /// Both ends go by the socket's path.
    Unix(Arc<str>),
}

impl ClientAddress {
    pub(super) fn is_local(&self) -> bool {
        !matches!(self, Self::Tcp(address) if !address.ip().to_canonical().is_loopback())
    }

    pub(super) fn is_spelled(&self, text: &[u8]) -> bool {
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

/// What a connection has been told from outside. A later variant overrides an earlier one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClientState {
    Open,
    /// Answer what has been received, then close.
    Draining,
    Closing,
}

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub commands: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

impl Traffic {
    fn add(&mut self, other: Self) {
        self.commands += other.commands;
        self.bytes_in += other.bytes_in;
        self.bytes_out += other.bytes_out;
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            commands: self.commands - earlier.commands,
            bytes_in: self.bytes_in - earlier.bytes_in,
            bytes_out: self.bytes_out - earlier.bytes_out,
        }
    }
}

/// Bytes that are waiting: to be run, and to be sent.
#[derive(Clone, Copy, Default)]
pub struct PendingBytes {
    pub input: usize,
    pub replies: usize,
}

/// What a session last published of itself.
#[derive(Clone, Default)]
pub struct Activity {
    pub kind: ClientType,
    pub subscriptions: usize,
    pub db: Db,
    pub protocol: Protocol,
    pub queued: Option<usize>,
    pub watched: usize,
    pub last_command: Option<&'static str>,
    pub traffic: Traffic,
    pub pending_bytes: PendingBytes,
    /// `None` while the client is waiting for the server.
    pub idle_since: Option<Instant>,
}

/// Printable ASCII without spaces, so that they cannot forge a field of `CLIENT LIST`.
#[derive(Default)]
pub struct Labels {
    pub name: String,
    pub library: String,
    pub library_version: String,
}

pub struct Client {
    pub id: u64,
    pub peer: Peer,
    pub(super) connected: Instant,
    pub(super) activity: Mutex<Activity>,
    pub(super) labels: Mutex<Labels>,
    pub(super) push_queue: PushQueue,
    memory: AtomicUsize,
    state: AtomicU8,
    waker: Mutex<Option<Waker>>,
}

impl Client {
    #[inline]
    pub fn state(&self) -> ClientState {
        [ClientState::Open, ClientState::Draining, ClientState::Closing]
            [usize::from(self.state.load(SeqCst))]
    }

    pub fn advance_to(&self, state: ClientState) {
        self.state.fetch_max(state as u8, SeqCst);
        self.wake();
    }

    pub(super) fn wake(&self) {
        if let Some(waker) = &*self.waker.lock() {
            waker.wake_by_ref();
        }
    }

    /// Names the task that an order or mail must wake.
    pub fn attach(&self, waker: Waker) {
        *self.waker.lock() = Some(waker);
    }

    pub fn memory(&self) -> usize {
        self.memory.load(Relaxed)
    }

    pub fn kind(&self) -> ClientType {
        self.activity.lock().kind
    }

    pub(super) fn idle(&self) -> Duration {
        self.activity.lock().idle_since.map(|since| since.elapsed()).unwrap_or_default()
    }
}

#[derive(Default)]
struct Registry {
    by_id: BTreeMap<u64, Arc<Client>>,
    accepted: u64,
    /// The traffic of clients that have left.
    past: Traffic,
    /// The totals at the last `CONFIG RESETSTAT`.
    at_reset: (u64, Traffic),
}

impl Registry {
    fn traffic(&self) -> Traffic {
        let mut traffic = self.past;
        self.by_id.values().for_each(|client| traffic.add(client.activity.lock().traffic));
        traffic
    }
}

#[derive(Default)]
pub struct Clients {
    registry: Mutex<Registry>,
    memory: AtomicUsize,
    memory_limit: AtomicUsize,
    /// Held while victims are chosen, so that two threads do not both count the same one.
    evicting: Mutex<()>,
    pub rejected: AtomicU64,
    pub evicted: AtomicU64,
}

impl Clients {
    /// Registers a connection, unless there are `most` already.
    pub fn admit(&self, peer: Peer, most: usize) -> Option<Arc<Client>> {
        let mut registry = self.registry.lock();
        if registry.by_id.len() >= most {
            self.rejected.fetch_add(1, Relaxed);
            return None;
        }
        registry.accepted += 1;
        let connected = Instant::now();
        let client = Arc::new(Client {
            id: registry.accepted,
            peer,
            connected,
            activity: Mutex::new(Activity { idle_since: Some(connected), ..Activity::default() }),
            labels: Mutex::default(),
            push_queue: PushQueue::default(),
            memory: 0.into(),
            state: (ClientState::Open as u8).into(),
            waker: Mutex::default(),
        });
        registry.by_id.insert(client.id, client.clone());
        Some(client)
    }

    pub fn remove(&self, client: &Client) {
        self.memory.fetch_sub(client.memory.swap(0, Relaxed), Relaxed);
        let mut registry = self.registry.lock();
        registry.by_id.remove(&client.id);
        registry.past.add(client.activity.lock().traffic);
    }

    /// Oldest first, without those that have been told to close.
    pub fn list(&self) -> Vec<Arc<Client>> {
        self.registry
            .lock()
            .by_id
            .values()
            .filter(|client| client.state() != ClientState::Closing)
            .cloned()
            .collect()
    }

    /// How many connections there have been, and their traffic.
    pub fn totals(&self) -> (u64, Traffic) {
        let registry = self.registry.lock();
        (registry.accepted - registry.at_reset.0, registry.traffic().since(registry.at_reset.1))
    }

    pub(super) fn reset_totals(&self) {
        let mut registry = self.registry.lock();
        registry.at_reset = (registry.accepted, registry.traffic());
        self.rejected.store(0, Relaxed);
        self.evicted.store(0, Relaxed);
    }

    pub fn close_idle(&self, timeout: Duration) {
        let is_idle =
            |client: &&Arc<Client>| client.kind() == ClientType::Normal && client.idle() > timeout;
        for client in self.list().iter().filter(is_idle) {
            debug!("closing client {}: it is idle", client.id);
            client.advance_to(ClientState::Closing);
        }
    }

    pub fn memory(&self) -> usize {
        self.memory.load(Relaxed)
    }

    pub fn memory_limit(&self) -> usize {
        self.memory_limit.load(Relaxed)
    }

    pub(super) fn set_memory_limit(&self, bytes: usize) {
        self.memory_limit.store(bytes, Relaxed);
        self.evict_down_to_limit();
    }

    /// Notes what a client's buffers hold now. That may close any client, this one too.
    #[inline]
    pub fn charge(&self, client: &Client, bytes: usize) {
        let before = client.memory();
        if bytes != before {
            client.memory.store(bytes, Relaxed);
            self.memory.fetch_add(bytes.wrapping_sub(before), Relaxed);
            if bytes > before && self.memory() > self.memory_limit() {
                self.evict_down_to_limit();
            }
        }
    }

    /// Charges for memory that a command is about to take, and tells whether the client may stay.
    pub fn charge_more(&self, client: &Client, bytes: usize) -> bool {
        self.charge(client, client.memory() + bytes);
        client.state() != ClientState::Closing
    }

    fn evict_down_to_limit(&self) {
        let _alone = self.evicting.lock();
        let mut clients: Vec<_> =
            self.list().into_iter().map(|client| (client.memory(), client)).collect();
        clients.sort_by_key(|(memory, _)| *memory);
        let mut total: usize = clients.iter().map(|(memory, _)| memory).sum();
        while total > self.memory_limit()
            && let Some((memory, largest)) = clients.pop()
        {
            warn!(
                "closing client {} at {}: maxmemory-clients is reached, and it holds most",
                largest.id, largest.peer.remote
            );
            self.evicted.fetch_add(1, Relaxed);
            largest.advance_to(ClientState::Closing);
            total -= memory;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_meet_the_limit_together_count_each_client_once() {
        const CLIENTS: u64 = 20_000;
        let clients = Clients::default();
        clients.set_memory_limit(usize::MAX);
        for _ in 0..CLIENTS {
            let address = ClientAddress::Unix("socket".into());
            let peer = Peer { remote: address.clone(), local: address, descriptor: 0 };
            clients.charge(&clients.admit(peer, usize::MAX).unwrap(), 1);
        }
        let start = std::sync::Barrier::new(4);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    start.wait();
                    clients.set_memory_limit(10);
                });
            }
        });
        assert_eq!((clients.evicted.load(Relaxed), clients.list().len()), (CLIENTS - 10, 10));
    }
}
