//! A value in the keyspace. It has its own lock, and stays charged to the budget until its last
//! handle is dropped.

use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::key::Key;
use crate::memory::Budget;
use crate::value::Value;

/// What a key costs besides its value and its heap bytes: its table entry and index slots, the
/// allocation that holds a [`StoredValue`], and a deadline, so that setting a deadline never needs
/// memory.
pub const KEY_OVERHEAD: u64 = 256;

/// What a key is charged beside its value.
pub fn key_memory(key: &[u8]) -> u64 {
    KEY_OVERHEAD + Key::heap_cost(key)
}

pub struct StoredValue {
    value: RwLock<Value>,
    budget: Arc<Budget>,
}

// In its `Arc` this takes one cache line. Every small filter would pay for more.
const _: () = assert!(size_of::<StoredValue>() <= 48);

impl StoredValue {
    /// The value's memory and [`KEY_OVERHEAD`] must have been charged to `budget`.
    pub(super) fn new(value: Value, budget: &Arc<Budget>) -> Arc<Self> {
        Arc::new(Self { value: RwLock::new(value), budget: budget.clone() })
    }

    #[inline]
    pub fn read(&self) -> RwLockReadGuard<'_, Value> {
        self.value.read()
    }

    #[inline]
    pub(super) fn write(&self) -> RwLockWriteGuard<'_, Value> {
        self.value.write()
    }
}

impl Drop for StoredValue {
    fn drop(&mut self) {
        self.budget.release(self.value.get_mut().memory() + KEY_OVERHEAD);
    }
}
