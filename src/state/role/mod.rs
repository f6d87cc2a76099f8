//! Whether this server is a primary or a replica, and what it knows of the other side.
//!
//! The network links belong to `crate::replication`. A new *epoch* begins whenever the primary
//! changes or its link is broken on purpose. The thread of a link belongs to one epoch, so a stale
//! link cannot overwrite a newer one. Once its epoch has ended, the thread can only finish
//! installing a snapshot, if it had begun to.

mod quorum;
mod replication_state;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tracing::info;

pub use replication_state::{LinkStatus, PrimaryLink, RedisLink, Replica, ReplicationPosition};

use super::id::random_id;
use super::{Client, ClientState};
use crate::config::{Config, Primary};
use crate::import::FilterDefaults;
use crate::keyspace::Clock;
use crate::persist::{BacklogReader, Log};
use quorum::Probes;
use replication_state::{
    DELAYS_REPLIES, FOLLOWS_REDIS, GUARDS_READS, IS_LOADING, IS_REPLICA, IS_STARTING,
    LACKS_REPLICAS, ReplicationState, TAKES_OWN_ADDS,
};

/// The replication offset at which a client's last write ends, for `WAIT`. It means nothing once
/// the server has been a replica since, so it carries the count of demotions.
#[derive(Clone, Copy)]
pub struct WriteOffset {
    demotions: u64,
    offset: u64,
}

/// Whether the replicas that a reply waits for have its write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Confirmation {
    Confirmed,
    Pending,
    /// This server was demoted first.
    Never,
}

const MAX_REPLICAS: usize = 16;

/// Why a server takes no further replica.
pub enum AddReplicaError {
    IsReplica,
    TooManyReplicas,
}

pub struct Role {
    /// A summary of `state` that the gate reads for every command, without taking a lock.
    flags: AtomicU8,
    /// How often this server has gone from primary to replica.
    demotions: AtomicU64,
    /// For `min-replicas-to-read`, in nanoseconds of the clock's uptime.
    in_touch_until: AtomicU64,
    state: Mutex<ReplicationState>,
    /// Locked only under `state`.
    probes: Mutex<Probes>,
    epoch_ended: Condvar,
    log: Arc<Log>,
}

impl Role {
    pub fn new(primary: Option<Primary>, log: Arc<Log>, clock: Clock) -> Self {
        let mut state = ReplicationState {
            primary_link: None,
            replicas: Vec::new(),
            replication_id: random_id(),
            position: None,
            is_starting: true,
            is_installing: false,
            is_stopping: false,
            epoch: 0,
            is_read_only: true,
            min_replicas: 0,
            max_lag: 0,
            quorum: Arc::default(),
            confirmed_at_demotion: None,
            clock,
        };
        state.begin_epoch(primary);
        Self {
            flags: state.flags().into(),
            state: state.into(),
            demotions: 0.into(),
            in_touch_until: 0.into(),
            probes: Mutex::default(),
            epoch_ended: Condvar::new(),
            log,
        }
    }

    pub fn state(&self) -> ReplicationState {
        self.state.lock().clone()
    }

    /// The end of a primary's records, or how far a replica has followed them.
    pub fn offset(&self) -> u64 {
        match &*self.state.lock() {
            ReplicationState { primary_link: None, .. } => self.log.backlog().end(),
            ReplicationState { position, .. } => {
                position.as_ref().map_or(0, |position| position.offset)
            }
        }
    }

    pub fn is_replica(&self) -> bool {
        self.flags.load(Relaxed) & IS_REPLICA != 0
    }

    pub fn is_starting(&self) -> bool {
        self.flags.load(Relaxed) & IS_STARTING != 0
    }

    pub fn follows_redis(&self) -> bool {
        self.flags.load(Relaxed) & FOLLOWS_REDIS != 0
    }

    /// Whether this server follows a Redis, with `replica-read-only no`.
    pub fn takes_own_adds(&self) -> bool {
        self.flags.load(Relaxed) & TAKES_OWN_ADDS != 0
    }

