//! `mayhold copy`

use std::sync::Mutex;

use crate::relay::Relay;
use crate::support::{REDISBLOOM, Server, fails, fill, run, succeeds};

/// A filter of this size is copied in chunks. Smaller ones are copied with `DUMP` and `RESTORE`.
const LARGE: &str = "BF.INSERT large CAPACITY 4000000 ITEMS a b";

fn dump_and_expiry(server: &Server, key: &str) -> (Option<Vec<u8>>, String) {
    (server.dump(key), server.connect().ask(&format!("PEXPIRETIME {key}")))
}

#[test]
fn filters_arrive_equal_with_their_expiry() {
    for flags in [&[][..], REDISBLOOM] {
        let from = Server::start(flags);
        let to = Server::start(&[]);
        fill(
            &from,
            &[LARGE, "BF.ADD small a", "BF.INSERT window WINDOW 999 ITEMS a", "BF.ADD lasting a"],
        );
        fill(&from, &["EXPIRE large 5000", "EXPIRE small 6000"]);
        let (succeeded, report) = run(&["copy", &from.url(), &to.url()]);
        assert!(succeeded && report.starts_with("Copied 4 filters"), "{report}");
        for key in ["large", "small", "window", "lasting"] {
            assert!(dump_and_expiry(&to, key) == dump_and_expiry(&from, key), "{key}");
        }
        assert_eq!(to.connect().ask("DBSIZE"), ":4");
    }
}

#[test]
fn cuckoo_filters_arrive_equal_even_if_they_are_empty() {
    for flags in [&[][..], REDISBLOOM] {
        let from = Server::start(flags);
        let to = Server::start(&[]);
        fill(
            &from,
            &["CF.ADD small a", "CF.INSERT large CAPACITY 20000000 ITEMS a b", "CF.RESERVE bare 9"],
        );
        fill(&from, &["CF.INSERT emptied CAPACITY 20000000 ITEMS a", "CF.DEL emptied a"]);
        let (succeeded, report) = run(&["copy", &from.url(), &to.url()]);
        assert!(succeeded && report.starts_with("Copied 4 filters"), "{report}");
        for key in ["small", "large", "bare", "emptied"] {
            assert!(to.dump(key) == from.dump(key), "{key}");
        }
    }
}

