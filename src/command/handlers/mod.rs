//! The handlers, by family. Each either writes its whole reply, or writes nothing and fails.

pub mod admin;
pub mod bloom;
pub mod channels;
pub mod client;
pub mod config;
pub mod connection;
pub mod describe;
pub mod expire;
pub mod info;
pub mod keys;
mod prelude;
pub mod replication;
pub mod scripts;
pub mod transaction;
pub mod transfer;
