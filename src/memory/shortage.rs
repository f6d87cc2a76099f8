//! What did not fit, so that an error can say so.

#[derive(Clone, Copy)]
pub enum Shortage {
    /// A charge of `bytes` for `what`, such as "the filter".
    Memory { what: &'static str, bytes: u64 },
    /// Temporary memory that `maxmemory` might allow, but that the machine does not have.
    Machine { what: &'static str, bytes: u64 },
    /// A change that needs `bytes` on a disk with only `room`.
    Disk { bytes: u64, room: u64 },
}
