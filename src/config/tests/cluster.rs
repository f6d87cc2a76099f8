//! The options of cluster mode that must fit together.

use crate::config::load;

const NODE: &str = "--cluster-etcd http://127.0.0.1:1 --cluster-shard a";

fn problems(flags: &str) -> String {
    let flags = Vec::from_iter(flags.split(' ').map(Into::into));
    load(&flags, []).err().map(|error| error.to_string()).unwrap_or_default()
}

#[test]
fn options_that_cannot_make_a_node_stop_the_start() {
    for (flags, problem) in [
        ("--cluster-etcd http://127.0.0.1:1", "needs cluster-shard"),
        ("--cluster-shard a", "needs cluster-etcd"),
        ("--cluster-enabled yes --replicaof localhost 1", "replicaof is not allowed"),
        (&format!("{NODE} --replicaof localhost 1"), "replicaof is not allowed"),
        (&format!("{NODE} --cluster-name="), "must not be empty"),
        (&format!("{NODE} --port 0 --unixsocket socket"), "needs port or tls-port"),
        (&format!("{NODE} --port 0 --tls-port 1"), "needs tls-replication yes"),
        (&format!("{NODE} --cluster-node-timeout 499"), "at least 500"),
    ] {
        assert!(problems(flags).contains(problem), "{flags}: {}", problems(flags));
    }
    assert_eq!(problems(&format!("{NODE} --cluster-node-timeout 500")), "");
    // The option means nothing without etcd, and a Redis's file may have any value.
    assert_eq!(problems("--cluster-enabled yes --cluster-node-timeout 1"), "");
}
