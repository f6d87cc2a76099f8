//! Links between servers whose clocks the tests control. `tests/server` has tests of the binary.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use redis::cmd;

use super::supervise;
use crate::keyspace::{LockMode, ShardGuard, WriteEffects};
use crate::persist::simulated::Operation;
use crate::persist::{FinalSave, UnitBuffer, UnitKind, encode_values};
use crate::testing::TestServer;
use crate::value::Record;

const NO_REPLICAS: &str = "-NOREPLICAS Not enough good replicas to write.";
/// Only a test that fails ever waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "the condition never came true");
        thread::yield_now();
    }
}

/// A replica that sends an ack only when the test says so.
struct ScriptedReplica {
    link: BufReader<TcpStream>,
    unit: UnitBuffer,
}

impl ScriptedReplica {
    /// Connects, and reads the full sync.
    fn of(primary: &TestServer) -> Self {
        let mut replica = Self::begin(primary);
        while replica.read_unit() != UnitKind::End {}
        replica
    }

    /// Connects, and reads only the first unit of the full sync that is not a heartbeat.
    fn begin(primary: &TestServer) -> Self {
        Self::begin_in_format(primary, 1)
    }

    fn begin_in_format(primary: &TestServer, format: u32) -> Self {
        let mut link = BufReader::new(TcpStream::connect(("127.0.0.1", primary.listen())).unwrap());
        link.get_ref().set_read_timeout(Some(TIMEOUT)).unwrap();
        link.get_mut()
            .write_all(format!("MAYHOLD.SYNC {format} scripted '' 0 '' 1\r\n").as_bytes())
            .unwrap();
        let mut reply = String::new();
        link.read_line(&mut reply).unwrap();
        assert!(reply.starts_with("+FULL"), "{reply}");
        let mut replica = Self { link, unit: UnitBuffer::default() };
        while replica.read_unit() == UnitKind::Changes {}
        replica
    }

    fn read_unit(&mut self) -> UnitKind {
        self.unit.clear();
        self.unit.read_unit(&mut self.link).unwrap().kind
    }

    fn ack(&mut self, offset: u64) {
        self.link.get_mut().write_all(&offset.to_le_bytes()).unwrap();
    }
}

#[test]
fn min_replicas_counts_only_replicas_with_a_recent_ack() {
    let primary =
        TestServer::new(&["--min-replicas-to-write", "1", "--min-replicas-max-lag", "10"]);
    let mut replica = ScriptedReplica::of(&primary);
    assert_eq!(primary.run("BF.ADD f a"), NO_REPLICAS);
    replica.ack(0);
    wait_until(|| primary.run("BF.ADD f a") == ":1");
    // As in Redis, the lag is counted in whole seconds.
    primary.wait(10_999);
    assert_eq!(primary.run("BF.ADD f b"), ":1");
    primary.wait(1);
    assert_eq!(primary.run("BF.ADD f c; BF.EXISTS f a"), format!("{NO_REPLICAS} :1"));
    replica.ack(0);
    wait_until(|| primary.run("BF.ADD f c") == ":1");
    primary.wait(11_000);
    assert_eq!(
        primary.run("BF.ADD f d; CONFIG SET min-replicas-to-write 0; BF.ADD f d"),
        format!("{NO_REPLICAS} +OK :1")
    );
}

#[test]
fn a_full_sync_without_files_is_saved_once_there_are_save_points() {
    let at_a_save_point = |server: &TestServer| server.wait(60_000);
    let at_shutdown = |server: &TestServer| server.state.store.close(FinalSave::IfNeeded).unwrap();
    for save in [at_a_save_point, at_shutdown] {
        let primary = TestServer::new(&[]);
        assert_eq!(primary.run("BF.ADD f a"), ":1");
        let replica = TestServer::new(&["--appendonly", "no", "--save", ""]);
        supervise(replica.state.clone()).unwrap();
        assert_eq!(replica.run(&format!("REPLICAOF 127.0.0.1 {}", primary.listen())), "+OK");
        wait_until(|| replica.run("BF.EXISTS f a") == ":1");
        assert_eq!(replica.run("REPLICAOF NO ONE; CONFIG SET save '60 1'"), "+OK +OK");
        assert!(replica.run("INFO persistence").contains("rdb_changes_since_last_save:1"));
        save(&replica);
        assert_eq!(replica.restarted(&[]).run("BF.EXISTS f a"), ":1");
    }
}

