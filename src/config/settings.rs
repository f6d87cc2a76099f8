//! The table of options.

use std::num::NonZero;

use super::MAX_DATABASES;
use super::options::Config;
use super::password_file::read_password;
use super::value::{
    ByteSize, EndpointType, ErrorRate, MemoryLimit, OptionValue, parse_choice, parse_etcd_urls,
    parse_host, parse_in_range, parse_name,
};
use crate::glob::Glob;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mutability {
    /// The option can be set only at startup.
    Immutable,
    /// The option can be set only at startup, but `CONFIG SET` accepts the value that it has.
    Constant,
    /// The option can also be changed with `CONFIG SET`.
    Mutable,
}

pub struct Setting {
    pub name: &'static str,
    pub default: &'static str,
    pub mutability: Mutability,
    pub help: &'static str,
    /// Whether the value is a space-separated list, which needs no quotes around it.
    pub is_list: bool,
    /// Whether the value must be redacted in the slow log, and must not be copied into the
    /// configuration file from another source.
    pub is_secret: bool,
    pub set: fn(&mut Config, &str) -> Result<(), String>,
    pub get: fn(&Config) -> String,
}

impl Setting {
    pub fn find(name: &str) -> Option<&'static Self> {
        let name = canonical_name(name);
        SETTINGS.iter().find(|setting| setting.name == name)
    }

    /// Sets the option at startup. The error names the option, and the value unless it is secret.
    pub(super) fn assign(&self, config: &mut Config, value: &str) -> Result<(), String> {
        (self.set)(config, value).map_err(|problem| {
            let shown = if self.is_secret { String::new() } else { format!(" {value:?}") };
            format!("bad value{shown} for '{}': {problem}", self.name)
        })
    }

    pub fn is_filter_default(&self) -> bool {
        self.name.starts_with("bf-") || self.name.starts_with("cf-")
    }

    const fn secret(self) -> Self {
        Self { is_secret: true, ..self }
    }

    const fn list(self) -> Self {
        Self { is_list: true, ..self }
    }
}

/// Returns the one name that stands for all the names of an option.
pub(super) fn canonical_name(name: &str) -> String {
    // Redis still accepts the older names with "slave".
    let name = name.to_ascii_lowercase().replace("slave", "replica");
    // Valkey has newer names for these.
    match name.as_str() {
        "primaryauth" => "masterauth".into(),
        "primaryuser" => "masteruser".into(),
        "commandlog-execution-slower-than" => "slowlog-log-slower-than".into(),
        "commandlog-slow-execution-max-len" => "slowlog-max-len".into(),
        _ => name,
    }
}

/// Returns a configuration with every option at its default.
pub fn default_config() -> Config {
    let mut config = Config::default();
    for setting in SETTINGS {
        (setting.set)(&mut config, setting.default).expect("every default is valid");
    }
    config
}

macro_rules! setting {
    ($name:literal = $default:literal, $mutability:ident, $field:ident, $help:literal) => {
        setting!($name = $default, $mutability, $field with OptionValue::parse, $help)
    };
    ($name:literal = $default:literal, $mutability:ident, $field:ident in $range:expr, $help:literal) => {
        setting!($name = $default, $mutability, $field with |text| parse_in_range(text, $range), $help)
    };
    ($name:literal = $default:literal, $mutability:ident, $field:ident with $parse:expr, $help:literal) => {
        Setting {
            name: $name,
            default: $default,
            mutability: Mutability::$mutability,
            help: $help,
            is_list: false,
            is_secret: false,
            set: |config, text| ($parse)(text).map(|value| config.$field = value),
            get: |config| config.$field.format(),
        }
    };
    // An option that names a file from which a password option is read.
    ($name:literal in $field:ident sets $password:ident and $in_file:ident, $help:literal) => {
        Setting {
            set: |config, path| {
                config.$in_file = (!path.is_empty()).then(|| read_password(path)).transpose()?;
                if let Some(password) = &config.$in_file {
                    config.$password.clone_from(password);
                }
                config.$field = path.into();
                Ok(())
            },
            ..setting!($name = "", Immutable, $field, $help)
        }
    };
    // A Redis option that has a fixed value here. It exists because tools and existing
    // configuration files refer to it.
    ($name:literal is $value:literal, $help:literal) => {
        Setting {
            name: $name,
            default: $value,
            mutability: Mutability::Mutable,
            help: $help,
            is_list: false,
            is_secret: false,
            set: |_, text| parse_choice(text, &[($value, ())]),
            get: |_| $value.into(),
        }
    };
}

