//! What one connection sends to another: published messages, and lines for a monitor.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use tracing::warn;

use super::{Client, Order};
use crate::resp::Replies;

/// A client that leaves more than this unread is closed, as a subscriber is in Redis.
const MOST_BYTES: usize = 32 << 20;
const LETTER_OVERHEAD: usize = 96;

pub enum Letter {
    Line(String),
    Message { channel: Vec<u8>, payload: Vec<u8> },
}

impl Letter {
    fn bytes(&self) -> usize {
        LETTER_OVERHEAD
            + match self {
                Self::Line(line) => line.len(),
                Self::Message { channel, payload } => channel.len() + payload.len(),
            }
    }
}

#[derive(Default)]
pub struct Inbox {
    letters: Mutex<Vec<Arc<Letter>>>,
    bytes: AtomicUsize,
}

impl Inbox {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes.load(SeqCst)
    }

    pub fn empty_into(&self, replies: &mut Replies) {
        let letters = {
            let mut letters = self.letters.lock();
            self.bytes.store(0, SeqCst);
            std::mem::take(&mut *letters)
        };
        for letter in letters {
            match &*letter {
                Letter::Line(line) => replies.status(line),
                Letter::Message { channel, payload } => {
                    replies.push(3);
                    [b"message", &channel[..], payload].iter().for_each(|text| replies.bulk(text));
                }
            }
        }
    }
}

impl Client {
    pub(super) fn post(&self, letter: &Arc<Letter>) {
        let mut letters = self.inbox.letters.lock();
        if self.inbox.bytes() + letter.bytes() <= MOST_BYTES {
            letters.push(letter.clone());
            self.inbox.bytes.fetch_add(letter.bytes(), SeqCst);
            self.wake();
        } else if self.order() != Order::Close {
            warn!("closing client {} at {}: it is too far behind", self.id, self.peer.remote);
            self.give(Order::Close);
        }
    }
}
