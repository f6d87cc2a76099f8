//! Moves of slots between two servers, whose duties the tests set in place of an agent.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use redis::cmd;

use super::tests::{TIMEOUT, wait_until};
use super::{ReplicaHub, import_slots};
use crate::config::Primary;
use crate::persist::simulated::{Crash, SimulatedDisk};
use crate::persist::{UnitBuffer, UnitKind};
use crate::slot::{SlotSet, key_slot};
use crate::testing::{Contents, TestServer};
use crate::topology::{Duty, ExportStage, Move, Part};

const FLAGS: [&str; 6] = [
    "--cluster-etcd",
    "http://127.0.0.1:1",
    "--cluster-shard",
    "a",
    "--cluster-node-timeout",
    "60000",
];

/// A move of the keys with the hash tag `{go}`.
struct Pair {
    source: TestServer,
    target: TestServer,
    wanted: Move,
}

fn primary(flags: &[&str]) -> TestServer {
    let server = TestServer::new(&[&FLAGS, flags].concat());
    server.state.with_all_shards_locked(|guard| {
        server.state.set_primary(None, guard);
        server.state.store.log.start_feeding();
    });
    server
}

fn set_duty(server: &TestServer, duty: Duty) {
    let duty = Duty {
        part: Part::Primary,
        term: "term".into(),
        deadline: Duration::from_secs(1 << 32),
        ..duty
    };
    server.state.cluster.as_ref().unwrap().set_duty(duty);
}

impl Pair {
    fn new(target_flags: &[&str]) -> Self {
        let slots = SlotSet::from_iter([key_slot(b"go")]);
        let wanted = Move { id: 7, slots, from: "a".into(), to: "b".into() };
        let (source, target) = (primary(&[]), primary(target_flags));
        let export = Some(wanted.clone());
        set_duty(&source, Duty { served: SlotSet::all(), export, ..Duty::default() });
        set_duty(&target, Duty { import: Some(wanted.clone()), ..Duty::default() });
        Self { source, target, wanted }
    }

    fn begin(&self, term: &'static str) -> thread::JoinHandle<io::Result<()>> {
        let source = Primary { host: "127.0.0.1".into(), port: self.source.listen() };
        let (state, wanted) = (self.target.state.clone(), self.wanted.clone());
        thread::spawn(move || import_slots(&state, &ReplicaHub::default(), &wanted, &source, term))
    }

    /// Asks for the slots in the target's place.
    fn begin_by_hand(&self) -> BufReader<TcpStream> {
        let mut link = TcpStream::connect(("127.0.0.1", self.source.listen())).unwrap();
        link.set_read_timeout(Some(TIMEOUT)).unwrap();
        link.write_all(b"MAYHOLD.EXPORT term 7\r\n").unwrap();
        let (mut link, mut reply) = (BufReader::new(link), String::new());
        link.read_line(&mut reply).unwrap();
        assert_eq!(reply, "+OK\r\n");
        link
    }

    fn wait_for_stage(&self, stage: Option<ExportStage>) {
        let inbox = &self.source.state.cluster.as_ref().unwrap().inbox;
        wait_until(|| inbox.export() == stage.map(|stage| (self.wanted.id, stage)));
    }

    fn wait_until_caught_up(&self) {
        self.wait_for_stage(Some(ExportStage::CaughtUp));
    }

    fn end(&self) {
        let served = SlotSet::all().without(&self.wanted.slots);
        let export = Some(self.wanted.clone());
        set_duty(&self.source, Duty { served, export, may_end_export: true, ..Duty::default() });
    }

    fn moving_contents(&self) -> Contents {
        let mut contents = self.source.contents();
        contents.retain(|(_, key), _| self.wanted.slots.contains(key_slot(key.as_bytes())));
        contents
    }
}

#[test]
fn every_kind_of_value_arrives_as_it_was_at_the_end() {
    let pair = Pair::new(&[]);
    pair.source.run(
        "BF.RESERVE {go}large 0.01 4000000; BF.RESERVE {go}window 0.01 10 WINDOW 1000; \
         CF.RESERVE {go}cuckoo 8; BF.ADD {go}large first",
    );
    let (is_done, rounds) = (AtomicBool::new(false), std::sync::atomic::AtomicU64::new(0));
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut client = pair.source.connect();
            while !is_done.load(Relaxed) {
                let item = rounds.fetch_add(1, Relaxed);
                client.run(&format!(
                    "BF.ADD {{go}}large {item}; BF.ADD {{go}}grown {item}; BF.ADD stays {item}; \
                     BF.ADD {{go}}window {item}; CF.MDEL {{go}}cuckoo {item}; \
                     CF.INSERT {{go}}cuckoo ITEMS x{item} {}; INCR {{go}}count; \
                     SETBIT {{go}}bits {} 1; SET {{go}}new {item} EX 100; \
                     RENAME {{go}}new {{go}}{}; DEL {{go}}{}",
                    item + 1,
                    item * 997 % 1_000_000,
                    item % 7,
                    item % 5,
                ));
            }
        });
        wait_until(|| rounds.load(Relaxed) > 200);
        let import = pair.begin("term");
        pair.wait_until_caught_up();
        // A large copy is made under a hidden name, and renamed at the end.
        assert_eq!(pair.source.run("COPY {go}large {go}copy"), ":1");
        pair.end();
        let outcome = import.join().unwrap();
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });
    assert!(pair.moving_contents().len() >= 7);
    assert_eq!(pair.target.contents(), pair.moving_contents());
    assert_eq!(pair.target.restarted(&FLAGS).contents(), pair.moving_contents());
}