#[test]
fn an_idle_replica_keeps_sending_acks() {
    let primary =
        TestServer::new(&["--min-replicas-to-write", "1", "--min-replicas-max-lag", "10"]);
    let replica = TestServer::new(&["--replicaof", "127.0.0.1", &primary.listen().to_string()]);
    supervise(replica.state.clone()).unwrap();
    for _ in 0..4 {
        wait_until(|| primary.run("INFO replication").contains("min_slaves_good_slaves:1"));
        // Every ack so far is now too old to count.
        primary.wait(11_000);
    }
    assert!(primary.run("INFO stats").contains("sync_partial_ok:0"));
}

#[test]
fn a_stream_of_duplicates_does_not_silence_the_link() {
    let primary = TestServer::new(&[]);
    let mut client = primary.connect();
    assert_eq!(client.run("BF.ADD f a"), ":1");
    let mut replica = ScriptedReplica::of(&primary);
    let heartbeats = thread::spawn(move || {
        for _ in 0..5 {
            assert_eq!(replica.read_unit(), UnitKind::Changes);
            assert!(replica.unit.payload().is_empty());
        }
    });
    wait_until(|| {
        assert_eq!(client.run("BF.ADD f a"), ":0");
        heartbeats.is_finished()
    });
    heartbeats.join().unwrap();
}

#[test]
fn expiry_and_windows_follow_the_primary() {
    let primary = TestServer::new(&[]);
    let port = primary.listen().to_string();
    let replica =
        TestServer::new(&["--replicaof", "127.0.0.1", &port, "--bf-layout", "redisbloom"]);
    supervise(replica.state.clone()).unwrap();
    wait_until(|| replica.run("DBSIZE") == ":0");
    assert_eq!(
        primary.run("BF.RESERVE w 0.01 100 WINDOW 60; BF.ADD w a; BF.ADD e a; EXPIRE e 60"),
        "+OK :1 :1 :1"
    );
    wait_until(|| replica.contents() == primary.contents());
    assert_eq!(replica.run("BF.EXISTS w a; EXISTS e"), ":1 :1");

    // The replica hides what its own clock says has expired, but removes nothing.
    replica.wait(75_000);
    assert_eq!(replica.run("BF.EXISTS w a; EXISTS e; DBSIZE"), ":0 :0 :2");
    assert_eq!(replica.contents(), primary.contents());

    primary.wait(75_000);
    wait_until(|| replica.contents() == primary.contents());
    assert_eq!(replica.run("DBSIZE"), ":1");
    let used = |server: &TestServer| server.state.store.keyspace.budget().used();
    assert_eq!(used(&replica), used(&primary));
}

/// A primary whose snapshot is too large for a socket's buffers.
pub fn large_primary() -> TestServer {
    let primary = TestServer::new(&[
        "--appendonly",
        "no",
        "--repl-backlog-size",
        "16kb",
        "--repl-buffer-limit",
        "1mb",
    ]);
    primary.run("BF.RESERVE f 0.01 40000000");
    (0..100).for_each(|batch| add_batch(&primary, batch));
    primary
}

/// Logs 16 KB.
pub fn add_batch(primary: &TestServer, batch: u32) {
    let items = Vec::from_iter(batch * 1_000..(batch + 1) * 1_000);
    primary.call::<Vec<bool>>(redis::cmd("BF.MADD").arg("f").arg(items)).unwrap();
}

