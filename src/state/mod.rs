//! What all connections share: the clients, users, channels, statistics, cached scripts and the role.
//!
//! Nothing here knows the command table or an error reply. [`ServerState`] holds all of it.

mod acl_log;
mod agent_inbox;
mod channels;
mod client;
mod clients;
mod cluster;
mod cluster_health;
mod id;
mod long_scripts;
mod monitors;
mod node_status;
mod permits;
mod push;
mod risk_log;
mod role;
mod scripts;
mod server;
mod shortages;
mod slow_log;
mod stats;
mod users;

pub use acl_log::{AclEvent, AclLogEntry, DenialReason};
pub use agent_inbox::{AgentInbox, Submission, SubmitError};
pub use channels::Subscriptions;
pub use client::{
    Activity, Client, ClientAddress, ClientState, ClientType, Labels, Peer, PendingBytes, Traffic,
};
pub use clients::ClientTotals;
pub use cluster::{ClusterState, ClusterView, SlotAccess, announced_node};
pub use cluster_health::{ClusterHealth, Figure};
pub use long_scripts::{KillError, LongScript};
pub use monitors::Monitors;
pub use node_status::NodeStatus;
pub use permits::Permit;
pub use role::{
    AddReplicaError, Confirmation, LinkStatus, PrimaryLink, RedisLink, Replica,
    ReplicationPosition, WriteOffset,
};
pub use scripts::{Digest, Retention, Script, ScriptCache};
pub use server::{REDIS_VERSION, ServerState, VERSION};
pub use slow_log::SlowLog;
pub use stats::{CommandStats, LATENCY_BOUNDS};
pub use users::{IfUnchanged, Login, Users};
