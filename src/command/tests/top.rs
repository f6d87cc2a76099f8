//! `MAYHOLD.TOP`

use std::collections::HashSet;

use super::*;
use crate::keyspace::{DatabaseWriter, LockMode, ShardGuard, ShardSet, Walk, WriteEffects};
use crate::value::{FilterType, ValueMetadata};

type Row = HashMap<String, Option<String>>;

fn top(server: &TestServer, options: &str) -> Vec<Row> {
    server.call(cmd("MAYHOLD.TOP").arg(Vec::from_iter(options.split_whitespace()))).unwrap()
}

fn column(rows: &[Row], name: &str) -> String {
    Vec::from_iter(rows.iter().map(|row| row[name].as_deref().unwrap_or("null"))).join(" ")
}

/// Filters of every shape, with different loads.
fn mixed_server() -> TestServer {
    let server = TestServer::new(&[]);
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..120 {
        let layout = if number % 4 == 0 { "redisbloom" } else { "native" };
        let capacity = random.u64(8..200);
        let (kind, options) = match number % 5 {
            0 => ("BF", format!("0.01 {capacity}")),
            1 => ("BF", format!("0.001 {capacity} NONSCALING")),
            2 if layout == "native" => ("BF", format!("0.05 {capacity} WINDOW 60")),
            3 => ("CF", format!("{capacity} EXPANSION 0")),
            _ => ("CF", format!("{capacity}")),
        };
        let key = format!("{kind}:{number}");
        let reserve = format!("CONFIG SET bf-layout {layout}; {kind}.RESERVE {key} {options}");
        assert_eq!(server.run(&reserve), "+OK +OK");
        for (command, most) in [("ADD", 200), ("EXISTS", 20)] {
            let each =
                (0..random.u64(..most)).map(|item| format!("{kind}.{command} {key} {item};"));
            server.run(&String::from_iter(each));
        }
    }
    server
}

#[test]
fn the_leaders_are_those_that_the_stats_of_all_filters_give() {
    let server = mixed_server();
    let keys: Vec<String> = server.call(cmd("KEYS").arg("*")).unwrap();
    let mut all = Vec::from_iter(keys.into_iter().map(|key| {
        let mut row: Row = server.call(cmd(&format!("{}.STATS", &key[..2])).arg(&key)).unwrap();
        let kind = if key.starts_with("BF") { "bloom" } else { "cuckoo" };
        row.extend([("type".into(), Some(kind.into())), ("key".into(), Some(key))]);
        row
    }));
    for (by, field) in [
        ("", "fill"),
        ("BY fill", "fill"),
        ("by MEMORY", "memory"),
        ("BY rate", "expected_error_rate"),
        ("BY checks", "checks"),
        ("BY refused", "refused"),
    ] {
        let score = |row: &Row| row[field].as_ref().unwrap().parse::<f64>().unwrap();
        all.sort_by(|a, b| score(b).total_cmp(&score(a)).then(a["key"].cmp(&b["key"])));
        for (options, count, (name, prefix)) in [
            ("", 10, ("key", "")),
            ("COUNT 1000", 120, ("key", "")),
            ("MATCH CF:* COUNT 3", 3, ("key", "CF:")),
            ("ATRISK COUNT 7", 7, ("at_risk", "1")),
        ] {
            let rows = top(&server, &format!("{by} {options}"));
            assert_eq!(rows.len(), count);
            let expected = all.iter().filter(|row| row[name].as_ref().unwrap().starts_with(prefix));
            for (row, expected) in rows.iter().zip(expected) {
                assert!(row.iter().all(|(name, value)| expected[name] == *value), "{by}: {row:?}");
            }
        }
    }
}

#[test]
fn only_the_live_keys_of_the_selected_database_are_ranked_and_none_is_touched() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD here a; BF.ADD gone a; PEXPIRE gone 9000; SELECT 3; BF.ADD there a");
    server.wait(5_000);
    server.clock.advance(5_000);
    assert_eq!(column(&top(&server, ""), "key"), "here");
    assert_eq!(server.run("OBJECT IDLETIME here; MAYHOLD.TOP MATCH none"), ":5 *0");
    assert!(server.run("SELECT 3; MAYHOLD.TOP").starts_with("+OK *1 *28 $3 key $5 there $4 type"));
    assert!(server.run("HELLO 3; MAYHOLD.TOP").contains(" *1 %14 $3 key $4 here $4 type"));
}

