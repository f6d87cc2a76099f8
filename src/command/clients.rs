//! The connected clients, as other connections see them, and the cap on their buffers.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{debug, warn};

use crate::keyspace::Db;
use crate::resp::Protocol;

/// The two ends of a connection.
#[derive(Clone, Copy)]
pub struct Peer {
    pub remote: SocketAddr,
    pub local: SocketAddr,
    pub descriptor: i32,
}

/// What a connection has been told from outside. A later variant overrides an earlier one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Serve,
    /// Answer what has been received, then close.
    Drain,
    Close,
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
}

/// Bytes that are waiting: to be run, and to be sent.
#[derive(Clone, Copy, Default)]
pub struct Backlog {
    pub input: usize,
    pub replies: usize,
}

/// What a session last published of itself.
#[derive(Clone, Default)]
pub struct Activity {
    pub db: Db,
    pub protocol: Protocol,
    pub queued: Option<usize>,
    pub watched: usize,
    pub last_command: Option<&'static str>,
    pub traffic: Traffic,
    pub backlog: Backlog,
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
    memory: AtomicUsize,
    order: AtomicU8,
    waker: Mutex<Option<Waker>>,
}

impl Client {
    #[inline]
    pub fn order(&self) -> Order {
        [Order::Serve, Order::Drain, Order::Close][usize::from(self.order.load(SeqCst))]
    }

    pub fn give(&self, order: Order) {
        self.order.fetch_max(order as u8, SeqCst);
        if let Some(waker) = &*self.waker.lock() {
            waker.wake_by_ref();
        }
    }

    /// Names the task that an order must wake.
    pub fn attach(&self, waker: Waker) {
        *self.waker.lock() = Some(waker);
    }

    pub fn memory(&self) -> usize {
        self.memory.load(Relaxed)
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
}

#[derive(Default)]
pub struct Clients {
    registry: Mutex<Registry>,
    memory: AtomicUsize,
    memory_limit: AtomicUsize,
    pub(super) rejected: AtomicU64,
    pub(super) evicted: AtomicU64,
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
            memory: 0.into(),
            order: (Order::Serve as u8).into(),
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
            .filter(|client| client.order() != Order::Close)
            .cloned()
            .collect()
    }

    /// How many connections there have been, and their traffic.
    pub fn totals(&self) -> (u64, Traffic) {
        let registry = self.registry.lock();
        let mut traffic = registry.past;
        registry.by_id.values().for_each(|client| traffic.add(client.activity.lock().traffic));
        (registry.accepted, traffic)
    }

    pub fn close_idle(&self, timeout: Duration) {
        for client in self.list().iter().filter(|client| client.idle() > timeout) {
            debug!("closing client {}: it is idle", client.id);
            client.give(Order::Close);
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
        client.order() != Order::Close
    }

    fn evict_down_to_limit(&self) {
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
            largest.give(Order::Close);
            total -= memory;
        }
    }
}
