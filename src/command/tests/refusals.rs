//! The counts of refused adds.

use super::*;

fn totals(server: &TestServer) -> [u64; 2] {
    ["adds_refused_full", "adds_refused_memory"].map(|name| info_field(server, name))
}

#[test]
fn a_full_filter_counts_each_item_that_it_lacks_and_does_not_take() {
    for flags in [&[], REDISBLOOM] {
        let server = TestServer::new(flags);
        server.run("BF.RESERVE f 0.000001 2 NONSCALING; BF.ADD other a");
        for (commands, refused) in [
            ("BF.MADD f a b c a d", 2),
            ("BF.ADD f a; BF.EXISTS f z; CF.ADD f z", 2),
            ("BF.ADD f x; BF.ADD f b; BF.ADD f y", 4),
            ("BF.ADD f x; BF.ADD other b; BF.ADD f y", 6),
            ("BF.INSERT f ITEMS a x", 7),
            ("MULTI; BF.ADD f x; EXEC", 8),
            ("EVAL \"return redis.pcall('BF.ADD', KEYS[1], 'x')\" 1 f", 9),
        ] {
            server.run(commands);
            assert_eq!(stat::<u64>(&server, "f", "refused"), refused, "{commands}");
            assert_eq!(totals(&server), [refused, 0], "{commands}");
        }
        server.run("RENAME f g; CONFIG RESETSTAT");
        assert_eq!(["g", "other"].map(|key| stat::<u64>(&server, key, "refused")), [9, 0]);
        assert_eq!(totals(&server), [0, 0]);
    }
}

#[test]
fn adds_without_memory_are_counted_whether_or_not_their_filter_exists() {
    let server = TestServer::new(&[]);
    server.run("BF.RESERVE b 0.000001 1; CF.RESERVE c 4 ERROR 0.000001; CONFIG SET maxmemory 1");
    server.run("BF.MADD b 1 2 3; CF.INSERT c ITEMS 1 2 3 4 5 6 7");
    assert_eq!([stat(&server, "b", "refused"), cuckoo_stat(&server, "c", "refused")], [2, 3]);
    assert_eq!(totals(&server), [0, 5]);
    server.run("BF.ADD new a; BF.ADD new b; BF.MADD new a b; BF.INSERT new ITEMS a b");
    server.run("CF.ADD new a; CF.ADD new b; CF.INSERTNX new ITEMS a b");
    server.run("BF.RESERVE new 0.1 10; BF.INSERT new NOCREATE ITEMS a");
    assert_eq!(totals(&server), [0, 15]);
}

#[test]
fn a_cuckoo_filter_counts_what_it_has_no_slot_or_sub_filter_for() {
    let server = TestServer::new(&["--cf-max-expansions", "2"]);
    server.run("CF.RESERVE full 8 EXPANSION 0; CONFIG SET bf-layout redisbloom; CF.RESERVE long 8");
    let mut refused = 0;
    for key in ["full", "long"] {
        server.run(&String::from_iter((0..50).map(|item| format!("CF.ADD {key} {item};"))));
        server.run(&format!("CF.ADD {key} a; CF.ADD {key} b; PING; CF.INSERT {key} ITEMS c d"));
        let missing = 54 - cuckoo_stat(&server, key, "items");
        assert!(missing > 30);
        assert_eq!(cuckoo_stat(&server, key, "refused"), missing, "{key}");
        refused += missing;
    }
    assert_eq!(totals(&server), [refused, 0]);
}