    /// The defaults of the Redis that this server follows, if it has told them.
    pub fn redis_defaults(&self) -> Option<FilterDefaults> {
        self.state.lock().redis_link()?.defaults
    }

    /// Call when the server's files have been loaded. With `redis_position`, a replica serves its
    /// keys before it has reached its primary.
    pub fn end_startup(&self, redis_position: Option<ReplicationPosition>) {
        self.update(|state| {
            state.is_starting = false;
            if let (Some(primary_link), Some(_)) = (&mut state.primary_link, &redis_position) {
                primary_link.redis = Some(RedisLink::default());
                state.position = redis_position;
            }
        });
    }

    /// Whether commands on keys answer `LOADING`: the server is starting, a replica does not have
    /// its primary's data yet, or the snapshot of a full sync is being installed.
    pub fn is_loading(&self) -> bool {
        self.flags.load(Relaxed) & IS_LOADING != 0
    }

    #[inline]
    pub fn lacks_replicas(&self) -> bool {
        self.flags.load(Relaxed) & LACKS_REPLICAS != 0
    }

    /// Whether `min-replicas-to-read` refuses commands on keys.
    #[inline]
    pub fn is_out_of_touch(&self, clock: &Clock) -> bool {
        self.flags.load(Relaxed) & GUARDS_READS != 0
            && self.in_touch_until.load(Relaxed) <= clock.uptime().as_nanos() as u64
    }

    /// Whether replies to writes wait for [`Self::confirmation`].
    #[inline]
    pub fn delays_replies(&self) -> bool {
        self.flags.load(Relaxed) & DELAYS_REPLIES != 0
    }

    /// Counts the good replicas again. Call it regularly, because a replica that falls silent
    /// causes no event.
    pub fn refresh(&self) {
        self.update(|_| {});
    }

    pub fn configure(&self, config: &Config) {
        self.update(|state| {
            state.is_read_only = config.replica_read_only;
            state.min_replicas = config.min_replicas_to_write;
            state.max_lag = config.min_replicas_max_lag;
            let quorum = Arc::make_mut(&mut state.quorum);
            quorum.min_to_ack = config.min_replicas_to_ack;
            quorum.min_to_read = config.min_replicas_to_read;
            quorum.timeout = Duration::from_millis(config.min_replicas_timeout);
        });
    }

    /// From now on, a write is confirmed only once the replicas with these run ids have it.
    pub fn set_awaited(&self, run_ids: BTreeSet<String>) {
        self.update(|state| Arc::make_mut(&mut state.quorum).awaited = Some(run_ids));
    }

    /// Puts a probe into the stream, if anything depends on the answers.
    pub fn probe(&self) {
        let state = self.state.lock();
        if state.quorum.needs_probes() && !state.replicas.is_empty() && self.log.is_feeding() {
            let time = state.clock.uptime();
            self.probes.lock().push(self.log.feed_probe(), time);
        }
    }

    /// The time of each replica's latest acked probe, by run id.
    pub fn probe_times(&self) -> BTreeMap<String, Duration> {
        let replicas = &self.state.lock().replicas;
        replicas.iter().filter_map(|it| Some((it.run_id.clone(), it.probed_at?))).collect()
    }

    /// An offset past every write that has been made since `start` was taken. After a demotion
    /// none is known, so it is the highest.
    pub fn end_of_writes(&self, start: WriteOffset) -> WriteOffset {
        let _no_demotion = self.state.lock();
        let is_demoted = start.demotions != self.demotions.load(Relaxed);
        WriteOffset {
            offset: if is_demoted { u64::MAX } else { self.log.backlog().end() },
            ..start
        }
    }

    pub fn confirmation(&self, write: WriteOffset) -> Confirmation {
        let state = self.state.lock();
        let is_within = |confirmed| confirmed >= Some(write.offset);
        match self.demotions.load(Relaxed) - write.demotions {
            // A follower of Redis may take adds, and has no replicas.
            0 if state.primary_link.is_some() => Confirmation::Confirmed,
            0 if is_within(state.confirmed_offset()) => Confirmation::Confirmed,
            0 => Confirmation::Pending,
            1 if is_within(state.confirmed_at_demotion) => Confirmation::Confirmed,
            _ => Confirmation::Never,
        }
    }

