//! The `CF.*` commands, where the recorded replies do not reach.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::persist::simulated::Operation;

const WRONG_TYPE: &str = "-WRONGTYPE Operation against a key holding the wrong kind of value";

#[test]
fn every_command_on_the_other_kind_of_filter_gets_wrongtype() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD b a; CF.ADD c a");
    let before = server.contents();
    let commands = "CF.RESERVE b 9; CF.ADD b a; CF.ADDNX b a; CF.INSERT b ITEMS a; CF.INSERTNX b ITEMS a; \
        CF.EXISTS b a; CF.MEXISTS b a b; CF.COUNT b a; CF.DEL b a; CF.MDEL b a; CF.COMPACT b; CF.CLEAR b; \
        CF.INFO b; CF.DEBUG b; CF.STATS b; CF.SCANDUMP b 0; CF.LOADCHUNK b 1 x; CF.LOADCHUNK b 2 x; \
        BF.RESERVE c 0.1 9; BF.ADD c a; BF.MADD c a; BF.INSERT c ITEMS a; BF.EXISTS c a; BF.MEXISTS c a; \
        BF.CARD c; BF.INFO c; BF.DEBUG c; BF.STATS c; BF.CLEAR c; BF.MERGE c b; BF.MERGE b c; \
        BF.SCANDUMP c 0; BF.LOADCHUNK c 1 x";
    for command in commands.split("; ") {
        assert_eq!(server.run(command), WRONG_TYPE, "{command}");
    }
    // These are scattered batches.
    for command in ["BF.EXISTS", "BF.ADD"] {
        let replies = server.run(&format!("{command} b a; {command} c a;").repeat(8));
        assert_eq!(replies.matches(WRONG_TYPE).count(), 8);
    }
    assert_eq!(server.contents(), before);
}

#[test]
fn options_are_checked_and_reported() {
    let rate_range = "-ERR error rate must be at least 1e-15 and less than 1";
    converse(
        &TestServer::new(&[]),
        &[
            ("CF.RESERVE f 10 ERROR 9e-16", rate_range),
            ("CF.RESERVE f 10 ERROR 1", rate_range),
            ("CF.INSERT f ERROR 0 ITEMS a", rate_range),
            ("CF.INSERTNX f ERROR low ITEMS a", "-Bad error rate"),
            ("CF.RESERVE f 10 EROR 0.1", "-ERR unknown option 'EROR'"),
            ("CF.RESERVE f 0", "-Capacity must be in the range [1, 9223372036854775807]"),
            ("EXISTS f", ":0"),
            ("CF.RESERVE f 1 error 1e-15 BUCKETSIZE 7 MAXITERATIONS 9 EXPANSION 3", "+OK"),
            ("CF.MDEL f a; CF.INSERT f ITEMS a b c; CF.MDEL f a a", "*1 :0 *3 :1 :1 :1 *2 :1 :0"),
            (
                "CF.DEBUG f",
                "$76 bktsize:7 buckets:2 items:2 deletes:1 filters:2 max_iterations:9 expansion:3",
            ),
            ("EXPIRE f 100; CF.CLEAR f; CF.EXISTS f b; TTL f", ":1 +OK :0 :100"),
            (
                "CF.DEBUG f",
                "$76 bktsize:7 buckets:2 items:0 deletes:0 filters:1 max_iterations:9 expansion:3",
            ),
            ("CF.MDEL none a; CF.CLEAR none", "-Not found -ERR not found"),
        ],
    );
}

