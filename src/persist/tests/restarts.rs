//! What is written to an intact disk, when it is written, and what a restart recovers.

use super::*;

#[test]
fn everything_is_recovered_whatever_the_settings_of_the_next_run() {
    let runs: [&[&str]; 5] = [
        &[],
        &[
            "--bf-expansion-factor",
            "7",
            "--bf-initial-size",
            "1",
            "--bf-hash-seed",
            "5",
            "--bf-error-rate",
            "0.2",
        ],
        NO_LOG,
        &["--appendfsync", "no", "--save", ""],
        ALWAYS,
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut server = TestServer::new(&[]);
    for _ in 0..150 {
        for _ in 0..random.usize(..30) {
            match random.u8(..30) {
                0 => assert_eq!(server.run("SAVE"), "+OK"),
                1 => assert_eq!(
                    server.run(&format!(
                        "CONFIG SET appendonly {}",
                        random.choice(["yes", "no"]).unwrap()
                    )),
                    "+OK"
                ),
                2 => server.wait(600_000),
                _ => drop(server.run(&random_write(&mut random))),
            }
        }
        if !server.state.config().appendonly {
            server.state.store.close(FinalSave::Always).unwrap();
        }
        let next = restart(&server, Crash::Kill, random.choice(runs).unwrap());
        assert_eq!(next.contents(), server.contents());
        assert_eq!(used_beside_strings(&next), used_beside_strings(&server));
        server = next;
    }
}

/// A string does not get those of its pages back that hold only zeros.
fn used_beside_strings(server: &TestServer) -> u64 {
    let keyspace = &server.state.store.keyspace;
    let mut used = keyspace.budget().used();
    keyspace
        .for_each_entry(|entry| used -= entry.value.read().string().map_or(0, |it| it.memory()));
    used
}

#[test]
fn a_duplicate_is_not_logged_and_no_item_is_on_the_disk() {
    let server = TestServer::new(&[]);
    server.run("BF.MADD f alice@example.com bob@example.com");
    let files = server.disk.files_after(Crash::Kill);
    assert_eq!(
        server.run("BF.ADD f alice@example.com; DEL none; FLUSHDB x"),
        ":0 :0 -ERR syntax error"
    );
    assert_eq!(server.disk.files_after(Crash::Kill), files);
    assert!(!files.values().any(|bytes| bytes.windows(7).any(|window| window == b"example")));
}

#[test]
fn the_log_is_rewritten_so_that_disk_use_stays_bounded() {
    let server = TestServer::new(&["--auto-aof-rewrite-min-size", "10kb"]);
    for round in 0..2_000 {
        server.run(&format!("BF.ADD f {round}; RENAME f g"));
        server.wait(0);
        assert!(
            server.disk.files_after(Crash::Kill).values().map(Vec::len).sum::<usize>() < 11_000
        );
    }
    assert_eq!(restart(&server, Crash::Kill, &[]).contents(), server.contents());
}

#[test]
fn a_snapshot_of_removed_filters_is_replaced() {
    let server = TestServer::new(&["--auto-aof-rewrite-min-size", "10kb", "--save", ""]);
    server.run("BF.RESERVE f 0.01 500000; BF.ADD kept a");
    server.run(&(add_numbers("f", 0..2_000) + "; SAVE; DEL f"));
    (0..3).for_each(|_| server.wait(0));
    assert!(server.disk.files_after(Crash::Kill)[SNAPSHOT].len() < 1_000);
    assert_eq!(server.state.store.status().saves, 2);
}

#[test]
fn save_points_need_both_their_time_and_their_changes() {
    let server = TestServer::new(&["--appendonly", "no", "--save", "10 3"]);
    let saves = || server.state.store.status().saves;
    server.run("BF.MADD f a");
    server.wait(10_000);
    assert_eq!(saves(), 0);
    server.run("BF.ADD f b");
    server.wait(0);
    assert_eq!((saves(), server.run("LASTSAVE")), (1, ":1800000010".into()));
    server.run("BF.MADD f c d e");
    server.wait(9_999);
    assert_eq!(saves(), 1);
    server.wait(1);
    assert_eq!(restart(&server, Crash::PowerLoss, &[]).contents(), server.contents());
}

#[test]
fn a_background_save_is_in_progress_from_its_request() {
    let server = TestServer::new(&[]);
    assert_eq!(
        server.run("BGSAVE; BGSAVE; BGREWRITEAOF"),
        "+Background saving started -ERR Background save already in progress +Background append only file rewriting scheduled"
    );
    assert!(server.run("INFO persistence").contains("rdb_bgsave_in_progress:1"));
    server.wait(0);
    let info = server.run("INFO persistence");
    assert!(info.contains("rdb_bgsave_in_progress:0") && info.contains("rdb_saves:1"), "{info}");
}

#[test]
fn without_log_and_save_points_nothing_is_written() {
    let earlier = TestServer::new(&[]);
    earlier.run("BF.ADD f a");
    let disk = SimulatedDisk::with_files(earlier.disk.files_after(Crash::PowerLossKeepingLengths));
    disk.observe(|operation, name| panic!("{operation:?} {name}"));
    let server = TestServer::open(disk, &["--appendonly", "no", "--save", ""]).unwrap();
    assert_eq!(server.run("BF.ADD g b"), ":1");
    server.wait(1 << 30);
    assert_eq!(server.run("SHUTDOWN"), "");
    server.state.store.close(FinalSave::IfNeeded).unwrap();
}

#[test]
fn data_beyond_maxmemory_are_loaded_completely() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD f a; SAVE; BF.INSERT g CAPACITY 1 ITEMS a b c");
    let small = restart(&server, Crash::Kill, &["--maxmemory", "100"]);
    assert_eq!(small.contents(), server.contents());
    assert_eq!(
        small.run("BF.ADD f b; BF.ADD h a"),
        ":1 -OOM command not allowed when used memory > 'maxmemory'."
    );
}