#[test]
fn loading_and_unavailable_filters_are_ranked_as_such() {
    let server = TestServer::new(&[]);
    server.run("BF.RESERVE ready 0.001 2 NONSCALING; BF.MADD ready a b");
    load(&server, "partial", &scan(&server, "ready")[0]).unwrap();
    server.state.with_all_shards_locked(|guard| {
        for (key, kind) in [("lost:b", FilterType::Bloom), ("lost:c", FilterType::Cuckoo)] {
            let metadata = ValueMetadata::unavailable(kind);
            let build = || Ok::<_, crate::filter::Error>(metadata.build().unwrap());
            DatabaseWriter::new(guard, 0).put(key.as_bytes(), &metadata, None, build).unwrap();
        }
    });
    for by in ["BY fill", "BY rate"] {
        let rows = top(&server, by);
        assert_eq!(column(&rows, "key"), "partial ready lost:b lost:c");
        assert_eq!(column(&rows, "state"), "loading ready unavailable unavailable");
        assert_eq!(column(&rows, "growth"), "null never null null");
    }
    assert_eq!(column(&top(&server, "ATRISK"), "key"), "ready");
}

#[test]
fn a_transaction_and_a_script_rank_their_own_writes() {
    let server = TestServer::new(&[]);
    let replies = server.run("MULTI; BF.ADD a 1; MAYHOLD.TOP; BF.MADD b 1 2; EXEC");
    assert!(replies.contains("*3 :1 *1 *28 $3 key $1 a ") && replies.ends_with(" *2 :1 :1"));
    let script = "redis.call('BF.MADD', KEYS[1], 1, 2, 3) return redis.call('MAYHOLD.TOP')[1][2]";
    assert_eq!(server.run(&format!("EVAL \"{script}\" 1 c")), "$1 c");
    assert_eq!(server.run("EVAL_RO \"return #redis.call('MAYHOLD.TOP')\" 0"), ":3");
}

#[test]
fn bad_options_are_refused() {
    let (syntax, range) = ("-ERR syntax error", "-ERR COUNT must be from 1 to 1000");
    converse(
        &TestServer::new(&[]),
        &[
            ("MAYHOLD.TOP fill", syntax),
            ("MAYHOLD.TOP MATCH", syntax),
            ("MAYHOLD.TOP BY size", "-ERR BY must be FILL, MEMORY, RATE, CHECKS or REFUSED"),
            ("MAYHOLD.TOP COUNT 0", range),
            ("MAYHOLD.TOP COUNT 1001", range),
            ("MAYHOLD.TOP COUNT many", "-ERR value is not an integer or out of range"),
        ],
    );
}

#[test]
fn a_ranking_behind_long_work_keeps_no_shard_locked() {
    let server = TestServer::new(&[]);
    server.run(&String::from_iter((0..1_000).map(|key| format!("BF.ADD {key} a;"))));
    let keyspace = &server.state.store.keyspace;
    let last = ShardSet::each_shard().last().unwrap();
    let effects = &mut WriteEffects::default();
    let mut guard = ShardGuard::lock(keyspace, last, LockMode::Write, effects);
    guard.hold_long();
    std::thread::scope(|scope| {
        let ranking = scope.spawn(|| top(&server, "COUNT 1000"));
        for key in (0..1_000).map(|key| key.to_string()) {
            if keyspace.shard_of(key.as_bytes()) != last {
                assert_eq!(server.run(&format!("BF.ADD {key} b")), ":1");
            }
        }
        assert!(!ranking.is_finished());
        drop(guard);
        assert_eq!(ranking.join().unwrap().len(), 1_000);
    });
}

#[test]
fn a_walk_misses_no_key_while_others_are_deleted_between_its_steps() {
    let server = TestServer::new(&[]);
    let keyspace = &server.state.store.keyspace;
    let first = ShardSet::each_shard().next().unwrap();
    let names = (0..).map(|number| format!("k{number}"));
    let mut keys =
        Vec::from_iter(names.filter(|key| keyspace.shard_of(key.as_bytes()) == first).take(600));
    server.run(&String::from_iter(keys.iter().map(|key| format!("BF.ADD {key} a;"))));
    let mut random = fastrand::Rng::with_seed(1);
    let (mut walk, mut seen, mut steps) = (Walk::new(0), HashSet::new(), 0);
    while walk.shard() == Some(first) {
        let effects = &mut WriteEffects::default();
        walk.step(&ShardGuard::lock(keyspace, first, LockMode::Read, effects), |key, _| {
            // Slow visits make the steps short.
            std::thread::sleep(std::time::Duration::from_micros(10));
            seen.insert(key.to_vec());
        });
        steps += 1;
        for _ in 0..5 {
            server.run(&format!("DEL {}", keys.swap_remove(random.usize(..keys.len()))));
        }
    }
    assert!(steps > 30 && keys.iter().all(|key| seen.contains(key.as_bytes())));
}
