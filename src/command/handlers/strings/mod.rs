//! The commands on strings, and on their bits. `access` has what they share.

mod access;
pub mod counters;
pub mod get;
pub mod set;
