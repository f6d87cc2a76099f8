//! The registry of connected clients, and the limit on the memory of their buffers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use tracing::{debug, warn};

use super::client::{Client, ClientState, ClientType, Peer, Traffic};
use crate::keyspace::Clock;
use crate::memory::{Budget, release_free_pages};

/// Until clients hold this much together, they keep their spare capacity.
const MAX_UNSHRUNK_BYTES: usize = 16 << 20;
const RELEASE_PAGES_AFTER_BYTES: usize = 2 << 20;

/// Counts over all connections, whether they are still open or not.
#[derive(Clone, Copy, Default)]
pub struct ClientTotals {
    pub accepted: u64,
    pub traffic: Traffic,
}

#[derive(Default)]
struct Registry {
    by_id: BTreeMap<u64, Arc<Client>>,
    accepted: u64,
    /// The traffic of clients that have left.
    departed: Traffic,
    /// The totals at the last `CONFIG RESETSTAT`.
    at_reset: ClientTotals,
}

impl Registry {
    fn traffic(&self) -> Traffic {
        let mut traffic = self.departed;
        self.by_id.values().for_each(|client| traffic.add(client.activity.lock().traffic));
        traffic
    }
}

#[derive(Default)]
pub struct Clients {
    registry: Mutex<Registry>,
    budget: Arc<Budget>,
    memory_limit: AtomicUsize,
    /// How much the charges have risen and fallen since free pages were last released.
    churn: AtomicUsize,
    /// Held while victims are chosen, so that two threads do not both count the same one.
    evicting: Mutex<()>,
    pub rejected: AtomicU64,
    pub evicted: AtomicU64,
    clock: Clock,
}

impl Clients {
    pub fn new(budget: Arc<Budget>, clock: Clock) -> Self {
        Self { budget, clock, ..Self::default() }
    }

    /// Registers a connection, unless there are `max_clients` already.
    pub fn register(&self, peer: Peer, max_clients: usize) -> Option<Arc<Client>> {
        let mut registry = self.registry.lock();
        if registry.by_id.len() >= max_clients {
            self.rejected.fetch_add(1, Relaxed);
            return None;
        }
        registry.accepted += 1;
        let client = Arc::new(Client::new(registry.accepted, peer, self.clock.clone()));
        registry.by_id.insert(client.id, client.clone());
        Some(client)
    }

