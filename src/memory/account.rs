//! The interface through which code that allocates asks for memory, without knowing the budget.

/// Grants memory before it is allocated, and takes it back afterwards.
pub trait MemoryAccount {
    /// Charges `bytes` if they may be allocated, and returns whether they may.
    fn try_charge(&mut self, bytes: u64) -> bool;
    /// Takes back what has been freed, or was charged but could not be allocated.
    fn release(&mut self, bytes: u64);
    /// Drops `allocation`, now or later, and then takes back the `bytes` that it was charged.
    fn free(&mut self, bytes: u64, allocation: impl Send + 'static) {
        drop(allocation);
        self.release(bytes);
    }
}

/// Grants everything and counts nothing, for a filter outside the server or one whose memory has
/// already been charged.
impl MemoryAccount for () {
    fn try_charge(&mut self, _: u64) -> bool {
        true
    }

    fn release(&mut self, _: u64) {}
}

/// The account or the system has refused an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;
