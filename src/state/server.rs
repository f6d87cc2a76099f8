//! The state that all connections share.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tracing::warn;

use super::acl_log::AclLog;
use super::channels::Channels;
use super::clients::Clients;
use super::cluster::ClusterState;
use super::id::random_id;
use super::long_scripts::LongScripts;
use super::monitors::Monitors;
use super::permits::Permits;
use super::risk_log::RiskLog;
use super::role::{ReplicationPosition, Role};
use super::scripts::ScriptCache;
use super::shortages::Shortages;
use super::slow_log::SlowLog;
use super::stats::Stats;
use super::users::{IfUnchanged, ReloadUsersError, Users};
use crate::config::{self, Config, LogLevel, Primary, Tls, total_memory};
use crate::import::{FilterDefaults, import_at_first_start};
use crate::keyspace::{Clock, LockMode, ShardGuard, ShardSet, WriteEffects};
use crate::persist::{self, Store};
use crate::value::{FollowStage, GrowthLimits, RedisPosition};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The Redis version that is reported to clients.
pub const REDIS_VERSION: &str = "8.8.0";

/// Long work often waits for the disk, so this many more clients than `io-threads` may do it.
const EXTRA_LONG_WORK_PERMITS: usize = 3;
/// Each backup takes a thread, and a list of all keys.
const MAX_BACKUPS: usize = 4;

pub struct ServerState {
    pub store: Store,
    pub clients: Clients,
    pub users: Users,
    pub acl_log: AclLog,
    /// Sampled by a background job, because `INFO` runs under locks and must not read files.
    pub resident_memory: AtomicU64,
    pub role: Role,
    /// `None` outside cluster mode.
    pub cluster: Option<ClusterState>,
    pub stats: Stats,
    pub started: Instant,
    pub run_id: String,
    pub slow_log: SlowLog,
    pub shortages: Shortages,
    pub risk_log: RiskLog,
    pub monitors: Monitors,
    pub channels: Channels,
    pub scripts: ScriptCache,
    pub long_scripts: Arc<LongScripts>,
    /// For scripts, each of which may take much memory.
    pub script_permits: Permits,
    /// Held by the one script that has written and may still have to wait for more shards.
    pub script_writer: Mutex<()>,
    /// For other long work, which takes a thread of its own.
    pub long_work_permits: Permits,
    pub backup_permits: Permits,
    /// What new TLS connections use. A reload replaces it.
    pub tls: RwLock<Tls>,
    config: RwLock<Config>,
    /// Held during `CONFIG REWRITE`, so that two never write the file at once.
    rewriting: Mutex<()>,
    // Copies of `proto-max-bulk-len` and `client-query-buffer-limit`. Every request reads them, and
    // taking the lock of `config` would write to a cache line that all threads share.
    argument_limit: AtomicUsize,
    input_limit: AtomicUsize,
    set_log_level: Box<dyn Fn(LogLevel) + Send + Sync>,
}

impl ServerState {
    pub fn new(
        config: Config,
        store: Store,
        users: Users,
        set_log_level: impl Fn(LogLevel) + Send + Sync + 'static,
    ) -> Self {
        // A node of a cluster does not know its role yet.
        store.keyspace.set_replica(config.replicaof.is_some() || config.uses_etcd());
        let run_id = random_id();
        let clock = store.keyspace.clock().clone();
        let budget = store.keyspace.budget().clone();
        budget.set_machine_memory(total_memory().unwrap_or(u64::MAX));
        let state = Self {
            role: Role::new(config.replicaof.clone(), store.log.clone(), clock.clone()),
            cluster: ClusterState::new(&config, &run_id, clock.clone()),
            stats: Stats::default(),
            slow_log: SlowLog::default(),
            shortages: Shortages::default(),
            risk_log: RiskLog::default(),
            monitors: Monitors::default(),
            channels: Channels::default(),
            scripts: ScriptCache::default(),
            long_scripts: Arc::default(),
            script_permits: Permits::new(config.io_threads),
            script_writer: Mutex::default(),
            long_work_permits: Permits::new(config.io_threads + EXTRA_LONG_WORK_PERMITS),
            rewriting: Mutex::default(),
            tls: RwLock::default(),
            backup_permits: Permits::new(MAX_BACKUPS),
            store,
            users,
            acl_log: AclLog::default(),
            clients: Clients::new(budget, clock),
            resident_memory: 0.into(),
            started: Instant::now(),
            run_id,
            config: RwLock::new(config),
            argument_limit: 0.into(),
            input_limit: 0.into(),
            set_log_level: Box::new(set_log_level),
        };
        state.apply(&state.config());
        state
    }

