//! What a server knows of its primary and its replicas, as plain data.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use super::quorum::Quorum;
use crate::config::Primary;
use crate::import::FilterDefaults;
use crate::keyspace::Clock;
use crate::state::client::Client;
use crate::value::RedisPosition;

// The bits of `ReplicationState::flags`.
pub const IS_REPLICA: u8 = 1;
pub const IS_LOADING: u8 = 1 << 1;
pub const LACKS_REPLICAS: u8 = 1 << 2;
pub const IS_STARTING: u8 = 1 << 3;
pub const TAKES_OWN_ADDS: u8 = 1 << 4;
pub const FOLLOWS_REDIS: u8 = 1 << 5;
pub const DELAYS_REPLIES: u8 = 1 << 6;
pub const GUARDS_READS: u8 = 1 << 7;

/// A position in a primary's stream of records. An offset means something only under its
/// replication id.
#[derive(Clone, Default)]
pub struct ReplicationPosition {
    pub replication_id: String,
    pub offset: u64,
}

impl From<RedisPosition> for ReplicationPosition {
    fn from(position: RedisPosition) -> Self {
        Self { replication_id: position.replication_id_text(), offset: position.offset }
    }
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
    /// Set once the primary has turned out to be a Redis, and kept until one is a mayhold.
    pub redis: Option<RedisLink>,
}

#[derive(Clone, Default)]
pub struct RedisLink {
    /// `None` until Redis has told them.
    pub defaults: Option<FilterDefaults>,
    pub sync_read_bytes: Arc<AtomicU64>,
    /// `None` if Redis sends its snapshot while it makes it.
    pub sync_total_bytes: Option<u64>,
    /// How far Redis's stream was ahead when it was last asked, if it told.
    pub lag_bytes: Option<u64>,
    /// How many filters answer with an error, because they could not be taken whole.
    pub unfetched_filters: usize,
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
    /// The time of the latest probe that it has acked.
    pub probed_at: Option<Duration>,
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
    /// The option `replica-read-only`.
    pub(super) is_read_only: bool,
    pub(super) min_replicas: usize,
    pub(super) max_lag: u64,
    pub(super) quorum: Arc<Quorum>,
    /// The offset up to which writes had been confirmed at the last demotion.
    pub(super) confirmed_at_demotion: Option<u64>,
    pub(super) clock: Clock,
}

impl ReplicationState {
    pub fn is_loading(&self) -> bool {
        self.is_starting
            || self.is_installing
            || (self.primary_link.is_some() && self.position.is_none())
    }

    pub fn redis_link(&self) -> Option<&RedisLink> {
        self.primary_link.as_ref()?.redis.as_ref()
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

    /// The offset up to which a primary's writes may be acknowledged.
    pub(super) fn confirmed_offset(&self) -> Option<u64> {
        let acks = self.replicas.iter().filter_map(|it| Some((&*it.run_id, it.offset?)));
        self.quorum.confirmed_offset(acks)
    }

    pub(super) fn flags(&self) -> u8 {
        let is_primary = self.primary_link.is_none();
        let synced = self.replicas.iter().filter(|replica| replica.offset.is_some()).count();
        let lacks_replicas = is_primary
            && (synced < self.quorum.min_to_ack
                || (self.max_lag > 0 && self.good_replicas() < self.min_replicas));
        (u8::from(self.primary_link.is_some()) * IS_REPLICA)
            | (u8::from(self.is_loading()) * IS_LOADING)
            | (u8::from(lacks_replicas) * LACKS_REPLICAS)
            | (u8::from(self.is_starting) * IS_STARTING)
            | (u8::from(self.redis_link().is_some() && !self.is_read_only) * TAKES_OWN_ADDS)
            | (u8::from(self.redis_link().is_some()) * FOLLOWS_REDIS)
            | (u8::from(self.quorum.delays_replies()) * DELAYS_REPLIES)
            | (u8::from(is_primary && self.quorum.min_to_read > 0) * GUARDS_READS)
    }

    pub(super) fn begin_epoch(&mut self, primary: Option<Primary>) {
        let (last_heard, redis) = self
            .primary_link
            .take()
            .map_or((None, None), |former| (former.last_heard, former.redis));
        self.primary_link = primary.map(|primary| PrimaryLink {
            primary,
            status: LinkStatus::Down,
            problem: None,
            last_heard,
            redis,
        });
        self.epoch += 1;
    }
}
