//! What a key holds, and every form in which that is stored or sent.

pub mod dump;
mod record;

pub use record::{Malformed, Record, encode_change};
