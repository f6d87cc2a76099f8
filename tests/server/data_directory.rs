//! Real files: locking, shutdown, `mayhold verify`, and what earlier releases wrote.

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal;
use redis::cmd;
use tempfile::TempDir;

use crate::support::{Server, free_port, run};

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");

fn path_str(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Tries to start a server that must fail, and returns its message.
fn startup_error(directory: &Path) -> String {
    loop {
        let (succeeded, output) =
            run(&["--dir", path_str(directory), "--port", &free_port().to_string()]);
        assert!(!succeeded && output.lines().count() == 1, "{output}");
        if !output.contains("cannot listen") {
            return output;
        }
    }
}

#[test]
fn a_second_server_on_the_same_directory_is_refused() {
    let directory = TempDir::new().unwrap();
    let _first = Server::start_in(directory.path(), &[]);
    assert!(startup_error(directory.path()).contains("another mayhold is using this directory"));
    assert!(
        run(&["verify", path_str(directory.path())])
            .1
            .contains("another mayhold is using this directory")
    );
}

/// Over NFS, the lock on this file is all that one host sees of a server on another.
#[test]
fn the_lock_file_alone_keeps_a_second_server_out() {
    let directory = TempDir::new().unwrap();
    let server = Server::start_in(directory.path(), &[]);
    let lock_file = fs::File::open(directory.path().join("mayhold.lock")).unwrap();
    assert!(lock_file.try_lock().is_err());
    drop(server);
    lock_file.lock().unwrap();
    let in_use = "another mayhold is using this directory";
    assert!(startup_error(directory.path()).contains(in_use));
    assert!(run(&["verify", "--repair", path_str(directory.path())]).1.contains(in_use));
}

#[test]
fn a_server_stays_with_its_directory_when_that_is_moved() {
    let parent = TempDir::new().unwrap();
    let path = parent.path().join("data");
    let moved = parent.path().join("moved");
    let first = Server::start_in(&path, &[]);
    fs::rename(&path, &moved).unwrap();
    let second = Server::start_in(&path, &[]);
    assert_eq!(second.connect().ask("BF.ADD second a"), ":1");
    assert_eq!(
        ["BF.ADD first a", "SAVE"].map(|command| first.connect().ask(command)),
        [":1", "+OK"]
    );
    drop((first, second));
    for (directory, key) in [(moved, "first"), (path, "second")] {
        assert!(
            run(&["verify", path_str(&directory)])
                .1
                .starts_with(&format!("db=0 key=\"{key}\" items=1"))
        );
    }
}

#[test]
fn without_log_and_save_points_nothing_is_written_unless_asked() {
    let parent = TempDir::new().unwrap();
    let directory = parent.path().join("a/b");
    for (last_command, is_written) in [("SHUTDOWN", false), ("SHUTDOWN SAVE", true)] {
        let mut server = Server::start_in(&directory, &["--appendonly", "no", "--save", ""]);
        let mut client = server.connect();
        assert_eq!([client.ask("BF.ADD f a"), client.ask(last_command)], [":1", ""]);
        assert!(server.wait().success());
        assert_eq!(fs::read_dir(&parent).unwrap().count(), usize::from(is_written));
    }
    assert_eq!(Server::start_in(&directory, &[]).connect().ask("BF.EXISTS f a"), ":1");
}

#[test]
fn switching_the_log_between_runs_loses_nothing() {
    let directory = TempDir::new().unwrap();
    for (round, appendonly) in
        ["yes", "no", "no", "yes", "yes", "no", "yes"].into_iter().enumerate()
    {
        let mut server = Server::start_in(directory.path(), &["--appendonly", appendonly]);
        let mut client = server.connect();
        assert_eq!(
            [client.ask("BF.CARD f"), client.ask(&format!("BF.ADD f {round}"))],
            [format!(":{round}"), ":1".into()]
        );
        server.signal(Signal::SIGTERM);
        assert!(server.wait().success());
    }
}

#[test]
fn shutdown_nosave_skips_the_snapshot() {
    let directory = TempDir::new().unwrap();
    let mut server = Server::start_in(directory.path(), &["--appendonly", "no"]);
    server.connect().send("BF.ADD f a\r\nSAVE\r\nBF.ADD f b\r\nSHUTDOWN NOSAVE\r\n");
    assert!(server.wait().success());
    assert_eq!(Server::start_in(directory.path(), &[]).connect().ask("BF.CARD f"), ":1");
}

#[test]
fn a_torn_tail_is_a_warning_and_damage_needs_a_repair() {
    let directory = TempDir::new().unwrap();
    let path = path_str(directory.path());
    let log = directory.path().join("mayhold-00000001.wal");
    assert!(run(&["verify", path]).1.contains("it holds no mayhold data"));
    let server = Server::start_in(directory.path(), &[]);
    let mut client = server.connect();
    assert_eq!(
        ["BF.ADD \"a\\nb\" 1", "BF.ADD second 1", "BF.ADD third 1"]
            .map(|command| client.ask(command)),
        [":1"; 3]
    );
    drop(server);

    let mut bytes = fs::read(&log).unwrap();
    fs::write(&log, &bytes[..bytes.len() - 5]).unwrap();
    let server = Server::start_in(directory.path(), &[]);
    assert!(server.log().contains("torn or zero-filled"));
    assert_eq!(server.connect().ask("DBSIZE"), ":2");
    drop(server);

    bytes[200] ^= 1;
    fs::write(&log, &bytes).unwrap();
    let message = startup_error(directory.path());
    assert!(message.contains(&format!("{} is damaged at offset 145", path_str(&log))), "{message}");
    assert_eq!(run(&["verify", path]), (false, message));
    let (succeeded, report) = run(&["verify", "--repair", path]);
    assert!(
        succeeded
            && report.contains("Lost: every change from offset 145")
            && report.contains("\"third\" (db 0)"),
        "{report}"
    );
    let listing = format!(
        "db=0 key=\"a\\nb\" items=1 capacity=100 rate=0.01 sub-filters=1 bytes=256\n{path} is sound, with 1 filter.\n"
    );
    assert_eq!(run(&["verify", path]), (true, listing));
    assert!(
        fs::read_dir(path).unwrap().any(|entry| fs::read(entry.unwrap().path()).unwrap() == bytes)
    );
}

/// Verifies a copy of a fixture, and starts a server on it. tests/data/README.md says how the
/// fixtures were made. They must never change.
fn open_fixture(name: &str) -> (Server, TempDir) {
    open_fixture_with(name, &[])
}

fn open_fixture_with(name: &str, flags: &[&str]) -> (Server, TempDir) {
    let directory = TempDir::new().unwrap();
    let fixture = Path::new(DATA).join(name);
    for entry in fs::read_dir(&fixture).unwrap().map(Result::unwrap) {
        fs::write(directory.path().join(entry.file_name()), fs::read(entry.path()).unwrap())
            .unwrap();
    }
    let listing = fs::read_to_string(fixture.with_extension("listing")).unwrap();
    assert!(run(&["verify", path_str(directory.path())]).1.starts_with(&listing));
    (Server::start_in(directory.path(), flags), directory)
}

fn count_found(server: &Server, db: u8, key: &str, items: std::ops::Range<u32>) -> usize {
    let mut connection = server.redis();
    cmd("SELECT").arg(db).exec(&mut connection).unwrap();
    let answers: Vec<bool> =
        cmd("BF.MEXISTS").arg(key).arg(Vec::from_iter(items)).query(&mut connection).unwrap();
    answers.into_iter().filter(|&found| found).count()
}

#[test]
fn format_version_1_loads_completely() {
    let (server, _directory) = open_fixture("format-1");
    for (db, key, members) in
        [(0, "grown", 400), (0, "renamed", 3), (0, "large", 2), (0, "late", 60), (15, "seeded", 30)]
    {
        assert_eq!(count_found(&server, db, key, 0..members), members as usize, "{key}");
    }
    // The number of false positives shows that the bits are unchanged.
    assert_eq!(count_found(&server, 0, "grown", 1_000..101_000), 134);
    assert_eq!(server.connect().ask("EXPIRETIME renamed"), ":4102444800");
}

#[test]
fn a_directory_of_version_1_takes_the_records_of_later_versions() {
    let (server, directory) = open_fixture("format-1");
    assert_eq!(server.connect().ask("MOVE grown 1"), ":1");
    drop(server);
    assert_eq!(fs::read(directory.path().join("mayhold-00000003.wal")).unwrap()[8], 6);
    assert_eq!(count_found(&Server::start_in(directory.path(), &[]), 1, "grown", 0..400), 400);
}

#[test]
fn format_version_2_loads_completely() {
    let (server, _directory) = open_fixture("format-2");
    for (db, key, members) in [(0, "swapped", 60), (1, "logged", 50), (2, "saved", 30)] {
        assert_eq!(count_found(&server, db, key, 0..members), members as usize, "{key}");
    }
}

#[test]
fn format_version_3_loads_completely() {
    let (server, _directory) = open_fixture("format-3");
    for (key, members) in [("default", 5), ("reserved", 20), ("filled", 90)] {
        assert_eq!(count_found(&server, 0, key, 0..members), members as usize, "{key}");
    }
    // The number of false positives shows that the bits are unchanged.
    assert_eq!(count_found(&server, 0, "filled", 90..1_000), 3);
}

#[test]
fn every_layout_and_dump_of_version_1_loads_completely() {
    let (server, _directory) = open_fixture("format-1-layouts");
    let dump = |name: &str| fs::read(Path::new(DATA).join("dumps-1").join(name)).unwrap();
    let load = |key: &str, name: &str| {
        let chunk = dump(name);
        let (iterator, data) = chunk.split_first_chunk().unwrap();
        cmd("BF.LOADCHUNK")
            .arg(key)
            .arg(i64::from_le_bytes(*iterator))
            .arg(data)
            .exec(&mut server.redis())
            .unwrap();
    };
    for kind in ["native", "window", "guava"] {
        cmd("RESTORE")
            .arg(format!("restored-{kind}"))
            .arg(0)
            .arg(dump(kind))
            .exec(&mut server.redis())
            .unwrap();
    }
    ["chunk-0", "chunk-1", "chunk-2"].into_iter().for_each(|name| load("chunked", name));
    for half in ["saved-half", "logged-half"] {
        assert!(server.connect().ask(&format!("BF.EXISTS {half} 0")).starts_with("-ERR"));
        load(half, "chunk-2");
    }
    // The numbers of false positives show that the bits are unchanged.
    for (keys, false_positives) in [
        (&["saved-half", "logged-half", "restored-native", "chunked"][..], 322),
        (&["saved-window", "logged-window", "restored-window"], 36),
        (&["saved-guava", "logged-guava", "restored-guava"], 444),
        (&["saved-redisbloom", "logged-redisbloom"], 448),
    ] {
        for key in keys {
            let counts = (
                count_found(&server, 0, key, 0..250),
                count_found(&server, 0, key, 1_000..101_000),
            );
            assert_eq!(counts, (250, false_positives), "{key}");
        }
    }
}

#[test]
fn format_version_4_and_dumps_of_version_2_load_completely() {
    let (server, _directory) = open_fixture("format-4");
    let connection = &mut server.redis();
    let dump = |name: &str| fs::read(Path::new(DATA).join("dumps-2").join(name)).unwrap();
    cmd("RESTORE").arg("restored").arg(0).arg(dump("cuckoo")).exec(connection).unwrap();
    let chunks =
        [("chunked", 0), ("chunked", 1), ("chunked", 2), ("half-saved", 2), ("half-logged", 2)];
    for (key, number) in chunks {
        let chunk = dump(&format!("chunk-{number}"));
        let (iterator, data) = chunk.split_first_chunk().unwrap();
        cmd("CF.LOADCHUNK")
            .arg(key)
            .arg(i64::from_le_bytes(*iterator))
            .arg(data)
            .exec(connection)
            .unwrap();
    }
    let keys: Vec<String> = cmd("KEYS").arg("*").query(connection).unwrap();
    assert_eq!(keys.len(), 11);
    for key in &keys {
        let mut count_ones = |command: &str, items: std::ops::Range<u32>| {
            let answers: Vec<bool> =
                cmd(command).arg(key).arg(Vec::from_iter(items)).query(connection).unwrap();
            answers.into_iter().filter(|&found| found).count()
        };
        // The number of false positives shows that the slots are unchanged.
        if key.starts_with("grown") || key == "restored" {
            assert_eq!(count_ones("CF.MEXISTS", 2_000..12_000), 636, "{key}");
        }
        for _ in 0..if key == "segments" { 2 } else { 1 } {
            assert_eq!(count_ones("CF.MDEL", 0..250), 250, "{key}");
        }
    }
    assert_eq!(server.connect().ask("CF.COUNT grown-saved 0"), ":19");
}

#[test]
fn format_version_5_loads_completely() {
    let absent_redis = crate::support::free_port().to_string();
    let flags = ["--databases", "256", "--replicaof", "127.0.0.1", &absent_redis];
    let (server, _directory) = open_fixture_with("format-5", &flags);
    assert_eq!(server.info_text("master_replid"), "971e97975b2623b5fdb542985fd1b72fa208f0bb");
    assert_eq!((server.info("slave_repl_offset"), server.info("redis_own_writes")), (2_255, 1));
    let connection = &mut server.redis();
    for (db, key) in [(255, "saved"), (255, "own"), (200, "logged")] {
        cmd("SELECT").arg(db).exec(connection).unwrap();
        let answers = cmd("BF.MEXISTS").arg(key).arg(Vec::from_iter(0..250)).query(connection);
        assert_eq!(answers, Ok(vec![true; 250]));
    }
    let error = cmd("BF.EXISTS").arg("unavailable").arg(0).exec(connection).unwrap_err();
    assert!(error.to_string().contains("could not be taken from Redis"), "{error}");
}

#[test]
fn format_version_6_loads_completely() {
    let (server, _directory) = open_fixture("format-6");
    let connection = &mut server.redis();
    for origin in ["saved", "logged"] {
        let [text, count, bits] = ["text", "count", "bits"].map(|name| format!("{name}-{origin}"));
        let mut reads = redis::pipe();
        reads.get(&text).expire_time(&text).get(count).bitcount(&bits);
        reads
            .cmd("BITCOUNT")
            .arg(&bits)
            .arg(0)
            .arg(249)
            .arg("BIT")
            .getbit(&bits, u32::MAX as usize);
        let expected = ("ready".to_owned(), 4_102_444_800_u64, -9, 251, 250, 1);
        assert_eq!(reads.query(connection), Ok(expected));
    }
}

#[test]
fn a_list_that_replaces_an_unavailable_filter_takes_no_settings_from_it() {
    let (server, _directory) = open_fixture_with("format-5", &["--databases", "256"]);
    let url = format!("{}/200", server.url());
    let add = ["add", "unavailable", "/dev/null", "--replace", "--allow-empty", "--url", &url];
    crate::support::succeeds(&add);
    let stats = crate::support::succeeds(&["stats", "unavailable", "--json", "--url", &url]);
    let stats: serde_json::Value = serde_json::from_str(&stats).unwrap();
    assert_eq!((&stats["error_rate"], &stats["growth"]), (&0.01.into(), &"fits".into()));
}
