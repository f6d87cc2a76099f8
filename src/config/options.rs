//! The struct that holds the value of every option.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::value::{
    BindAddress, ByteSize, ChannelDefault, ClientAuth, DebugAccess, EndpointType, ErrorRate, Fsync,
    Layout, LogFormat, LogLevel, MemoryLimit, Permissions, Primary, SavePoint, Supervisor,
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
    pub metrics_keys: String,
    pub requirepass_file: String,
    /// What that file held when it was last read. `None` if it does not supply the password.
    pub requirepass_in_file: Option<String>,
    pub dir: PathBuf,
    /// The names, within `dir`, of Redis's files. An empty `dbfilename` names no file.
    pub dbfilename: String,
    pub appenddirname: String,
    pub appendfilename: String,
    pub cluster_config_file: String,
    pub databases: usize,
    pub requirepass: String,
    pub protected_mode: bool,
    pub user_lines: Vec<UserLine>,
    pub aclfile: String,
    pub acl_pubsub_default: ChannelDefault,
    pub acllog_max_len: usize,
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
    pub cf_error_rate: ErrorRate,
    pub cf_initial_size: u64,
    pub cf_expansion_factor: u16,
    pub cf_bucket_size: u8,
    pub cf_max_iterations: u16,
    pub cf_max_expansions: u32,
    pub appendonly: bool,
    pub appendfsync: Fsync,
    pub save: Vec<SavePoint>,
    pub auto_aof_rewrite_percentage: u32,
    pub auto_aof_rewrite_min_size: ByteSize,
    pub stop_writes_on_bgsave_error: bool,
    pub enable_debug_command: DebugAccess,
    pub log_format: LogFormat,
    pub logfile: String,
    pub pidfile: String,
    pub supervised: Supervisor,
    pub slowlog_log_slower_than: i64,
    pub slowlog_max_len: usize,
    pub enable_scripts: bool,
    pub lua_time_limit: u64,
    pub lua_write_time_limit: u64,
    pub busy_reply_threshold: u64,
    pub lua_memory_limit: ByteSize,
    pub replicaof: Option<Primary>,
    pub masteruser: String,
    pub masterauth_file: String,
    pub masterauth_in_file: Option<String>,
    pub masterauth: String,
    pub replica_read_only: bool,
    pub replica_priority: u32,
    pub replica_announce_ip: String,
    pub replica_announce_port: u16,
    pub repl_backlog_size: ByteSize,
    pub repl_buffer_limit: ByteSize,
    pub repl_timeout: u64,
    pub min_replicas_to_write: usize,
    pub min_replicas_max_lag: u64,
    pub min_replicas_to_ack: usize,
    pub min_replicas_to_read: usize,
    pub min_replicas_timeout: u64,
    pub cluster_enabled: bool,
    /// URLs, with commas between them.
    pub cluster_etcd: String,
    pub cluster_name: String,
    pub cluster_shard: String,
    pub cluster_node_timeout: u64,
    pub cluster_announce_ip: String,
    pub cluster_announce_hostname: String,
    pub cluster_preferred_endpoint_type: EndpointType,
    pub cluster_announce_port: u16,
    pub cluster_announce_tls_port: u16,
    pub cluster_etcd_user: String,
    pub cluster_etcd_password_file: String,
    pub cluster_etcd_password_in_file: Option<String>,
    pub cluster_etcd_password: String,
    pub cluster_etcd_ca_cert_file: String,
    pub cluster_etcd_cert_file: String,
    pub cluster_etcd_key_file: String,
}

/// A `user` directive. Its rules are checked later, against the command table.
#[derive(Clone)]
pub struct UserLine {
    /// For messages: "redis.conf, line 3".
    pub place: String,
    pub name: String,
    pub rules: Vec<String>,
}

impl Config {
    pub fn is_cluster(&self) -> bool {
        self.cluster_enabled || self.uses_etcd()
    }

    pub fn uses_etcd(&self) -> bool {
        !self.cluster_etcd.is_empty()
    }

    pub fn etcd_urls(&self) -> impl Iterator<Item = &str> {
        self.cluster_etcd.split_terminator(',').map(|url| url.trim().trim_end_matches('/'))
    }

    /// The host that a cluster's clients are given for this server, or nothing if no option names it.
    pub fn announced_host(&self) -> &str {
        let prefers_name = self.cluster_preferred_endpoint_type == EndpointType::Hostname;
        let (name, ip) = (&self.cluster_announce_hostname, &self.cluster_announce_ip);
        if prefers_name && !name.is_empty() { name } else { ip }
    }

    /// As in Redis, a relative `aclfile` starts at `dir`.
    pub fn acl_path(&self) -> Option<PathBuf> {
        (!self.aclfile.is_empty()).then(|| self.dir.join(&self.aclfile))
    }

    /// Returns where a file that the server writes belongs. As in Redis, a relative path starts at
    /// `dir`, which is created if need be.
    pub fn output_path(&self, path: &str) -> io::Result<PathBuf> {
        if Path::new(path).is_relative() {
            fs::create_dir_all(&self.dir)?;
        }
        Ok(self.dir.join(path))
    }
}
