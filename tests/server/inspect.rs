//! `mayhold top` and `mayhold stats`, and the server log's names of filters at risk.

use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::{Value as Json, json};

use crate::support::{Server, encode, fails, fill, run, succeeds, wait_until};

/// `full` and `stuck` are at risk, and `roomy` and `next` are not.
fn server_with_filters() -> Server {
    let server = Server::start(&["--maxmemory", "100kb"]);
    fill(
        &server,
        &[
            "BF.INSERT roomy CAPACITY 10000 ERROR 0.001 ITEMS a",
            "BF.MEXISTS roomy a b c",
            "BF.INSERT next CAPACITY 2 ITEMS a b",
            "BF.INSERT stuck CAPACITY 10 EXPANSION 30000 ITEMS 1 2 3 4 5 6 7 8 9",
            "SELECT 15",
            "CF.RESERVE full 4 EXPANSION 0",
            "CF.INSERT full ITEMS 1 2 3 4 5 6",
        ],
    );
    server
}

fn text(server: &Server, arguments: &[&str]) -> String {
    String::from_utf8(server.tool(arguments, "").output()).unwrap()
}

fn json(server: &Server, arguments: &[&str]) -> Json {
    serde_json::from_str(&text(server, &[arguments, &["--json"]].concat())).unwrap()
}

#[test]
fn top_ranks_all_databases_unless_the_url_names_one() {
    let server = server_with_filters();
    for (options, expected) in [
        (&[][..], &["next", "full", "stuck", "roomy"][..]),
        (&["--by", "memory", "--count", "2"], &["roomy", "full"]),
        (&["--by", "rate", "--count", "1"], &["full"]),
        (&["--by", "checks", "--count", "1"], &["roomy"]),
        (&["--by", "refused", "--count", "1"], &["full"]),
        (&["--at-risk"], &["full", "stuck"]),
        (&["--match", "*u*k"], &["stuck"]),
        (&["--match", "none"], &[]),
    ] {
        let filters = json(&server, &[&["top"], options].concat());
        let keys = Vec::from_iter(filters.as_array().unwrap().iter().map(|filter| &filter["key"]));
        assert_eq!(keys, expected, "{options:?}");
    }
    let table = |db| succeeds(&["top", "--at-risk", "--url", &format!("{}/{db}", server.url())]);
    assert_eq!(
        table(15),
        "DB  TYPE      FILL  ITEMS  CAPACITY   MEMORY    RATE  CHECKS  REFUSED  GROWTH          KEY\n\
         15  cuckoo  100.0%      4         4  1.01 kB  0.0039       0        2  never, at risk  full\n"
    );
    assert!(table(0).ends_with("  blocked, at risk  stuck\n") && !table(0).contains("full"));
    assert_eq!(table(1), "There are no filters at risk.\n");
}

#[test]
fn stats_says_when_a_filter_grows_and_whether_that_fits() {
    let server = server_with_filters();
    let stuck = json(&server, &["stats", "stuck"]);
    let names = ["key", "db", "type", "fill", "room", "growth", "at_risk", "window"];
    assert_eq!(
        Json::from_iter(names.map(|name| stuck[name].clone())),
        json!(["stuck", 0, "bloom", 0.9, 1, "blocked", true, null])
    );
    let needs = format!("{:.2} kB", stuck["growth_bytes"].as_f64().unwrap() / 1e3);
    let shown = text(&server, &["stats", "stuck"]);
    let growth = format!("after 1 more new item, it needs {needs} more, which does not fit");
    assert!(shown.contains(&growth) && shown.contains("raise maxmemory"), "{shown}");
    let shown = text(&server, &["stats", "roomy"]);
    assert!(
        shown.contains("after 9,999 more new items") && shown.contains("which fits"),
        "{shown}"
    );
    assert!(shown.contains("3 (1 found)") && !shown.contains("At risk"), "{shown}");
    let shown = succeeds(&["stats", "full", "--url", &format!("{}/15", server.url())]);
    assert!(shown.contains("6 (2 refused)") && shown.contains("never; it refuses adds"), "{shown}");
    server.tool(&["stats", "full"], "").expect_failure("has no filter \"full\" in database 0");
}

#[test]
fn a_key_stays_text_in_the_table_and_in_json() {
    let server = Server::start(&[]);
    for key in [&b""[..], b"a b", b"b\x1b[2J\n", "c\u{e9}".as_bytes(), b"d\xff"] {
        redis::cmd("BF.RESERVE").arg(key).arg(0.01).arg(9).exec(&mut server.redis()).unwrap();
    }
    let table = text(&server, &["top"]);
    let names = table.lines().skip(1).map(|line| line.split_once("fits    ").unwrap().1);
    assert_eq!(
        Vec::from_iter(names),
        [r#""""#, r#""a b""#, r#""b\u{1b}[2J\n""#, "c\u{e9}", r#""d\xff""#]
    );
    let filters = json(&server, &["top"]);
    assert_eq!((&filters[2]["key"], &filters[2]["key_hex"]), (&json!("b\x1b[2J\n"), &Json::Null));
    assert_eq!(filters[4]["key_hex"], "64ff");
}

/// Runs a subcommand against a server that gives these replies, one for each request after `HELLO`.
fn against(replies: &[&[u8]], arguments: &[&str]) -> (bool, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut socket, _) = listener.accept().unwrap();
            for reply in [&b"*2\r\n+mode\r\n+standalone\r\n"[..]].iter().chain(replies) {
                assert!(socket.read(&mut [0; 1_024]).unwrap() > 0);
                socket.write_all(reply).unwrap();
            }
        });
        run(&[arguments, &["--url", &url]].concat())
    })
}

#[test]
fn a_server_that_cannot_answer_is_called_that() {
    let unknown = b"-ERR unknown command 'X', with args beginning with: \r\n";
    for (reply, arguments, lacking) in [
        (&unknown[..], &["top"][..], "command MAYHOLD.TOP"),
        (unknown, &["stats", "f"], "command BF.STATS"),
        (&encode(&["fill", "0.5"]), &["stats", "f"], "figures on a filter's growth"),
    ] {
        let (succeeded, output) = against(&[reply], arguments);
        let expected = format!("is not mayhold, or is an older version: it has no {lacking}");
        assert!(!succeeded && output.contains(&expected), "{output}");
    }
    let (succeeded, output) = against(&[b"*0\r\n", b"-NOPERM no\r\n"], &["top"]);
    assert!(succeeded && output.contains("Databases from 1 on are left out"), "{output}");
    let locked = Server::start(&["--requirepass", "secret"]);
    fails(&["top", "--url", &locked.url()], &["answers: NOAUTH"]);
}

#[test]
fn the_log_names_filters_at_risk_without_metrics() {
    let server = server_with_filters();
    let expected = ["\"stuck\" in db 0 is nearly full", "\"full\" in db 15 is nearly full"];
    wait_until(|| expected.iter().all(|line| server.log().contains(line)));
    assert_eq!(server.log().matches("is nearly full").count(), 2);
}
