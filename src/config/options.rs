//! The struct that holds the value of every option.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::value::{
    BindAddress, ByteSize, ClientAuth, DebugAccess, ErrorRate, Fsync, Layout, LogFormat, LogLevel,
    MemoryLimit, Permissions, Primary, SavePoint,
};

/// The value of every option. `SETTINGS` has their names, defaults and descriptions.
/// `Config::default()` only zeroes the fields; `default_config` applies the real defaults.
#[derive(Clone, Default)]
pub struct Config {
    /// The configuration file that was read, if any.
    pub file: Option<PathBuf>,
    /// The options that `CONFIG SET` has changed.
    pub changed: BTreeSet<&'static str>,
    pub bind: Vec<BindAddress>,
    pub port: u16,
    pub tls_port: u16,
    pub tls_cert_file: String,
    pub tls_key_file: String,
    pub tls_ca_cert_file: String,
    pub tls_auth_clients: ClientAuth,
    pub tls_replication: bool,
    pub unixsocket: String,
    pub unixsocketperm: Permissions,
    pub metrics_port: u16,
    pub requirepass_file: String,
    pub dir: PathBuf,
    pub requirepass: String,
    pub maxmemory: MemoryLimit,
    pub maxmemory_clients: MemoryLimit,
    pub maxclients: usize,
    pub timeout: u64,
    pub tcp_keepalive: u64,
    pub io_threads: usize,
    pub loglevel: LogLevel,
    pub shutdown_timeout: u64,
    pub client_query_buffer_limit: ByteSize,
    pub proto_max_bulk_len: ByteSize,
    pub bf_error_rate: ErrorRate,
    pub bf_initial_size: u64,
    pub bf_expansion_factor: u32,
    pub bf_hash_seed: u64,
    pub bf_layout: Layout,
    pub bf_strict: bool,
    pub bf_overcommit: bool,
    pub appendonly: bool,
    pub appendfsync: Fsync,
    pub save: Vec<SavePoint>,
    pub auto_aof_rewrite_percentage: u32,
    pub auto_aof_rewrite_min_size: ByteSize,
    pub stop_writes_on_bgsave_error: bool,
    pub enable_debug_command: DebugAccess,
    pub log_format: LogFormat,
    pub slowlog_log_slower_than: i64,
    pub slowlog_max_len: usize,
    pub enable_scripts: bool,
    pub lua_time_limit: u64,
    pub lua_write_time_limit: u64,
    pub busy_reply_threshold: u64,
    pub lua_memory_limit: ByteSize,
    pub replicaof: Option<Primary>,
    pub masterauth_file: String,
    pub masterauth: String,
    pub replica_priority: u32,
    pub replica_announce_ip: String,
    pub replica_announce_port: u16,
    pub repl_backlog_size: ByteSize,
    pub repl_buffer_limit: ByteSize,
    pub repl_timeout: u64,
    pub min_replicas_to_write: usize,
    pub min_replicas_max_lag: u64,
}
