//! Backups that a test holds halfway, while it changes the server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::supervise;
use super::tests::{TIMEOUT, add_batch, large_primary, wait_until};
use crate::persist::copy_snapshot;
use crate::persist::simulated::SimulatedDisk;
use crate::testing::TestServer;
use crate::value::{FollowStage, RedisPosition};

/// A backup whose client has stopped reading. Its server must be too large for a socket's buffers.
struct HeldBackup {
    start: Vec<u8>,
    rest: BufReader<TcpStream>,
}

impl HeldBackup {
    fn of(server: &TestServer) -> Self {
        let mut rest = BufReader::new(TcpStream::connect(("127.0.0.1", server.listen())).unwrap());
        rest.get_ref().set_read_timeout(Some(TIMEOUT)).unwrap();
        rest.get_mut().write_all(b"MAYHOLD.BACKUP\r\n").unwrap();
        let mut reply = String::new();
        rest.read_line(&mut reply).unwrap();
        assert_eq!(reply, "+OK\r\n");
        // This is more than heartbeats, so the keys have been collected.
        let mut start = vec![0; 64 << 10];
        rest.read_exact(&mut start).unwrap();
        Self { start, rest }
    }

    /// Reads the rest, and starts a server from it if it is whole.
    fn restore(self) -> Option<TestServer> {
        let mut file = Vec::new();
        copy_snapshot(&mut self.start.chain(self.rest), &mut file).ok()?;
        let disk = SimulatedDisk::with_files([("mayhold.snapshot".into(), file)]);
        Some(TestServer::open(disk, &[]).unwrap())
    }
}

fn replica_of(primary: &TestServer) -> TestServer {
    let replica = TestServer::new(&["--replicaof", "127.0.0.1", &primary.listen().to_string()]);
    supervise(replica.state.clone()).unwrap();
    wait_until(|| !replica.state.role.is_loading());
    replica
}

#[test]
fn a_backup_has_the_changes_of_its_own_time_and_leaves_no_backlog() {
    let server = large_primary();
    server.run("BF.ADD gone a; BF.ADD moved a; CF.ADD c a; CF.ADD c b");
    let [first, second] = [(); 2].map(|()| HeldBackup::of(&server));
    let log = &server.state.store.log;
    server.run("DEL gone; RENAME moved there; CF.DEL c a; SELECT 3; BF.ADD new a; EXPIRE new 9");
    for (backup, batches) in [(first, 100..300), (second, 300..400)] {
        // These are more than `repl-buffer-limit`.
        for batch in batches {
            add_batch(&server, batch);
            wait_until(|| log.backlog().lagging_offset().is_none());
        }
        assert!(backup.restore().unwrap().contents() == server.contents());
    }
    wait_until(|| !log.is_feeding() && log.backlog().memory() == 0);
}

#[test]
fn a_backup_is_no_replica_and_does_not_disturb_one() {
    let primary = large_primary();
    let backup = HeldBackup::of(&primary);

    assert_eq!(primary.run("CF.ADD c a; CLIENT KILL TYPE replica"), ":1 :0");
    // In a transaction, `WAIT` counts at once.
    assert!(primary.run("MULTI; WAIT 1 0; EXEC").ends_with("*1 :0"));
    let info =
        primary.run("CONFIG SET min-replicas-to-write 1; BF.ADD f x; INFO replication stats");
    for expected in ["-NOREPLICAS", "connected_slaves:0", "sync_full:0"] {
        assert!(info.contains(expected), "{info}");
    }
    let replica = replica_of(&primary);
    assert!(backup.restore().is_some());
    wait_until(|| primary.run("INFO clients").contains("blocked_clients:0"));
    primary.run("CONFIG SET min-replicas-to-write 0; CLIENT KILL TYPE replica; BF.ADD later a");
    wait_until(|| replica.run("BF.EXISTS later a") == ":1");
    assert!(primary.run("INFO stats").contains("sync_full:1 sync_partial_ok:1"));
}

#[test]
fn a_replicas_backup_has_what_arrives_meanwhile() {
    let primary = large_primary();
    let replica = replica_of(&primary);
    let backup = HeldBackup::of(&replica);
    (100..110).for_each(|batch| add_batch(&primary, batch));
    primary.run("CF.ADD c a; SWAPDB 0 1");
    wait_until(|| replica.state.role.offset() == primary.state.role.offset());
    assert!(backup.restore().unwrap().contents() == primary.contents());
    wait_until(|| !replica.state.store.log.is_feeding());
}

#[test]
fn a_backup_fails_if_a_full_sync_replaces_the_keys_meanwhile() {
    let primary = large_primary();
    let replica = replica_of(&primary);
    let backup = HeldBackup::of(&replica);
    replica.state.with_all_shards_locked(|_| {
        replica.state.role.forget_position();
        replica.state.role.break_link(false)
    });
    wait_until(|| !replica.state.role.is_loading());
    assert!(backup.restore().is_none());
    assert!(HeldBackup::of(&replica).restore().unwrap().contents() == primary.contents());
}

#[test]
fn a_backup_remembers_the_followed_redis_and_the_own_writes() {
    let server = large_primary();
    let stage = FollowStage::Following;
    let position = RedisPosition { replication_id: [b'a'; 40], offset: 1, db: 0, stage };
    server.state.with_all_shards_locked(|guard| guard.set_redis_position(position));
    server.run("BF.ADD own a");
    let restored = HeldBackup::of(&server).restore().unwrap();
    assert!(restored.state.store.keyspace.redis_origin().has_own_writes());
}

#[test]
fn backups_are_limited_and_outlast_the_idle_timeout_but_not_a_kill() {
    let server = large_primary();
    let mut backups = Vec::from_iter((0..4).map(|_| HeldBackup::of(&server)));
    assert!(server.run("MAYHOLD.BACKUP").contains("too many backups"));
    server.run("CONFIG SET timeout 1");
    server.wait(2_000);
    assert!(backups.pop().unwrap().restore().is_some());
    server.run("CLIENT KILL TYPE normal");
    wait_until(|| !server.state.store.log.is_feeding());
    assert!(backups.into_iter().all(|backup| backup.restore().is_none()));
}

#[test]
fn a_backup_that_takes_nothing_is_dropped() {
    let server = large_primary();
    server.run("CONFIG SET repl-timeout 2");
    let backup = HeldBackup::of(&server);
    wait_until(|| !server.state.store.log.is_feeding());
    assert!(backup.restore().is_none());
}
