//! Who has subscribed to which channel. Sentinels find each other this way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::RwLock;

use super::client::{Client, ClientState};
use super::push::PushMessage;

/// What a subscription costs beside the two copies of the channel's name.
const SUBSCRIPTION_OVERHEAD: usize = 320;

/// The channels that one client has subscribed to.
#[derive(Default)]
pub struct Subscriptions {
    names: BTreeSet<Vec<u8>>,
    memory: usize,
}

impl Subscriptions {
    pub fn cost(name: &[u8]) -> usize {
        2 * name.len() + SUBSCRIPTION_OVERHEAD
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn names(&self) -> Vec<Vec<u8>> {
        self.names.iter().cloned().collect()
    }

    pub fn memory(&self) -> usize {
        self.memory
    }
}

type Subscribers = BTreeMap<u64, Arc<Client>>;

#[derive(Default)]
pub struct Channels(RwLock<BTreeMap<Vec<u8>, Subscribers>>);

impl Channels {
    pub fn count(&self) -> usize {
        self.0.read().len()
    }

    pub fn subscribe(
        &self,
        client: &Arc<Client>,
        subscriptions: &mut Subscriptions,
        channel: &[u8],
    ) {
        if subscriptions.names.insert(channel.into()) {
            subscriptions.memory += Subscriptions::cost(channel);
            self.0.write().entry(channel.into()).or_default().insert(client.id, client.clone());
        }
    }

    /// Once this returns, the client gets no more messages from the channel.
    pub fn unsubscribe(&self, client: &Client, subscriptions: &mut Subscriptions, channel: &[u8]) {
        if subscriptions.names.remove(channel) {
            subscriptions.memory -= Subscriptions::cost(channel);
            let mut channels = self.0.write();
            let subscribers = channels.get_mut(channel).expect("both sides list a subscription");
            subscribers.remove(&client.id);
            if subscribers.is_empty() {
                channels.remove(channel);
            }
        }
    }

    /// Returns the number of subscribers.
    pub fn publish(&self, channel: &[u8], payload: &[u8]) -> usize {
        self.0.read().get(channel).map_or(0, |subscribers| {
            let message =
                PushMessage::Message { channel: channel.into(), payload: payload.into() }.into();
            subscribers.values().for_each(|client| client.push(&message));
            // One that is too far behind stays listed until its connection has ended.
            subscribers.values().filter(|client| client.state() != ClientState::Closing).count()
        })
    }
}