#[test]
fn the_target_expires_nothing_that_the_source_may_yet_keep() {
    let pair = Pair::new(&[]);
    pair.source.run("BF.ADD {go}f a; PEXPIRE {go}f 10");
    let import = pair.begin("term");
    wait_until(|| pair.target.contents().len() == 1);
    pair.target.wait(11);
    assert_eq!(pair.source.run("PERSIST {go}f; BF.ADD {go}f b"), ":1 :1");
    pair.end();
    import.join().unwrap().unwrap();
    assert_eq!(pair.target.contents(), pair.moving_contents());
}

#[test]
fn slots_that_do_not_fit_fail_their_move() {
    let pair = Pair::new(&["--maxmemory", "1mb"]);
    assert_eq!(pair.source.run("BF.RESERVE {go}f 0.01 2000000"), "+OK");
    let error = pair.begin("term").join().unwrap().unwrap_err();
    assert_eq!(error.to_string(), "the slots do not fit within the target's maxmemory");
}

#[test]
fn the_values_are_on_the_targets_disk_before_the_source_may_end() {
    // The target syncs every 16 MiB as it goes, and must also sync what follows that.
    for mebibytes in [1, 17] {
        let pair = Pair::new(&["--appendfsync", "no"]);
        for key in 0..mebibytes * 4 {
            let value = vec![b'x'; 256 << 10];
            pair.source.call::<()>(cmd("SET").arg(format!("{{go}}{key}")).arg(value)).unwrap();
        }
        let import = pair.begin("term");
        pair.wait_until_caught_up();
        let disk = SimulatedDisk::with_files(pair.target.disk.files_after(Crash::PowerLoss));
        let kept = TestServer::open(disk, &FLAGS).unwrap().contents();
        assert!(kept == pair.moving_contents(), "{} keys of {mebibytes} MiB", kept.len());
        pair.end();
        import.join().unwrap().unwrap();
    }
}

#[test]
fn a_target_that_would_refuse_writes_takes_no_slots() {
    let pair = Pair::new(&["--min-replicas-to-ack", "1"]);
    let error = pair.begin("term").join().unwrap().unwrap_err();
    assert_eq!(error.to_string(), "the target has too few replicas to take writes");
}

fn read_until(link: &mut BufReader<TcpStream>, kind: UnitKind) {
    while UnitBuffer::default().read_unit(link).unwrap().kind != kind {}
}

#[test]
fn an_export_ends_if_its_target_confirms_nothing() {
    let pair = Pair::new(&[]);
    let mut link = pair.begin_by_hand();
    read_until(&mut link, UnitKind::ValuesEnd);
    let inbox = &pair.source.state.cluster.as_ref().unwrap().inbox;
    assert_eq!(inbox.export(), Some((7, ExportStage::Copying)));
    wait_until(|| {
        pair.source.wait(10_000);
        inbox.export().is_none()
    });
}

#[test]
fn the_source_keeps_the_link_open_for_a_late_ack() {
    let pair = Pair::new(&[]);
    let mut link = pair.begin_by_hand();
    read_until(&mut link, UnitKind::ValuesEnd);
    pair.end();
    read_until(&mut link, UnitKind::End);
    pair.wait_for_stage(None);
    link.get_ref().set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    assert_eq!(link.fill_buf().unwrap_err().kind(), io::ErrorKind::WouldBlock);
    let has_link = || pair.source.run("CLIENT LIST").contains("cmd=mayhold.export");
    assert!(has_link());
    drop(link);
    wait_until(|| !has_link());
}

#[test]
fn a_cancelled_export_never_looks_complete() {
    let pair = Pair::new(&[]);
    assert!(pair.source.run("MAYHOLD.EXPORT other 7").starts_with("-TRYAGAIN"));
    assert!(pair.source.run("MAYHOLD.EXPORT term 8").starts_with("-TRYAGAIN"));
    let import = pair.begin("term");
    pair.wait_until_caught_up();
    set_duty(&pair.source, Duty { served: SlotSet::all(), ..Duty::default() });
    assert!(import.join().unwrap().is_err());
}

#[test]
fn a_primary_feeds_only_replicas_of_its_term() {
    let sync =
        |server: &TestServer, term| server.run(&format!("MAYHOLD.SYNC 6 run '' 0 '' 1 {term}"));
    let refused = "-TRYAGAIN This node is not the primary of that shard";
    assert_eq!(sync(&TestServer::new(&[]), "term"), refused);
    assert_eq!(sync(&TestServer::new(&FLAGS), "''"), refused);
    assert_eq!(sync(&Pair::new(&[]).source, "other"), refused);
}

#[test]
fn a_backup_is_refused_while_its_keys_would_not_be_the_shards() {
    assert!(TestServer::new(&FLAGS).run("MAYHOLD.BACKUP").starts_with("-CLUSTERDOWN"));
    let pair = Pair::new(&[]);
    assert!(pair.target.run("MAYHOLD.BACKUP").starts_with("-TRYAGAIN Slots are moving"));
}

#[test]
fn a_nodes_role_does_not_become_an_option() {
    let server = TestServer::new(&FLAGS);
    let primary = Primary { host: "127.0.0.1".into(), port: 1 };
    server.state.with_all_shards_locked(|guard| server.state.set_primary(Some(primary), guard));
    assert_eq!(server.run("CONFIG GET replicaof"), "*2 $9 replicaof $0");
}