    /// Makes this server a replica of `primary`, or with `None` a primary. All shards must be
    /// locked.
    pub fn set_primary(&self, primary: Option<Primary>) {
        self.update(|state| {
            match &primary {
                _ if primary.as_ref()
                    == state.primary_link.as_ref().map(|primary_link| &primary_link.primary) =>
                {
                    return;
                }
                Some(primary) => {
                    info!("now a replica of {primary}");
                    if state.primary_link.is_none() {
                        state.confirmed_at_demotion = state.confirmed_offset();
                    }
                    state
                        .replicas
                        .drain(..)
                        .for_each(|replica| replica.client.advance_to(ClientState::Closing));
                    self.log.stop_feeding(0);
                    self.demotions.fetch_add(u64::from(state.primary_link.is_none()), Relaxed);
                }
                None => {
                    info!("now a primary");
                    state.replication_id = random_id();
                    self.log
                        .stop_feeding(state.position.take().map_or(0, |position| position.offset));
                }
            }
            *self.probes.lock() = Probes::default();
            state.begin_epoch(primary);
        });
    }

    /// Registers a replica. Returns this server's replication id, and a backlog reader if the
    /// replica can resume from `wanted`.
    pub fn add_replica(
        &self,
        replica: Replica,
        wanted: &ReplicationPosition,
    ) -> Result<(String, Option<BacklogReader>), AddReplicaError> {
        self.update(|state| {
            if state.primary_link.is_some() {
                return Err(AddReplicaError::IsReplica);
            }
            // The same replica's former link may still look alive, and would be counted twice.
            let former = state.replicas.extract_if(.., |other| other.run_id == replica.run_id);
            former.for_each(|other| other.client.advance_to(ClientState::Closing));
            if state.replicas.len() >= MAX_REPLICAS {
                return Err(AddReplicaError::TooManyReplicas);
            }
            state.replicas.push(replica);
            let resumed = (wanted.replication_id == state.replication_id)
                .then(|| BacklogReader::new(&self.log, wanted.offset));
            Ok((state.replication_id.clone(), resumed.flatten()))
        })
    }

    pub fn remove_replica(&self, client: &Client) {
        self.update(|state| state.replicas.retain(|replica| replica.client.id != client.id));
    }

    /// `offset` is `None` while the replica is still in its full sync.
    pub fn record_ack(&self, client: &Client, offset: Option<u64>) {
        self.update(|state| {
            for replica in
                state.replicas.iter_mut().filter(|replica| replica.client.id == client.id)
            {
                replica.offset = offset;
                replica.probed_at = offset.and_then(|offset| self.probes.lock().time_at(offset));
                replica.last_heard = state.clock.instant();
            }
        });
    }

    /// Whether the replica on this connection has completed its full sync.
    pub fn is_synced(&self, client: &Client) -> bool {
        let replicas = &self.state.lock().replicas;
        replicas.iter().any(|replica| replica.client.id == client.id && replica.offset.is_some())
    }

    /// The newest format that a replica can read, or 0 if it has gone.
    pub fn format_of(&self, client: &Client) -> u32 {
        let replicas = &self.state.lock().replicas;
        let replica = replicas.iter().find(|replica| replica.client.id == client.id);
        replica.map_or(0, |replica| replica.format.try_into().unwrap_or(u32::MAX))
    }

    pub fn write_offset(&self, offset: u64) -> WriteOffset {
        WriteOffset { demotions: self.demotions.load(Relaxed), offset }
    }

    /// Returns `write`, or a fresh offset if this server has been demoted since.
    #[inline]
    pub fn renewed_offset(&self, write: WriteOffset) -> WriteOffset {
        if write.demotions == self.demotions.load(Relaxed) { write } else { self.write_offset(0) }
    }