    pub fn remove(&self, client: &Client) {
        self.budget.clients.fetch_sub(client.memory.swap(0, Relaxed), Relaxed);
        drop(client.unpark());
        let mut registry = self.registry.lock();
        registry.by_id.remove(&client.id);
        registry.departed.add(client.activity.lock().traffic);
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

    /// The totals since the last `CONFIG RESETSTAT`.
    pub fn totals(&self) -> ClientTotals {
        let registry = self.registry.lock();
        ClientTotals {
            accepted: registry.accepted - registry.at_reset.accepted,
            traffic: registry.traffic().since(registry.at_reset.traffic),
        }
    }

    pub fn reset_totals(&self) {
        let mut registry = self.registry.lock();
        registry.at_reset =
            ClientTotals { accepted: registry.accepted, traffic: registry.traffic() };
        self.rejected.store(0, Relaxed);
        self.evicted.store(0, Relaxed);
    }

    /// Makes idle connections notice that their user has changed.
    pub fn wake_by_user(&self, is_changed: impl Fn(&[u8]) -> bool) {
        let is_affected = |client: &&Arc<Client>| is_changed(client.username.lock().as_bytes());
        self.list().iter().filter(is_affected).for_each(|client| client.wake());
    }

    pub fn close_idle(&self, timeout: Duration) {
        let is_idle = |client: &&Arc<Client>| {
            client.client_type() == ClientType::Normal && client.idle() > timeout
        };
        for client in self.list().iter().filter(is_idle) {
            debug!("closing client {}: it is idle", client.id);
            client.advance_to(ClientState::Closing);
        }
    }

    pub fn memory(&self) -> usize {
        self.budget.clients.load(Relaxed)
    }

    /// `maxmemory-clients`, or what filters leave of the machine's memory if that is less.
    pub fn memory_limit(&self) -> usize {
        self.memory_limit.load(Relaxed).min(self.budget.room_for_clients() as usize)
    }

    /// Whether clients together hold so much that each should free its spare capacity.
    pub fn should_shrink(&self, more_bytes: usize) -> bool {
        self.memory() + more_bytes > MAX_UNSHRUNK_BYTES.min(self.memory_limit() / 4)
    }

    pub fn set_memory_limit(&self, bytes: usize) {
        self.memory_limit.store(bytes, Relaxed);
        self.evict_down_to_limit();
    }

    /// Sets the client's charge to `bytes`. Beyond `maxmemory-clients` the largest clients are
    /// closed, which may include this one.
    #[inline]
    pub fn set_charge(&self, client: &Client, bytes: usize) {
        if bytes != client.memory() {
            let before = client.memory.swap(bytes, Relaxed);
            self.budget.clients.fetch_add(bytes.wrapping_sub(before), Relaxed);
            if bytes > before {
                self.evict_down_to_limit();
            }
            if self.memory() > self.memory_limit() / 4 {
                self.release_pages_if_due(bytes.abs_diff(before));
            }
        }
    }

    /// A buffer that grows or shrinks leaves its old pages behind, free but resident. Many buffers
    /// together do that faster than the background job gives pages back.
    #[cold]
    fn release_pages_if_due(&self, change: usize) {
        if self.churn.fetch_add(change, Relaxed) + change > RELEASE_PAGES_AFTER_BYTES {
            self.churn.store(0, Relaxed);
            release_free_pages();
        }
    }

    /// Adds `bytes` to the client's charge before they are allocated. Returns false if the client
    /// is being closed.
    pub fn charge_more(&self, client: &Client, bytes: usize) -> bool {
        self.set_charge(client, client.memory() + bytes);
        client.state() != ClientState::Closing
    }

    /// Call several times a second, because filters that grow can lower the limit.
    pub fn evict_down_to_limit(&self) {
        if self.memory() <= self.memory_limit() {
            return;
        }
        let _only_evictor = self.evicting.lock();
        let (protected, others) =
            self.list().into_iter().partition(|client| client.no_evict.load(Relaxed));
        // `NO-EVICT` cannot lift the limit: it only lets a client use the memory before the others.
        let room = self.evict_largest(protected, self.memory_limit());
        self.evict_largest(others, room);
    }

    /// Closes the largest of `clients` until the rest fit in `room`. Returns the room that is left.
    fn evict_largest(&self, clients: Vec<Arc<Client>>, room: usize) -> usize {
        let mut clients: Vec<_> =
            clients.into_iter().map(|client| (client.memory(), client)).collect();
        clients.sort_by_key(|(memory, _)| *memory);
        let mut total: usize = clients.iter().map(|(memory, _)| memory).sum();
        let is_lowered = self.memory_limit() < self.memory_limit.load(Relaxed);
        let limit =
            if is_lowered { "the end of the machine's memory" } else { "maxmemory-clients" };
        while total > room
            && let Some((memory, largest)) = clients.pop()
        {
            warn!(
                "closing client {} at {}: {limit} is reached, and it holds most",
                largest.id, largest.peer.remote
            );
            self.evicted.fetch_add(1, Relaxed);
            largest.advance_to(ClientState::Closing);
            drop(largest.unpark());
            self.set_charge(&largest, 0);
            total -= memory;
        }
        room - total
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::ClientAddress;

    fn connect(clients: &Clients) -> Arc<Client> {
        let address = ClientAddress::Unix("socket".into());
        let peer = Peer { remote: address.clone(), local: address, descriptor: 0 };
        clients.register(peer, usize::MAX).unwrap()
    }

    #[test]
    fn a_protected_client_is_closed_only_if_closing_others_cannot_help() {
        let clients = Clients::default();
        clients.set_memory_limit(100);
        let [protected, medium, small] = [(); 3].map(|()| connect(&clients));
        let open = || Vec::from_iter(clients.list().iter().map(|client| client.id));
        protected.no_evict.store(true, Relaxed);
        clients.set_charge(&medium, 30);
        clients.set_charge(&small, 10);
        clients.set_charge(&protected, 70);
        assert_eq!(open(), [protected.id, small.id]);
        clients.set_charge(&protected, 101);
        assert_eq!(open(), [small.id]);
    }

    #[test]
    fn threads_that_meet_the_limit_together_count_each_client_once() {
        const CLIENTS: u64 = 20_000;
        let clients = Clients::default();
        clients.set_memory_limit(usize::MAX);
        for _ in 0..CLIENTS {
            clients.set_charge(&connect(&clients), 1);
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