#[test]
fn a_full_sync_survives_more_changes_than_the_buffer_holds() {
    let primary = large_primary();
    let replica = TestServer::new(&["--replicaof", "127.0.0.1", &primary.listen().to_string()]);
    // The replica waits for this at its first write, and then for the other before it loads.
    let [receiving, loading] = [(); 2].map(|()| Arc::new(Mutex::new(())));
    let gates = [receiving.lock().unwrap(), loading.lock().unwrap()];
    let (receiving, loading) = (receiving.clone(), loading.clone());
    replica.disk.observe(move |operation, _| {
        match operation {
            Operation::Write => drop(receiving.lock()),
            Operation::Rename => drop(loading.lock()),
            _ => {}
        }
        false
    });
    supervise(replica.state.clone()).unwrap();
    let log = &primary.state.store.log;
    wait_until(|| log.is_feeding());
    for (gate, batches) in gates.into_iter().zip([100..400, 400..1_400]) {
        for batch in batches {
            add_batch(&primary, batch);
            wait_until(|| log.backlog().lagging_offset().is_none());
        }
        drop(gate);
    }
    wait_until(|| replica.state.role.offset() == primary.state.role.offset());
    wait_until(|| replica.contents() == primary.contents());
    assert!(primary.run("INFO stats").contains("sync_full:1 sync_partial_ok:0"));
}

#[test]
fn without_a_disk_for_its_changes_a_full_sync_has_only_the_buffer() {
    let primary = large_primary();
    primary.disk.set_free_bytes(Some(300_000));
    let _frozen = ScriptedReplica::begin(&primary);
    (100..200).for_each(|batch| add_batch(&primary, batch));
    wait_until(|| primary.state.role.state().replicas.is_empty());
    assert!(primary.state.store.log.backlog().memory() < 1 << 20);
}

#[test]
fn a_frozen_replica_does_not_keep_deleted_filters_in_memory() {
    for removal in ["DEL f", "FLUSHALL", "PEXPIRE f 1"] {
        let primary = large_primary();
        let _frozen = [(); 2].map(|()| ScriptedReplica::begin(&primary));
        primary.run(removal);
        wait_until(|| {
            primary.wait(1_000);
            primary.state.store.keyspace.budget().used() == 0
        });
        wait_until(|| primary.state.role.state().replicas.is_empty());
    }
}

#[test]
fn move_and_swapdb_reach_a_replica_but_are_refused_beside_an_older_one() {
    let primary = TestServer::new(&[]);
    let replica = TestServer::new(&["--replicaof", "127.0.0.1", &primary.listen().to_string()]);
    supervise(replica.state.clone()).unwrap();
    wait_until(|| replica.run("DBSIZE") == ":0");
    assert_eq!(
        primary.run("BF.ADD f a; BF.ADD g a; MOVE f 1; SWAPDB 0 2; BF.ADD h a"),
        ":1 :1 :1 +OK :1"
    );
    wait_until(|| replica.contents() == primary.contents());
    wait_until(|| replica.restarted(&[]).contents() == primary.contents());

    let _of_format_1 = ScriptedReplica::of(&primary);
    for command in ["MOVE h 1", "SWAPDB 0 1"] {
        assert!(primary.run(command).ends_with("upgrade it first"));
    }
}

#[test]
fn a_replica_follows_cuckoo_filters_as_they_grow_and_shrink() {
    let primary = TestServer::new(&[]);
    primary.run("CF.RESERVE native 10; CONFIG SET bf-layout redisbloom; CF.RESERVE classic 512");
    let run_on_both = |command: &str, items: std::ops::Range<u32>| {
        let items = String::from_iter(items.map(|item| format!(" {}", item % 1_000)));
        for key in ["native", "classic"] {
            assert!(!primary.run(&(command.replace("KEY", key) + &items)).contains(":0"));
        }
    };
    run_on_both("CF.INSERT KEY ITEMS", 0..2_000);
    let replica = TestServer::new(&["--replicaof", "127.0.0.1", &primary.listen().to_string()]);
    supervise(replica.state.clone()).unwrap();
    wait_until(|| replica.contents() == primary.contents());
    run_on_both("CF.INSERT KEY ITEMS", 2_000..9_000);
    run_on_both("CF.MDEL KEY", 100..9_000);
    wait_until(|| replica.contents() == primary.contents());
    let used = |server: &TestServer| server.state.store.keyspace.budget().used();
    assert_eq!(used(&replica), used(&primary));
    assert!(replica.run("CF.COMPACT native").starts_with("-READONLY"));
}

