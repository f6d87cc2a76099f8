//! What `mayhold add` makes a new filter, and what `--replace` keeps and refuses.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};

use redis::Value;

use crate::list_formats::on_file;
use crate::lists::{figure, numbers};
use crate::relay::Relay;
use crate::support::{REDISBLOOM, Server, fill, run, words};

/// Everything about the filter `key` that does not depend on its items or capacity.
fn settings(server: &Server, key: &str) -> BTreeMap<String, Value> {
    let connection = &mut server.redis();
    let kind: String = words(&format!("TYPE {key}")).query(connection).unwrap();
    let family = if kind == "MBbloomCF" { "CF" } else { "BF" };
    let mut fields = BTreeMap::<String, Value>::new();
    for command in ["INFO", "STATS"] {
        let reply = words(&format!("{family}.{command} {key}")).query(connection);
        fields.extend::<BTreeMap<_, _>>(reply.unwrap());
    }
    let kept = [
        "Expansion rate",
        "Bucket size",
        "Max iterations",
        "error_rate",
        "layout",
        "window",
        "refresh",
    ];
    fields.retain(|name, _| kept.contains(&name.as_str()));
    fields.insert("expiry".into(), words(&format!("PEXPIRETIME {key}")).query(connection).unwrap());
    fields
}

fn replace(server: &Server, options: &str, list: &str) -> String {
    let arguments =
        Vec::from_iter(["add", "f", "--replace"].into_iter().chain(options.split_whitespace()));
    let outcome = on_file(server, &arguments, list);
    let errors = outcome.errors.clone();
    outcome.output();
    errors
}

const RESERVES: [&str; 7] = [
    "BF.RESERVE f 0.000001 1000",
    "BF.RESERVE f 0.002 1000 EXPANSION 4",
    "BF.RESERVE f 0.003 1000 NONSCALING",
    "CF.RESERVE f 1024 EXPANSION 0 BUCKETSIZE 4 MAXITERATIONS 50",
    "CF.RESERVE f 1000 EXPANSION 4 BUCKETSIZE 8",
    "CF.RESERVE f 1000 ERROR 0.00001",
    "BF.RESERVE f 0.0001 1000 WINDOW 3600 NOREFRESH",
];

#[test]
fn an_empty_or_short_list_replaces_nothing() {
    let server = Server::start(&[]);
    server.tool(&["add", "f", "--error-rate", "1e-9"], numbers(0..100)).output();
    let old = server.dump("f");
    for (options, list, cause) in [
        (
            &[][..],
            "".into(),
            "the list is empty, which --replace accepts only with --allow-empty; \"f\" is unchanged",
        ),
        (&["--trim"], "\u{feff}\r\n \n".into(), "the list is empty"),
        (&["--column", "k"], "k,n\n".into(), "the list is empty"),
        (&["--min-items", "1k"], numbers(0..999), "has 999 items, and --min-items asks for 1000"),
    ] {
        let arguments = [&["add", "f", "--replace"], options].concat();
        server.tool(&arguments, &list).expect_failure(cause);
        on_file(&server, &arguments, &list).expect_failure(cause);
        assert!(server.dump("f") == old);
        assert_eq!(server.connect().ask("DBSIZE"), ":1");
    }
    server.tool(&["add", "f", "--min-items", "1"], "a\n").expect_failure("--replace");

    assert!(!replace(&server, "--min-items 50", &numbers(0..50)).contains("Warning"));
    let warning = replace(&server, "", &numbers(0..24).repeat(3));
    assert!(warning.contains("\"f\" has 24 items, under half of the 50 that it had"), "{warning}");
    replace(&server, "--allow-empty", "");
    assert_eq!(figure(&server, "f", "ITEMS"), 0);
}

#[test]
fn the_settings_and_expiry_are_kept() {
    for flags in [&[], REDISBLOOM] {
        let server = Server::start(flags);
        for reserve in RESERVES {
            fill(&server, &["DEL f", reserve, "EXPIRE f 5000"]);
            let old = settings(&server, "f");
            assert!(!replace(&server, "", "a\nb\n").contains("Warning"), "{reserve}");
            assert_eq!(settings(&server, "f"), old, "{reserve}");
            assert_eq!(server.tool(&["check", "f"], "a\nb\n").output(), b"a\nb\n");
        }
    }
}

