//! Commands: the table that describes them, the gate that they pass, and their handlers.
//!
//! Nothing here awaits or does I/O under a lock. A handler is a plain function of its context,
//! its arguments and a reply buffer; what must wait is left to the connection as an [`Deferred`].

mod arguments;
mod buffers;
mod call;
mod context;
mod deferred;
mod dispatch;
mod errors;
mod flags;
mod gate;
mod gather;
mod glob;
mod handlers;
mod monitor;
mod session;
mod slow_log;
mod spec;
mod table;
#[cfg(test)]
mod tests;
mod timer;
mod usage;

pub use buffers::CommandBuffers;
pub use deferred::{Deferred, DeferredCall};
pub use dispatch::execute;
pub use session::Session;
