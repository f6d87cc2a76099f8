//! What an add of many items asks for, and what comes of it.

use crate::filter::error::Error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AddMode {
    /// Every add stores a copy.
    Always,
    /// An item that seems to be there is not stored again.
    IfAbsent,
}

/// An item of a batch that could not be stored. Later items may still fit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Refusal {
    /// The item's index in its batch.
    pub item: usize,
    pub error: Error,
}
