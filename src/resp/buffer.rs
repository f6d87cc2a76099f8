//! A byte queue that tracks its memory use.

/// An allocation up to this size is kept for reuse, even if it is mostly empty.
const MAX_RETAINED_BYTES: usize = 1 << 20;
/// From this size on, the allocator gives a block fresh pages, which are resident only once they
/// are written. A smaller block may get pages that are resident already.
const LARGE_BYTES: usize = 4 << 20;
const MIN_CAPACITY: usize = 256;

#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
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

    /// Returns the underlying storage, with room to append `count` bytes.
    #[inline]
    pub fn tail(&mut self, count: usize) -> &mut Vec<u8> {
        reserve_sparingly(&mut self.bytes, count);
        &mut self.bytes
    }

    #[inline]
    pub fn clear(&mut self) {
        self.high_water = self.high_water.max(self.bytes.len());
        self.bytes.clear();
        self.consumed = 0;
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
        self.compact();
        if self.memory() > MAX_RETAINED_BYTES {
            self.shrink();
        }
    }

    /// Frees the spare capacity, if that is most of the allocation.
    pub fn shrink(&mut self) {
        if self.len() <= self.memory() / 2 {
            self.compact();
            self.bytes.shrink_to_fit();
            self.high_water = 0;
        }
    }

    /// Returns how many bytes of the allocation may be resident.
    #[inline]
    pub fn memory(&self) -> usize {
        match self.bytes.capacity() {
            capacity @ ..LARGE_BYTES => capacity,
            _ => self.high_water.max(self.bytes.len()),
        }
    }

    fn compact(&mut self) {
        self.high_water = self.high_water.max(self.bytes.len());
        self.bytes.drain(..std::mem::take(&mut self.consumed));
    }
}

/// Like `Vec::reserve`, but for bytes that count against a limit. A small vector gets little spare
/// capacity, and a large one is never resident twice while it moves.
#[inline]
pub fn reserve_sparingly(bytes: &mut Vec<u8>, additional: usize) {
    if bytes.capacity() - bytes.len() < additional {
        grow(bytes, additional);
    }
}

/// Like `Vec::extend_from_slice`. Beyond 2 KiB, glibc may copy with `rep movsb`, which on AMD's Zen
/// 3 is several times slower unless both sides are aligned alike.
#[inline]
pub fn extend_in_blocks(bytes: &mut Vec<u8>, more: &[u8]) {
    bytes.reserve(more.len());
    more.chunks(2 << 10).for_each(|block| bytes.extend_from_slice(block));
}

#[cold]
fn grow(bytes: &mut Vec<u8>, additional: usize) {
    let length = bytes.len();
    if length < LARGE_BYTES {
        return bytes.reserve_exact(additional.max(MIN_CAPACITY) + length / 4);
    }
    let mut larger = vec![0; length + additional.max(length)];
    larger.truncate(length);
    while !bytes.is_empty() {
        let piece = bytes.len().saturating_sub(LARGE_BYTES)..bytes.len();
        larger[piece.clone()].copy_from_slice(&bytes[piece.clone()]);
        bytes.truncate(piece.start);
        bytes.shrink_to_fit();
    }
    *bytes = larger;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_out_as_they_went_in_while_the_buffer_grows_and_shrinks() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut source = vec![0; 40 << 20];
        random.fill(&mut source);
        let mut buffer = Buffer::default();
        let mut held = 0..0;
        while held.end < 38 << 20 {
            let count = random.usize(..2 << 20);
            buffer.tail(count).extend_from_slice(&source[held.end..][..count]);
            held.end += count;
            let count = if random.u8(..12) == 0 { held.len() * 3 / 4 } else { count / 8 };
            buffer.consume(count);
            held.start += count;
            assert!(buffer.as_slice() == &source[held.clone()]);
            assert!(buffer.memory() >= held.len());
        }
    }
}
