//! A queue of bytes that knows how much memory it holds.

use bytes::BytesMut;

/// An allocation up to this size is kept for reuse, however little of it is in use.
const MAX_RETAINED_BYTES: usize = 1 << 20;

/// `BytesMut::advance` would hide the consumed part from `capacity`, and so from the limits on
/// clients' memory. This keeps its own offset instead.
#[derive(Default)]
pub struct Buffer {
    bytes: BytesMut,
    consumed: usize,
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

    /// The underlying bytes, to append to.
    #[inline]
    pub fn tail(&mut self) -> &mut BytesMut {
        &mut self.bytes
    }

    /// Cuts off and returns everything from `at` on.
    pub fn take_from(&mut self, at: usize) -> Vec<u8> {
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

    /// The bytes that have been touched. Spare capacity beyond them is not resident.
    #[inline]
    pub fn memory(&self) -> usize {
        self.high_water.max(self.bytes.len())
    }
}
