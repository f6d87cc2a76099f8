//! A byte queue that tracks its memory use.

use bytes::BytesMut;

/// An allocation up to this size is kept for reuse, even if it is mostly empty.
const MAX_RETAINED_BYTES: usize = 1 << 20;

/// The buffer keeps its own read offset, because `BytesMut::advance` would hide the consumed bytes
/// from `capacity`, and so from the limits on client memory.
#[derive(Default)]
pub struct Buffer {
    bytes: BytesMut,
    consumed: usize,
    /// The greatest length that `bytes` has had in this allocation, as of the last compaction.
    high_water: usize,
}

impl Buffer {
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - self.consumed
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    #[inline]
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        &mut self.bytes[self.consumed..]
    }

    /// Returns the underlying storage, for appending.
    #[inline]
    pub fn tail(&mut self) -> &mut BytesMut {
        &mut self.bytes
    }

    /// Removes and returns everything from offset `at` on.
    pub fn split_off(&mut self, at: usize) -> Vec<u8> {
        let taken = self.as_slice()[at..].to_vec();
        self.bytes.truncate(self.consumed + at);
        taken
    }

    /// Drops `count` bytes from the front, in amortised constant time.
    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
        if self.consumed < self.len() || count == 0 {
            return;
        }
        if self.memory() > MAX_RETAINED_BYTES {
            *self = Self { bytes: BytesMut::from(self.as_slice()), consumed: 0, high_water: 0 };
        } else {
            self.high_water = self.memory();
            let remaining = self.len();
            self.bytes.copy_within(self.consumed.., 0);
            self.bytes.truncate(remaining);
            self.consumed = 0;
        }
    }

    /// Returns how many bytes of the allocation have been written to. The capacity beyond them is
    /// not resident, so it is not counted.
    #[inline]
    pub fn memory(&self) -> usize {
        self.high_water.max(self.bytes.len())
    }
}
