//! What `copy` and `compare` share: finding every filter of a server or a cluster.
//!
//! It asks for as few rights as it can. A Redis user with `+@read` has no `INFO`, `SELECT`, `MULTI`
//! or `PING`.
//!
//! - `identity` tells what a server is, and `cluster` finds the primaries of a cluster.
//! - `node` reads the state of many filters at once, and `inventory` lists those of a database.
//! - `source` covers all nodes and databases, and `servers` has the arguments that name them.

mod cluster;
mod identity;
mod inventory;
mod node;
mod servers;
mod source;

pub use inventory::Inventory;
pub use node::{Filter, FilterStatus, MAX_BATCH_BYTES, MAX_BATCH_KEYS, Node, batches};
pub use servers::Servers;
pub use source::{Remarks, Source};
