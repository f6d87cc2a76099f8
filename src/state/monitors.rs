//! The clients that have sent `MONITOR`.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;

use super::client::Client;
use super::push::PushMessage;

#[derive(Default)]
pub struct Monitors {
    any: AtomicBool,
    clients: RwLock<Vec<Arc<Client>>>,
}

impl Monitors {
    pub fn add(&self, client: &Arc<Client>) {
        let mut clients = self.clients.write();
        clients.push(client.clone());
        self.any.store(true, Relaxed);
    }

    pub fn remove(&self, client: &Client) {
        let mut clients = self.clients.write();
        clients.retain(|other| other.id != client.id);
        self.any.store(!clients.is_empty(), Relaxed);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.any.load(Relaxed)
    }

    pub fn broadcast(&self, line: String) {
        let message = PushMessage::Line(line).into();
        self.clients.read().iter().for_each(|client| client.push(&message));
    }
}