    #[inline]
    pub fn clock(&self) -> &Clock {
        self.store.keyspace.clock()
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

    pub fn growth_limits(&self) -> GrowthLimits {
        let free = self.store.keyspace.budget().free();
        GrowthLimits { free, max_layers: self.config().cf_max_expansions as usize }
    }

    /// Returns the test for the keys that reports on filters cover. It leaves out those that another
    /// shard reports. A node that has not joined yet cannot tell, and so covers all that it has.
    pub fn reported_keys(&self) -> impl Fn(&[u8]) -> bool {
        let joined = self.cluster.as_ref().filter(|cluster| cluster.view().myself().is_some());
        move |key| joined.is_none_or(|cluster| cluster.owns(key))
    }

    /// Runs `change` while nothing else touches the keys.
    pub fn with_all_shards_locked<T>(&self, change: impl FnOnce(&mut ShardGuard<'_>) -> T) -> T {
        change(&mut ShardGuard::lock(
            &self.store.keyspace,
            ShardSet::ALL,
            LockMode::Write,
            &mut WriteEffects::default(),
        ))
    }

    /// Makes this server a replica of `primary`, or with `None` a primary. The guard must have all
    /// shards locked.
    pub fn set_primary(&self, primary: Option<Primary>, guard: &mut ShardGuard<'_>) {
        self.store.keyspace.set_replica(primary.is_some());
        // In a cluster etcd decides the role, so `CONFIG REWRITE` must not store it.
        if self.cluster.is_none() {
            self.config.write().replicaof.clone_from(&primary);
        }
        self.role.set_primary(primary);
        self.note_promotion(guard);
    }

    /// Loads the server's files, or at a first start those of Redis.
    pub fn load(&self) -> Result<(), persist::Error> {
        let config = self.config().clone();
        self.store.load(|keyspace| import_at_first_start(&config, keyspace))
    }

    /// Call once [`Self::load`] has succeeded.
    pub fn end_startup(&self) {
        self.with_all_shards_locked(|guard| self.note_promotion(guard));
        // No other server has the adds of a follower's own clients, so it cannot wait for Redis.
        let origin = self.store.keyspace.redis_origin();
        let position = origin
            .position()
            .filter(|position| position.stage != FollowStage::Promoted && origin.has_own_writes());
        if origin.stage() == Some(FollowStage::Promoted) && self.role.is_replica() {
            warn!(
                "this server was promoted after following a Redis; if replicaof still names that one, remove it, or run REPLICAOF NO ONE"
            );
        }
        self.role.end_startup(position.map(ReplicationPosition::from));
    }

    /// Call once a primary's snapshot has replaced the keys. The server may have been promoted
    /// meanwhile.
    pub fn end_install(&self, position: ReplicationPosition) {
        self.with_all_shards_locked(|guard| self.note_promotion(guard));
        self.role.end_install(Some(position));
    }

    /// The defaults for the new filters of a Redis: its own, or ours until it has told them.
    pub fn redis_defaults(&self) -> FilterDefaults {
        self.role.redis_defaults().unwrap_or_else(|| FilterDefaults::of(&self.config()))
    }

    pub fn rewrite_config(&self) -> io::Result<()> {
        let _only_rewriter = self.rewriting.lock();
        let config = self.config().clone();
        let path = config.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
        config::rewrite(path, &config, |on_disk| {
            self.users.differences(on_disk).map_err(io::Error::other)
        })
    }

    /// Replaces all users with those of the ACL file. If that fails, none changes.
    pub fn reload_users(&self, if_unchanged: IfUnchanged) -> Result<(), ReloadUsersError> {
        let config = self.config().clone();
        self.users.reload(&config, if_unchanged)?;
        let current = self.config();
        // `CONFIG SET` may have changed it while the file was read.
        if current.requirepass != config.requirepass {
            self.users.set_requirepass(&current.requirepass);
        }
        drop(current);
        self.clients.wake_by_user(|_| true);
        Ok(())
    }

    /// Applies `change` to the options. If it fails, no option changes.
    pub fn reconfigure<T, E>(
        &self,
        change: impl FnOnce(&mut Config) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut config = self.config.write();
        let mut changed = config.clone();
        let result = change(&mut changed)?;
        self.apply(&changed);
        if changed.requirepass != config.requirepass {
            self.users.set_requirepass(&changed.requirepass);
        }
        *config = changed;
        Ok(result)
    }

    /// A primary may delete keys, so it can no longer resume the stream of a Redis.
    fn note_promotion(&self, guard: &mut ShardGuard<'_>) {
        let stage = FollowStage::Promoted;
        if let Some(position) = self.store.keyspace.redis_origin().position()
            && position.stage != stage
            && !self.role.is_replica()
        {
            guard.set_redis_position(RedisPosition { stage, ..position });
        }
    }

    fn apply(&self, config: &Config) {
        self.store.configure(config);
        self.role.configure(config);
        self.slow_log.configure(config);
        self.acl_log.set_max_length(config.acllog_max_len);
        self.clients.set_memory_limit(config.maxmemory_clients.limit() as usize);
        self.argument_limit.store(config.proto_max_bulk_len.0 as usize, Relaxed);
        self.input_limit.store(config.client_query_buffer_limit.0 as usize, Relaxed);
        (self.set_log_level)(config.loglevel);
    }
}
