//! RDB files.

use std::path::Path;

use redis::cmd;
use serde_json::Value;

use super::*;
use crate::import::{FilterDefaults, RedisFiles, load_files};
use crate::persist::unlogged_keyspace;
use crate::testing::fuzz_import;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/rdb");

fn latin_1(text: &Value) -> Vec<u8> {
    text.as_str().unwrap().chars().map(|character| character as u8).collect()
}

fn recorded(name: &str) -> Vec<u8> {
    fs::read(Path::new(DATA).join(name)).unwrap()
}

#[test]
fn every_recorded_file_gives_the_recorded_answers_also_after_a_restart() {
    let paths = fs::read_dir(DATA).unwrap().map(|entry| entry.unwrap().path());
    let paths = Vec::from_iter(paths.filter(|path| path.extension().unwrap() == "rdb"));
    assert_eq!(paths.len(), 10);
    for path in paths {
        let expected: Value =
            serde_json::from_slice(&fs::read(path.with_extension("json")).unwrap()).unwrap();
        let filters = expected["filters"].as_array().unwrap();
        let flags = &["--databases", "256"];
        let server =
            start_with("dump.rdb", &fs::read(&path).unwrap(), flags).unwrap().restarted(flags);
        assert_eq!(server.contents().len(), filters.len(), "{path:?}");
        for filter in filters {
            let key = latin_1(&filter["key"]);
            let mut client = server.connect();
            client.run(&format!("SELECT {}", filter["db"]));
            let mut ask = |command: &mut redis::Cmd| {
                redis::parse_redis_value(client.send(&command.get_packed_command())).unwrap()
            };
            let deadline = filter["expire_at_ms"].as_i64().unwrap_or(-1);
            assert_eq!(ask(cmd("PEXPIRETIME").arg(&key)), redis::Value::Int(deadline));
            let check = if filter["type"] == "MBbloomCF" { "CF.EXISTS" } else { "BF.EXISTS" };
            let list = |name: &str| filter[name].as_array().unwrap().iter();
            let answers = list("answers").map(|answer| answer == 1 || answer == true);
            for (item, answer) in
                list("members").map(|item| (item, true)).chain(list("probes").zip(answers))
            {
                let reply = ask(cmd(check).arg(&key).arg(latin_1(item)));
                assert_eq!(reply, redis::Value::Int(answer.into()), "{path:?} {}", filter["key"]);
            }
        }
        let config = server.state.config().clone();
        let files = RedisFiles::open(&path, &config).unwrap();
        let report =
            load_files(&files, &unlogged_keyspace(), FilterDefaults::of(&config), |file| file)
                .unwrap();
        assert_eq!(expected["other_keys"], report.other_keys.values().sum::<u64>(), "{path:?}");
        assert_eq!(report.warnings.len(), usize::from(path.ends_with("redis-8.8-cluster.rdb")));
    }
}

#[test]
fn a_file_that_is_cut_short_or_damaged_stops_the_start_with_an_offset() {
    let file = recorded("redis-7.4.rdb");
    let mut random = fastrand::Rng::with_seed(1);
    for at in (0..40).map(|_| random.usize(9..file.len())).chain([file.len() - 1]) {
        let cut = start_with("dump.rdb", &file[..at], &[]);
        assert_refused(cut, &format!("dump.rdb: at offset {at} of the snapshot, it is cut short"));
        let mut damaged = file.clone();
        damaged[at] ^= 1 << (at % 8);
        assert_refused(start_with("dump.rdb", &damaged, &[]), "at offset ");
    }
    for (bytes, cause) in [
        (&b""[..], "it is empty"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"hello", "at offset 0, it is neither"),
        (b"REDIS0099\x63", "at offset 10 of the snapshot, it has a record of the unknown type 99"),
        (b"VALKEY080\x18", "unknown type 24"),
        (&[&file[..], b"abc"].concat(), "something follows the snapshot"),
    ] {
        assert_refused(start_with("dump.rdb", bytes, &[]), cause);
    }
    start_with("dump.rdb", &[&file[..], &[b'a'; 40]].concat(), &[]).unwrap();
}

#[test]
fn a_filter_beyond_a_limit_names_the_option() {
    let redis = stand_in_for_redis();
    redis.run("BF.ADD small a; BF.RESERVE large 0.01 1000000");
    let string = b"\x00\x01x\x09\x00\0\0\0\0\0\0\0\0";
    let file = rdb_with(&[(20, "f", &dump(&redis, "small")), (999, "text", string)]);
    assert_refused(
        start_with("dump.rdb", &file, &[]),
        "database 20, but the option databases is 16",
    );
    let server = start_with("dump.rdb", &file, &["--databases", "21"]).unwrap();
    assert_eq!(server.run("SELECT 20; BF.EXISTS f a"), "+OK :1");
    assert_refused(start_with("dump.rdb", &rdb_of(&redis), &["--maxmemory", "1mb"]), "maxmemory");
}

#[test]
fn a_declared_length_allocates_nothing() {
    let huge = b"\x81\x00\x10\0\0\0\0\0\0";
    for start in [
        &b"\x00\x01k"[..],
        b"\x00\x01k\xc3\x81\x00\x10\0\0\0\0\0\0",
        b"\x07",
        b"\x01\x01k",
        b"\xfa",
    ] {
        let file = [b"REDIS0012", start, huge].concat();
        assert_refused(start_with("dump.rdb", &file, &["--maxmemory", "0"]), "cut short");
    }
}

#[test]
fn a_filter_that_cannot_be_taken_whole_answers_with_an_error() {
    let redis = stand_in_for_redis();
    redis.run("CF.INSERT c CAPACITY 4 ITEMS a");
    let mut half_loaded = dump(&redis, "c");
    let end_of_slots = half_loaded.len() - 11;
    half_loaded[end_of_slots - 4..end_of_slots].fill(0);
    let valkey = b"\x07\x81\x6e\x5a\x28\x99\xf9\x6d\xac\x01\x02\x01\x00\x0b\0\0\0\0\0\0\0\0\0";
    let file =
        rdb_with(&[(0, "half", &half_loaded), (0, "v", valkey), (0, "c", &dump(&redis, "c"))]);
    let server = start_with("dump.rdb", &file, &[]).unwrap().restarted(&[]);
    for command in ["CF.EXISTS half a", "BF.EXISTS v a", "BF.ADD v a", "BF.LOADCHUNK v 9 12345678"]
    {
        assert_eq!(server.run(command), UNAVAILABLE);
    }
    assert_eq!(server.run("CF.EXISTS c a; DEL v; BF.ADD v a"), ":1 :1 :1");
}

#[test]
fn the_fuzz_targets_hold_for_changed_seeds() {
    let mut random = fastrand::Rng::with_seed(2);
    let targets = [fuzz_import::redis_snapshot as fn(&[u8]), fuzz_import::redis_commands];
    for (target, seed) in targets.into_iter().zip(fuzz_import::redis_seeds()) {
        target(&seed);
        for _ in 0..60 {
            let mut input = seed.clone();
            input[random.usize(..seed.len())] = random.u8(..);
            target(&input);
        }
    }
}
