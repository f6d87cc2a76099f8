//! Creating, describing, clearing and copying filters, and the options that set their defaults.

use super::*;

#[test]
fn filters_describe_themselves() {
    converse(
        &TestServer::new(&[]),
        &[
            ("BF.RESERVE f 0.0001 2 EXPANSION 3; BF.MADD f a b c", "+OK *3 :1 :1 :1"),
            (
                "BF.INFO f",
                "*10 +Capacity :8 +Size :256 +Number of filters :2 +Number of items inserted :3 +Expansion rate :3",
            ),
            (
                "BF.DEBUG f",
                "*3 $6 size:3 $76 bytes:64 bits:512 hashes:4 hashwidth:128 capacity:2 size:2 ratio:6.07927e-05 \
                 $76 bytes:64 bits:512 hashes:4 hashwidth:128 capacity:6 size:1 ratio:1.51982e-05",
            ),
            (
                "BF.RESERVE g 0.9 1 NONSCALING; BF.DEBUG g",
                "+OK *2 $6 size:0 $69 bytes:64 bits:512 hashes:4 hashwidth:128 capacity:1 size:0 ratio:0.25",
            ),
        ],
    );
}

#[test]
fn options_are_whole_words_after_the_key() {
    converse(
        &TestServer::new(&[]),
        &[
            ("BF.RESERVE expansion 0.01 10; BF.INFO expansion EXPANSION", "+OK *1 :2"),
            ("BF.RESERVE f 0.01 10 EXPANSON 4", "-ERR unknown option 'EXPANSON'"),
            ("BF.INSERT f CAP 10 ITEMS a", "-Unknown argument received"),
            ("BF.RESERVE f 0.01 0", "-ERR capacity must be in the range [1, 9223372036854775807]"),
            ("BF.RESERVE f 0.01 -1", "-ERR capacity must be in the range [1, 9223372036854775807]"),
            ("BF.RESERVE f 1e-320 10", "-ERR error rate must be at least 1e-20 and less than 1"),
            (
                "BF.INSERT f ERROR 1e-21 ITEMS a",
                "-ERR error rate must be at least 1e-20 and less than 1",
            ),
            ("EXISTS f", ":0"),
        ],
    );
}

#[test]
fn the_defaults_of_new_filters_can_be_changed() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD old x");
    server.run("CONFIG SET bf-error-rate 0.5 bf-initial-size 7 bf-expansion-factor 3");
    server.run("CONFIG SET bf-hash-seed 9; BF.ADD new x");
    assert_eq!(stat::<f64>(&server, "old", "error_rate"), 0.01);
    // As in RedisBloom, the error rate is capped at 0.25.
    assert_eq!(stat::<f64>(&server, "new", "error_rate"), 0.25);
    converse(
        &server,
        &[
            ("BF.INFO old CAPACITY; BF.INFO old EXPANSION", "*1 :100 *1 :2"),
            ("BF.INFO new CAPACITY; BF.INFO new EXPANSION", "*1 :7 *1 :3"),
            ("BF.EXISTS old x; BF.EXISTS new x", ":1 :1"),
            // No command reports a filter's seed, but only filters with the same seed merge.
            ("BF.ADD seed9 y; BF.MERGE new seed9", ":1 +OK"),
            ("CONFIG SET bf-hash-seed 0; BF.ADD seed0 y", "+OK :1"),
            ("BF.MERGE new seed0", "-ERR cannot merge 'seed0': its hash seed differs"),
            ("BF.RESERVE like-old 0.01 100 EXPANSION 2; BF.MERGE old like-old", "+OK +OK"),
        ],
    );
}

#[test]
fn a_filter_at_the_limit_of_sub_filters_says_so() {
    let server = TestServer::new(&[]);
    let items: String = (0..4_096).map(|item| format!(" {item}")).collect();
    assert!(
        !server
            .run(&format!("BF.INSERT f CAPACITY 1 ERROR 1e-9 EXPANSION 1 ITEMS{items}"))
            .contains('-')
    );
    let refusal =
        "-ERR problem inserting into filter: the filter has reached the limit of 4096 sub-filters";
    assert_eq!(server.run("BF.MADD f new 7 newer"), format!("*3 {refusal} :0 {refusal}"));
}

#[test]
fn clear_leaves_a_filter_as_it_was_reserved() {
    for (flags, options) in
        [(&[][..], "EXPANSION 3"), (&[], "WINDOW 9 NOREFRESH"), (REDISBLOOM, "")]
    {
        let server = TestServer::new(flags);
        server.run(&format!("BF.RESERVE f 0.001 10 {options}; EXPIRE f 100; BF.ADD f a"));
        let reserved = state(&server, "f");
        add(&server, "f", 0..500);
        server.run("CONFIG SET bf-hash-seed 5 bf-layout native bf-expansion-factor 7");
        assert_eq!(server.run("WATCH f; BF.CLEAR f; MULTI; EXEC"), "+OK +OK +OK *-1");
        assert_eq!(server.run("BF.CARD f; BF.ADD f a"), ":0 :1");
        assert_eq!(state(&server, "f"), reserved);
        assert_eq!(state(&server.restarted(&[]), "f"), reserved);
        assert_eq!(server.run("BF.CLEAR missing; DBSIZE"), "-ERR not found :1");
    }
}

