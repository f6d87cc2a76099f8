//! `--strings` of `mayhold copy`, `compare` and `import`.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use redis::cmd;
use tempfile::TempDir;

use crate::relay::Relay;
use crate::support::{Server, encode, fails, fill, succeeds};

/// `large` is moved in three ranges, and ends with zeros.
const STRINGS: &[&str] = &[
    "SETBIT large 3 1",
    "SETRANGE large 4194300 across-two-ranges",
    "SETBIT large 80000000 0",
    "PEXPIREAT large 4000000000000",
    "SETBIT last 67108863 1",
    "SET lock token PXAT 4000000000001",
    "SET little ",
    "SET other a",
];
const CHOSEN: [&str; 4] = ["large", "last", "lock", "little"];
const HINT: &str = "pass --strings PATTERN";

fn state(server: &Server, key: &str) -> (Option<Vec<u8>>, i64) {
    redis::pipe()
        .cmd("GET")
        .arg(key)
        .cmd("PEXPIRETIME")
        .arg(key)
        .query(&mut server.redis())
        .unwrap()
}

#[track_caller]
fn assert_moved(from: &Server, to: &Server) {
    CHOSEN.iter().for_each(|key| assert!(state(to, key) == state(from, key), "{key}"));
    assert_eq!(to.connect().ask("DBSIZE"), ":4");
}

fn servers() -> (Server, Server) {
    let from = Server::start(&[]);
    fill(&from, STRINGS);
    (from, Server::start(&[]))
}

/// A relay to `to` that runs `command` at `at` before the first `times` requests that `is_cue`.
fn interfering(
    to: &Server,
    is_cue: fn(&[&str]) -> bool,
    at: &Server,
    command: &'static str,
    times: usize,
) -> Relay {
    let writer = Mutex::new((at.connect(), times));
    Relay::to(to, move |words| {
        let (client, left) = &mut *writer.lock().unwrap();
        if is_cue(words) && *left > 0 {
            *left -= 1;
            client.ask(&command.replace("STAGED", words[1]).replace("LEFT", &left.to_string()));
        }
        None
    })
}

fn is_first_range(words: &[&str]) -> bool {
    matches!(words, ["SETRANGE", _, "0", _])
}

