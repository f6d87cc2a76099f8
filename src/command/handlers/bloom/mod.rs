//! The `BF.*` commands.

pub mod chunks;
pub mod create;
mod defaults;
pub mod inspect;
pub mod items;
pub mod merge;