    /// How many replicas have acknowledged `write`, or `None` if this server has been demoted
    /// since.
    pub fn count_replicas_with(&self, write: WriteOffset) -> Option<usize> {
        let state = self.state.lock();
        let replicas = state.replicas.iter().filter(|replica| replica.offset >= Some(write.offset));
        (write.demotions == self.demotions.load(Relaxed)).then(|| replicas.count())
    }

    /// Waits for an epoch after `last` in which there is a primary to follow.
    pub fn next_epoch(&self, last: u64) -> (u64, Primary) {
        let mut state = self.state.lock();
        loop {
            match &state.primary_link {
                Some(primary_link) if state.epoch > last && !state.is_stopping => {
                    return (state.epoch, primary_link.primary.clone());
                }
                _ => self.epoch_ended.wait(&mut state),
            }
        }
    }

    /// Changes what is known of the link to the primary. Returns `None`, and does nothing, if
    /// `epoch` has ended.
    pub fn update_link<T>(
        &self,
        epoch: u64,
        update: impl FnOnce(&mut PrimaryLink, &mut Option<ReplicationPosition>) -> T,
    ) -> Option<T> {
        self.update(|state| {
            let primary_link = state.primary_link.as_mut().filter(|_| state.epoch == epoch)?;
            Some(update(primary_link, &mut state.position))
        })
    }

    /// Forces a full sync, because the keys no longer match any offset of the primary's. All shards
    /// must be locked.
    pub fn forget_position(&self) {
        self.update(|state| state.position = None);
    }

    /// Waits for `pause`, or until `epoch` ends if that is sooner. Returns whether the epoch still
    /// lasts.
    pub fn epoch_continues_after(&self, epoch: u64, pause: Duration) -> bool {
        let mut state = self.state.lock();
        self.epoch_ended.wait_while_for(&mut state, |state| state.epoch == epoch, pause);
        state.epoch == epoch
    }

    /// Makes commands on keys answer `LOADING` until [`Self::end_install`], even if the server is
    /// promoted meanwhile. Returns false, and does nothing, if `epoch` has ended. All shards must
    /// be locked.
    pub fn begin_install(&self, epoch: u64) -> bool {
        self.update(|state| {
            state.is_installing = state.epoch == epoch;
            if state.is_installing {
                // This ends the backups under way. They would see the old keys go, but not the new
                // ones come.
                self.log.stop_feeding(0);
            }
            state.is_installing
        })
    }

    /// `position` is that of the installed snapshot, or `None` if the former keys are still in
    /// place.
    pub fn end_install(&self, position: Option<ReplicationPosition>) {
        self.update(|state| {
            state.is_installing = false;
            if position.is_some() && state.primary_link.is_some() {
                state.position = position;
            }
        });
    }

    /// Breaks the link to the primary, and returns whether it was connected. The replica connects
    /// again unless `permanently` is set.
    pub fn break_link(&self, permanently: bool) -> bool {
        self.update(|state| {
            state.is_stopping |= permanently;
            let Some(primary_link) = state.primary_link.clone() else { return false };
            state.begin_epoch(Some(primary_link.primary));
            primary_link.status != LinkStatus::Down
        })
    }

    /// Every change goes through here, so that `flags` and waiting link threads follow it.
    fn update<T>(&self, update: impl FnOnce(&mut ReplicationState) -> T) -> T {
        let mut state = self.state.lock();
        let epoch = state.epoch;
        let result = update(&mut state);
        if state.quorum.min_to_read > 0 {
            let until =
                state.quorum.in_touch_until(state.replicas.iter().filter_map(|it| it.probed_at));
            self.in_touch_until.store(until.as_nanos() as u64, Relaxed);
        }
        if state.flags() != self.flags.load(Relaxed) {
            self.flags.store(state.flags(), Relaxed);
        }
        if state.epoch != epoch {
            self.epoch_ended.notify_all();
        }
        result
    }
}
