//! A crash before each operation on the disk, with writes going on in the middle of snapshots.

use std::sync::Arc;

use parking_lot::Mutex;

use super::*;

/// The contents after each acknowledged write, and what each crash would have left.
#[derive(Default)]
struct History {
    states: Vec<Contents>,
    remains: Vec<(usize, Crash, Files)>,
}

/// Runs writes and snapshots, and returns their history.
fn record(flags: &[&str], seed: u64) -> History {
    let server = TestServer::new(flags);
    // Large enough that its copy is written in pieces, with writes between them.
    server.run("BF.RESERVE large 0.01 500000");
    server.run(&add_numbers("large", 0..2_000));
    server.run("SAVE");
    let history =
        Arc::new(Mutex::new(History { states: vec![server.contents()], remains: Vec::new() }));
    let random = Arc::new(Mutex::new(fastrand::Rng::with_seed(seed)));
    let write = {
        let (server, history) = (server.clone(), history.clone());
        move || {
            let item = random.lock().u64(..);
            // Windows turn, and forget.
            server.clock.advance(item % 400);
            let other = random_write(&mut random.lock());
            for command in [format!("MULTI; BF.ADD large {item}; BF.ADD a {item}; EXEC"), other] {
                assert!(!server.run(&command).contains("MISCONF"));
                let state = server.contents();
                history.lock().states.push(state);
            }
        }
    };
    let (disk, observed, write_meanwhile) = (server.disk.clone(), history.clone(), write.clone());
    server.disk.observe(move |_, name| {
        if name == "mayhold.snapshot.tmp" {
            write_meanwhile();
        }
        let mut history = observed.lock();
        let acknowledged = history.states.len() - 1;
        history.remains.extend(CRASHES.map(|crash| (acknowledged, crash, disk.files_after(crash))));
        false
    });
    for _ in 0..2 {
        write();
        assert_eq!(server.run("SAVE"), "+OK");
    }
    write();
    server.disk.observe(|_, _| false);
    std::mem::take(&mut history.lock())
}

/// Every crash must leave a state that the server was in, and `loses_nothing` says which must
/// leave the last acknowledged one, or the one being written.
fn check(history: History, loses_nothing: impl Fn(Crash) -> bool) {
    assert!(history.remains.len() > 100);
    for (acknowledged, crash, files) in history.remains {
        let server = open(files, &[])
            .unwrap_or_else(|error| panic!("{crash:?} after {acknowledged} writes: {error}"));
        let oldest = if loses_nothing(crash) { acknowledged } else { 0 };
        let allowed = &history.states[oldest..history.states.len().min(acknowledged + 2)];
        assert!(allowed.contains(&server.contents()), "{crash:?} after {acknowledged} writes");
        server.run("BF.ADD after crash");
        assert_eq!(restart(&server, Crash::Kill, &[]).contents(), server.contents());
    }
}

#[test]
fn under_always_no_crash_loses_an_acknowledged_write() {
    check(record(ALWAYS, 1), |_| true);
}

#[test]
fn under_the_other_policies_a_kill_loses_none_and_a_power_cut_only_the_newest() {
    check(record(&["--appendfsync", "everysec"], 2), |crash| crash == Crash::Kill);
    check(record(&["--appendfsync", "no"], 3), |crash| crash == Crash::Kill);
}

#[test]
fn without_a_log_a_snapshot_is_still_one_instant() {
    check(record(NO_LOG, 4), |_| false);
}

#[test]
fn under_everysec_the_log_reaches_the_disk_by_itself() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD f a");
    server.wait(0);
    assert_eq!(restart(&server, Crash::PowerLoss, &[]).run("BF.EXISTS f a"), ":0");
    server.wait(1_000);
    assert_eq!(restart(&server, Crash::PowerLoss, &[]).run("BF.EXISTS f a"), ":1");
    // If the job that syncs has fallen behind, the write itself waits for the disk.
    server.clock.advance(2_001);
    server.run("BF.ADD f b");
    assert_eq!(restart(&server, Crash::PowerLoss, &[]).run("BF.EXISTS f b"), ":1");
}

#[test]
fn a_duplicate_after_a_kill_does_not_rest_on_the_page_cache() {
    let killed = TestServer::new(&["--appendfsync", "no"]);
    killed.run("BF.ADD f a");
    let server = TestServer::open(killed.disk, ALWAYS).unwrap();
    assert_eq!(server.run("BF.ADD f a"), ":0");
    assert_eq!(restart(&server, Crash::PowerLoss, &[]).run("BF.EXISTS f a"), ":1");
}

#[test]
fn keys_can_come_and_go_while_many_are_being_saved() {
    for (flags, flushes) in [(&[][..], false), (NO_LOG, false), (&[], true)] {
        let server = TestServer::new(flags);
        server.run(&Vec::from_iter((0..20_000).map(|key| format!("BF.ADD {key} a"))).join(";"));
        let (writer, random) = (server.clone(), Mutex::new((fastrand::Rng::with_seed(7), 0)));
        server.disk.observe(move |operation, name| {
            if (operation, name) == (Operation::Write, "mayhold.snapshot.tmp") {
                let (random, pieces) = &mut *random.lock();
                *pieces += 1;
                // The filters alone take more pieces than this, so all of it falls within the copy.
                for _ in (0..300).filter(|_| *pieces < 8) {
                    let [key, other, third] = [(); 3].map(|()| random.u16(..22_000));
                    writer.run(&format!(
                        "BF.ADD {key} b; RENAME {key} {other}; EXPIRE {other} 99; DEL {third}"
                    ));
                }
                if flushes && [3, 5].contains(pieces) {
                    writer.run("FLUSHDB");
                }
            }
            false
        });
        assert_eq!(server.run("SAVE"), "+OK");
        let mut files = server.disk.files_after(Crash::Kill);
        files.retain(|name, _| name == SNAPSHOT);
        let restored = open(files, &[]).unwrap();
        assert!(restored.contents() == server.contents());
        assert_eq!(
            restored.shared.store.keyspace.budget().used(),
            server.shared.store.keyspace.budget().used()
        );
    }
}