#[test]
fn a_key_in_the_way_stays_unless_it_is_to_be_replaced() {
    let from = Server::start(&[]);
    let to = Server::start(&[]);
    fill(&from, &[LARGE, "BF.ADD little a", "BF.ADD other a"]);
    fill(&to, &["BF.ADD large old", "BF.ADD little old"]);
    let olds = || ["large", "little"].map(|key| to.connect().ask(&format!("BF.EXISTS {key} old")));
    let (succeeded, report) = run(&["copy", &from.url(), &to.url(), "--match", "l*"]);
    assert!(!succeeded && report.matches("--replace takes its place").count() == 1, "{report}");
    assert!(report.contains(r#""large", "little""#), "{report}");
    assert_eq!(olds(), [":1"; 2]);
    assert!(run(&["copy", &from.url(), &to.url(), "--match", "l*", "--replace"]).0);
    assert_eq!((olds(), to.connect().ask("DBSIZE")), ([":0".into(), ":0".into()], ":2".into()));
    assert!(run(&["copy", &to.url(), &to.url(), "--replace"]).1.contains("the same database"));
}

/// Adds an item to `key` before each of the first `changes` requests that start with `command`.
fn changing(
    from: &Server,
    key: &'static str,
    to: &Server,
    command: &'static str,
    changes: u32,
) -> Relay {
    let writer = Mutex::new((from.connect(), changes));
    Relay::to(to, move |words| {
        let (client, left) = &mut *writer.lock().unwrap();
        if words[0] == command && *left > 0 {
            *left -= 1;
            client.ask(&format!("BF.ADD {key} late{left}"));
        }
        None
    })
}

#[test]
fn a_source_that_changes_is_read_again_with_or_without_watch() {
    for refused in [&[][..], &["WATCH"]] {
        let (from, to) = (Server::start(REDISBLOOM), Server::start(&[]));
        fill(&from, &[LARGE]);
        let source = Relay::refusing(&from, refused);
        let destination = changing(&from, "large", &to, "BF.LOADCHUNK", 2);
        succeeds(&["copy", &source.url(), &destination.url()]);
        assert!(to.dump("large") == from.dump("large"));
    }
}

#[test]
fn without_watch_a_filter_that_is_swapped_for_one_with_the_same_counts_is_noticed() {
    let (from, to) = (Server::start(REDISBLOOM), Server::start(&[]));
    fill(&from, &[LARGE, "BF.INSERT next CAPACITY 4000000 ITEMS c d"]);
    let writer = Mutex::new(from.connect());
    let destination = Relay::to(&to, move |words| {
        if words[0] == "BF.LOADCHUNK" && words[2] != "1" {
            writer.lock().unwrap().ask("RENAME next large");
        }
        None
    });
    let source = Relay::refusing(&from, &["WATCH"]);
    succeeds(&["copy", &source.url(), &destination.url(), "--match", "large"]);
    assert_eq!(to.connect().ask("BF.EXISTS large c"), ":1");
}

#[test]
fn a_filter_that_keeps_changing_is_dumped_and_reported_as_out_of_date() {
    let (from, to) = (Server::start(REDISBLOOM), Server::start(&[]));
    fill(&from, &[LARGE]);
    let destination = changing(&from, "large", &to, "BF.LOADCHUNK", 99).url();
    let without_dump = Relay::refusing(&from, &["DUMP"]).url();
    fails(&["copy", &without_dump, &destination], &["it kept changing", "'DUMP'"]);
    assert_eq!(to.connect().ask("DBSIZE"), ":0");
    fails(
        &["copy", &from.url(), &destination],
        &["Copied 1 filter", "1 key copied, but out of date"],
    );
    assert_eq!(to.connect().ask("BF.EXISTS large late98"), ":1");
}

#[test]
fn what_happens_to_a_filter_after_it_was_read_fails_the_copy() {
    for (is_at_source, command, expected) in [
        (true, "BF.ADD small late", "written to during the copy"),
        (true, "EXPIRE small 5000", "written to during the copy"),
        (true, "BF.ADD new a", "created during the copy"),
        (false, "DEL small", "no longer has it"),
    ] {
        let (from, to) = (Server::start(&[]), Server::start(&[]));
        fill(&from, &["BF.ADD small a", "BF.ADD tiny a"]);
        let writer = Mutex::new(if is_at_source { &from } else { &to }.connect());
        let destination = Relay::to(&to, move |words| {
            if words.starts_with(&["RESTORE", "tiny"]) {
                writer.lock().unwrap().ask(command);
            }
            None
        });
        fails(&["copy", &from.url(), &destination.url()], &["1 key ", expected]);
    }
}

#[test]
fn filters_arrive_if_either_server_lacks_one_of_the_two_ways() {
    let dumps = &["DUMP"][..];
    let chunks = &["BF.SCANDUMP", "CF.SCANDUMP"][..];
    let restores = &["RESTORE"][..];
    let loads = &["BF.LOADCHUNK", "CF.LOADCHUNK"][..];
    for flags in [&[][..], REDISBLOOM] {
        let from = Server::start(flags);
        fill(&from, &[LARGE, "BF.ADD small a", "CF.ADD cuckoo a", "CF.RESERVE bare 9"]);
        fill(&from, &["EXPIRE large 5000", "EXPIRE small 6000"]);
        for (at_source, at_destination) in
            [(dumps, &[][..]), (chunks, &[]), (&[], restores), (&[], loads), (chunks, restores)]
        {
            let to = Server::start(&[]);
            let urls = [(&from, at_source), (&to, at_destination)]
                .map(|(server, refused)| Relay::refusing(server, refused).url());
            succeeds(&["copy", &urls[0], &urls[1]]);
            for key in ["large", "small", "cuckoo", "bare"] {
                assert!(
                    dump_and_expiry(&to, key) == dump_and_expiry(&from, key),
                    "{key} {at_source:?} {at_destination:?}"
                );
            }
            assert_eq!(to.connect().ask("DBSIZE"), ":4");
        }
    }
}

#[test]
fn an_older_redis_gets_chunks_and_its_faults_are_named() {
    let (from, to) = (Server::start(REDISBLOOM), Server::start(&[]));
    fill(&from, &["BF.ADD bloom a", "CF.ADD cuckoo a"]);
    let redis = Relay::to(&to, |words| match words[0] {
        "RESTORE" => Some("-ERR DUMP payload version or checksum are wrong".into()),
        "CF.MDEL" => Some("-ERR unknown command 'CF.MDEL'".into()),
        _ => None,
    });
    let report = succeeds(&["copy", &from.url(), &redis.url()]);
    assert!(report.contains("Run BGREWRITEAOF"), "{report}");
    assert!(["bloom", "cuckoo"].iter().all(|key| to.dump(key) == from.dump(key)));
}

#[test]
fn a_dry_run_lists_the_filters_and_what_is_in_their_way() {
    let (from, to) = (Server::start(&[]), Server::start(&[]));
    fill(&from, &["BF.ADD first a", "BF.ADD second a"]);
    fill(&to, &["BF.ADD second old"]);
    let expected = ["\"first\"\t", "Would copy 1 filter", "--replace takes its place"];
    fails(&["copy", &from.url(), &to.url(), "--dry-run"], &expected);
    succeeds(&["copy", &from.url(), &to.url(), "--dry-run", "--replace"]);
    let mut client = to.connect();
    assert_eq!([client.ask("DBSIZE"), client.ask("BF.EXISTS second old")], [":1"; 2]);
}

#[test]
fn chunks_fit_the_smallest_default_limit_and_a_lower_one_is_named() {
    let limited = |limit| Server::start(&["--maxmemory-clients", limit]);
    let (from, to, small) = (limited("32mb"), limited("32mb"), limited("12mb"));
    let mut client = from.connect();
    assert_eq!(
        ["BF.RESERVE f 0.01 30000000", "BF.ADD f a"].map(|text| client.ask(text)),
        ["+OK", ":1"]
    );
    assert!(run(&["copy", &from.url(), &to.url()]).0);
    assert_eq!(to.connect().ask("BF.EXISTS f a"), ":1");
    fails(&["copy", &from.url(), &small.url()], &["maxmemory-clients"]);
    // The temporary key is deleted, although the server has closed the connection.
    assert_eq!(small.connect().ask("DBSIZE"), ":0");
    assert_eq!(client.ask("CONFIG SET maxmemory-clients 12mb"), "+OK");
    let without_dump = Relay::refusing(&from, &["DUMP"]).url();
    fails(&["copy", "--replace", &without_dump, &to.url()], &["maxmemory-clients"]);
    // The payload of a filter that is nearly empty is small.
    succeeds(&["copy", "--replace", &from.url(), &to.url()]);
}
