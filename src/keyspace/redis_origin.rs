//! What is known of the Redis that the keys were taken from, if they were.
//!
//! It is logged in the same units as the keys' changes, so after a crash it is true of the keys
//! that were recovered. Only a primary's snapshot, which replaces all keys, resets it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::value::{FollowStage, Record, RedisPosition};

#[derive(Default)]
pub struct RedisOrigin {
    position: Mutex<Option<RedisPosition>>,
    /// There is a position, and no client has written since. Every write reads this.
    awaits_first_own_write: AtomicBool,
}

impl RedisOrigin {
    pub fn position(&self) -> Option<RedisPosition> {
        *self.position.lock()
    }

    pub fn stage(&self) -> Option<FollowStage> {
        self.position().map(|position| position.stage)
    }

    /// Whether the keys came from Redis, and this server's own clients have changed them since.
    pub fn has_own_writes(&self) -> bool {
        self.position.lock().is_some() && !self.awaits_first_own_write()
    }

    /// The records that restore this after a snapshot's values. All shards must be locked.
    pub fn records(&self) -> impl Iterator<Item = Record<'static>> + use<> {
        let own_write = self.has_own_writes().then_some(Record::OwnWrite);
        self.position().map(Record::RedisPosition).into_iter().chain(own_write)
    }

    /// Rules out resuming the stream, because some changes have been lost.
    pub fn diverge(&self) {
        if let Some(RedisPosition { stage: stage @ FollowStage::Following, .. }) =
            &mut *self.position.lock()
        {
            *stage = FollowStage::Diverged;
        }
    }

    #[inline]
    pub(super) fn awaits_first_own_write(&self) -> bool {
        self.awaits_first_own_write.load(Relaxed)
    }

    pub(super) fn set_position(&self, position: RedisPosition) {
        let mut current = self.position.lock();
        if current.replace(position).is_none() {
            self.awaits_first_own_write.store(true, Relaxed);
        }
    }

    pub(super) fn note_own_write(&self) {
        self.awaits_first_own_write.store(false, Relaxed);
    }

    pub(super) fn replace_with(&self, other: Self) {
        let mut position = self.position.lock();
        *position = other.position.into_inner();
        self.awaits_first_own_write.store(other.awaits_first_own_write.into_inner(), Relaxed);
    }
}
