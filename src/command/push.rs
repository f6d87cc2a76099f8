//! What one connection sends to another: published messages, and lines for a monitor.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use tracing::warn;

use super::{Client, ClientState};
use crate::resp::Replies;

/// A client that leaves more than this unread is closed, as a subscriber is in Redis.
const MOST_BYTES: usize = 32 << 20;
const MESSAGE_OVERHEAD: usize = 96;

pub enum PushMessage {
    Line(String),
    Message { channel: Vec<u8>, payload: Vec<u8> },
}

impl PushMessage {
    fn bytes(&self) -> usize {
        MESSAGE_OVERHEAD
            + match self {
                Self::Line(line) => line.len(),
                Self::Message { channel, payload } => channel.len() + payload.len(),
            }
    }
}

#[derive(Default)]
pub struct PushQueue {
    messages: Mutex<Vec<Arc<PushMessage>>>,
    bytes: AtomicUsize,
}

impl PushQueue {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes.load(SeqCst)
    }

    pub fn empty_into(&self, replies: &mut Replies) {
        let messages = {
            let mut messages = self.messages.lock();
            self.bytes.store(0, SeqCst);
            std::mem::take(&mut *messages)
        };
        for message in messages {
            match &*message {
                PushMessage::Line(line) => replies.status(line),
                PushMessage::Message { channel, payload } => {
                    replies.push(3);
                    [b"message", &channel[..], payload].iter().for_each(|text| replies.bulk(text));
                }
            }
        }
    }
}

impl Client {
    pub(super) fn post(&self, message: &Arc<PushMessage>) {
        let mut messages = self.push_queue.messages.lock();
        if self.push_queue.bytes() + message.bytes() <= MOST_BYTES {
            messages.push(message.clone());
            self.push_queue.bytes.fetch_add(message.bytes(), SeqCst);
            self.wake();
        } else if self.state() != ClientState::Closing {
            warn!("closing client {} at {}: it is too far behind", self.id, self.peer.remote);
            self.advance_to(ClientState::Closing);
        }
    }
}