#[test]
fn new_filters_follow_the_configuration() {
    let server = TestServer::new(&["--cf-initial-size", "3", "--cf-expansion-factor", "0"]);
    assert!(server.run("CONFIG SET cf-error-rate 1e-16").contains("from 1e-15"));
    converse(
        &server,
        &[
            ("CONFIG SET cf-error-rate 1e-9", "+OK"),
            (
                "CF.INSERT f ITEMS a b c d; CF.ADD f e; CF.ADDNX f a",
                "*4 :1 :1 :1 :-1 -Filter is full :0",
            ),
            ("CONFIG SET bf-strict yes", "+OK"),
            (
                "CF.ADD g a; CF.EXISTS g a; CF.COUNT g a; CF.INSERT g ITEMS a",
                ["-ERR not found"; 4].join(" ").as_str(),
            ),
            ("CF.INSERT g ERROR 0.1 ITEMS a; CF.INSERTNX h CAPACITY 9 ITEMS a", "*1 :1 *1 :1"),
        ],
    );
    assert!(server.run("CF.STATS f").contains("error_rate $4 1e-9"));

    let false_positives = |seed: &str| {
        let server = TestServer::new(&["--bf-hash-seed", seed]);
        cuckoo_ones(&server, "CF.INSERT f ERROR 0.25 ITEMS", 0..1_000);
        server
            .call::<Vec<u8>>(cmd("CF.MEXISTS").arg("f").arg(Vec::from_iter(1_000..1_200)))
            .unwrap()
    };
    assert_ne!(false_positives("0"), false_positives("1"));
}

#[test]
fn only_the_redisbloom_layout_has_its_limits() {
    let server = TestServer::new(&["--bf-layout", "redisbloom", "--cf-max-expansions", "2"]);
    server.run("CF.RESERVE classic 4; CF.RESERVE native 4 ERROR 0.01");
    assert!(server.run("CF.STATS native").contains("layout $6 native"));
    assert_eq!(cuckoo_ones(&server, "CF.INSERT native ITEMS", 0..1_000), 1_000);
    assert_eq!(server.run("CF.ADD native a"), ":1");
    // Each command of a pipeline tests the limit for itself.
    let refusal = "-Maximum expansions reached";
    assert_eq!(server.run(&"CF.ADD classic a;".repeat(5)), format!(":1 :1 :1 {refusal} {refusal}"));
    assert_eq!(server.run("CF.INSERTNX classic ITEMS a"), refusal);
    assert!(server.run("CF.RESERVE f 3").contains("[2 * BUCKETSIZE, 1073741824]"));
    assert!(
        server.run("CF.INSERT f CAPACITY 3 ITEMS a").contains("[cf-bucket-size * 2, 1073741824]")
    );
}

#[test]
fn a_pipeline_gets_the_replies_of_its_commands_one_by_one() {
    for flags in [&["--cf-error-rate", "1e-9", "--cf-initial-size", "8"][..], REDISBLOOM] {
        let [single, pipelined] = [(); 2].map(|()| TestServer::new(flags));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let names = ["ADD", "ADD", "ADDNX", "DEL", "DEL", "EXISTS", "MEXISTS", "MDEL", "COUNT"];
            let name = random.choice(names).unwrap();
            let items = random.choice([5, 500]).unwrap();
            let commands = Vec::from_iter((0..random.usize(1..200)).map(|_| {
                let count = if name.starts_with('M') { random.usize(1..4) } else { 1 };
                let items =
                    String::from_iter((0..count).map(|_| format!(" {}", random.u32(..items))));
                format!("CF.{name} {}{items}", if random.u8(..50) == 0 { "g" } else { "f" })
            }));
            let mut client = single.connect();
            let expected = Vec::from_iter(commands.iter().map(|command| client.run(command)));
            assert_eq!(pipelined.run(&commands.join(";")), expected.join(" "), "{commands:?}");
        }
    }
}

#[test]
fn at_the_memory_limit_a_filter_takes_its_capacity_and_can_still_shrink() {
    let server = TestServer::new(&[]);
    server.run("CF.RESERVE f 1000 ERROR 1e-9; CF.RESERVE reserved 5000 ERROR 1e-9");
    let reserved = used_memory(&server);
    cuckoo_ones(&server, "CF.INSERT f ITEMS", 0..20_000);
    server.run(&format!("CONFIG SET maxmemory {}", used_memory(&server)));
    assert_eq!(cuckoo_ones(&server, "CF.INSERT reserved ITEMS", 0..5_000), 5_000);
    let replies = server.run("CF.ADD reserved a; CF.INSERTNX reserved ITEMS 1 a; CF.ADD new a");
    assert!(replies.contains("*2 :0 -OOM growing") && replies.matches("-OOM").count() == 3);
    assert_eq!(cuckoo_ones(&server, "CF.MDEL f", 500..20_000), 19_500);
    assert_eq!(server.run("CF.COMPACT f"), "+OK");
    assert_eq!(
        (used_memory(&server), cuckoo_ones(&server, "CF.MEXISTS f", 0..500)),
        (reserved, 500)
    );
}

