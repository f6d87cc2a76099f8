//! The command handlers, with one file or folder for each family of commands.
//!
//! A handler either writes its whole reply, or writes nothing and returns an error. `prelude` has
//! the imports that all handlers share.

pub mod acl;
pub mod admin;
pub mod bloom;
pub mod channels;
pub mod client;
pub mod cluster;
pub mod config;
pub mod connection;
pub mod cuckoo;
pub mod databases;
pub mod describe;
pub mod expire;
mod filters;
pub mod info;
pub mod keys;
pub mod object;
mod prelude;
mod refusals;
pub mod replication;
pub mod scripts;
pub mod strings;
pub mod top;
pub mod transaction;
pub mod transfer;
mod walk;