#[test]
fn they_are_kept_on_a_redis_too_which_has_no_windows() {
    let server = Server::start(REDISBLOOM);
    let redis = Relay::to(&server, |words| {
        ["BF.STATS", "CF.STATS", "PEXPIRETIME"]
            .contains(&words[0])
            .then(|| "-ERR unknown command".into())
    });
    let add = |option: &[&str]| {
        run(&[
            &["add", "f", "/dev/null", "--replace", "--allow-empty", "--url", &redis.url()],
            option,
        ]
        .concat())
    };
    for reserve in &RESERVES[..5] {
        fill(&server, &["DEL f", reserve]);
        let old = settings(&server, "f");
        assert!(add(&[]).0);
        assert_eq!(settings(&server, "f"), old, "{reserve}");
    }
    fill(&server, &["EXPIRE f 5000"]);
    assert!(add(&[]).0);
    assert!((4_900..5_100).contains(&words("TTL f").query(&mut server.redis()).unwrap()));
    let (succeeded, output) = add(&["--window", "60"]);
    assert!(!succeeded && output.contains("has no windows"), "{output}");
}

#[test]
fn options_override_only_what_they_name() {
    let server = Server::start(&[]);
    for (old, options, new, warning) in [
        (
            "BF.RESERVE f 0.001 9 EXPANSION 4",
            "--error-rate 0.1",
            "BF.RESERVE g 0.1 9 EXPANSION 4",
            "",
        ),
        (
            "BF.RESERVE f 0.001 9 NONSCALING",
            "--expansion 3",
            "BF.RESERVE g 0.001 9 EXPANSION 3",
            "",
        ),
        ("BF.RESERVE f 0.001 9 NONSCALING", "--window 2h", "BF.RESERVE g 0.001 9 WINDOW 7200", ""),
        (
            "BF.RESERVE f 0.1 9 WINDOW 5 NOREFRESH",
            "--window 60",
            "BF.RESERVE g 0.1 9 WINDOW 60 NOREFRESH",
            "",
        ),
        ("BF.RESERVE f 0.1 9 WINDOW 5", "--window none", "BF.RESERVE g 0.1 9", ""),
        (
            "BF.RESERVE f 0.1 9 WINDOW 5",
            "--expansion 0",
            "BF.RESERVE g 0.1 9 NONSCALING",
            "lost its window",
        ),
        (
            "BF.RESERVE f 0.001 9 WINDOW 5",
            "--cuckoo",
            "CF.RESERVE g 9 ERROR 0.001",
            "lost its window",
        ),
        ("CF.RESERVE f 9 ERROR 0.001", "--bloom", "BF.RESERVE g 0.001 9", ""),
        ("CF.RESERVE f 9 EXPANSION 0", "--bloom", "BF.RESERVE g 0.01 9 NONSCALING", ""),
    ] {
        fill(&server, &["FLUSHALL", old, new]);
        let errors = replace(&server, options, "a\n");
        assert_eq!(settings(&server, "f"), settings(&server, "g"), "{old} {options}");
        assert!(
            errors.contains(warning) && errors.contains("Warning") != warning.is_empty(),
            "{errors}"
        );
    }
    replace(&server, "--expire 2d", "a\n");
    assert!((172_700..=172_800).contains(&words("TTL f").query(&mut server.redis()).unwrap()));
    replace(&server, "--expire never", "a\n");
    assert_eq!(server.connect().ask("TTL f"), ":-1");
}

#[test]
fn a_filter_that_cannot_make_room_later_keeps_its_capacity() {
    let server = Server::start(&[]);
    for (option, items, capacity) in [
        ("EXPANSION 2", 10, 10),
        ("EXPANSION 1", 10, 500),
        ("NONSCALING", 10, 500),
        ("NONSCALING", 600, 600),
        ("WINDOW 60", 10, 500),
    ] {
        fill(&server, &["DEL f", &format!("BF.RESERVE f 0.01 500 {option}")]);
        replace(&server, "", &numbers(0..items));
        assert_eq!(figure(&server, "f", "CAPACITY"), capacity, "{option}");
    }
    // A pipe is expected to bring about as many items as before.
    server.tool(&["add", "g", "--error-rate", "1e-9"], numbers(0..100_100)).output();
    server.tool(&["add", "g", "--replace"], "a\n").output();
    assert_eq!(figure(&server, "g", "CAPACITY"), 100_100);
}

