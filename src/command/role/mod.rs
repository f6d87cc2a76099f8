//! Whether this server is a primary or a replica, and what it knows of the others.
//!
//! The links themselves belong to `state`. Each works for one epoch, and may change nothing
//! once that has ended.

mod primary;
mod replica;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use tracing::info;

use super::errors::{self, Result};
use super::server_state::random_id;
use super::spec::{Flags, READ, SCRIPT, WRITE};
use super::{Client, ClientState};
use crate::config::{Config, Primary};
use crate::persist::Log;

const IS_REPLICA: u8 = 1;
const IS_LOADING: u8 = 1 << 1;
const LACKS_REPLICAS: u8 = 1 << 2;

/// A place in a primary's records.
#[derive(Clone, Default)]
pub struct ReplicationPosition {
    pub replication_id: String,
    pub offset: u64,
}

/// Where a client's writes end. That says nothing once the server has been a replica since.
#[derive(Clone, Copy)]
pub struct WriteOffset {
    demotions: u64,
    offset: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkState {
    Down,
    Syncing,
    Up,
}

/// A replica's view of its primary.
#[derive(Clone)]
pub struct PrimaryLink {
    pub primary: Primary,
    pub link: LinkState,
    /// Why the link is not up.
    pub problem: Option<String>,
    /// When the link was last seen to work.
    pub last_heard: Option<Instant>,
}

/// A primary's view of a replica.
#[derive(Clone)]
pub struct Replica {
    pub client: Arc<Client>,
    pub run_id: String,
    pub host: String,
    pub port: u16,
    /// What it has applied and logged. There is nothing until its sync is whole.
    pub offset: Option<u64>,
    pub last_heard: Instant,
}

#[derive(Clone)]
pub struct ReplicationState {
    pub primary_link: Option<PrimaryLink>,
    pub replicas: Vec<Replica>,
    /// This server's own, as a primary.
    pub replication_id: String,
    /// How far a replica has followed. There is none until its first sync is whole.
    pub position: Option<ReplicationPosition>,
    is_installing: bool,
    is_stopping: bool,
    epoch: u64,
    min_replicas: usize,
    max_lag: u64,
}

impl ReplicationState {
    pub fn is_loading(&self) -> bool {
        self.is_installing || (self.primary_link.is_some() && self.position.is_none())
    }

    pub fn good_replicas(&self) -> usize {
        let is_good = |replica: &&Replica| {
            replica.offset.is_some() && replica.last_heard.elapsed().as_secs() <= self.max_lag
        };
        self.replicas.iter().filter(is_good).count()
    }

    fn refusals(&self) -> u8 {
        let lacks_replicas = self.max_lag > 0 && self.good_replicas() < self.min_replicas;
        (u8::from(self.primary_link.is_some()) * IS_REPLICA)
            | (u8::from(self.is_loading()) * IS_LOADING)
            | (u8::from(lacks_replicas) * LACKS_REPLICAS)
    }

    fn begin_epoch(&mut self, primary: Option<Primary>) {
        let last_heard = self.primary_link.take().and_then(|primary_link| primary_link.last_heard);
        self.primary_link = primary.map(|primary| PrimaryLink {
            primary,
            link: LinkState::Down,
            problem: None,
            last_heard,
        });
        self.epoch += 1;
    }
}

pub struct Role {
    /// What every command asks, where reading it writes no cache line.
    refusals: AtomicU8,
    demotions: AtomicU64,
    state: Mutex<ReplicationState>,
    epoch_ended: Condvar,
    log: Arc<Log>,
}

impl Role {
    pub(super) fn new(primary: Option<Primary>, log: Arc<Log>) -> Self {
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
            refusals: state.refusals().into(),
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
        self.refusals.load(Relaxed) & IS_REPLICA != 0
    }

    pub fn is_loading(&self) -> bool {
        self.refusals.load(Relaxed) & IS_LOADING != 0
    }

    #[inline]
    pub(super) fn lacks_replicas(&self) -> bool {
        self.refusals.load(Relaxed) & LACKS_REPLICAS != 0
    }

    #[inline]
    pub(super) fn admit(&self, flags: Flags) -> Result {
        let refusals = self.refusals.load(Relaxed);
        if refusals & IS_REPLICA != 0 && flags & WRITE != 0 {
            Err(errors::READ_ONLY)
        } else if refusals & IS_LOADING != 0 && flags & (READ | WRITE | SCRIPT) != 0 {
            Err(errors::LOADING)
        } else {
            Ok(())
        }
    }

    /// To be called regularly, since a replica that falls silent changes nothing by itself.
    pub fn review(&self) {
        self.change(|_| {});
    }

    pub(super) fn configure(&self, config: &Config) {
        self.change(|state| {
            state.min_replicas = config.min_replicas_to_write;
            state.max_lag = config.min_replicas_max_lag;
        });
    }

    /// Needs all shards.
    pub(super) fn follow(&self, primary: Option<Primary>) {
        self.change(|state| {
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

    fn change<T>(&self, change: impl FnOnce(&mut ReplicationState) -> T) -> T {
        let mut state = self.state.lock();
        let (epoch, result) = (state.epoch, change(&mut state));
        if state.refusals() != self.refusals.load(Relaxed) {
            self.refusals.store(state.refusals(), Relaxed);
        }
        if state.epoch != epoch {
            self.epoch_ended.notify_all();
        }
        result
    }
}
