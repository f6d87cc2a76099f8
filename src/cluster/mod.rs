//! A node of a cluster on etcd: the threads that act on what `crate::topology` decides.
//!
//! - `agent` tells the node's `Member` what it sees, and has `effects` put each duty into effect.
//!   It never waits for etcd, so a primary can go on without it.
//! - `courier` takes the agent's reads and proposals to `etcd`, and `requests` those of operators.
//!   `presence` shows that this node runs, and hears of changes.
//! - `housekeeper` fetches the slots that move here, and deletes those that have gone.
//! - `node_file` knows whether the data are whole after a restart, and `lifecycle` starts and stops
//!   all of this.

mod agent;
mod courier;
mod effects;
mod etcd;
mod housekeeper;
mod lifecycle;
mod node_file;
mod presence;
mod requests;

pub use lifecycle::ClusterNode;
pub use node_file::note_start_without_etcd;