#[test]
fn a_unit_larger_than_a_frame_is_recovered_atomically() {
    let server = TestServer::new(&[]);
    let mut client = server.connect();
    client.run("BF.RESERVE f 0.001 3000000; MULTI");
    let before = server.contents();
    for start in (0..150_000).step_by(5_000) {
        client.run(&add_numbers("f", start..start + 5_000));
    }
    client.run("EXEC");
    let mut files = server.disk.files_after(Crash::Kill);
    assert_eq!(open(files.clone(), &[]).unwrap().contents(), server.contents());
    files.values_mut().for_each(|log| log.truncate(2_200_000));
    assert_eq!(open(files, &[]).unwrap().contents(), before);
}

#[test]
fn a_snapshot_holds_only_the_pages_that_were_written() {
    let server = TestServer::new(&["--enable-debug-command", "local"]);
    server.run("BF.RESERVE f 0.01 1000000000; BF.MADD f a b c; EXPIRE f 100");
    let before = server.contents();
    let used = server.state.store.keyspace.budget().used();
    assert_eq!(server.run("DEBUG RELOAD; BF.ADD f a; TTL f"), "+OK :0 :100");
    assert_eq!((server.contents(), server.state.store.keyspace.budget().used()), (before, used));
    assert!(server.disk.files_after(Crash::Kill)[SNAPSHOT].len() < 7 * 4_096);
    assert!(TestServer::new(&[]).run("DEBUG RELOAD").starts_with("-ERR DEBUG command not allowed"));
}

#[test]
fn until_the_files_are_loaded_no_command_denies_an_item_or_touches_them() {
    let stopped = TestServer::new(&[]);
    stopped.run("BF.ADD f a; SAVE; BF.ADD f b");
    let files = stopped.disk.files_after(Crash::Kill);
    let disk = SimulatedDisk::with_files(files.clone());
    let server = TestServer::starting(disk, &["--enable-debug-command", "yes"]);
    let mut client = server.connect();
    let refused = "PING; BF.EXISTS f a; BF.ADD f c; DBSIZE; SCAN 0; FLUSHALL; EVAL 'return 1' 0; SAVE; BGSAVE; \
        BGREWRITEAOF; DEBUG RELOAD; CONFIG SET appendonly no; REPLICAOF NO ONE; MAYHOLD.SYNC 9 a b 0 h 1";
    for command in refused.split(';') {
        assert!(client.run(command).starts_with("-LOADING"), "{command}");
    }
    assert!(client.run("MULTI; BGSAVE; EXEC").contains("-EXECABORT"));
    assert!(client.run("SELECT 0; INFO persistence").contains("loading:1"));
    assert_eq!(server.run("SHUTDOWN SAVE"), "");
    assert_eq!(server.disk.files_after(Crash::Kill), files);
    server.finish_starting().unwrap();
    assert_eq!(client.run("PING; BF.MEXISTS f a b"), "+PONG *2 :1 :1");
}

#[test]
fn nothing_expires_once_the_files_are_closed() {
    let server = TestServer::new(&[]);
    assert_eq!(server.run("BF.ADD f a; PEXPIRE f 10"), ":1 :1");
    server.state.store.close(crate::persist::FinalSave::IfNeeded).unwrap();
    let log_bytes = server.state.store.status().log_bytes;
    server.clock.advance(11);
    server.state.store.remove_expired();
    server.state.store.flush().unwrap();
    assert_eq!(server.state.store.status().log_bytes, log_bytes);
}
