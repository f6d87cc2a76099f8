//! How `mayhold copy` and `mayhold compare` find every filter, or say what they have left out.

use crate::relay::Relay;
use crate::support::{Server, fails, fill, succeeds};

/// What a Redis user with `+@read` lacks.
const NOT_FOR_READERS: &[&str] = &["INFO", "SELECT", "CLUSTER", "MULTI", "EXEC", "WATCH", "PING"];

fn both_fail(arguments: &[&str], expected: &[&str]) {
    for subcommand in ["copy", "compare"] {
        fails(&[&[subcommand], arguments].concat(), expected);
    }
}

#[test]
fn keys_that_cannot_be_read_are_named_and_other_types_are_counted() {
    let (from, to) = (Server::start(&[]), Server::start(&[]));
    fill(&from, &["BF.ADD ours a", "BF.ADD valkey a", "BF.ADD secret a"]);
    fill(&from, &["BF.ADD text1 a", "BF.ADD text2 a", "BF.ADD top a"]);
    let redis = Relay::to(&from, |words| match words {
        ["TYPE", "valkey"] => Some("+bloomfltr".into()),
        ["TYPE", "text1" | "text2"] => Some("+string".into()),
        ["TYPE", "top"] => Some("+TopK-TYPE".into()),
        [_, "secret", ..] => Some("-NOPERM No permissions to access a key".into()),
        _ => None,
    });
    let expected = [
        "3 keys of other types (1 TopK-TYPE, 2 string)",
        "filter of valkey-bloom",
        "  \"valkey\"\n",
        "it may be a filter",
        "  \"secret\"\n",
    ];
    both_fail(&[&redis.url(), &to.url()], &expected);
    assert_eq!(to.connect().ask("DBSIZE"), ":1");
    both_fail(&[&redis.url(), &to.url(), "--match", "text*"], &["No filter matches \"text*\""]);
    succeeds(&["compare", &redis.url(), &to.url(), "--match", "ours"]);
}

#[test]
fn other_databases_are_named_or_taken() {
    let (from, to) = (Server::start(&[]), Server::start(&[]));
    fill(
        &from,
        &["BF.ADD f a", "SELECT 15", "BF.ADD f b", "BF.INSERT large CAPACITY 4000000 ITEMS a"],
    );
    both_fail(&[&from.url(), &to.url()], &["2 filters in database 15", "--all-databases"]);
    let report = succeeds(&["copy", &format!("{}/0", from.url()), &to.url(), "--replace"]);
    assert!(report.contains("2 filters in database 15"), "{report}");
    let (from_url, to_url) = (from.url(), to.url());
    fails(
        &["compare", &from_url, &to_url, "--all-databases", "--wait", "0"],
        &["\"f\" in database 15"],
    );
    succeeds(&["copy", &from_url, &to_url, "--all-databases", "--replace"]);
    succeeds(&["compare", &from_url, &to_url, "--all-databases"]);
    let mut client = to.connect();
    let replies = ["DBSIZE", "SELECT 15", "DBSIZE", "BF.EXISTS f b"].map(|text| client.ask(text));
    assert_eq!(replies, [":1", "+OK", ":2", ":1"]);

    let fewer = Relay::to(&to, |words| {
        (words == ["SELECT", "15"]).then(|| "-ERR DB index is out of range".into())
    });
    let expected = ["2 keys ", "out of range"];
    fails(&["copy", &from_url, &fewer.url(), "--all-databases", "--replace"], &expected);
    fails(&["compare", &from_url, &fewer.url(), "--all-databases", "--wait", "0"], &expected);
}

#[test]
fn a_user_who_may_only_read_can_copy_but_not_onto_the_same_database() {
    let (from, to) = (Server::start(&[]), Server::start(&[]));
    fill(&from, &["BF.ADD small a", "BF.INSERT large CAPACITY 4000000 ITEMS a"]);
    let reader = Relay::refusing(&from, NOT_FOR_READERS).url();
    let report = succeeds(&["copy", &reader, &to.url()]);
    assert!(report.contains("Other databases may hold filters"), "{report}");
    assert!(to.dump("large") == from.dump("large"));
    succeeds(&["compare", &reader, &to.url()]);
    both_fail(&[&reader, &to.url(), "--all-databases"], &["cannot read all databases"]);
    let same = Relay::refusing(&from, NOT_FOR_READERS).url();
    both_fail(&[&reader, &same], &["the same database"]);
}

#[test]
fn a_server_from_before_the_info_and_pexpiretime_commands_can_be_read() {
    let (from, to) = (Server::start(&["--bf-layout", "redisbloom"]), Server::start(&[]));
    fill(&from, &["BF.ADD f a", "EXPIRE f 5000"]);
    let old = Relay::to(&from, |words| {
        let is_new = matches!(words[0], "BF.INFO" | "PEXPIRETIME" | "HELLO");
        is_new.then(|| format!("-ERR unknown command '{}'", words[0]))
    });
    succeeds(&["copy", &old.url(), &to.url()]);
    let ttl: u64 = to.connect().ask("TTL f")[1..].parse().unwrap();
    assert!((4900..=5001).contains(&ttl), "{ttl}");
}

#[test]
fn each_server_can_have_its_own_password_file() {
    let directory = tempfile::TempDir::new().unwrap();
    let [(from, from_file), (to, to_file)] = ["first", "second"].map(|password| {
        let path = directory.path().join(password);
        std::fs::write(&path, password).unwrap();
        (Server::start(&["--requirepass", password]), path.to_str().unwrap().to_owned())
    });
    let mut client = from.connect();
    assert_eq!([client.ask("AUTH first"), client.ask("BF.ADD f a")], ["+OK", ":1"]);
    let (from, to) = (from.url(), to.url());
    succeeds(&[
        "copy",
        &from,
        &to,
        "--from-password-file",
        &from_file,
        "--password-file",
        &to_file,
    ]);
    succeeds(&[
        "compare",
        &from,
        &to,
        "--password-file",
        &from_file,
        "--to-password-file",
        &to_file,
    ]);
}

#[test]
fn errors_that_quote_a_key_or_its_slot_are_summed_up_too() {
    let (from, to) = (Server::start(&[]), Server::start(&[]));
    fill(&from, &["BF.ADD 1 a", "BF.ADD 2 a", "BF.ADD x a", "BF.ADD y a"]);
    let redis = Relay::to(&from, |words| match words {
        ["TYPE", slot @ ("1" | "2")] => Some(format!("-MOVED {slot} 127.0.0.1:1")),
        ["TYPE", key] => Some(format!("-ERR unknown command, with args beginning with: '{key}'")),
        _ => None,
    });
    both_fail(&[&redis.url(), &to.url()], &[r#""1", "2""#, r#""x", "y""#]);
}
