//! The state that all connections share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use parking_lot::{RwLock, RwLockReadGuard};

use super::clients::Clients;
use crate::config::{Config, LogLevel};
use crate::persist::Store;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The level of compatibility that clients are told.
pub const REDIS_VERSION: &str = "8.8.0";

pub struct Shared {
    pub store: Store,
    pub clients: Clients,
    /// Sampled in the background, since `INFO` runs under locks.
    pub resident_memory: AtomicU64,
    pub(super) started: Instant,
    pub(super) run_id: String,
    config: RwLock<Config>,
    // Copies of the options that every request needs, where reading them writes no cache line.
    argument_limit: AtomicUsize,
    input_limit: AtomicUsize,
    set_log_level: Box<dyn Fn(LogLevel) + Send + Sync>,
}

impl Shared {
    pub fn new(
        config: Config,
        store: Store,
        set_log_level: impl Fn(LogLevel) + Send + Sync + 'static,
    ) -> Self {
        let shared = Self {
            store,
            clients: Clients::default(),
            resident_memory: 0.into(),
            started: Instant::now(),
            run_id: (0..40).map(|_| fastrand::digit(16)).collect(),
            config: RwLock::new(config),
            argument_limit: 0.into(),
            input_limit: 0.into(),
            set_log_level: Box::new(set_log_level),
        };
        shared.apply(&shared.config());
        shared
    }

    pub fn config(&self) -> RwLockReadGuard<'_, Config> {
        self.config.read()
    }

    pub fn argument_limit(&self) -> usize {
        self.argument_limit.load(Relaxed)
    }

    pub fn input_limit(&self) -> usize {
        self.input_limit.load(Relaxed)
    }

    /// Changes the options all together, or not at all.
    pub(super) fn reconfigure<T, E>(
        &self,
        change: impl FnOnce(&mut Config) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut config = self.config.write();
        let mut changed = config.clone();
        let result = change(&mut changed)?;
        self.apply(&changed);
        *config = changed;
        Ok(result)
    }

    fn apply(&self, config: &Config) {
        self.store.configure(config);
        self.clients.set_memory_limit(config.maxmemory_clients.limit() as usize);
        self.argument_limit.store(config.proto_max_bulk_len.0 as usize, Relaxed);
        self.input_limit.store(config.client_query_buffer_limit.0 as usize, Relaxed);
        (self.set_log_level)(config.loglevel);
    }
}
