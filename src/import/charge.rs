//! The memory of a value that lies outside the keyspace.

use std::sync::Arc;

use crate::memory::{Budget, MemoryAccount};

/// Dropping it releases all that it has been charged.
pub struct ValueCharge {
    budget: Arc<Budget>,
    bytes: u64,
}

impl ValueCharge {
    pub fn take(budget: &Arc<Budget>, bytes: u64) -> Option<Self> {
        budget.try_charge(bytes).then(|| Self { budget: budget.clone(), bytes })
    }
}

impl MemoryAccount for ValueCharge {
    fn try_charge(&mut self, bytes: u64) -> bool {
        let fits = self.budget.try_charge(bytes);
        self.bytes += if fits { bytes } else { 0 };
        fits
    }

    fn release(&mut self, bytes: u64) {
        self.budget.release(bytes);
        self.bytes -= bytes;
    }
}

impl Drop for ValueCharge {
    fn drop(&mut self) {
        self.budget.release(self.bytes);
    }
}
