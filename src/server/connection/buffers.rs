//! A connection's buffers. An idle connection has none: it takes a set from its thread's pool while
//! it has work. So ten thousand idle connections cost little, and the set that is in use stays in
//! the CPU's cache.

use std::cell::RefCell;

use crate::command::CommandBuffers;
use crate::resp::{Buffer, Decoder, ProtocolError, Replies};

/// A set that has grown beyond this is freed instead of kept.
pub const POOLED_BYTES: usize = 1 << 20;
/// Several sets can be in use at once, because a connection keeps its set while it waits for the
/// log.
const POOLED_SETS: usize = 64;

thread_local! {
    #[expect(clippy::vec_box, reason = "a set moves in and out for every request")]
    static POOL: RefCell<Vec<Box<ConnectionBuffers>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub struct ConnectionBuffers {
    pub input: Buffer,
    pub decoder: Decoder,
    /// How many of the decoded requests have been run.
    pub executed: usize,
    /// Malformed input, which is reported after the requests before it have run.
    pub protocol_error: Option<ProtocolError>,
    pub command_buffers: CommandBuffers,
    pub replies: Replies,
}

impl ConnectionBuffers {
    pub fn take_from_pool() -> Box<Self> {
        POOL.with_borrow_mut(Vec::pop).unwrap_or_default()
    }

    /// The set must hold no input, no replies and no transaction.
    pub fn return_to_pool(self: Box<Self>) {
        if self.memory() <= POOLED_BYTES {
            POOL.with_borrow_mut(|pool| pool.extend((pool.len() < POOLED_SETS).then_some(self)));
        }
    }

    /// What counts against `client-query-buffer-limit`.
    pub fn input_bytes(&self) -> usize {
        self.input.len() + self.decoder.size() + self.command_buffers.queued_bytes()
    }

    /// What counts against `maxmemory-clients`.
    pub fn memory(&self) -> usize {
        self.input.memory()
            + self.decoder.memory()
            + self.command_buffers.memory()
            + self.replies.memory()
    }
}
