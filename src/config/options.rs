//! The struct that holds the value of every option.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::value::{
    BindAddress, Bytes, ClientAuth, DebugAccess, Fsync, Layout, LogFormat, LogLevel, Memory,
    Permissions, Primary, Rate, SavePoint,
};

/// The value of every option. `SETTINGS` gives their names, defaults and meanings.
#[derive(Clone, Default)]
pub struct Config {
    /// The file that was read, if any.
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
    pub maxmemory: Memory,
    pub maxmemory_clients: Memory,
    pub maxclients: usize,
    pub timeout: u64,
    pub tcp_keepalive: u64,
    pub io_threads: usize,
    pub loglevel: LogLevel,
    pub shutdown_timeout: u64,
    pub client_query_buffer_limit: Bytes,
    pub proto_max_bulk_len: Bytes,
    pub bf_error_rate: Rate,
    pub bf_initial_size: u64,
    pub bf_expansion_factor: u32,
    pub bf_hash_seed: u64,
    pub bf_layout: Layout,
    pub bf_strict: bool,
    pub appendonly: bool,
    pub appendfsync: Fsync,
    pub save: Vec<SavePoint>,
    pub auto_aof_rewrite_percentage: u32,
    pub auto_aof_rewrite_min_size: Bytes,
    pub stop_writes_on_bgsave_error: bool,
    pub enable_debug_command: DebugAccess,
    pub log_format: LogFormat,
    pub slowlog_log_slower_than: i64,
    pub slowlog_max_len: usize,
    pub enable_scripts: bool,
    pub lua_time_limit: u64,
    pub lua_memory_limit: Bytes,
    pub replicaof: Option<Primary>,
    pub masterauth_file: String,
    pub masterauth: String,
    pub replica_priority: u32,
    pub replica_announce_ip: String,
    pub replica_announce_port: u16,
    pub repl_backlog_size: Bytes,
    pub repl_buffer_limit: Bytes,
    pub repl_timeout: u64,
    pub min_replicas_to_write: usize,
    pub min_replicas_max_lag: u64,
}
