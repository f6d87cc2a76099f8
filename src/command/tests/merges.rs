//! `BF.MERGE`.

use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_merge_holds_every_member_of_its_sources(
        sources in prop::collection::vec((0..3_000_u64, 1..1_000_u64), 1..5),
        rate in prop::sample::select(vec![0.1, 0.01, 1e-5]),
        layout in prop::sample::select(vec!["native", "redisbloom"]),
        destination in prop::sample::select(vec!["new", "0"]),
    ) {
        let server = TestServer::new(&["--bf-layout", layout]);
        let mut union = std::collections::BTreeSet::new();
        for (key, &(from, count)) in sources.iter().enumerate() {
            server.run(&format!("BF.RESERVE {key} {rate} 4000"));
            add(&server, &key.to_string(), from..from + count);
            union.extend(from..from + count);
        }
        let mut before = server.contents();
        server.call::<()>(cmd("BF.MERGE").arg(destination).arg(Vec::from_iter(0..sources.len()))).unwrap();
        for &(from, count) in &sources {
            prop_assert_eq!(found(&server, destination, from..from + count), count);
        }
        let counted = stat::<f64>(&server, destination, "items");
        let union = union.len() as f64;
        prop_assert!((counted - union).abs() <= 3.0 + union * 0.05, "{counted} for {union}");
        before.insert((0, destination.into()), state(&server, destination));
        prop_assert_eq!(&server.contents(), &before);
        prop_assert_eq!(server.restarted(&[]).contents(), before);
    }
}

#[test]
fn a_refusal_says_why_and_changes_nothing() {
    let server = TestServer::new(&[]);
    server.run("BF.RESERVE a 0.01 1000; BF.RESERVE b 0.01 1000; BF.RESERVE grown 0.01 1000");
    server.run("BF.RESERVE larger 0.01 2000; BF.RESERVE window 0.01 1000 WINDOW 9");
    server.run("CONFIG SET bf-hash-seed 7; BF.RESERVE seeded 0.01 1000");
    server.run("CONFIG SET bf-layout redisbloom; BF.RESERVE classic 0.01 1000");
    add(&server, "a", 0..700);
    add(&server, "b", 700..1_400);
    add(&server, "grown", 0..1_100);
    load(&server, "loading", &scan(&server, "a")[0]).unwrap();
    let before = server.contents();
    for (source, cause) in [
        ("larger", "'larger': its geometry differs"),
        ("window", "'window': it has a window"),
        ("seeded", "'seeded': its hash seed differs"),
        ("classic", "'classic': its layout differs"),
        ("grown", "'grown': it has grown beyond one sub-filter"),
        ("loading", "'loading': the filter is still loading"),
        ("missing", "not found: source 'missing'"),
        ("b", "would break the error rate of a filter reserved for 1000"),
    ] {
        for command in [format!("BF.MERGE a {source}"), format!("BF.MERGE new a {source}")] {
            let reply = server.run(&command);
            assert!(reply.starts_with("-ERR") && reply.contains(cause), "{command}: {reply}");
        }
    }
    assert_eq!(server.run("CONFIG SET maxmemory 1; BF.MERGE new a"), format!("+OK {OOM}"));
    assert_eq!(server.contents(), before);
}

#[test]
fn a_union_at_its_capacity_merges_keeps_the_rate_and_can_still_grow() {
    let server = TestServer::new(&[]);
    for (key, items) in [("a", 0..70_000), ("b", 30_000..100_000)] {
        server.run(&format!("BF.RESERVE {key} 0.01 100000; EXPIRE {key} 50"));
        add(&server, key, items);
    }
    assert_eq!(server.run("BF.MERGE a b a b; TTL a; BF.MERGE c b; TTL c"), "+OK :50 +OK :-1");
    add(&server, "a", 100_000..300_000);
    assert_eq!(found(&server, "a", 0..300_000), 300_000);
    assert!(measured_rate(&server, "a", 300_000) <= 0.01);
}

#[test]
fn a_merge_marks_only_a_watch_on_its_destination_dirty() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD a 1; BF.ADD b 2");
    converse(
        &server,
        &[
            ("WATCH b; BF.MERGE a b; MULTI; EXEC", "+OK +OK +OK *0"),
            ("WATCH a; BF.MERGE a b; MULTI; EXEC", "+OK +OK +OK *-1"),
        ],
    );
}
