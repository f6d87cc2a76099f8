//! A disk that is full, or that fails.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::*;
use crate::persist::disk::Disk;

const DISK_FULL: &str =
    "-MISCONF writes are refused because the log cannot be written: no storage space";

#[test]
fn a_full_disk_refuses_writes_but_serves_checks_until_space_is_freed() {
    // The disk fills at each byte of the first record.
    for free_bytes in 0..48 {
        let server = TestServer::new(ALWAYS);
        server.run("BF.ADD f a");
        server.disk.set_free_bytes(Some(free_bytes));
        assert_eq!(
            server.run("BF.ADD f b; BF.EXISTS f a; MULTI; BF.ADD f c; EXEC; BF.ADD f b"),
            format!("{DISK_FULL} :1 +OK +QUEUED {DISK_FULL} {DISK_FULL}")
        );
        let before = server.contents();
        server.wait(10_000);
        assert_eq!(server.run("PING"), DISK_FULL);
        assert_eq!(
            server.run("BF.EXISTS f a; BF.ADD f b; BF.ADD f d; BF.EXISTS f d; DEL f; MULTI; BF.ADD f e; EXEC"),
            format!(":1 {DISK_FULL} {DISK_FULL} :0 {DISK_FULL} +OK +QUEUED -EXECABORT Transaction discarded because of: {}", &DISK_FULL[1..])
        );
        assert!(server.run("INFO").contains("aof_last_write_status:err"));
        assert_eq!(server.contents(), before);
        assert_eq!(restart(&server, Crash::Kill, &[]).run("BF.EXISTS f a"), ":1");

        server.disk.set_free_bytes(None);
        server.wait(100);
        assert_eq!(server.run("BF.ADD f b; BF.ADD f d; PING"), ":0 :1 +PONG");
        assert_eq!(restart(&server, Crash::PowerLoss, &[]).contents(), server.contents());
    }
}

#[test]
fn a_failed_sync_is_resolved_by_a_snapshot_and_never_retried() {
    let server = TestServer::new(ALWAYS);
    server.run("BF.ADD f a");
    let failing = Arc::new(AtomicBool::new(true));
    let first_segment_syncs = Arc::new(AtomicUsize::new(0));
    server.disk.observe({
        let failing = failing.clone();
        let first_segment_syncs = first_segment_syncs.clone();
        move |operation, name| {
            first_segment_syncs.fetch_add(
                usize::from(operation == Operation::Sync && name.starts_with("mayhold-00000001")),
                Relaxed,
            );
            operation == Operation::Sync && failing.load(Relaxed)
        }
    });
    let refusal = "-MISCONF writes are refused because the log could not be synced: injected fault";
    for _ in 0..3 {
        assert_eq!(server.run("BF.ADD f b; BF.EXISTS f a"), format!("{refusal} :1"));
        server.wait(1_000);
    }
    assert_eq!(server.run("SHUTDOWN"), "-ERR Errors trying to SHUTDOWN. Check logs.");
    failing.store(false, Relaxed);
    server.wait(1_000);
    assert_eq!(server.run("BF.ADD f b; BF.ADD f c"), ":0 :1");
    assert_eq!(restart(&server, Crash::PowerLoss, &[]).contents(), server.contents());
    assert_eq!(first_segment_syncs.load(Relaxed), 1);
}

/// Fails each disk operation in turn, alone or together with the next three.
#[test]
fn no_single_fault_loses_an_acknowledged_add() {
    let script = ["ADD", "SAVE", "ADD", "WAIT", "ADD", "SAVE", "ADD", "WAIT", "WAIT", "ADD"];
    for (policy, burst) in [("always", 1), ("always", 4), ("everysec", 1), ("everysec", 4)] {
        for first_fault in 0.. {
            let server = TestServer::new(&[
                "--appendfsync",
                policy,
                "--bf-initial-size",
                "1",
                "--bf-error-rate",
                "1e-9",
            ]);
            let operations = Arc::new(AtomicUsize::new(0));
            let counter = operations.clone();
            server.disk.observe(move |_, _| {
                (first_fault..first_fault + burst).contains(&counter.fetch_add(1, Relaxed))
            });
            let mut acknowledged = Vec::new();
            for (item, step) in script.into_iter().enumerate() {
                match step {
                    "ADD" if server.run(&format!("BF.ADD f {item}")) == ":1" => {
                        acknowledged.push(item)
                    }
                    "SAVE" => drop(server.run("SAVE")),
                    "WAIT" => server.wait(1_000),
                    _ => {}
                }
                for crash in CRASHES {
                    let restarted = restart(&server, crash, &[]);
                    for item in
                        acknowledged.iter().filter(|_| policy == "always" || crash == Crash::Kill)
                    {
                        assert_eq!(
                            restarted.run(&format!("BF.EXISTS f {item}")),
                            ":1",
                            "{policy}, fault {first_fault}, {crash:?}"
                        );
                    }
                }
            }
            if operations.load(Relaxed) <= first_fault {
                assert!(first_fault > 25);
                break;
            }
            server.disk.observe(|_, _| false);
            server.wait(1_000);
            assert_eq!(server.run("BF.ADD f last"), ":1", "{policy}, fault {first_fault}");
            server.wait(1_000);
            assert_eq!(
                restart(&server, Crash::PowerLoss, &[]).contents(),
                server.contents(),
                "{policy}, fault {first_fault}"
            );
        }
    }
}

