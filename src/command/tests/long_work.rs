//! Long work holds up only its own keys.

use std::collections::HashSet;

use super::*;
use crate::keyspace::{LockMode, ShardGuard, ShardSet, WriteEffects};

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

#[test]
fn info_answers_and_scan_goes_as_far_as_it_can_beside_long_work() {
    let server = TestServer::new(&[]);
    server.run(&String::from_iter((0..1_000).map(|number| format!("BF.ADD k{number} a;"))));
    server.wait(0);
    let last_shard = ShardSet::each_shard().last().unwrap();
    let mut names = (0..).map(|number| format!("k{number}"));
    let held = names.find(|key| server.state.store.keyspace.shard_of(key.as_bytes()) == last_shard);
    let scan = |cursor| {
        server.call::<(u64, Vec<String>)>(cmd("SCAN").arg(cursor).arg("COUNT").arg(9_999)).unwrap()
    };
    let (cursor, mut keys) = while_held(&server, &held.unwrap(), || {
        assert!(server.run("INFO keyspace").contains("db0:keys=1000,"));
        scan(0)
    });
    assert!(cursor > 0 && keys.len() > 900);
    keys.extend(scan(cursor).1);
    assert_eq!((keys.len(), HashSet::<_>::from_iter(&keys).len()), (1_000, 1_000));
}

#[test]
fn many_keys_are_each_listed_once() {
    let server = TestServer::new(&[]);
    server.run(&String::from_iter((0..60_000).map(|number| format!("BF.ADD k{number} a;"))));
    let listed: Vec<String> = server.call(cmd("KEYS").arg("k*")).unwrap();
    let scanned: (u64, Vec<String>) =
        server.call(cmd("SCAN").arg(0).arg("COUNT").arg(i64::MAX)).unwrap();
    assert_eq!((listed.len(), scanned.0, scanned.1.len()), (60_000, 0, 60_000));
    assert_eq!(HashSet::<_>::from_iter(listed), HashSet::from_iter(scanned.1));
}

#[test]
fn only_so_many_clients_do_long_work_or_run_scripts_at_once() {
    let server = TestServer::new(&["--io-threads", "2"]);
    server.run("BF.RESERVE large 0.01 4000000");
    let mut monitor = server.connect();
    monitor.run("MONITOR");
    let state = &server.state;
    let long_work = Vec::from_iter(std::iter::from_fn(|| state.long_work_permits.try_take()));
    let scripts = Vec::from_iter(std::iter::from_fn(|| state.script_permits.try_take()));
    assert_eq!((long_work.len(), scripts.len()), (5, 2));
    let many_names = format!("SCRIPT EXISTS{}", " a".repeat(300));
    let mut waiting = [
        ("COPY large copy", "", ":1"),
        (&many_names, "", "*300 :0"),
        ("EVAL_RO 'return 7' 0", "", ":7"),
        ("MULTI; EVAL 'return 8' 0; EXEC", "+OK +QUEUED", "*1 :8"),
    ]
    .map(|(commands, at_once, later)| {
        let mut client = server.connect();
        assert_eq!(client.run(commands), at_once);
        (client, later)
    });
    assert_eq!(server.run("BF.ADD small a; COPY small other"), ":1 :1");
    drop((long_work, scripts));
    for (client, later) in &mut waiting {
        assert!(client.await_replies().starts_with(*later));
    }
    let shown = monitor.run("");
    assert_eq!((shown.matches("\"large\"").count(), shown.matches("\"SCRIPT\"").count()), (1, 1));
}

#[test]
fn reading_or_allocating_much_of_a_string_is_long_work() {
    let server = TestServer::new(&[]);
    let pages = String::from_iter((0..1_100).map(|page| format!(" SET u1 {} 1", page << 15)));
    server.run(&format!("BITFIELD old{pages}"));
    let permits = Vec::from_iter(std::iter::from_fn(|| server.state.long_work_permits.try_take()));
    let commands = [&format!("BITFIELD new{pages}"), "BITCOUNT old", "GET old", "DUMP old"];
    let mut clients = commands.map(|command| {
        let mut client = server.connect();
        assert_eq!(client.run(command), "", "{command}");
        client
    });
    assert!(server.run(&format!("BITFIELD old{pages}")).starts_with("*1100 :1"));
    drop(permits);
    assert!(clients[0].await_replies().starts_with("*1100 :0"));
}

#[test]
fn a_waiting_writer_keeps_further_long_readers_out() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD f a");
    let script = "EVAL_RO \"return redis.call('bf.exists', 'f', 'b')\" 0";
    let mut clients = [(); 3].map(|()| server.connect());
    let [writer, reader, transaction] = &mut clients;
    let mut effects = WriteEffects::default();
    let keyspace = &server.state.store.keyspace;
    let mut guard = ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Read, &mut effects);
    guard.hold_long();
    assert_eq!(reader.run(script), ":0");
    assert_eq!(writer.run("BF.ADD f b"), "");
    assert_eq!(reader.run(script), "");
    assert_eq!(transaction.run("MULTI; BF.EXISTS f b; EXEC"), "+OK +QUEUED");
    assert_eq!(server.run("BF.EXISTS f a"), ":1");
    drop(guard);
    assert_eq!(clients.map(|mut client| client.await_replies()), [":1", ":1", "*1 :1"]);
}

#[test]
fn a_batch_on_a_long_chain_counts_as_long_work() {
    let server = TestServer::new(&[]);
    server.run("BF.RESERVE even 0.01 10 EXPANSION 1; BF.RESERVE doubling 0.01 10");
    let probes = |key: &str| {
        let keyspace = &server.state.store.keyspace;
        let mut effects = WriteEffects::default();
        let guard = ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Read, &mut effects);
        let value = guard.get(0, key.as_bytes()).unwrap().value.read();
        value.bloom().unwrap().max_probes(1_000)
    };
    assert_eq!((probes("even"), probes("doubling")), (101_000, 1_000));
    add(&server, "even", 0..200);
    add(&server, "doubling", 0..200);
    assert_eq!((probes("even"), probes("doubling")), (120_000, 5_000));
}