#[test]
fn chosen_strings_arrive_equal_and_their_zeros_are_not_sent() {
    static RANGES: AtomicUsize = AtomicUsize::new(0);
    let (from, to) = servers();
    let counting = Relay::to(&to, |words| {
        RANGES.fetch_add(usize::from(words[0] == "SETRANGE"), Relaxed);
        None
    });
    let urls = [&*from.url(), &*counting.url()];
    let with = |subcommand, flags: &[&'static str]| [&[subcommand][..], &urls, flags].concat();
    let report = succeeds(&with("copy", &[]));
    assert!(report.starts_with("Copied 0 filters, and") && report.contains(HINT), "{report}");
    let report = succeeds(&with("copy", &["--strings", "l*", "--dry-run"]));
    assert!(report.contains("\"lock\"\t5 B") && report.contains("and 4 strings of"), "{report}");
    assert_eq!(to.connect().ask("DBSIZE"), ":0");

    let report = succeeds(&with("copy", &["--strings", "la*", "--strings", "l[io]*"]));
    let expected =
        "Copied 0 filters and 4 strings, and passed over 1 key of other types (1 string).\n";
    assert_eq!(report, expected);
    assert_moved(&from, &to);
    // The last byte of each large string, and three pages of `large`.
    assert_eq!(RANGES.load(Relaxed), 5);

    fill(&to, &["SET lock old", "DEL large", "BF.ADD large a"]);
    fails(&with("copy", &["--strings", "l*"]), &["4 keys not copied", "--replace takes its place"]);
    assert_eq!(state(&to, "lock").0.unwrap(), b"old");
    succeeds(&with("copy", &["--strings", "l*", "--replace"]));
    assert_moved(&from, &to);
}

#[test]
fn each_pattern_must_match_a_key_of_its_own_kind_in_the_databases() {
    let (from, to) = servers();
    fill(&from, &["BF.ADD filter a", "SELECT 2", "SET lock b"]);
    let (all, first, to_url) = (from.url(), format!("{}/0", from.url()), to.url());
    let copy =
        |from, flags: &[&'static str]| [&["copy", from, &to_url, "--replace"], flags].concat();
    succeeds(&copy(&first, &["--strings", "o*", "--match", "f*"]));
    assert_eq!(to.connect().ask("DBSIZE"), ":2");
    fails(&copy(&first, &["--strings", "o*", "--strings", "f*"]), &["No string matches \"f*\"."]);
    fails(&copy(&first, &["--strings", "o*", "--match", "o*"]), &["No filter matches \"o*\"."]);
    fails(&copy(&all, &["--strings", "lock"]), &["Left out: 1 string in database 2"]);
    let report = succeeds(&copy(&all, &["--strings", "lock", "--all-databases"]));
    assert!(report.starts_with("Copied 1 filter and 2 strings"), "{report}");
    fill(&to, &["BF.ADD filter newer"]);
    let report = succeeds(&copy(&first, &["--strings", "o*", "--no-filters"]));
    assert!(report.starts_with("Copied 1 string, and"), "{report}");
    assert_eq!(to.connect().ask("BF.EXISTS filter newer"), ":1");
}

#[test]
fn a_large_string_that_changes_is_read_again_with_or_without_watch() {
    for refused in [&[][..], &["WATCH"]] {
        for command in
            ["SETBIT large 1LEFT 1", "SETBIT large 8000000LEFT 1", "SETBIT large 9000000LEFT 1"]
        {
            let (from, to) = servers();
            let source = Relay::refusing(&from, refused).url();
            let destination = interfering(&to, is_first_range, &from, command, 2).url();
            succeeds(&["copy", &source, &destination, "--strings", "l*"]);
            assert_moved(&from, &to);
        }
        let (from, to) = servers();
        let source = Relay::refusing(&from, refused).url();
        let destination = interfering(&to, is_first_range, &from, "SETBIT large 1LEFT 1", 9).url();
        fails(&["copy", &source, &destination, "--strings", "large"], &["it kept changing"]);
        assert_eq!(to.connect().ask("DBSIZE"), ":0");
    }
}

#[test]
fn what_happens_to_a_string_after_it_was_read_fails_the_copy() {
    for (command, expected) in [
        ("SETBIT large 50000000 1", "written to during the copy"),
        ("SET lock other KEEPTTL", "written to during the copy"),
        ("PERSIST lock", "written to during the copy"),
        ("DEL lock", "deleted during the copy"),
        ("SET late a", "created during the copy"),
    ] {
        let (from, to) = servers();
        let is_last = |words: &[&str]| words.starts_with(&["SET", "other"]);
        let destination = interfering(&to, is_last, &from, command, 1).url();
        fails(&["copy", &from.url(), &destination, "--strings", "*"], &["1 key ", expected]);
    }
}

#[test]
fn a_string_that_has_grown_or_shrunk_since_it_was_found_is_copied_as_it_is_now() {
    for command in
        ["SETBIT little 50000000 1", "SETBIT little 99 1", "SET large a", "SET last \"\""]
    {
        let (from, to) = servers();
        let destination = interfering(&to, |words| words[0] == "EXISTS", &from, command, 1).url();
        succeeds(&["copy", &from.url(), &destination, "--strings", "l*"]);
        assert_moved(&from, &to);
    }
}

#[test]
fn a_string_whose_temporary_key_is_evicted_does_not_appear() {
    let (from, to) = servers();
    let is_second_range = |words: &[&str]| matches!(words, ["SETRANGE", _, "4194304", _]);
    let destination = interfering(&to, is_second_range, &to, "DEL STAGED", 1).url();
    fails(&["copy", &from.url(), &destination, "--strings", "large"], &["lost the temporary key"]);
    assert_eq!(to.connect().ask("DBSIZE"), ":0");
}

#[test]
fn compare_confirms_only_equal_strings() {
    let (from, to) = servers();
    let compare = ["compare", &from.url(), &to.url(), "--strings", "l*", "--wait", "0"];
    for (command, expected) in [
        ("SETBIT large 50000000 1", "other bytes in that string"),
        ("SETBIT last 67108864 0", "other bytes in that string"),
        ("SETBIT little 50000000 0", "other bytes in that string"),
        ("PERSIST lock", "another expiry"),
        ("DEL little", "does not have it"),
        ("RENAME filter lock", "a key of another type"),
    ] {
        succeeds(&["copy", &from.url(), &to.url(), "--strings", "l*", "--replace"]);
        assert!(succeeds(&compare).starts_with("Confirmed 4 of 4 keys"));
        fill(&to, &["BF.ADD filter a", command]);
        fails(&compare, &["Confirmed 3 of 4 keys", expected]);
    }
}

#[test]
fn the_chosen_strings_of_an_aof_are_imported_and_lost_ones_are_named() {
    let (twin, server) = servers();
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("appendonly.aof");
    let commands = STRINGS.iter().chain(&["BITOP OR union large last"]);
    std::fs::write(
        &path,
        Vec::from_iter(commands.flat_map(|text| encode(&Vec::from_iter(text.split(' '))))),
    )
    .unwrap();
    let start = ["import", path.to_str().unwrap(), "--url", &server.url()];
    let import = |flags: &[&'static str]| [&start, flags].concat();
    fails(&import(&[]), &["holds no filter", HINT]);
    let listing = succeeds(&import(&["--strings", "l*", "--dry-run"]));
    assert!(listing.contains("\"large\" type=string bytes=10000001\n"), "{listing}");
    assert!(
        succeeds(&import(&["--strings", "l*"])).starts_with("Imported 0 filters and 4 strings")
    );
    assert_moved(&twin, &server);
    fails(&import(&["--strings", "l*"]), &["4 keys not imported", "--replace takes its place"]);
    fails(
        &import(&["--strings", "l*", "--strings", "x", "--replace"]),
        &["No string matches \"x\""],
    );
    fails(
        &import(&["--strings", "[lu]*", "--replace"]),
        &["4 strings", "BITOP", "\"union\"", "BGREWRITEAOF"],
    );
    assert_moved(&twin, &server);

    let started = Server::start_in(directory.path(), &[]);
    assert!(started.log().contains("--strings PATTERN --no-filters"), "{}", started.log());
    assert_eq!(cmd("DBSIZE").query(&mut started.redis()), Ok(0));
}

#[test]
fn every_string_of_the_recorded_snapshots_is_imported() {
    for name in ["redis-6.2", "redis-8.8", "redis-8.8-module-extras", "valkey-9.1"] {
        let path = format!("{}/tests/data/rdb/{name}.rdb", env!("CARGO_MANIFEST_DIR"));
        let report = succeeds(&["import", &path, "--dry-run"]);
        let (_, rest) = report.split_once("string: ").unwrap();
        let count = rest.split([',', ')']).next().unwrap();
        let server = Server::start(&["--databases", "256"]);
        let import = ["import", &path, "--url", &server.url()];
        succeeds(&import);
        let report = succeeds(&[&import[..], &["--strings", "*", "--no-filters"]].concat());
        assert!(
            report.contains(&format!("Imported {count} string")) && !report.contains("string: "),
            "{count}: {report}"
        );
    }
}

#[test]
fn a_lock_that_is_missing_when_it_is_read_does_not_arrive_as_an_empty_string() {
    let (from, to) = servers();
    fill(&from, &["SET lock holder"]);
    let released = Relay::to(&from, |words| match words {
        ["GETRANGE", "lock", ..] => Some("$0\r\n".into()),
        ["GET", "lock"] => Some("$-1".into()),
        _ => None,
    });
    crate::support::run(&["copy", &released.url(), &to.url(), "--strings", "lock"]);
    assert_eq!(to.connect().ask("EXISTS lock"), ":0");
}
