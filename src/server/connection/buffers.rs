//! A connection's buffers. An idle connection has none: it takes a set from its thread's pool while
//! it has work. So ten thousand idle connections cost little, and the set that is in use stays in
//! the CPU's cache.

use std::cell::RefCell;

use crate::command::CommandBuffers;
use crate::resp::{Buffer, Decoder, ProtocolError, Replies};

/// A set that has grown beyond this is freed instead of kept.
pub const POOLED_BYTES: usize = 1 << 20;
/// How much a thread's pool may hold. Several sets can be in use at once, because a connection
/// keeps its set while it waits for the log.
const POOL_BYTES: usize = 2 << 20;

thread_local! {
    static POOL: RefCell<Pool> = const { RefCell::new(Pool { sets: Vec::new(), bytes: 0 }) };
}

struct Pool {
    /// Each set, with its memory.
    sets: Vec<(Box<ConnectionBuffers>, usize)>,
    bytes: usize,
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
        POOL.with_borrow_mut(|pool| {
            let (set, memory) = pool.sets.pop().unwrap_or_default();
            pool.bytes -= memory;
            set
        })
    }

    /// The set must hold no input, no replies and no transaction.
    pub fn return_to_pool(self: Box<Self>) {
        let memory = size_of::<Self>() + self.memory();
        POOL.with_borrow_mut(|pool| {
            if memory <= POOLED_BYTES && pool.bytes + memory <= POOL_BYTES {
                pool.sets.push((self, memory));
                pool.bytes += memory;
            }
        });
    }

    /// Frees what is kept only for reuse.
    pub fn shrink(&mut self) {
        self.input.shrink();
        self.decoder.shrink();
        self.command_buffers.shrink();
        self.replies.shrink();
    }

    /// Drops everything but the replies, for a connection that will run no more commands.
    pub fn discard_input(&mut self) {
        *self = Self { replies: std::mem::take(&mut self.replies), ..Self::default() };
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
