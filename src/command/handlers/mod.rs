//! The handlers, by family. Each either writes its whole reply, or writes nothing and fails.

pub mod admin;
pub mod channels;
pub mod client;
pub mod config;
pub mod connection;
pub mod create;
pub mod describe;
pub mod expire;
pub mod info;
pub mod inspect;
pub mod items;
pub mod keys;
pub mod replication;
pub mod scripts;
pub mod transaction;
pub mod transfer;

/// What every handler needs.
mod prelude {
    pub(super) use crate::command::Context;
    pub(super) use crate::command::arguments::{integer, keyword};
    pub(super) use crate::command::errors::{self, Error, Result};
    pub(super) use crate::resp::{Args, Replies, parse_integer};
}