#[test]
fn a_cuckoo_filter_and_an_older_replica_exclude_each_other() {
    let primary = TestServer::new(&[]);
    primary.run("CF.ADD f a");
    let refusal = primary.run("MAYHOLD.SYNC 3 scripted '' 0 '' 1");
    assert!(refusal.ends_with("need format 4; upgrade the replica first"), "{refusal}");
    let payload: Vec<u8> = primary.call(cmd("DUMP").arg("f")).unwrap();
    let header: (i64, Vec<u8>) = primary.call(cmd("CF.SCANDUMP").arg("f").arg(0)).unwrap();
    let (_, keys) = primary.state.store.collect_keys(|| ());
    assert!(encode_values(keys.into_iter(), 3, |_, _| Ok(())).is_err());
    primary.run("DEL f");
    let _of_format_3 = ScriptedReplica::begin_in_format(&primary, 3);
    for command in [
        cmd("CF.ADD").arg("f").arg("a"),
        cmd("CF.RESERVE").arg("f").arg(9),
        cmd("RESTORE").arg("f").arg(0).arg(payload),
        cmd("CF.LOADCHUNK").arg("f").arg(header),
    ] {
        assert!(primary.call::<()>(command).unwrap_err().ends_with("upgrade it first"));
    }
}

#[test]
fn a_replica_has_the_strings_of_its_full_sync_and_of_the_stream() {
    let primary = TestServer::new(&[]);
    primary.run("SETBIT bits 4294967295 1; SETBIT bits 5 1; SET count 10; SET lock a EX 99");
    let replica = TestServer::new(&["--replicaof", "127.0.0.1", &primary.listen().to_string()]);
    supervise(replica.state.clone()).unwrap();
    wait_until(|| replica.contents() == primary.contents());
    primary.run("SETBIT bits 5 0; BITFIELD bits SET u16 32760 999; DECR count; MSET a 1 lock b");
    wait_until(|| replica.contents() == primary.contents());
    assert_eq!(replica.run("BITCOUNT bits; GET count; TTL lock"), ":9 $1 9 :-1");
    assert!(replica.run("SETBIT bits 1 1").starts_with("-READONLY"));
}

#[test]
fn a_string_and_an_older_replica_exclude_each_other() {
    let primary = TestServer::new(&[]);
    primary.run("SET k v");
    let refusal = primary.run("MAYHOLD.SYNC 5 scripted '' 0 '' 1");
    assert!(refusal.ends_with("need format 6; upgrade the replica first"), "{refusal}");
    primary.run("DEL k");
    let _of_format_5 = ScriptedReplica::begin_in_format(&primary, 5);
    for command in ["SET k v", "MSET k v", "INCR k", "SETBIT k 1 1", "BITFIELD k SET u8 0 1"] {
        assert!(primary.run(command).ends_with("upgrade it first"), "{command}");
    }
}

#[test]
fn only_a_replica_of_format_3_gets_sparse_bits() {
    let has_sparse_bits = |mut records: &[u8]| {
        let mut next = || Record::decode(&mut records).ok();
        std::iter::from_fn(&mut next).any(|record| format!("{record:?}").contains("SparseBits"))
    };
    for format in 1..=3 {
        let primary = TestServer::new(&[]);
        primary.run("BF.ADD f a");
        let mut replica = ScriptedReplica::begin_in_format(&primary, format);
        assert_eq!(has_sparse_bits(replica.unit.payload()), format == 3);
        assert_eq!(primary.run("COPY f g"), ":1");
        while replica.read_unit() != UnitKind::Changes || replica.unit.payload().is_empty() {}
        assert!(!has_sparse_bits(replica.unit.payload()));
    }
}

#[test]
fn a_replica_applies_changes_while_another_shard_is_locked() {
    let primary = TestServer::new(&[]);
    let replica = TestServer::new(&["--replicaof", &format!("127.0.0.1 {}", primary.listen())]);
    supervise(replica.state.clone()).unwrap();
    primary.run("BF.ADD first a");
    wait_until(|| replica.run("BF.EXISTS first a") == ":1");
    let keyspace = &replica.state.store.keyspace;
    let locked = keyspace.shard_of(b"first");
    let mut keys = (0..).map(|number| format!("k{number}"));
    let mut other_key = || keys.find(|key| keyspace.shard_of(key.as_bytes()) != locked).unwrap();
    let (old, new) = (other_key(), other_key());
    let mut effects = WriteEffects::default();
    let _guard = ShardGuard::lock(keyspace, locked, LockMode::Read, &mut effects);
    primary.run(&format!("BF.MADD {old} a b; RENAME {old} {new}"));
    wait_until(|| replica.run(&format!("BF.MEXISTS {new} a b")) == "*2 :1 :1");
}

