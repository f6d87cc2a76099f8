//! The `CF.*` commands.
//!
//! `items` adds, checks and deletes, `create` reserves, inserts and clears, `compact` frees tables,
//! `inspect` describes, and `chunks` dumps and loads. `request` has the settings of a new filter.

pub mod chunks;
pub mod compact;
pub mod create;
pub mod inspect;
pub mod items;
mod request;
