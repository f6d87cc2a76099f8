//! `mayhold add`, `check`, `remove` and `plan`.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};

use tempfile::NamedTempFile;

use crate::support::{Server, run, wait_until, words};

pub fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

pub fn figure(server: &Server, key: &str, field: &str) -> u64 {
    words(&format!("BF.INFO {key} {field}")).query::<(u64,)>(&mut server.redis()).unwrap().0
}

#[test]
fn a_file_as_people_save_it_gives_the_filter_of_a_clean_one() {
    let server = Server::start(&[]);
    let clean = "apple\n \"two words\" \n日本語\n";
    let file = NamedTempFile::new().unwrap();
    let load = |text: &str| {
        std::fs::write(&file, text).unwrap();
        server.tool(&["add", "f", file.path().to_str().unwrap(), "--replace"], "").output();
        server.dump("f")
    };
    let expected = load(clean);
    assert_eq!([figure(&server, "f", "CAPACITY"), figure(&server, "f", "ITEMS")], [3, 3]);
    for saved in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("\n{}", clean.replace('\n', "\n\n\r\n")),
        clean.trim_end_matches('\n').into(),
    ] {
        assert_eq!(load(&saved), expected, "{saved:?}");
        assert_eq!(server.tool(&["check", "f"], saved).output(), clean.as_bytes());
    }
}

#[test]
fn lines_are_bytes_and_other_kinds_of_file_are_refused_by_name() {
    let server = Server::start(&[]);
    let odd = b"caf\xe9\n\0\n\ta\rb\n";
    assert_eq!(server.tool(&["add", "f", "--new"], odd).output(), odd);
    for (input, cause) in [
        (&b"\xff\xfea\0\n\0"[..], "UTF-16"),
        (b"\xfe\xff\0a\0\n", "UTF-16"),
        (b"a\0b\0\n\0", "UTF-16"),
        (b"\0a\0b\0\n", "UTF-16"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (b"BZh91AY&SY\n", "bzip2"),
        (b"\xfd7zXZ\0\n", "xz"),
        (b"\x28\xb5\x2f\xfd\n", "Zstandard"),
        (b"a\rb\rc\r", "CR alone"),
        (&vec![b'x'; (16 << 20) + 1], "line 1 of standard input is longer than 16 MiB"),
    ] {
        server.tool(&["add", "f"], input).expect_failure(cause);
        server.tool(&["check", "f"], input).expect_failure(cause);
    }
    assert_eq!(figure(&server, "f", "ITEMS"), 3);
    server.tool(&["add", "g", "no-such-file"], "").expect_failure("cannot read \"no-such-file\"");
}

#[test]
fn check_splits_a_list_and_needs_a_filter() {
    let server = Server::start(&[]);
    server.tool(&["check", "f"], "a\n").expect_failure("has no filter \"f\"");
    server.tool(&["add", "f", "--error-rate", "1e-9"], numbers(0..50_000)).output();
    let check = |arguments: &[&str]| server.tool(arguments, numbers(20_000..70_000)).output();
    assert!(check(&["check", "f"]) == numbers(20_000..50_000).as_bytes());
    assert!(check(&["check", "f", "--absent"]) == numbers(50_000..70_000).as_bytes());
}

#[test]
fn check_takes_items_as_arguments_and_can_exit_as_grep_does() {
    let server = Server::start(&[]);
    server.tool(&["add", "f", "--error-rate", "1e-9"], "apple\n-1\n").output();
    // The input stays open, so `--quiet` must end at a match, and `--item` must not read it.
    for (arguments, status, printed) in [
        ("f --item apple --item pear --item -1", 0, "apple\n-1\n"),
        ("f --item pear", 0, ""),
        ("f --item APPLE --lowercase", 0, "APPLE\n"),
        ("f --item apple\n-1 --absent", 0, "apple\n-1\n"),
        ("f --item apple --quiet", 0, ""),
        ("f --item pear -q", 1, ""),
        ("f --item apple --quiet --absent", 1, ""),
        ("f --quiet", 0, ""),
        ("f --quiet --absent", 0, ""),
        ("f /dev/null --quiet", 1, ""),
        ("f no-such-file --quiet", 2, ""),
        ("g --item apple --quiet", 2, ""),
        ("f /dev/null --item apple", 2, ""),
    ] {
        let words = Vec::from_iter(["check"].into_iter().chain(arguments.split(' ')));
        let mut process = server.spawn_tool(&words);
        let mut input = process.stdin.take().unwrap();
        let _ = input.write_all(b"pear\napple\n");
        let output = process.wait_with_output().unwrap();
        let outcome = (output.status.code(), &output.stdout[..], output.stderr.is_empty());
        assert_eq!(outcome, (Some(status), printed.as_bytes(), status != 2), "{arguments}");
    }
    assert_eq!(server.spawn_tool(&["check", "g"]).wait().unwrap().code(), Some(1));
}

#[test]
fn new_answers_a_live_pipe_and_ends_quietly_when_it_closes() {
    let server = Server::start(&[]);
    let mut process = server.spawn_tool(&["add", "f", "--new"]);
    let mut input = process.stdin.take().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    for (sent, printed) in [("a\n", "a"), ("a\nb\na\n", "b")] {
        input.write_all(sent.as_bytes()).unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), printed);
    }
    drop(lines);
    // A process that another test is just starting may hold a copy of the pipe for a moment, so
    // one line is not enough to be sure that the tool meets the closed pipe.
    let mut number = 0;
    wait_until(|| {
        number += 1;
        writeln!(input, "{number}").is_err()
    });
    let output = process.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn a_refused_item_fails_with_the_count_stored() {
    let server = Server::start(&["--maxmemory", "100kb"]);
    server.connect().ask("BF.RESERVE full 1e-9 5000 NONSCALING");
    server
        .tool(&["add", "full"], numbers(0..20_000))
        .expect_failure("filter is full; 5000 lines stored in \"full\"");
    let starved = ["add", "f", "--capacity", "9000", "--error-rate", "1e-9"];
    server.tool(&starved, numbers(0..20_000)).expect_failure("; 9000 lines stored");
    server.tool(&["add", "g", "--capacity", "1000000"], "a\n").expect_failure("0 lines stored");
}

