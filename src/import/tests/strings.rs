//! The strings that `mayhold import` keeps. `tests/clients` checks them against a real Redis.

use std::cell::Cell;

use redis::cmd;

use super::*;
use crate::import::{FilterDefaults, LoadedString, RedisFiles, Report, load_files_with_strings};
use crate::persist::unlogged_keyspace;

const LATER: u64 = 4_000_000_000_000;

struct Loaded {
    report: Report,
    strings: Vec<LoadedString>,
    passes: usize,
}

/// Chooses the keys that start with `s`.
fn load(aof: &[u8], memory_limit: u64) -> Result<Loaded, String> {
    let directory = directory_with(&[("appendonly.aof", aof)]);
    let config = crate::config::default_config();
    let files = RedisFiles::open(&directory.path().join("appendonly.aof"), &config).unwrap();
    let keyspace = unlogged_keyspace();
    keyspace.budget().set_limit(memory_limit);
    let passes = Cell::new(0);
    let watch = |file| {
        passes.set(passes.get() + 1);
        file
    };
    let (defaults, is_chosen) = (FilterDefaults::of(&config), |key: &[u8]| key.starts_with(b"s"));
    let (report, strings) = load_files_with_strings(&files, &keyspace, defaults, &is_chosen, watch)
        .map_err(|error| error.to_string())?;
    Ok(Loaded { report, strings, passes: passes.get() })
}

/// Gives each string as `DB:KEY=BYTES`, with `@DEADLINE` if it has one, or the cause of its loss.
fn describe(aof: &[u8]) -> String {
    let describe = |LoadedString { db, key, value, deadline }: &LoadedString| {
        let mut text = format!("{db}:{}=", key.escape_ascii());
        match value {
            Ok(string) => string
                .visit_bytes(0..string.len(), |bytes| text += &bytes.escape_ascii().to_string()),
            Err(loss) => text += &loss.to_string(),
        }
        text + &deadline.map_or(String::new(), |deadline| format!("@{}", deadline.get() - LATER))
    };
    Vec::from_iter(load(aof, u64::MAX).unwrap().strings.iter().map(describe)).join(" ")
}

fn replayed(commands: &str) -> String {
    describe(&encode_commands(commands))
}

#[test]
fn each_command_leaves_what_it_leaves_in_redis() {
    for (commands, expected) in [
        ("SET s a; SET other b; SETNX s2 c; GETSET s d", "0:s=d 0:s2=c"),
        ("SET s a PXAT 4000000000001 GET; SET s b XX KEEPTTL", "0:s=b@1"),
        (
            "SET s a EXAT 4000000001; SET s2 a PXAT 4000000000001; SET s2 b IFNE keepttl",
            "0:s=a@1000 0:s2=b",
        ),
        ("SET s a PXAT 5; SETEX s2 -1 a; PSETEX s3 -1 a; SET s4 a EX -1", ""),
        ("SET s a PXAT 5; APPEND s b; PERSIST s", "0:s=ab"),
        ("MSET s a other s2 s b; MSETNX other2 a s3 c", "0:s=b 0:s3=c"),
        ("MSETEX 2 s a s2 b PXAT 4000000000002; MSETEX 1 s c XX KEEPTTL", "0:s=c@2 0:s2=b@2"),
        ("SETBIT s 1 1; SETBIT s 7 1; SETBIT s 8 0; SETRANGE s 3 z", r"0:s=A\x00\x00z"),
        (
            "BITFIELD s SET u8 #1 64 GET u8 99 OVERFLOW SAT INCRBY i8 8 99 SET u1 16 0",
            r"0:s=\x00\x7f\x00",
        ),
        ("INCR s; INCRBY s 11; DECR s; DECRBY s 20; APPEND s 0; INCR s", "0:s=-89"),
        ("SET s a PXAT 4000000000001; COPY s s DB 2; APPEND s b", "0:s=ab@1 2:s=a@1"),
        (
            "SET s a; RENAME s s2; MOVE s2 1; SET s3 b; RENAME s3 other; SWAPDB 1 4; SWAPDB 4 4",
            "4:s2=a",
        ),
        ("SET s a; SELECT 1; SET s b; FLUSHDB", "0:s=a"),
        ("SET s a; FLUSHALL; MSET s2 a s3 b; UNLINK s2; SUNIONSTORE s3 x", ""),
        ("MSET s a s2 b; HSET s3 f v; RENAME s3 s; HSET x f v; COPY x s2 REPLACE", ""),
        ("SET s a; BF.ADD f a; RENAME f s; BF.ADD s2 a; SET s2 b", "0:s2=b"),
        ("RPUSH s a; PEXPIREAT s 5; LPOP s; SETBIT s 1 1", "0:s=@"),
        ("BITOP OR s x y; SET s a; PFADD s2 a; DEL s2; SET s3 b; XGROUP s3", "0:s=a 0:s3=b"),
        ("SET s a; MULTI; SET s b", "0:s=a"),
    ] {
        assert_eq!(replayed(commands), expected, "{commands}");
    }
}

