//! A disk that is smaller than the log would grow.

use parking_lot::Mutex;

use super::*;
use crate::persist::disk::Disk;
use crate::persist::{FinalSave, LogFailure};

const CAPACITY: usize = 2 << 20;
const NEARLY_FULL: &str = "-MISCONF writes are refused because the disk is nearly full; free some space, or delete filters";

fn on_small_disk(files: Files) -> TestServer {
    let disk = SimulatedDisk::with_files(files);
    disk.set_capacity(CAPACITY);
    TestServer::open(disk, &[]).unwrap()
}

/// Adds batches of 1,000 items to `key` until one is refused, and returns how many were not.
fn add_batches(server: &TestServer, key: &str, batches: std::ops::Range<u32>) -> usize {
    let is_accepted = |batch: &u32| {
        server.wait(1_000);
        server.run(&add_numbers(key, batch * 1_000..(batch + 1) * 1_000)).starts_with('*')
    };
    batches.take_while(is_accepted).count()
}

#[test]
fn the_log_is_rewritten_while_there_is_still_room() {
    let server = on_small_disk(Files::new());
    server.run("BF.RESERVE f 0.01 400000");
    // The filter takes a quarter of the disk, and its adds would fill it three times.
    assert_eq!(add_batches(&server, "f", 0..400), 400);
    let status = server.state.store.status();
    assert!(!status.last_failed && (5..40).contains(&status.saves), "{}", status.saves);
    assert_eq!(restart(&server, Crash::Kill, &[]).contents(), server.contents());
}

#[test]
fn writes_that_outrun_the_rewrite_wait_for_it() {
    let server = on_small_disk(Files::new());
    server.run("BF.RESERVE f 0.01 400000");
    server.wait(0);
    let mut client = server.connect();
    let mut replies =
        (0..400).map(|batch| client.run(&add_numbers("f", batch * 1_000..(batch + 1) * 1_000)));
    assert_eq!(replies.find(|reply| !reply.starts_with('*')).unwrap(), "");
    assert_eq!(server.run("BF.EXISTS f 1; PING"), ":1 +PONG");
    server.wait(0);
    assert!(client.await_replies().starts_with("*1000 "));
}

#[test]
fn a_disk_that_filters_have_filled_still_takes_deletes_even_after_a_restart() {
    let server = on_small_disk(Files::new());
    server.run("BF.ADD small a; BF.RESERVE f 0.000001 500000");
    assert!(add_batches(&server, "f", 0..500) < 500);
    for server in [on_small_disk(server.disk.files_after(Crash::Kill)), server] {
        server.wait(10_000);
        assert_eq!(
            server.run("BF.ADD small b; EXPIRE f 9; PING; BF.EXISTS f 1"),
            format!("{NEARLY_FULL} {NEARLY_FULL} {NEARLY_FULL} :1")
        );
        assert!(server.run("MULTI; DEL f; BF.ADD small b; EXEC").contains("-EXECABORT"));
        assert_eq!(server.run("DEL f"), ":1");
        server.wait(10_000);
        assert_eq!(server.run("BF.ADD small b; PING; SAVE"), ":1 +PONG +OK");
        assert!(server.disk.space().unwrap().free as usize > CAPACITY / 10 * 9);
        assert_eq!(restart(&server, Crash::Kill, &[]).contents(), server.contents());
    }
}

#[test]
fn a_snapshot_replaces_a_change_that_is_too_large_for_the_log() {
    let server = on_small_disk(Files::new());
    server.run("BF.RESERVE f 0.01 200000");
    let load = r#"EVAL "redis.call('BF.CLEAR','f') for n=1,200000 do redis.call('BF.ADD','f',n) end return 7" 0"#;
    for saves in 1..=3 {
        assert_eq!(server.run(load), ":7");
        assert_eq!(server.state.store.status().saves, saves);
        assert_eq!(restart(&server, Crash::PowerLoss, &[]).contents(), server.contents());
    }
    assert_eq!(server.run("BF.ADD g a; BF.EXISTS f 200000"), ":1 :1");
    assert_eq!(restart(&server, Crash::Kill, &[]).contents(), server.contents());
}

#[test]
fn writes_wait_for_the_snapshot_of_a_large_change_and_fail_only_with_it() {
    for (capacity, reply) in [(CAPACITY, ":1"), (0, "-MISCONF")] {
        let server = on_small_disk(Files::new());
        server.run("BF.ADD f a");
        server.state.store.log.fail(LogFailure::AwaitsSnapshot);
        let mut writer = server.connect();
        assert_eq!(writer.run("BF.ADD f b"), "");
        assert_eq!(server.run("PING; BF.EXISTS f a"), "+PONG :1");
        server.disk.set_capacity(capacity);
        server.wait(0);
        assert!(writer.await_replies().starts_with(reply));
    }
}

