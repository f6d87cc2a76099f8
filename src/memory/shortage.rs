//! What the budget has refused, so that an error can say so.

/// A charge that did not fit.
#[derive(Clone, Copy)]
pub struct Shortage {
    /// What needed the memory, such as "the filter".
    pub what: &'static str,
    pub bytes: u64,
}