#[test]
fn a_full_server_takes_a_large_delete_and_leaves_its_compaction_for_later() {
    let server = TestServer::new(&[]);
    cuckoo_ones(&server, "CF.INSERT f CAPACITY 250000 ITEMS", 0..260_000);
    server.run("CONFIG SET maxmemory 1");
    assert_eq!(cuckoo_ones(&server, "CF.MDEL f", 0..250_000), 250_000);
    assert_eq!(cuckoo_stat(&server, "f", "sub_filters"), 2);
    assert_eq!(server.run("CF.COMPACT f"), "+OK");
    assert_eq!(cuckoo_stat(&server, "f", "sub_filters"), 1);
}

#[test]
fn a_wrong_item_count_from_a_dump_does_not_make_every_delete_compact() {
    let server = TestServer::new(REDISBLOOM);
    cuckoo_ones(&server, "CF.INSERT f ITEMS", 0..3_000);
    let mut chunks = cuckoo_scan(&server, "f", || {}).unwrap();
    chunks[0].1[..8].copy_from_slice(&1_u64.to_le_bytes());
    chunks.iter().for_each(|chunk| cuckoo_load(&server, "g", chunk).unwrap());
    assert_eq!(cuckoo_ones(&server, "CF.MDEL g", 0..10), 10);
    assert_eq!(cuckoo_stat(&server, "g", "deletes"), 10);
}

#[test]
fn overflow_entries_are_charged_and_refused_without_a_loss() {
    let server = TestServer::new(&[]);
    server.run("CF.RESERVE f 10000 ERROR 1e-9");
    let reserved = used_memory(&server);
    server.run(&format!("CONFIG SET maxmemory {}", reserved + 10 * 80));
    let copies = |items: u64| (0..items).flat_map(|item| [item; 20]);
    assert_eq!(cuckoo_ones(&server, "CF.INSERT f ITEMS", copies(18)), 360);
    assert!(server.run(&"CF.ADD f a;".repeat(9)).starts_with(&(":1 ".repeat(8) + "-OOM")));
    assert_eq!(server.run("CF.COUNT f a; CF.ADD f 0; CF.DEL f 0"), ":8 :1 :1");
    assert_eq!(used_memory(&server.restarted(&[])), used_memory(&server));
    assert_eq!(cuckoo_ones(&server, "CF.MDEL f", copies(18)), 360);
    assert_eq!(used_memory(&server), reserved);
}

#[test]
fn a_large_compaction_is_logged_in_steps_unless_it_must_be_atomic() {
    for (command, replies) in
        [("CF.COMPACT f", "+OK"), ("MULTI; CF.COMPACT f; EXEC", "+OK +QUEUED *1 +OK")]
    {
        let server = TestServer::new(&[]);
        server.run("CF.RESERVE f 100000");
        cuckoo_ones(&server, "CF.INSERT f ITEMS", 0..200_000);
        cuckoo_ones(&server, "CF.MDEL f", 0..110_000);
        assert_eq!(cuckoo_stat(&server, "f", "sub_filters"), 2);
        let writes = Arc::new(AtomicU32::new(0));
        let counter = writes.clone();
        server.disk.observe(move |operation, _| {
            counter.fetch_add((operation == Operation::Write).into(), Relaxed);
            false
        });
        assert_eq!(server.run(command), replies);
        assert_eq!(writes.load(Relaxed) > 8, command == "CF.COMPACT f");
        assert_eq!(["sub_filters", "deletes"].map(|name| cuckoo_stat(&server, "f", name)), [1, 0]);
        assert_eq!(cuckoo_ones(&server, "CF.MEXISTS f", 110_000..200_000), 90_000);
        assert_eq!(server.restarted(&[]).contents(), server.contents());
    }
}
