//! The commands on strings, and on their bits. `access` has what they share.

mod access;
pub mod bitfield;
pub mod bits;
pub mod counters;
pub mod get;
pub mod set;
