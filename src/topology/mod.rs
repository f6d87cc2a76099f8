//! What the nodes of a cluster agree on.

mod map;
mod shard;
