//! Notices the changes that spoil a dump in chunks of a filter in RedisBloom's layout.
//!
//! An entry can move from a chunk that is still to be read into one that has been sent. RedisBloom's
//! iterators are plain offsets, with no room for a version, so the filter itself must remember. It
//! does that for the dump whose header was read last.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

const NO_DUMP: u8 = 0;
/// Before the first chunk and after the last, only the number of layers matters.
const OUTSIDE_CHUNKS: u8 = 1;
const BETWEEN_CHUNKS: u8 = 2;
const DISTURBED: u8 = 3;

/// Atomic, because a dump has only a read lock.
#[derive(Default)]
pub struct DumpWatch(AtomicU8);

impl DumpWatch {
    pub fn header_read(&self) {
        self.0.store(OUTSIDE_CHUNKS, Relaxed);
    }

    pub fn chunk_read(&self, is_last: bool) {
        if self.0.load(Relaxed) != NO_DUMP {
            self.0.store(if is_last { OUTSIDE_CHUNKS } else { BETWEEN_CHUNKS }, Relaxed);
        }
    }

    /// Whether the dump could lack a member if it went on.
    pub fn is_disturbed(&self) -> bool {
        self.0.load(Relaxed) == DISTURBED
    }

    #[inline]
    pub(super) fn entry_left_its_slot(&mut self) {
        if *self.0.get_mut() == BETWEEN_CHUNKS {
            self.0 = DISTURBED.into();
        }
    }

    pub(super) fn layers_changed(&mut self) {
        if *self.0.get_mut() != NO_DUMP {
            self.0 = DISTURBED.into();
        }
    }
}
