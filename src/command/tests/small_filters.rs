//! Filters that hold little: what they store, and `bf-overcommit`.

use super::*;

const OVERCOMMIT: &[&str] = &["--bf-overcommit", "yes"];

fn usage(server: &TestServer, key: &str) -> u64 {
    server.call(cmd("MEMORY").arg("USAGE").arg(key)).unwrap()
}

#[test]
fn a_snapshot_has_only_what_the_filters_hold() {
    let server = TestServer::new(&[]);
    for key in (0..100).map(|number| format!("f{number}")) {
        server.run(&format!("BF.RESERVE {key} 0.001 10000"));
        add(&server, &key, 0..20);
    }
    assert_eq!(server.run("SAVE"), "+OK");
    let bytes = server.state.store.status().snapshot_bytes;
    assert!((100 * 20 * 3 * 8..100 * 600).contains(&bytes), "{bytes}");
    assert_eq!(server.restarted(&[]).contents(), server.contents());
}

#[test]
fn by_default_a_sparse_filter_can_be_filled_on_a_full_server() {
    let server = TestServer::new(&[]);
    server.run("BF.RESERVE f 1e-9 10000; CONFIG SET maxmemory 1");
    let reserved = usage(&server, "f");
    assert_eq!(add(&server, "f", 0..10_000), 10_000);
    assert_eq!(usage(&server, "f"), reserved);
}

#[test]
fn an_overcommitted_filter_is_charged_for_what_it_holds_however_it_arrives() {
    let server = TestServer::new(OVERCOMMIT);
    assert_eq!(server.run("BF.RESERVE f 0.001 10000; MEMORY USAGE f"), "+OK :256");
    add(&server, "f", 0..20);
    restore(&server, "restored", &dump(&server, "f")).unwrap();
    server.run("COPY f copied; COPY f cleared; BF.CLEAR cleared");
    let from_log = server.restarted(OVERCOMMIT);
    server.run("SAVE");
    for server in [&server, &from_log, &server.restarted(OVERCOMMIT)] {
        let usages = ["f", "restored", "copied", "cleared"].map(|key| usage(server, key));
        assert_eq!(usages, [768, 768, 768, 256]);
        assert_eq!(info_field(server, "used_memory"), usages.iter().sum::<u64>());
        assert_eq!(state(server, "restored"), state(server, "f"));
    }
    let in_full = usage(&server.restarted(&[]), "f");
    add(&server, "f", 20..1_000);
    assert_eq!(usage(&server, "f"), in_full);
}

#[test]
fn an_overcommitted_filter_that_cannot_turn_dense_refuses_new_items_and_keeps_the_others() {
    let server = TestServer::new(&[OVERCOMMIT, &["--maxmemory", "1mb"]].concat());
    assert_eq!(server.run("BF.RESERVE f 0.01 1000000000; BF.RESERVE g 0.01 1000000"), "+OK +OK");
    assert_eq!(add(&server, "f", 0..1_024), 1_024);
    let refusal = server.run("BF.MADD f 0 new 1");
    assert!(refusal.starts_with("*3 :0 -OOM growing the filter") && refusal.ends_with(" :0"));
    assert_eq!((found(&server, "f", 0..2_000), stat(&server, "f", "items")), (1_024, 1_024));
    assert!(server.run("BF.ADD g a; BF.MERGE union g").starts_with(":1 -OOM"));
    assert_eq!(
        server.run("EXISTS union; CONFIG SET maxmemory 2mb; BF.MERGE union g"),
        ":0 +OK +OK"
    );
    assert_eq!(server.restarted(OVERCOMMIT).contents(), server.contents());
}

#[test]
fn an_overcommitted_filter_gets_no_memory_or_time_beyond_the_limit() {
    let server = TestServer::new(&[OVERCOMMIT, &["--maxmemory", "1mb"]].concat());
    server.run("BF.RESERVE f 1e-20 4000000000; CONFIG SET bf-overcommit no");
    assert_eq!(server.run("BF.CLEAR f; MEMORY USAGE f"), "+OK :256");
    // Reading the filter for each of these would take many minutes.
    let replies = server.run(&format!("MULTI; {} EXEC", "BF.MERGE f f; BF.MERGE g f;".repeat(200)));
    assert_eq!(replies.matches("-OOM the filter needs").count(), 400);
}