#[test]
fn replace_swaps_only_a_whole_list_in_and_leaves_nothing_aside() {
    let server = Server::start(&["--maxmemory", "1mb"]);
    let mut client = server.connect();
    client.ask("BF.ADD f old");
    let old = server.dump("f");
    server
        .tool(&["add", "f", "--replace"], numbers(0..900_000))
        .expect_failure("\"f\" is unchanged");
    assert_eq!((server.dump("f"), client.ask("DBSIZE")), (old, ":1".into()));

    server.tool(&["add", "f", "--replace"], "new\n").output();
    let replies =
        ["BF.EXISTS f old", "BF.EXISTS f new", "TTL f", "DBSIZE"].map(|ask| client.ask(ask));
    assert_eq!(replies, [":0", ":1", ":-1", ":1"]);
}

#[test]
fn a_plan_gives_the_sizes_that_the_server_reports() {
    for layout in ["native", "redisbloom"] {
        let server = Server::start(&["--bf-layout", layout]);
        let (_, plan) =
            run(&["plan", "--capacity", "1,000", "--error-rate", "0.001", "--layout", layout]);
        server.connect().ask("BF.RESERVE f 0.001 1000");
        for (row, items) in [("As reserved", 0), (" 3,000 ", 2_000), (" 15,000 ", 14_000)] {
            server.tool(&["add", "f"], numbers(0..items)).output();
            let line = plan.lines().find(|line| line.contains(row)).unwrap();
            assert!(line.contains(&format!("({} bytes)", figure(&server, "f", "SIZE"))), "{line}");
            let charged = format!("({} bytes)", &server.connect().ask("MEMORY USAGE f")[1..]);
            let line = if items == 0 { plan.lines().nth(1).unwrap() } else { line };
            assert!(line.contains(&charged), "{line}");
        }
    }
    assert!(
        !run(&["plan", "--capacity", "0"]).0
            && !run(&["plan", "--capacity", "9", "--error-rate", "1"]).0
    );
}

