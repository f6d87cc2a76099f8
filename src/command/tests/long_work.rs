//! Long work holds up only its own keys.

use super::*;
use crate::keyspace::{LockMode, ShardGuard, WriteEffects};

/// Returns a key that does not share the shard of `key`.
fn key_in_another_shard(server: &TestServer, key: &str) -> String {
    let shard_of = |key: &str| server.state.store.keyspace.shard_of(key.as_bytes());
    (0..).map(|number| format!("k{number}")).find(|other| shard_of(other) != shard_of(key)).unwrap()
}

/// Runs `meanwhile` while long work has the shard of `key` locked.
fn while_held<T>(server: &TestServer, key: &str, meanwhile: impl FnOnce() -> T) -> T {
    let keyspace = &server.state.store.keyspace;
    let mut effects = WriteEffects::default();
    let shard = keyspace.shard_of(key.as_bytes());
    let mut guard = ShardGuard::lock(keyspace, shard, LockMode::Write, &mut effects);
    guard.hold_long();
    meanwhile()
}

#[test]
fn a_command_behind_long_work_waits_without_its_thread_or_other_shards() {
    let server = TestServer::new(&["--timeout", "1"]);
    let other = key_in_another_shard(&server, "held");
    let mut clients = [(); 4].map(|()| server.connect());
    while_held(&server, "held", || {
        let [pipeline, transaction, counter, malformed] = &mut clients;
        assert_eq!(pipeline.run(&format!("BF.ADD {other} a; BF.ADD held a; PING")), ":1");
        assert_eq!(transaction.run("MULTI; BF.EXISTS held a; EXEC"), "+OK +QUEUED");
        assert_eq!(counter.run("DBSIZE"), "");
        assert_eq!(malformed.run("EXISTS held;*x\r"), "");
        assert_eq!(server.run(&format!("BF.ADD {other} b; PING")), ":1 +PONG");
        server.clock.advance(5_000);
        server.state.clients.close_idle(std::time::Duration::from_secs(1));
    });
    assert_eq!(
        clients.map(|mut client| client.await_replies()),
        [":1 +PONG", "*1 :1", ":2", ":1 -ERR Protocol error: invalid multibulk length"]
    );
    assert!(server.run("INFO commandstats").contains("cmdstat_dbsize:calls=1,"));
}
