//! Messages that reach a client without a request: published messages, and the lines of `MONITOR`.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use crate::resp::Replies;

/// A client that leaves more than this unread is closed, as a subscriber is in Redis.
const MAX_BYTES: usize = 32 << 20;
const MESSAGE_OVERHEAD: usize = 96;

pub enum PushMessage {
    /// A command, as `MONITOR` shows it.
    Line(String),
    Message {
        channel: Vec<u8>,
        payload: Vec<u8>,
    },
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

/// The messages that other connections have sent to one client, until its own connection writes
/// them.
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

    /// Returns whether there was room.
    pub(super) fn try_push(&self, message: &Arc<PushMessage>) -> bool {
        let mut messages = self.messages.lock();
        let has_room = self.bytes() + message.bytes() <= MAX_BYTES;
        if has_room {
            messages.push(message.clone());
            self.bytes.fetch_add(message.bytes(), SeqCst);
        }
        has_room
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
                    replies.push_header(3);
                    [b"message", &channel[..], payload].iter().for_each(|text| replies.bulk(text));
                }
            }
        }
    }
}
