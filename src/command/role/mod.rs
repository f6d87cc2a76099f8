//! Whether this server is a primary or a replica, and what it knows of the others.
//!
//! The links themselves belong to `replication`. Each works for one epoch, and may change nothing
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
use super::shared::random_id;
use super::spec::{Flags, READ, SCRIPT, WRITE};
use super::{Client, Order};
use crate::config::{Config, Primary};
use crate::persist::Log;

const IS_REPLICA: u8 = 1;
const IS_LOADING: u8 = 1 << 1;
const LACKS_REPLICAS: u8 = 1 << 2;

/// A place in a primary's records.
#[derive(Clone, Default)]
pub struct Position {
    pub history: String,
    pub offset: u64,
}

/// Where a client's writes end. That says nothing once the server has been a replica since.
#[derive(Clone, Copy)]
pub struct Written {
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
pub struct Upstream {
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
pub struct Standing {
    pub upstream: Option<Upstream>,
    pub replicas: Vec<Replica>,
    /// This server's own, as a primary.
    pub history: String,
    /// How far a replica has followed. There is none until its first sync is whole.
    pub position: Option<Position>,
    is_installing: bool,
    is_stopping: bool,
    epoch: u64,
    least_replicas: usize,
    most_lag: u64,
}

impl Standing {
    pub fn is_loading(&self) -> bool {
        self.is_installing || (self.upstream.is_some() && self.position.is_none())
    }

    pub fn replicas_in_touch(&self) -> usize {
        let is_in_touch = |replica: &&Replica| {
            replica.offset.is_some() && replica.last_heard.elapsed().as_secs() <= self.most_lag
        };
        self.replicas.iter().filter(is_in_touch).count()
    }

    fn refusals(&self) -> u8 {
        let lacks_replicas = self.most_lag > 0 && self.replicas_in_touch() < self.least_replicas;
        (u8::from(self.upstream.is_some()) * IS_REPLICA)
            | (u8::from(self.is_loading()) * IS_LOADING)
            | (u8::from(lacks_replicas) * LACKS_REPLICAS)
    }

    fn begin_epoch(&mut self, primary: Option<Primary>) {
        let last_heard = self.upstream.take().and_then(|upstream| upstream.last_heard);
        self.upstream = primary.map(|primary| Upstream {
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
    standing: Mutex<Standing>,
    epoch_ended: Condvar,
    log: Arc<Log>,
}

impl Role {
    pub(super) fn new(primary: Option<Primary>, log: Arc<Log>) -> Self {
        let mut standing = Standing {
            upstream: None,
            replicas: Vec::new(),
            history: random_id(),
            position: None,
            is_installing: false,
            is_stopping: false,
            epoch: 0,
            least_replicas: 0,
            most_lag: 0,
        };
        standing.begin_epoch(primary);
        Self {
            refusals: standing.refusals().into(),
            standing: standing.into(),
            demotions: 0.into(),
            epoch_ended: Condvar::new(),
            log,
        }
    }

    pub fn standing(&self) -> Standing {
        self.standing.lock().clone()
    }

    /// The end of a primary's records, or how far a replica has followed them.
    pub fn offset(&self) -> u64 {
        match &*self.standing.lock() {
            Standing { upstream: None, .. } => self.log.backlog().end(),
            Standing { position, .. } => position.as_ref().map_or(0, |position| position.offset),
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
        self.change(|standing| {
            standing.least_replicas = config.min_replicas_to_write;
            standing.most_lag = config.min_replicas_max_lag;
        });
    }

    /// Needs all shards.
    pub(super) fn follow(&self, primary: Option<Primary>) {
        self.change(|standing| {
            match &primary {
                _ if primary.as_ref()
                    == standing.upstream.as_ref().map(|upstream| &upstream.primary) =>
                {
                    return;
                }
                Some(primary) => {
                    info!("now a replica of {primary}");
                    standing
                        .replicas
                        .drain(..)
                        .for_each(|replica| replica.client.give(Order::Close));
                    self.log.stop_feeding(0);
                    self.demotions.fetch_add(u64::from(standing.upstream.is_none()), Relaxed);
                }
                None => {
                    info!("now a primary");
                    standing.history = random_id();
                    self.log.stop_feeding(
                        standing.position.take().map_or(0, |position| position.offset),
                    );
                }
            }
            standing.begin_epoch(primary);
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut Standing) -> T) -> T {
        let mut standing = self.standing.lock();
        let (epoch, result) = (standing.epoch, change(&mut standing));
        if standing.refusals() != self.refusals.load(Relaxed) {
            self.refusals.store(standing.refusals(), Relaxed);
        }
        if standing.epoch != epoch {
            self.epoch_ended.notify_all();
        }
        result
    }
}