#[test]
fn the_expiry_is_the_one_at_the_time_of_the_swap() {
    let server = Server::start(&[]);
    for (meanwhile, expiry) in [("PEXPIREAT f 99999999999999", ":99999999999999"), ("DEL f", ":-2")]
    {
        fill(&server, &["BF.ADD f old", "EXPIRE f 5000"]);
        let mut process = server.spawn_tool(&["add", "f", "--replace", "--new"]);
        process.stdin.as_mut().unwrap().write_all(b"new\n").unwrap();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        fill(&server, &[meanwhile]);
        assert_eq!(process.wait().unwrap().success(), expiry != ":-2");
        assert_eq!(server.connect().ask("PEXPIRETIME f"), expiry);
    }
}

#[test]
fn another_layout_is_reported_and_a_guava_filter_still_refuses_no_add() {
    let server = Server::start(&[]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, crate::guava::FILE).unwrap();
    server
        .tool(&["guava", "import", "f", file.path().to_str().unwrap(), "--funnel", "string"], "")
        .output();
    let warning = replace(&server, "", "a\n");
    assert!(warning.contains("had the guava layout, and now has the native layout"), "{warning}");
    server.tool(&["add", "f"], numbers(0..1_000)).output();
}

#[test]
fn only_replace_touches_a_value_of_another_type() {
    let server = Server::start(&[]);
    fill(&server, &["SET s lock EX 999"]);
    let tool = |words: &[&str]| run(&[words, &["s", "/dev/null", "--url", &server.url()]].concat());
    for command in ["add", "check", "remove"] {
        let (succeeded, output) = tool(&[command]);
        assert!(
            !succeeded && output.contains("\"s\" holds a value that is not a filter"),
            "{output}"
        );
    }
    let (succeeded, output) = tool(&["add", "--replace", "--allow-empty"]);
    assert!(
        succeeded && output.contains("Warning: \"s\" held a value that was not a filter"),
        "{output}"
    );
    assert_eq!(server.connect().ask("TTL s"), ":-1");
}

#[test]
fn a_user_who_may_not_read_the_old_settings_replaces_with_a_warning() {
    let server = Server::start(&[]);
    fill(&server, &["BF.RESERVE f 0.0001 9"]);
    let relay = Relay::refusing(&server, &["BF.STATS", "PEXPIRETIME", "PTTL"]);
    let (succeeded, output) =
        run(&["add", "f", "/dev/null", "--replace", "--allow-empty", "--url", &relay.url()]);
    let has_warned = output.contains("had another error rate") && output.contains("had an expiry");
    assert!(succeeded && has_warned, "{output}");
}

#[test]
fn a_list_that_outgrows_a_kept_capacity_names_the_options_that_help() {
    let server = Server::start(&[]);
    fill(&server, &["BF.RESERVE f 0.01 100 NONSCALING"]);
    server
        .tool(&["add", "f", "--replace"], numbers(0..500))
        .expect_failure("its capacity is 100; pass a larger --capacity");
}

#[test]
fn a_new_filter_gets_its_window_and_an_existing_one_must_have_it() {
    let server = Server::start(&[]);
    let add = |options: &[&str]| server.tool(&[&["add", "f"], options].concat(), "a\n");
    add(&["--capacity", "2.5k", "--window", "15m", "--expire", "1h"]).output();
    assert_eq!(figure(&server, "f", "CAPACITY"), 2_500);
    assert_eq!(settings(&server, "f")["window"], Value::Int(900));
    assert!((3_500..=3_600).contains(&words("TTL f").query(&mut server.redis()).unwrap()));
    assert_eq!(add(&["--window", "900", "--new"]).output(), b"");
    add(&["--window", "1d", "--new"]).expect_failure("\"f\" has a window of 900 s; --replace");
    for time in ["0", "1w", "1.5h", "99999999d"] {
        add(&["--window", time]).expect_failure("expected a number of seconds");
    }
    fill(&server, &["DEL f", "BF.ADD f a"]);
    add(&["--window", "1d"]).expect_failure("\"f\" has no window");
}