#[test]
fn a_disk_that_others_have_filled_is_not_rewritten_again_and_again() {
    let server = on_small_disk([("other".into(), vec![0; CAPACITY - 50_000])].into());
    (0..5).for_each(|_| server.wait(10_000));
    assert_eq!(server.run("BF.ADD f a"), NEARLY_FULL);
    assert_eq!(server.state.store.status().saves, 0);
    assert_eq!(server.run("CONFIG SET appendonly no; BF.ADD f a"), "+OK :1");
}

#[test]
fn a_large_change_never_takes_the_room_of_the_next_snapshot() {
    let server = TestServer::new(&[]);
    server.disk.set_capacity(4_300_000);
    server.run("BF.RESERVE f 0.000001 250000");
    server.wait(0);
    // These adds take 3.8 MB in the log, which would fit, and 1 MB in a snapshot.
    let load = r#"EVAL "for n=1,240000 do redis.call('BF.ADD','f',n) end return 7" 0"#;
    assert_eq!(server.run(load), ":7");
    assert_eq!(server.run("SAVE; PING"), "+OK +PONG");
    assert_eq!(restart(&server, Crash::Kill, &[]).contents(), server.contents());
}

#[test]
fn a_change_that_fits_neither_in_the_log_nor_in_a_snapshot_is_refused() {
    let source = TestServer::new(&[]);
    source.run("BF.RESERVE f 0.01 2000000");
    source.run(&add_numbers("f", 0..5_000));
    let scan = |iterator: i64| -> (i64, Vec<u8>) {
        source.call(redis::cmd("BF.SCANDUMP").arg("f").arg(iterator)).unwrap()
    };
    let (header, chunk) = (scan(0), scan(scan(0).0));

    let server = on_small_disk(Files::new());
    let load = |part| server.call::<()>(redis::cmd("BF.LOADCHUNK").arg("f").arg(part));
    load(header).unwrap();
    let script = r#"EVAL "redis.call('BF.RESERVE','g',0.01,2000000) for n=1,200000 do redis.call('BF.ADD','g',n) end" 0"#;
    let batch = server.call::<()>(redis::cmd("BF.MADD").arg("h").arg(Vec::from_iter(0..200_000)));
    for error in [load(chunk).unwrap_err(), batch.unwrap_err(), server.run(script)] {
        assert!(error.contains("MISCONF writes are refused because this change needs"), "{error}");
    }
    server.wait(0);
    assert_eq!(server.run("EXISTS g h; DEL f"), ":0 :1");
    assert_eq!(server.run("PING; BF.ADD g a"), "+PONG :1");
    assert_eq!(restart(&server, Crash::Kill, &[]).contents(), server.contents());
}

#[test]
fn no_write_is_acknowledged_after_the_snapshot_of_a_large_change_is_cancelled() {
    let server = on_small_disk(Files::new());
    let store = &server.state.store;
    server.run("BF.ADD f a");
    store.log.fail(LogFailure::AwaitsSnapshot);
    store.prepare_close(FinalSave::Never).unwrap();
    store.save_for_large_change().unwrap_err();
    assert_eq!(server.run("BF.ADD f b; DEL f").matches("-MISCONF").count(), 2);
    assert_eq!(restart(&server, Crash::PowerLoss, &[]).run("BF.EXISTS f a"), ":1");
}

#[test]
fn a_save_succeeds_although_a_large_change_comes_meanwhile() {
    let server = on_small_disk(Files::new());
    server.run("BF.ADD f a");
    let log = Mutex::new(Some(server.state.store.log.clone()));
    server.disk.observe(move |_, name| {
        if let Some(log) = log.lock().take_if(|_| name.starts_with(SNAPSHOT)) {
            log.fail(LogFailure::AwaitsSnapshot);
        }
        false
    });
    assert_eq!(server.run("SAVE; BF.ADD f b"), "+OK :1");
    assert_eq!(restart(&server, Crash::Kill, &[]).contents(), server.contents());
}

#[test]
fn a_transaction_that_the_disk_cannot_take_is_refused_whole() {
    let server = on_small_disk(Files::new());
    let mut client = server.connect();
    client.run("MULTI; BF.RESERVE g 0.01 2000000");
    for first in [0, 100_000] {
        let items = Vec::from_iter(first..first + 100_000);
        client.send(&redis::cmd("BF.MADD").arg("g").arg(items).get_packed_command());
    }
    assert!(client.run("EXEC").starts_with("-EXECABORT Transaction discarded because of: MISCONF"));
    assert_eq!(server.run("EXISTS g; PING"), ":0 +PONG");
}
