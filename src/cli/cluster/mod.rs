//! `mayhold cluster`: shows a cluster, and asks its nodes to move slots or to fail over.
//!
//! The tool keeps nothing. The nodes carry out what it has asked for, so it may end at any time.

mod diagnosis;
mod failover;
mod mover;
mod nodes;
mod overview;
mod patience;
mod planner;
mod rebalance;
mod status;

use super::Result;

/// Show a cluster, move its slots, or replace a primary
#[derive(clap::Subcommand)]
pub enum Cluster {
    Status(status::Status),
    Rebalance(rebalance::Rebalance),
    Drain(rebalance::Drain),
    Failover(failover::Failover),
}

impl Cluster {
    pub fn run(self) -> Result {
        match self {
            Self::Status(status) => status.run(),
            Self::Rebalance(rebalance) => rebalance.run(),
            Self::Drain(drain) => drain.run(),
            Self::Failover(failover) => failover.run(),
        }
    }
}
