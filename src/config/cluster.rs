//! Checks that the options of cluster mode fit together.

use super::diagnostics::Diagnostics;
use super::options::Config;

/// With less, the usual delays of a busy machine would depose healthy primaries.
const MIN_NODE_TIMEOUT_MS: u64 = 500;

pub fn review(config: &Config, diagnostics: &mut Diagnostics) {
    // An option with a bad value would look as if it were missing.
    if diagnostics.has_errors() {
        return;
    }
    let uses_etcd = config.uses_etcd();
    let problems = [
        (
            uses_etcd && config.cluster_shard.is_empty(),
            "cluster-etcd needs cluster-shard, the name of the shard to join",
        ),
        (
            !uses_etcd && !config.cluster_shard.is_empty(),
            "cluster-shard needs cluster-etcd, the URLs of etcd's members",
        ),
        (uses_etcd && config.cluster_name.is_empty(), "cluster-name must not be empty"),
        (
            uses_etcd && config.port == 0 && config.tls_port == 0,
            "a node of a cluster needs port or tls-port",
        ),
        (
            uses_etcd && config.port == 0 && !config.tls_replication,
            "a node of a cluster that has only tls-port needs tls-replication yes",
        ),
        (
            config.is_cluster() && config.replicaof.is_some(),
            "replicaof is not allowed in cluster mode. The nodes of one cluster-shard replicate by themselves",
        ),
    ];
    for (_, problem) in problems.into_iter().filter(|(is_so, _)| *is_so) {
        diagnostics.refuse(problem);
    }
    if uses_etcd && config.cluster_node_timeout < MIN_NODE_TIMEOUT_MS {
        diagnostics.refuse(format!("cluster-node-timeout must be at least {MIN_NODE_TIMEOUT_MS}"));
    }
}
