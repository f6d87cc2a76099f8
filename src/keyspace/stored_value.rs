//! A filter in the keyspace: locked on its own, and paid for until its last handle drops.

use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::memory::{Budget, prefetch};
use crate::value::Value;

/// What a key costs beside its filter and a long name: its table entry and index slots, the
/// allocation that holds this struct, and a deadline, so that setting one never needs memory.
pub(super) const KEY_OVERHEAD: u64 = 256;

pub struct StoredValue {
    value: RwLock<Value>,
    budget: Arc<Budget>,
}

// With its counts and a default filter's three lines, this fills five cache lines of the heap
// exactly. One more word would cost every small filter a sixth.
const _: () = assert!(size_of::<StoredValue>() <= 88);

impl StoredValue {
    /// The filter's memory and [`KEY_OVERHEAD`] must have been charged to `budget`.
    pub(super) fn new(value: Value, budget: &Arc<Budget>) -> Arc<Self> {
        Arc::new(Self { value: RwLock::new(value), budget: budget.clone() })
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        let start = std::ptr::from_ref(self).cast::<u8>();
        [0, size_of::<Self>() / 2, size_of::<Self>() - 1]
            .into_iter()
            .for_each(|offset| prefetch(start.wrapping_add(offset)));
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