#[test]
fn after_a_failed_snapshot_writes_continue_in_the_log() {
    let server = TestServer::new(&[]);
    server
        .disk
        .observe(|operation, name| operation == Operation::Write && name.starts_with(SNAPSHOT));
    for item in 0..5 {
        assert_eq!(
            server.run(&format!("SAVE; BF.ADD f {item}")),
            "-ERR the snapshot failed: injected fault :1"
        );
    }
    assert!(server.run("INFO").contains("rdb_last_bgsave_status:err"));
    assert_eq!(
        Vec::from_iter(server.disk.files_after(Crash::Kill).into_keys()),
        ["mayhold-00000001.wal", "mayhold-00000002.wal"]
    );
    assert_eq!(restart(&server, Crash::Kill, &[]).contents(), server.contents());
}

#[test]
fn without_a_log_failed_snapshots_stop_writes_unless_told_not_to() {
    let server = TestServer::new(NO_LOG);
    server.disk.set_free_bytes(Some(0));
    let refusal =
        "-MISCONF writes are refused because a snapshot cannot be written: no storage space";
    assert_eq!(
        server.run("BF.ADD f a; SAVE; BF.ADD f b"),
        format!(":1 -ERR the snapshot failed: no storage space {refusal}")
    );
    assert_eq!(server.run("CONFIG SET stop-writes-on-bgsave-error no; BF.ADD f b"), "+OK :1");
    assert!(
        server
            .run("CONFIG SET appendonly yes")
            .ends_with("the first snapshot failed: no storage space")
    );
    assert_eq!(server.run("BF.ADD f c"), refusal);
    server.disk.set_free_bytes(None);
    server.wait(1_000);
    assert_eq!(server.run("BF.ADD f c"), ":1");
    assert_eq!(restart(&server, Crash::Kill, &[]).contents(), server.contents());
}

#[test]
fn a_restart_does_not_resume_a_log_whose_sync_failed() {
    let killed = TestServer::new(ALWAYS);
    killed.run("BF.ADD f a");
    killed.disk.observe(|operation, _| operation == Operation::Sync);
    assert!(killed.run("BF.ADD f b").starts_with("-MISCONF"));
    killed.disk.observe(|_, _| false);
    let server = TestServer::open(killed.disk, ALWAYS).unwrap();
    assert_eq!(server.run("BF.ADD f b; BF.ADD f c"), ":0 :1");
    assert_eq!(restart(&server, Crash::PowerLoss, &[]).contents(), server.contents());
    assert_eq!(server.disk.files_after(Crash::Kill).len(), 2);
}

#[test]
fn a_segment_that_cannot_be_written_is_replaced() {
    let server = TestServer::new(&[]);
    server.disk.observe(|operation, name| {
        operation == Operation::Write && name.starts_with("mayhold-00000001")
    });
    assert_eq!(
        server.run("BF.ADD f a"),
        "-MISCONF writes are refused because the log cannot be written: injected fault"
    );
    server.wait(0);
    assert_eq!(server.run("BF.ADD f a; BF.ADD f b"), ":0 :1");
    assert_eq!(restart(&server, Crash::Kill, &[]).contents(), server.contents());
}

#[test]
fn damaged_changes_are_not_copied_into_a_snapshot() {
    let server = TestServer::new(&[]);
    server.run("BF.RESERVE f 0.01 500000");
    server.run(&add_numbers("f", 0..2_000));
    let writer = server.clone();
    let is_done = AtomicBool::new(false);
    server.disk.observe(move |operation, name| {
        if (operation, name) == (Operation::Write, "mayhold.snapshot.tmp")
            && !is_done.swap(true, Relaxed)
        {
            writer.run("BF.ADD f meanwhile");
            writer
                .disk
                .open("mayhold-00000002.wal", true)
                .unwrap()
                .write_all_at(b"??", 60)
                .unwrap();
        }
        false
    });
    assert_eq!(
        server.run("SAVE"),
        "-ERR the snapshot failed: the log cannot be read back: a frame fails its checksum"
    );
    assert_eq!(server.run("SAVE"), "+OK");
    assert_eq!(restart(&server, Crash::Kill, &[]).contents(), server.contents());
}
