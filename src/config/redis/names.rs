//! The names of the options that Redis up to 8.8 and Valkey up to 9.1 have, and mayhold lacks. They
//! are listed in full, so that a misspelt name stays an error.

/// Separated by spaces, and with "replica" where an alias has "slave".
const NAMES: &[&str] = &[
    // Limits on commands.
    "enable-module-command enable-protected-configs \
     lua-enable-deprecated-api lua-enable-insecure-api sanitize-dump-payload",
    // Cluster mode.
    "availability-zone cluster-allow-pubsubshard-when-down cluster-allow-reads-when-down \
     cluster-allow-replica-migration cluster-announce-bus-port cluster-announce-client-ipv4 \
     cluster-announce-client-ipv6 cluster-announce-client-port cluster-announce-client-tls-port \
     cluster-announce-human-nodename cluster-blacklist-ttl \
     cluster-compatibility-sample-ratio cluster-config-save-behavior \
     cluster-databases cluster-link-sendbuf-limit cluster-manual-failover-timeout \
     cluster-message-gossip-perc cluster-migration-barrier \
     cluster-ping-interval cluster-port \
     cluster-replica-no-failover cluster-replica-validity-factor cluster-require-full-coverage \
     cluster-slot-migration-handoff-max-lag-bytes cluster-slot-migration-log-max-len \
     cluster-slot-migration-max-archived-tasks cluster-slot-migration-sync-buffer-drain-timeout \
     cluster-slot-migration-write-pause-timeout cluster-slot-stats-enabled \
     slot-migration-max-failover-repl-bytes",
    // TLS.
    "tls-auth-clients-user tls-auto-reload-interval tls-ca-cert-dir tls-ciphers tls-ciphersuites \
     tls-client-cert-file tls-client-key-file tls-client-key-file-pass tls-cluster \
     tls-dh-params-file tls-key-file-pass tls-prefer-server-ciphers tls-protocols \
     tls-session-cache-size tls-session-cache-timeout tls-session-caching",
    // Replication.
    "dual-channel-replication-enabled import-mode propagation-error-behavior repl-backlog-ttl \
     repl-disable-tcp-nodelay repl-diskless-load repl-diskless-sync repl-diskless-sync-delay \
     repl-diskless-sync-max-replicas repl-mptcp repl-ping-replica-period repl-rdb-channel \
     replica-announced replica-full-sync-buffer-limit replica-ignore-disk-write-errors \
     replica-ignore-maxmemory replica-lazy-flush replica-serve-stale-data",
    // Redis's files.
    "aof-disable-auto-gc aof-load-corrupt-tail-max-size aof-load-truncated aof-rewrite-cpulist \
     aof-rewrite-incremental-fsync aof-timestamp-enabled aof-use-rdb-preamble aof_rewrite_cpulist \
     key-load-delay loading-process-events-interval-bytes no-appendfsync-on-rewrite \
     rdb-del-sync-files rdb-key-save-delay rdb-save-incremental-fsync rdb-version-check \
     rdbchecksum rdbcompression shutdown-on-sigint shutdown-on-sigterm",
    // Encodings of the types that mayhold lacks.
    "array-slice-size array-sparse-kmax array-sparse-kmin hash-max-listpack-entries \
     hash-max-listpack-value hash-max-ziplist-entries hash-max-ziplist-value \
     hash-max-zipmap-entries hash-max-zipmap-value hll-sparse-max-bytes list-compress-depth \
     list-max-listpack-size list-max-ziplist-entries list-max-ziplist-size list-max-ziplist-value \
     set-max-intset-entries set-max-listpack-entries set-max-listpack-value stream-idmp-duration \
     stream-idmp-maxsize stream-node-max-bytes stream-node-max-entries \
     vset-force-single-threaded-execution zset-max-listpack-entries zset-max-listpack-value \
     zset-max-ziplist-entries zset-max-ziplist-value",
    // Memory, eviction and expiry.
    "active-defrag-cycle-max active-defrag-cycle-min active-defrag-cycle-us \
     active-defrag-ignore-bytes active-defrag-max-scan-fields active-defrag-threshold-lower \
     active-defrag-threshold-upper active-expire-effort activedefrag activerehashing disable-thp \
     hash-seed jemalloc-bg-thread key-memory-histograms lazyexpire-nested-arbitrary-keys \
     lazyfree-lazy-eviction lazyfree-lazy-expire lazyfree-lazy-server-del lazyfree-lazy-user-del \
     lazyfree-lazy-user-flush lfu-decay-time lfu-log-factor maxmemory-eviction-tenacity \
     maxmemory-samples oom-score-adj oom-score-adj-values",
    // Connections and threads.
    "bgsave-cpulist bgsave_cpulist bind-source-addr bio-cpulist bio_cpulist \
     client-output-buffer-limit events-per-io-thread gopher-enabled io-threads-always-active \
     io-threads-do-reads lookahead max-new-connections-per-cycle \
     max-new-tls-connections-per-cycle min-io-threads-avoid-copy-reply \
     min-string-size-avoid-copy-reply min-string-size-avoid-copy-reply-threaded mptcp \
     notify-keyspace-events prefetch-batch-max-size rdma-bind rdma-completion-vector rdma-port \
     rdma-rx-size server-cpulist server_cpulist socket-mark-id tcp-backlog \
     tracking-table-max-keys unixsocketgroup",
    // Logs and statistics.
    "always-show-logo commandlog-large-reply-max-len commandlog-large-request-max-len \
     commandlog-reply-larger-than commandlog-request-larger-than crash-log-enabled \
     crash-memcheck-enabled debug-context enable-debug-assert hide-user-data-from-log \
     ignore-warnings latency-monitor-threshold latency-tracking latency-tracking-info-percentiles \
     log-timestamp-format slowlog-entry-max-argc slowlog-entry-max-string-len syslog-enabled \
     syslog-facility syslog-ident watchdog-period",
    // The process, and the rest.
    "daemonize dynamic-hz extended-redis-compatibility hz locale-collate lua-replicate-commands \
     proc-title-template set-proc-title use-exit-on-panic",
];

/// The options that take several values.
const LISTS: [&str; 7] = [
    "client-output-buffer-limit",
    "cluster-slot-stats-enabled",
    "latency-tracking-info-percentiles",
    "oom-score-adj-values",
    "rdma-bind",
    "shutdown-on-sigint",
    "shutdown-on-sigterm",
];

pub fn contains(name: &str) -> bool {
    all().any(|known| known == name)
}

/// A module's option is in no list here, and may take anything.
pub fn takes_list(name: &str) -> bool {
    LISTS.contains(&name) || !contains(name)
}

fn all() -> impl Iterator<Item = &'static str> {
    NAMES.iter().flat_map(|group| group.split(' '))
}

#[cfg(test)]
mod tests {
    use crate::config::settings::{Setting, canonical_name};

    #[test]
    fn each_name_can_be_looked_up_and_is_not_an_option_of_ours() {
        for name in super::all() {
            assert!(canonical_name(name) == name && Setting::find(name).is_none(), "{name}");
        }
    }
}
