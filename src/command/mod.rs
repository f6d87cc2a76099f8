//! Commands: the table that describes them, the gate that they pass, and their handlers.
//!
//! Nothing here awaits, or does I/O under a lock. A handler is a plain function of its context, its
//! arguments and a reply buffer. Work that must wait is left to the connection as a [`Deferred`]
//! operation.
//!
//! The layers, from the top:
//!
//! - `dispatch` runs a connection's requests. `gather` groups them into batches, and `first_locks`
//!   chooses their shards. `revocation` applies a change of the connection's user.
//! - `table` lists the commands, whose entries `groups` builds, and `handlers` implements them.
//!   `steps` serves those that work on large values.
//! - `gate` decides whether a command may run, and asks `rights` about its user and `routing`
//!   about its slot. `call` calls its handler. `timer`, `slow_log` and `monitor` record what ran,
//!   and `shortage` what did not fit.
//! - `definition` and `flags` describe a row of the table. `context`, `session`, `buffers` and
//!   `deferred` hold what a handler works with.
//! - `arguments`, `client_info`, `errors` and `usage` are utilities.

mod arguments;
mod buffers;
mod call;
mod client_info;
mod context;
mod deferred;
mod definition;
mod dispatch;
mod errors;
mod first_locks;
mod flags;
mod gate;
mod gather;
mod groups;
mod handlers;
mod monitor;
mod revocation;
mod rights;
mod routing;
mod session;
mod shortage;
mod slow_log;
mod steps;
mod table;
#[cfg(test)]
mod tests;
mod timer;
mod tips;
mod usage;

pub use buffers::{CommandBuffers, CommitFailure};
pub use deferred::{Deferred, DeferredCall, Feed};
pub use dispatch::execute;
pub use revocation::refresh_user;
pub use session::{HeldUp, Session};
pub use table::catalog;