#[test]
fn what_cannot_be_repeated_is_lost_with_its_cause_under_any_later_name() {
    for (commands, cause) in [
        ("BITOP OR s x y; SETBIT s 1 1", "BITOP"),
        ("BITOP NOT x y; RENAME x s2; COPY s2 s; DEL s2", "BITOP"),
        ("PFADD s a; SET s b KEEPTTL", "PFADD"),
        ("SET s a; PFCOUNT s", "PFCOUNT"),
        ("SET s a; PFDEBUG TODENSE s", "PFDEBUG"),
        ("SET s 1 PXAT 5; CL.THROTTLE s 1 2 3", "CL.THROTTLE"),
        ("SETBIT s 4294967296 1", "SETBIT"),
        ("SETRANGE s 536870912 a", "SETRANGE"),
        (
            "HSET s f v; PEXPIREAT s 4000000000001; SET s a KEEPTTL",
            "the expiry of a key of another",
        ),
        ("SET a 1; RENAME a b; RENAME b c; RENAME c d; RENAME d s", "was not chosen"),
    ] {
        let text = replayed(commands);
        assert!(text.starts_with("0:s=it ") && text.contains(cause), "{commands}: {text}");
        assert_eq!(text.matches("run BGREWRITEAOF").count(), 1, "{text}");
    }
}

#[test]
fn the_files_are_read_again_only_for_a_source_that_was_not_chosen() {
    let redis = stand_in_for_redis();
    redis.run("SET saved a; SET old b; SET unused c; BF.ADD f a");
    for (commands, expected, passes) in [
        ("RENAME saved s; CF.ADD c a", "0:s=a", 1),
        ("RENAME old s; DEL s saved; CF.ADD c a", "", 1),
        ("APPEND old c; RENAME old saved; SET old d; CF.ADD c a", "0:saved=bc", 2),
        ("COPY old x; APPEND x c; RENAME x y; RENAME y saved; CF.ADD c a", "0:saved=bc", 4),
    ] {
        let aof = [rdb_of(&redis), encode_commands(commands)].concat();
        assert_eq!(describe(&aof), expected, "{commands}");
        let Loaded { report, passes: actual, .. } = load(&aof, u64::MAX).unwrap();
        assert_eq!(
            (actual, report.filters, report.other_keys["string"]),
            (passes, 2, 2),
            "{commands}"
        );
    }
}

#[test]
fn a_restored_string_is_taken_unless_its_payload_is_damaged() {
    let redis = stand_in_for_redis();
    redis.run("SET s abc");
    let restore = |payload: &[u8]| {
        describe(
            &cmd("RESTORE").arg("s").arg(LATER + 3).arg(payload).arg("ABSTTL").get_packed_command(),
        )
    };
    let mut payload = dump(&redis, "s");
    assert_eq!(restore(&payload), "0:s=abc@3");
    payload[2] ^= 1;
    assert!(restore(&payload).contains("RESTORE that cannot be repeated"));
    assert_eq!(restore(b"\x02a set"), "");
}

#[test]
fn only_the_written_pages_of_chosen_strings_take_memory() {
    let large = vec![b'x'; 2 << 20];
    let redis = stand_in_for_redis();
    let files = |key: &str| {
        redis.run("FLUSHALL");
        redis.call::<()>(cmd("SET").arg(key).arg(&large)).unwrap();
        [
            rdb_of(&redis),
            cmd("MSET").arg("s2").arg("a").arg(key).arg(&large).get_packed_command(),
            cmd("APPEND").arg(key).arg(&large).get_packed_command(),
            cmd("RESTORE").arg(key).arg(0).arg(dump(&redis, key)).get_packed_command(),
            Vec::from_iter(
                (0..512)
                    .flat_map(|page| encode_commands(&format!("SETBIT {key} {} 1", page << 15))),
            ),
        ]
    };
    for file in files("other") {
        load(&file, 1 << 20).unwrap();
    }
    for file in files("s") {
        assert!(load(&file, 1 << 20).err().unwrap().contains("that maxmemory allows"));
    }
    let rewrites = encode_commands(&["SETBIT s 4294967295 1; DEL s"; 1_000].join(";"));
    load(&rewrites, 1 << 20).unwrap();
}
