//! What `copy` and `compare` share: finding every filter of a server or a cluster.

mod cluster;
mod identity;
mod node;
