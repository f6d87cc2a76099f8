//! What a server knows of its primary and its replicas, as plain data.

use std::sync::Arc;
use std::time::Instant;

use crate::config::Primary;
use crate::keyspace::Clock;
use crate::state::client::Client;

// The bits of `ReplicationState::flags`.
pub const IS_REPLICA: u8 = 1;
pub const IS_LOADING: u8 = 1 << 1;
pub const LACKS_REPLICAS: u8 = 1 << 2;
pub const IS_STARTING: u8 = 1 << 3;

/// A position in a primary's stream of records. An offset means something only under its
/// replication id.
#[derive(Clone, Default)]
pub struct ReplicationPosition {
    pub replication_id: String,
    pub offset: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkStatus {
    Down,
    Syncing,
    Up,
}

/// A replica's view of its primary.
#[derive(Clone)]
pub struct PrimaryLink {
    pub primary: Primary,
    pub status: LinkStatus,
    /// Why the link is not up.
    pub problem: Option<String>,
    /// When the link was last seen to work.
    pub last_heard: Option<Instant>,
}

/// A primary's view of a replica.
#[derive(Clone)]
pub struct Replica {
    pub client: Arc<Client>,
    /// The newest format of records that it can read.
    pub format: i64,
    pub run_id: String,
    pub host: String,
    pub port: u16,
    /// The offset up to which it has applied and logged the records. `None` until its full sync is
    /// complete.
    pub offset: Option<u64>,
    pub last_heard: Instant,
}

#[derive(Clone)]
pub struct ReplicationState {
    /// `None` on a primary.
    pub primary_link: Option<PrimaryLink>,
    pub replicas: Vec<Replica>,
    /// The id under which this server offers its records as a primary. It changes at every
    /// promotion.
    pub replication_id: String,
    /// How far this server, as a replica, has applied its primary's records. `None` until its first
    /// full sync is complete.
    pub position: Option<ReplicationPosition>,
    /// The server's own files are still being loaded.
    pub(super) is_starting: bool,
    /// A primary's snapshot is replacing the keys.
    pub(super) is_installing: bool,
    /// The server is shutting down, and makes no new link.
    pub(super) is_stopping: bool,
    pub(super) epoch: u64,
    pub(super) min_replicas: usize,
    pub(super) max_lag: u64,
    pub(super) clock: Clock,
}

impl ReplicationState {
    pub fn is_loading(&self) -> bool {
        self.is_starting
            || self.is_installing
            || (self.primary_link.is_some() && self.position.is_none())
    }

    /// The whole seconds since a replica's last ack.
    pub fn lag_of(&self, replica: &Replica) -> u64 {
        (self.clock.instant() - replica.last_heard).as_secs()
    }

    /// How many replicas count for `min-replicas-to-write`: those that are synced, and have sent an
    /// ack within `min-replicas-max-lag`.
    pub fn good_replicas(&self) -> usize {
        let is_good =
            |replica: &&Replica| replica.offset.is_some() && self.lag_of(replica) <= self.max_lag;
        self.replicas.iter().filter(is_good).count()
    }

    pub(super) fn flags(&self) -> u8 {
        let lacks_replicas = self.max_lag > 0 && self.good_replicas() < self.min_replicas;
        (u8::from(self.primary_link.is_some()) * IS_REPLICA)
            | (u8::from(self.is_loading()) * IS_LOADING)
            | (u8::from(lacks_replicas) * LACKS_REPLICAS)
            | (u8::from(self.is_starting) * IS_STARTING)
    }

    pub(super) fn begin_epoch(&mut self, primary: Option<Primary>) {
        let last_heard = self.primary_link.take().and_then(|primary_link| primary_link.last_heard);
        self.primary_link = primary.map(|primary| PrimaryLink {
            primary,
            status: LinkStatus::Down,
            problem: None,
            last_heard,
        });
        self.epoch += 1;
    }
}