#[test]
fn a_plan_gives_the_charges_of_an_overcommitted_filter() {
    let server = Server::start(&["--bf-overcommit", "yes"]);
    let (_, plan) = run(&["plan", "--capacity", "10000", "--error-rate", "0.001"]);
    server.connect().ask("BF.RESERVE f 0.001 10000");
    let rows = plan.lines().skip_while(|line| !line.contains("bf-overcommit")).skip(2);
    let rows = Vec::from_iter(rows.take_while(|row| !row.is_empty()));
    assert_eq!(rows.len(), 9, "{plan}");
    for row in rows {
        let items = row.split_whitespace().next().unwrap().parse().unwrap();
        server.tool(&["add", "f"], numbers(0..items)).output();
        let charged = format!("({} bytes)", &server.connect().ask("MEMORY USAGE f")[1..]);
        assert!(row.ends_with(&charged), "{row} {charged}");
    }
}

#[test]
fn what_was_added_to_a_cuckoo_filter_can_be_removed() {
    let server = Server::start(&[]);
    server.tool(&["add", "f", "--cuckoo", "--error-rate", "1e-9"], numbers(0..9_000)).output();
    server.tool(&["add", "f"], "0\n").output();
    server
        .tool(&["remove", "f"], format!("\u{feff}{}", numbers(0..8_998).replace('\n', "\r\n")))
        .output();
    assert_eq!(server.tool(&["check", "f"], numbers(0..9_000)).output(), b"0\n8998\n8999\n");
    assert_eq!(server.tool(&["add", "f", "--new"], "0\n1\n1\n").output(), b"1\n");
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, "1\n1\n").unwrap();
    let (succeeded, report) =
        run(&["remove", "f", file.path().to_str().unwrap(), "--url", &server.url()]);
    assert!(succeeded && report.contains("1 line removed") && report.contains("1 line not in the"));
    server.tool(&["add", "f", "--replace"], "a\n").output();
    assert_eq!(server.connect().ask("CF.COUNT f a"), ":1");

    server.tool(&["add", "bloom"], "a\n").output();
    server
        .tool(&["remove", "bloom"], "a\n")
        .expect_failure("is a Bloom filter, which cannot delete");
    server.tool(&["add", "bloom", "--cuckoo"], "a\n").expect_failure("is a Bloom filter");
    server.tool(&["remove", "none"], "a\n").expect_failure("has no filter");
    server.connect().ask("CF.RESERVE full 10 EXPANSION 0");
    server
        .tool(&["add", "full"], numbers(0..20))
        .expect_failure("is full, and does not grow; 10 lines");
}

#[test]
fn the_plan_of_a_cuckoo_filter_has_the_sizes_that_the_server_reports() {
    for layout in ["native", "redisbloom"] {
        let server = Server::start(&["--bf-layout", layout]);
        let (_, plan) = run(&["plan", "--cuckoo", "--capacity", "1000", "--layout", layout]);
        server.connect().ask("CF.RESERVE f 1000");
        for items in [1, 5_000] {
            server.tool(&["add", "f"], numbers(0..items)).output();
            let info: HashMap<String, u64> = words("CF.INFO f").query(&mut server.redis()).unwrap();
            let charged: u64 = words("MEMORY USAGE f").query(&mut server.redis()).unwrap();
            let has_both = |line: &str| {
                [info["Size"], charged]
                    .iter()
                    .all(|bytes| line.contains(&format!("({bytes} bytes)")))
            };
            assert!(plan.lines().any(has_both), "{info:?} {charged} {plan}");
        }
    }
}