#[test]
fn clear_works_at_the_memory_limit() {
    let server = TestServer::new(&[]);
    server.run("BF.RESERVE f 0.01 100000; BF.ADD f a; CONFIG SET maxmemory 1");
    assert_eq!(server.run("BF.CLEAR f; BF.EXISTS f a"), "+OK :0");
}

#[test]
fn a_copy_is_equal_and_independent() {
    let server = TestServer::new(&[]);
    add(&server, "f", 0..500);
    assert_eq!(server.run("EXPIRE f 100; COPY f g"), ":1 :1");
    assert_eq!(state(&server, "g"), state(&server, "f"));
    converse(
        &server,
        &[
            ("BF.ADD g new; BF.EXISTS f new; COPY f g; BF.EXISTS g new", ":1 :0 :0 :1"),
            ("COPY f g REPLACE; BF.EXISTS g new; COPY missing g REPLACE; EXISTS g", ":1 :0 :0 :1"),
            ("COPY f f", "-ERR source and destination objects are the same"),
            ("COPY f g DB 16", "-ERR DB index is out of range"),
            ("COPY f g DB; COPY f g SOON", "-ERR syntax error -ERR syntax error"),
            ("COPY f f DB 3; SELECT 3; BF.EXISTS f 499; TTL f", ":1 +OK :1 :100"),
            ("CONFIG SET maxmemory 1; COPY f h; EXISTS h", &format!("+OK {OOM} :0")),
        ],
    );
    assert_eq!(server.restarted(&[]).contents(), server.contents());
}

#[test]
fn stats_follow_the_filter() {
    for flags in [&[][..], REDISBLOOM] {
        let server = TestServer::new(flags);
        server.run("BF.RESERVE f 0.01 20000");
        assert_eq!(stat::<f64>(&server, "f", "expected_error_rate"), 0.0);
        let new = add(&server, "f", 0..50_000);
        let hits = found(&server, "f", 49_000..249_000);
        let count = |name| stat::<u64>(&server, "f", name);
        assert_eq!(
            ["items", "capacity", "sub_filters", "adds", "checks", "hits"].map(count),
            [new, 60_000, 2, 50_000, 200_000, hits]
        );
        assert_eq!(server.run("MEMORY USAGE f"), format!(":{}", count("memory")));
        assert_eq!(stat::<f64>(&server, "f", "fill"), new as f64 / 60_000.0);
        let measured = (hits - 1_000) as f64 / 199_000.0;
        let ratio = stat::<f64>(&server, "f", "expected_error_rate") / measured;
        assert!((0.85..1.15).contains(&ratio), "{ratio}");
    }
}

#[test]
fn stats_are_a_map_and_info_keeps_its_five_fields() {
    let server = TestServer::new(&[]);
    let mut client = server.connect();
    client.run("BF.RESERVE w 0.001 100 WINDOW 60 NOREFRESH; HELLO 3");
    let stats = client.run("BF.STATS w");
    assert!(stats.starts_with("%21 $10 error_rate ,0.001 "), "{stats}");
    assert!(
        stats.contains("layout $6 native $6 funnel _")
            && stats.contains("window :60 $7 refresh :0")
    );
    assert!(client.run("BF.INFO w").starts_with("%5 +Capacity :100 "));
    assert_eq!(client.run("BF.STATS missing"), "-ERR not found");
}

#[test]
fn strict_refuses_a_missing_filter_unless_the_command_sizes_it() {
    let server = TestServer::new(&["--bf-strict", "yes"]);
    for command in
        ["BF.ADD f a", "BF.MADD f a b", "BF.EXISTS f a", "BF.MEXISTS f a b", "BF.INSERT f ITEMS a"]
    {
        assert_eq!(server.run(&format!("{command}; {command}")), "-ERR not found -ERR not found");
    }
    converse(
        &server,
        &[
            (
                "MULTI; BF.ADD f a; BF.ADD f b; EXEC",
                "+OK +QUEUED +QUEUED *2 -ERR not found -ERR not found",
            ),
            ("DBSIZE; BF.INSERT f CAPACITY 10 ITEMS a; BF.ADD f b; PEXPIRE f 5", ":0 *1 :1 :1 :1"),
        ],
    );
    server.clock.advance(6);
    assert_eq!(server.run("BF.EXISTS f a; BF.ADD f a"), "-ERR not found -ERR not found");
    assert_eq!(server.run("CONFIG SET bf-strict no; BF.EXISTS f a; BF.ADD f a"), "+OK :0 :1");
}

#[test]
fn reserve_takes_an_expansion_without_its_keyword() {
    for flags in [&[], REDISBLOOM] {
        converse(
            &TestServer::new(flags),
            &[
                ("BF.RESERVE a 0.01 1000 4; BF.INFO a EXPANSION", "+OK *1 :4"),
                ("BF.RESERVE b 0.01 1000 4 NONSCALING; BF.INFO b EXPANSION", "+OK *1 $-1"),
                ("BF.RESERVE c 0.01 1000 -1", "-ERR expansion must be in the range [0, 32768]"),
                ("BF.RESERVE c 0.01 1000 4 4", "-ERR unknown option '4'"),
            ],
        );
    }
}
