//! The interface through which code that allocates asks for memory, without knowing the budget.

/// Grants memory before it is allocated, and takes it back afterwards.
pub trait MemoryAccount {
    /// Returns whether `bytes` may be allocated.
    fn reserve(&mut self, bytes: u64) -> bool;
    /// Takes back what has been freed, or was reserved but could not be allocated.
    fn release(&mut self, bytes: u64);
}

/// Grants everything and counts nothing, for a filter outside the server or one whose memory has
/// already been charged.
impl MemoryAccount for () {
    fn reserve(&mut self, _: u64) -> bool {
        true
    }

    fn release(&mut self, _: u64) {}
}

/// The account or the system has refused an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;