pub(super) const MAX_SECONDS: u64 = i32::MAX as u64;
pub(super) const MAX_ACL_LOG_LENGTH: usize = 10_000;

/// A percentage gives at least this much, so that even a small container can move a filter in
/// chunks of 16 MiB.
const MIN_DERIVED_CLIENT_MEMORY: u64 = 32 << 20;

/// Rejects tiny limits. A value whose unit was left out by mistake would disconnect every client,
/// leaving no way to correct it.
fn parse_client_memory(text: &str) -> Result<MemoryLimit, String> {
    with_client_floor(MemoryLimit::parse(text)?, text.ends_with('%'))
}

pub(super) fn with_client_floor(
    memory: MemoryLimit,
    is_percentage: bool,
) -> Result<MemoryLimit, String> {
    match memory.limit() {
        ..MIN_DERIVED_CLIENT_MEMORY if is_percentage => Ok(MemoryLimit(MIN_DERIVED_CLIENT_MEMORY)),
        bytes if bytes < 1 << 20 => Err("argument must be 0 or at least 1mb".into()),
        _ => Ok(memory),
    }
}

fn parse_file_name(text: &str) -> Result<String, String> {
    if text.contains(['/', '\\']) || [".", ".."].contains(&text) {
        return Err("argument must be a name within dir, not a path".into());
    }
    Ok(text.into())
}

fn parse_required_file_name(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("argument must not be empty".into()) } else { parse_file_name(text) }
}

/// Redis has a third value, which its configuration files may carry.
fn parse_endpoint_type(text: &str) -> Result<EndpointType, String> {
    EndpointType::parse(if text.eq_ignore_ascii_case("unknown-endpoint") { "ip" } else { text })
}

fn parse_pattern(text: &str) -> Result<String, String> {
    Glob::new(text.as_bytes()).map(|_| text.into()).map_err(|error| error.to_string())
}

fn parse_threads(text: &str) -> Result<usize, String> {
    match text {
        "auto" => Ok(std::thread::available_parallelism().map_or(1, NonZero::get)),
        number => parse_in_range(number, 1..=1_024),
    }
}