const UNCONFIRMED: &str =
    "-UNCONFIRMED The write has not reached the replicas, and may or may not be kept";

/// Runs `commands` on another thread, and returns once they wait for replicas.
fn begin_write(primary: &TestServer, commands: &'static str) -> thread::JoinHandle<String> {
    let before = primary.state.role.offset();
    let server = primary.clone();
    let writer = thread::spawn(move || server.run(commands));
    wait_until(|| primary.state.role.offset() > before);
    writer
}

#[test]
fn a_reply_waits_for_min_replicas_to_ack() {
    let primary = TestServer::new(&["--min-replicas-to-ack", "1", "--appendonly", "no"]);
    assert_eq!(primary.run("BF.ADD f a; BF.EXISTS f a"), format!("{NO_REPLICAS} :0"));
    let mut replica = ScriptedReplica::of(&primary);
    replica.ack(0);
    wait_until(|| !primary.state.role.lacks_replicas());
    let writer = begin_write(&primary, "BF.ADD f a");
    replica.ack(primary.state.role.offset());
    assert_eq!(writer.join().unwrap(), ":1");

    let time_out = |writer: thread::JoinHandle<String>| {
        wait_until(|| {
            primary.clock.advance(1);
            writer.is_finished()
        });
        writer.join().unwrap()
    };
    let writer = begin_write(&primary, "BF.ADD f b; BF.EXISTS f a");
    assert_eq!(time_out(writer), format!("{UNCONFIRMED} :1"));
    // An add that changes nothing vouches for the earlier one, so it waits too.
    let server = primary.clone();
    assert_eq!(time_out(thread::spawn(move || server.run("BF.ADD f b"))), UNCONFIRMED);
    assert!(primary.run("INFO errorstats").contains("errorstat_UNCONFIRMED:count=2"));
}

#[test]
fn a_demotion_fails_the_writes_that_wait() {
    let primary = TestServer::new(&["--min-replicas-to-ack", "1"]);
    let mut replica = ScriptedReplica::of(&primary);
    replica.ack(0);
    wait_until(|| !primary.state.role.lacks_replicas());
    let writer = begin_write(&primary, "MULTI; BF.ADD f a; BF.ADD f b; EXEC");
    assert_eq!(primary.run("REPLICAOF 127.0.0.1 1"), "+OK");
    assert_eq!(writer.join().unwrap(), format!("+OK +QUEUED +QUEUED {UNCONFIRMED}"));
}

#[test]
fn a_late_ack_does_not_keep_a_paused_primary_in_touch() {
    let primary = TestServer::new(&["--min-replicas-to-read", "1"]);
    let is_refused = || primary.run("BF.EXISTS f a").starts_with("-NOREPLICAS This primary is out");
    assert!(is_refused());
    assert_eq!(primary.run("PING"), "+PONG");
    let mut replica = ScriptedReplica::of(&primary);
    let mut ack_new_probe = |pause| {
        primary.state.role.probe();
        let offset = primary.state.role.offset();
        primary.clock.advance(pause);
        replica.ack(offset);
        wait_until(|| primary.state.role.state().replicas[0].offset == Some(offset));
    };
    ack_new_probe(999);
    assert_eq!(primary.run("BF.EXISTS f a"), ":0");
    primary.clock.advance(1);
    assert!(is_refused());
    ack_new_probe(1_000);
    assert!(is_refused());
    ack_new_probe(0);
    assert_eq!(primary.run("BF.ADD f a"), ":1");
}

#[test]
fn a_replica_acks_probes_without_logging_them() {
    let primary = TestServer::new(&["--min-replicas-to-read", "1"]);
    let replica = TestServer::new(&["--replicaof", "127.0.0.1", &primary.listen().to_string()]);
    supervise(replica.state.clone()).unwrap();
    let is_served = || primary.run("BF.EXISTS f a") == ":0";
    wait_until(is_served);
    let log_bytes = replica.state.store.status().log_bytes;
    primary.clock.advance(5_000);
    wait_until(is_served);
    assert_eq!(replica.state.store.status().log_bytes, log_bytes);
}
