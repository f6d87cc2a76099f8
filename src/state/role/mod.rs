//! Whether this server is a primary or a replica, and what it knows of the others.
//!
//! The links themselves belong to `state`. Each works for one epoch, and may change nothing
//! once that has ended.

mod replication_state;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tracing::info;

pub use replication_state::{LinkState, PrimaryLink, Replica, ReplicationPosition};

use super::id::random_id;
use super::{Client, ClientState};
use crate::config::{Config, Primary};
use crate::persist::{BacklogReader, Log};
use replication_state::{IS_LOADING, IS_REPLICA, LACKS_REPLICAS, ReplicationState};

/// Where a client's writes end. That says nothing once the server has been a replica since.
#[derive(Clone, Copy)]
pub struct WriteOffset {
    demotions: u64,
    offset: u64,
}

const MAX_REPLICAS: usize = 16;

/// Why a server takes no further replica.
pub enum AddReplicaError {
    IsReplica,
    TooManyReplicas,
}

pub struct Role {
    /// What every command asks, where reading it writes no cache line.
    flags: AtomicU8,
    demotions: AtomicU64,
    state: Mutex<ReplicationState>,
    epoch_ended: Condvar,
    log: Arc<Log>,
}

impl Role {
    pub fn new(primary: Option<Primary>, log: Arc<Log>) -> Self {
        let mut state = ReplicationState {
            primary_link: None,
            replicas: Vec::new(),
            replication_id: random_id(),
            position: None,
            is_installing: false,
            is_stopping: false,
            epoch: 0,
            min_replicas: 0,
            max_lag: 0,
        };
        state.begin_epoch(primary);
        Self {
            flags: state.flags().into(),
            state: state.into(),
            demotions: 0.into(),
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

    pub fn is_loading(&self) -> bool {
        self.flags.load(Relaxed) & IS_LOADING != 0
    }

    #[inline]
    pub fn lacks_replicas(&self) -> bool {
        self.flags.load(Relaxed) & LACKS_REPLICAS != 0
    }

    /// To be called regularly, since a replica that falls silent changes nothing by itself.
    pub fn refresh(&self) {
        self.update(|_| {});
    }

    pub fn configure(&self, config: &Config) {
        self.update(|state| {
            state.min_replicas = config.min_replicas_to_write;
            state.max_lag = config.min_replicas_max_lag;
        });
    }

    /// Needs all shards.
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
            state.begin_epoch(primary);
        });
    }

    /// Lists a replica. Gives the history, and a follower if the replica can resume from `wanted`.
    pub fn add_replica(
        &self,
        replica: Replica,
        wanted: &ReplicationPosition,
    ) -> Result<(String, Option<BacklogReader>), AddReplicaError> {
        self.update(|state| {
            if state.primary_link.is_some() {
                return Err(AddReplicaError::IsReplica);
            }
            // Its former link may still look alive, and would count twice.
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

    pub fn record_ack(&self, client: &Client, offset: Option<u64>) {
        self.update(|state| {
            for replica in
                state.replicas.iter_mut().filter(|replica| replica.client.id == client.id)
            {
                replica.offset = offset;
                replica.last_heard = Instant::now();
            }
        });
    }

    pub fn write_offset(&self, offset: u64) -> WriteOffset {
        WriteOffset { demotions: self.demotions.load(Relaxed), offset }
    }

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

    /// Changes what is known of the link, unless its epoch has ended.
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

    /// The keys no longer match any place in the primary's records. Needs all shards.
    pub fn forget_position(&self) {
        self.update(|state| state.position = None);
    }

    /// Lets time pass, and tells whether the epoch has outlasted it.
    pub fn epoch_continues_after(&self, epoch: u64, pause: Duration) -> bool {
        let mut state = self.state.lock();
        self.epoch_ended.wait_while_for(&mut state, |state| state.epoch == epoch, pause);
        state.epoch == epoch
    }

    /// Refuses all use of the keys, whatever the role becomes, until [`Self::end_install`]. Needs
    /// all shards. Tells whether the epoch still lasts, for otherwise it does nothing.
    pub fn begin_install(&self, epoch: u64) -> bool {
        self.update(|state| {
            state.is_installing = state.epoch == epoch;
            state.is_installing
        })
    }

    /// `position` is that of the new keys, if they have taken the place of the old.
    pub fn end_install(&self, position: Option<ReplicationPosition>) {
        self.update(|state| {
            state.is_installing = false;
            if position.is_some() && state.primary_link.is_some() {
                state.position = position;
            }
        });
    }

    /// Breaks the link, and tells whether there was one. Another is made unless `permanently`.
    pub fn break_link(&self, permanently: bool) -> bool {
        self.update(|state| {
            state.is_stopping |= permanently;
            let Some(primary_link) = state.primary_link.clone() else { return false };
            state.begin_epoch(Some(primary_link.primary));
            primary_link.link != LinkState::Down
        })
    }

    fn update<T>(&self, update: impl FnOnce(&mut ReplicationState) -> T) -> T {
        let mut state = self.state.lock();
        let epoch = state.epoch;
        let result = update(&mut state);
        if state.flags() != self.flags.load(Relaxed) {
            self.flags.store(state.flags(), Relaxed);
        }
        if state.epoch != epoch {
            self.epoch_ended.notify_all();
        }
        result
    }
}
