//! What `copy` and `compare` share: finding the filters and chosen strings of a server or cluster.
//!
//! It asks for as few rights as it can. A Redis user with `+@read` has no `INFO`, `SELECT`, `MULTI`
//! or `PING`.
//!
//! - `identity` tells what a server is, and `node` reads the state of many filters at once.
//! - `cluster` visits all shards of a cluster, and `inventory` lists the filters of a database.
//! - `strings` reads the bytes of strings.
//! - `source` covers all nodes and databases, and `servers` has the arguments that name them.

mod cluster;
mod identity;
mod inventory;
mod node;
mod servers;
mod source;
mod strings;

pub use cluster::visit_shards;
pub use inventory::Inventory;
pub use node::{
    DEADLINE_TOLERANCE_MS, Filter, KeyStatus, MAX_BATCH_BYTES, MAX_BATCH_KEYS, Node, Replies,
    batches,
};
pub use servers::Servers;
pub use source::{Remarks, Source};
pub use strings::{FoundString, StringRead, read_batch, read_in_ranges, string_statuses};
