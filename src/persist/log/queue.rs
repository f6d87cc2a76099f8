//! Frames on their way to the disk.

use std::collections::VecDeque;

/// A larger buffer is shrunk after use, so that one burst of writes does not pin its memory.
const KEPT_BUFFER_BYTES: usize = 2 << 20;

/// Small units are collected in one buffer. A large one stays in its own, and is never copied.
#[derive(Default)]
pub struct FrameQueue {
    /// Oldest first.
    closed: VecDeque<Vec<u8>>,
    /// Follows all of `closed`.
    pub open: Vec<u8>,
}

impl FrameQueue {
    pub fn push_large(&mut self, frames: Vec<u8>) {
        self.close();
        self.closed.push_back(frames);
    }

    /// Moves all frames to the end of `other`.
    pub fn move_to(&mut self, other: &mut Self) {
        other.close();
        other.closed.append(&mut self.closed);
        std::mem::swap(&mut self.open, &mut other.open);
    }

    /// Passes the frames to `write`, in order. Those of a write that fails stay in the queue.
    pub fn drain<E>(&mut self, mut write: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        while let Some(frames) = self.closed.front() {
            write(frames)?;
            self.closed.pop_front();
        }
        write(&self.open)?;
        self.open.clear();
        self.open.shrink_to(KEPT_BUFFER_BYTES);
        Ok(())
    }

    fn close(&mut self) {
        if !self.open.is_empty() {
            self.closed.push_back(std::mem::take(&mut self.open));
        }
    }
}
