//! The commands of cluster mode.
//!
//! - `layout` tells clients which node has which slots, and `roster` picks the nodes to name.
//! - `keys` is about the slots of keys, `tool` serves `mayhold cluster`, and `mode` has the rest.

pub mod keys;
pub mod layout;
pub mod mode;
mod roster;
pub mod tool;