#[rustfmt::skip]
pub static SETTINGS: &[Setting] = &[
    setting!("bind" = "127.0.0.1", Immutable, bind,
        "Addresses to listen on. * means every IPv4 address; a leading - makes an address optional").list(),
    setting!("port" = "6379", Immutable, port,
        "TCP port, or 0 for none"),
    setting!("tls-port" = "0", Immutable, tls_port,
        "Port for TLS, or 0 for none"),
    setting!("tls-cert-file" = "", Immutable, tls_cert_file,
        "This server's certificate chain, in PEM"),
    setting!("tls-key-file" = "", Immutable, tls_key_file,
        "This server's private key, in PEM"),
    setting!("tls-ca-cert-file" = "", Immutable, tls_ca_cert_file,
        "CA certificates for verifying clients and the primary, in PEM"),
    setting!("tls-auth-clients" = "yes", Immutable, tls_auth_clients,
        "Whether a TLS client needs a certificate: yes, no or optional"),
    setting!("tls-replication" = "no", Immutable, tls_replication,
        "Whether a replica connects to its primary over TLS"),
    setting!("unixsocket" = "", Immutable, unixsocket,
        "Path of a Unix socket to listen on"),
    setting!("unixsocketperm" = "0", Immutable, unixsocketperm,
        "Permissions of the Unix socket in octal, or 0 to follow the umask"),
    setting!("metrics-port" = "0", Immutable, metrics_port,
        "Port for /metrics, /ready and /live over HTTP, or 0 for none"),
    setting!("metrics-keys" = "", Mutable, metrics_keys with parse_pattern,
        "Filters whose keys match this pattern get series of their own in /metrics, up to 100 of them"),
    setting!("requirepass-file" in requirepass_file sets requirepass and requirepass_in_file,
        "File to read requirepass from"),
    setting!("requirepass" = "", Mutable, requirepass,
        "Password of the default user, which clients give with AUTH").secret(),
    setting!("aclfile" = "", Immutable, aclfile,
        "File with a line for each user, which ACL LOAD and SIGHUP read again"),
    setting!("acl-pubsub-default" = "resetchannels", Mutable, acl_pubsub_default,
        "Channels of a new user: resetchannels for none, or allchannels"),
    setting!("acllog-max-len" = "128", Mutable, acllog_max_len in 0..=MAX_ACL_LOG_LENGTH,
        "Maximum number of entries in ACL LOG"),
    setting!("protected-mode" = "no", Mutable, protected_mode,
        "Whether only loopback and the Unix socket may connect while the default user needs no password"),
    setting!("dir" = "./data", Immutable, dir,
        "Data directory"),
    setting!("dbfilename" = "dump.rdb", Immutable, dbfilename with parse_file_name,
        "Name of Redis's RDB file in dir, which a first start imports"),
    setting!("appenddirname" = "appendonlydir", Immutable, appenddirname with parse_required_file_name,
        "Name of Redis's AOF directory in dir, which a first start imports"),
    setting!("appendfilename" = "appendonly.aof", Immutable, appendfilename with parse_required_file_name,
        "Base name of Redis's AOF files, which a first start imports"),
    setting!("cluster-config-file" = "nodes.conf", Immutable, cluster_config_file,
        "Redis's list of nodes, from which a first start in cluster mode learns whether its files have all slots"),
    setting!("databases" = "16", Constant, databases in 1..=MAX_DATABASES,
        "Number of databases, up to 256"),
    setting!("maxmemory" = "80%", Mutable, maxmemory,
        "Memory limit for filters and keys: a size, a percentage of the machine's or container's memory, or 0 for no limit"),
    setting!("maxmemory-clients" = "10%", Mutable, maxmemory_clients with parse_client_memory,
        "Memory limit for all client buffers, in the same form as maxmemory, where a percentage gives at least 32mb; above it, the largest client is disconnected"),
    setting!("maxclients" = "10000", Mutable, maxclients in 1..=u32::MAX as usize,
        "Maximum number of open connections"),
    setting!("timeout" = "0", Mutable, timeout in 0..=MAX_SECONDS,
        "Seconds after which an idle connection is closed, or 0 for never"),
    setting!("tcp-keepalive" = "300", Mutable, tcp_keepalive in 0..=32_767,
        "Idle seconds before TCP keepalive probes are sent, or 0 for never; applies to new connections"),
    setting!("io-threads" = "auto", Immutable, io_threads with parse_threads,
        "Threads that serve connections; auto is one for each core"),
    setting!("pidfile" = "", Immutable, pidfile,
        "File that holds the process id while the server runs"),
    setting!("supervised" = "no", Immutable, supervised,
        "With systemd or auto, systemd is told when the server is ready, reloads and stops"),
    setting!("loglevel" = "notice", Mutable, loglevel,
        "Verbosity of the server log: debug, verbose, notice, warning or nothing"),
    setting!("log-format" = "plain", Immutable, log_format,
        "Format of the server log: plain, or json for one object per line"),
    setting!("logfile" = "", Immutable, logfile,
        "File to which the server log is appended, in place of standard output"),
    setting!("slowlog-log-slower-than" = "10000", Mutable, slowlog_log_slower_than in -1..=i64::MAX,
        "Commands that take at least this many microseconds go into the slow log; -1 turns it off"),
    setting!("slowlog-max-len" = "128", Mutable, slowlog_max_len in 0..=100_000,
        "Maximum number of entries in the slow log"),
    setting!("shutdown-timeout" = "5", Mutable, shutdown_timeout in 0..=MAX_SECONDS,
        "Seconds that a shutdown waits for clients to read their replies and for replicas to catch up"),
    setting!("client-query-buffer-limit" = "1gb", Mutable, client_query_buffer_limit in ByteSize(1 << 20)..=ByteSize(2 << 30),
        "Maximum unprocessed or queued input per connection, from 1mb to 2gb"),
    setting!("proto-max-bulk-len" = "512mb", Mutable, proto_max_bulk_len in ByteSize(1 << 20)..=ByteSize(2 << 30),
        "Maximum length of an argument, from 1mb to 2gb"),
    setting!("appendonly" = "yes", Mutable, appendonly,
        "Whether every change goes to the write-ahead log before it is acknowledged"),
    setting!("appendfsync" = "everysec", Mutable, appendfsync,
        "When the log is synced to the disk: always, everysec or no"),
    setting!("save" = "3600 1 300 100 60 10000", Mutable, save,
        "Pairs of seconds and changes after which a snapshot is taken, or \"\" for none").list(),
    setting!("auto-aof-rewrite-percentage" = "100", Mutable, auto_aof_rewrite_percentage,
        "The log is rewritten as a snapshot when it exceeds this percentage of the last snapshot's size; 0 means never"),
    setting!("auto-aof-rewrite-min-size" = "64mb", Mutable, auto_aof_rewrite_min_size,
        "Size that the log must reach before its growth triggers a rewrite"),
    setting!("stop-writes-on-bgsave-error" = "yes", Mutable, stop_writes_on_bgsave_error,
        "Whether writes are refused while snapshots fail; applies only with save points and appendonly no"),
    setting!("enable-debug-command" = "no", Immutable, enable_debug_command,
        "Who may use DEBUG: no, yes or local"),
    setting!("bf-error-rate" = "0.01", Mutable, bf_error_rate,
        "Error rate of a filter that an add creates"),
    setting!("bf-initial-size" = "100", Mutable, bf_initial_size in 1..=i64::MAX as u64,
        "Capacity of a filter that an add creates"),
    setting!("bf-expansion-factor" = "2", Mutable, bf_expansion_factor in 0..=32_768,
        "Expansion of a filter that is created without EXPANSION; 0 makes it non-scaling"),
    setting!("bf-hash-seed" = "0", Mutable, bf_hash_seed,
        "Hash seed of new filters; a secret seed makes it harder for outsiders to compute false positives").secret(),
    setting!("bf-layout" = "native", Mutable, bf_layout,
        "Layout of new filters: native, or redisbloom for filters that Redis can load"),
    setting!("bf-strict" = "no", Mutable, bf_strict,
        "Whether an add or a check on a missing filter is an error"),
    setting!("bf-overcommit" = "no", Mutable, bf_overcommit,
        "Whether a new filter that is nearly empty counts against maxmemory only with what it holds"),
    setting!("cf-error-rate" = "0.01", Mutable, cf_error_rate with |text| ErrorRate::parse_from(text, 1e-15),
        "Error rate of a cuckoo filter that is created without ERROR"),
    setting!("cf-initial-size" = "1024", Mutable, cf_initial_size in 1..=i64::MAX as u64,
        "Capacity of a cuckoo filter that an add creates"),
    setting!("cf-expansion-factor" = "1", Mutable, cf_expansion_factor in 0..=32_768,
        "Expansion of a cuckoo filter that is created without EXPANSION; 0 makes it non-scaling"),
    setting!("cf-bucket-size" = "2", Mutable, cf_bucket_size in 1..=255,
        "BUCKETSIZE of new cuckoo filters; it matters only in the redisbloom layout"),
    setting!("cf-max-iterations" = "20", Mutable, cf_max_iterations in 1..=65_535,
        "MAXITERATIONS of new cuckoo filters; it matters only in the redisbloom layout"),
    setting!("cf-max-expansions" = "32", Mutable, cf_max_expansions in 1..=65_536,
        "A cuckoo filter in the redisbloom layout refuses adds once it has this many sub-filters"),
    setting!("enable-scripts" = "yes", Immutable, enable_scripts,
        "Whether Lua scripts can be run"),
    setting!("lua-time-limit" = "1000", Mutable, lua_time_limit in 1..=MAX_SECONDS,
        "Milliseconds after which a script that has not written is stopped"),
    setting!("lua-write-time-limit" = "300000", Mutable, lua_write_time_limit in 1..=MAX_SECONDS,
        "Milliseconds after which a script that has written is stopped, if that is more than lua-time-limit"),
    setting!("busy-reply-threshold" = "5000", Mutable, busy_reply_threshold in 0..=MAX_SECONDS,
        "Milliseconds after which a running script makes other clients get BUSY, or 0 for never"),
    setting!("lua-memory-limit" = "64mb", Mutable, lua_memory_limit in ByteSize(1 << 20)..=ByteSize(1 << 30),
        "Memory limit for a running script, from 1mb to 1gb"),
    setting!("replicaof" = "", Immutable, replicaof,
        "Host and port of the primary to replicate; use REPLICAOF to change it at run time").list(),
    setting!("masteruser" = "", Mutable, masteruser,
        "User as which a replica logs in to its primary, if not the default user"),
    setting!("masterauth-file" in masterauth_file sets masterauth and masterauth_in_file,
        "File to read masterauth from"),
    setting!("masterauth" = "", Mutable, masterauth,
        "Password that a replica sends to its primary").secret(),
    setting!("replica-read-only" = "yes", Mutable, replica_read_only,
        "With no, a server that follows a Redis also takes adds to scaling Bloom filters"),
    setting!("replica-priority" = "100", Mutable, replica_priority,
        "Sentinel promotes the replica with the lowest priority; 0 means never promote this replica"),
    setting!("replica-announce-ip" = "", Mutable, replica_announce_ip with parse_host,
        "Address at which this replica can be reached, if it differs from the address that the primary sees"),
    setting!("replica-announce-port" = "0", Mutable, replica_announce_port,
        "Port at which this replica can be reached, or 0 for the port that it listens on"),
    setting!("repl-backlog-size" = "64mb", Mutable, repl_backlog_size,
        "Bytes of recent changes that a primary keeps, so that a replica can reconnect without a full sync"),
    setting!("repl-buffer-limit" = "256mb", Mutable, repl_buffer_limit in ByteSize(1 << 20)..=ByteSize(1 << 60),
        "A replica that lags by more bytes than both this and repl-backlog-size is disconnected"),
    setting!("repl-timeout" = "60", Mutable, repl_timeout in 2..=MAX_SECONDS,
        "Seconds of silence after which either end drops a replication link"),
    setting!("min-replicas-to-write" = "0", Mutable, min_replicas_to_write,
        "A primary refuses writes while it has fewer good replicas than this; see min-replicas-max-lag"),
    setting!("min-replicas-max-lag" = "10", Mutable, min_replicas_max_lag,
        "A replica is good if its last ack is at most this many seconds old; 0 turns min-replicas-to-write off"),
    setting!("min-replicas-to-ack" = "0", Mutable, min_replicas_to_ack,
        "The reply to a write waits until this many replicas have the write"),
    setting!("min-replicas-to-read" = "0", Mutable, min_replicas_to_read,
        "A primary refuses all commands on keys while it is in touch with fewer replicas than this"),
    setting!("min-replicas-timeout" = "1000", Mutable, min_replicas_timeout in 300..=MAX_SECONDS,
        "Milliseconds for which min-replicas-to-ack waits, and after which min-replicas-to-read counts a replica as out of touch"),
    setting!("cluster-enabled" = "no", Immutable, cluster_enabled,
        "Whether the server is a cluster of one node, for cluster clients; cluster-etcd implies it"),
    setting!("cluster-etcd" = "", Immutable, cluster_etcd with parse_etcd_urls,
        "URLs of etcd's members, with commas between them; the server then joins a cluster"),
    setting!("cluster-name" = "mayhold", Immutable, cluster_name with parse_name,
        "Name of the cluster to join, so that several can share one etcd"),
    setting!("cluster-shard" = "", Immutable, cluster_shard with parse_name,
        "Name of the shard to join; its first node becomes the primary"),
    setting!("cluster-node-timeout" = "3000", Immutable, cluster_node_timeout in 0..=MAX_SECONDS,
        "Milliseconds of silence after which a node is replaced; a failover takes about twice as long"),
    setting!("cluster-announce-ip" = "", Immutable, cluster_announce_ip with parse_host,
        "Address or host name at which clients and other nodes reach this node"),
    setting!("cluster-announce-hostname" = "", Immutable, cluster_announce_hostname with parse_host,
        "Host name that takes the place of cluster-announce-ip if cluster-preferred-endpoint-type says so"),
    setting!("cluster-preferred-endpoint-type" = "ip", Immutable, cluster_preferred_endpoint_type with parse_endpoint_type,
        "Which of those two this node announces: ip or hostname"),
    setting!("cluster-announce-port" = "0", Immutable, cluster_announce_port,
        "Port at which clients and other nodes reach this node, or 0 for port"),
    setting!("cluster-announce-tls-port" = "0", Immutable, cluster_announce_tls_port,
        "The same for TLS, or 0 for tls-port"),
    setting!("cluster-etcd-user" = "", Immutable, cluster_etcd_user,
        "User as which the node logs in to etcd"),
    setting!("cluster-etcd-password-file" in cluster_etcd_password_file sets cluster_etcd_password and cluster_etcd_password_in_file,
        "File to read cluster-etcd-password from"),
    setting!("cluster-etcd-password" = "", Immutable, cluster_etcd_password,
        "Password of that user").secret(),
    setting!("cluster-etcd-ca-cert-file" = "", Immutable, cluster_etcd_ca_cert_file,
        "CA certificates for verifying etcd over https, in PEM, if not the system's"),
    setting!("cluster-etcd-cert-file" = "", Immutable, cluster_etcd_cert_file,
        "Certificate chain that the node shows to etcd, in PEM"),
    setting!("cluster-etcd-key-file" = "", Immutable, cluster_etcd_key_file,
        "Private key of that certificate, in PEM"),
    setting!("maxmemory-policy" is "noeviction",
        "Always noeviction, because evicting a filter would cause false negatives"),
];
