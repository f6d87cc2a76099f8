//! The redis crate, and commands that reach other connections. tests/clients has other libraries.

use redis::{Commands, cmd};

use crate::support::{Server, run, wait_until};

#[test]
fn the_redis_crate_works_in_both_protocols() {
    let server = Server::start(&["--requirepass", "secret"]);
    for (db, protocol) in [(1, "resp2"), (2, "resp3")] {
        let url = format!("redis://:secret@127.0.0.1:{}/{db}?protocol={protocol}", server.port);
        let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
        cmd("BF.RESERVE").arg("f").arg(0.001).arg(1_000).exec(&mut connection).unwrap();
        let mut transaction = redis::pipe();
        transaction
            .atomic()
            .cmd("BF.MADD")
            .arg("f")
            .arg(&["a", "b", "a"])
            .cmd("BF.EXISTS")
            .arg("f")
            .arg("c");
        assert_eq!(transaction.query(&mut connection), Ok((vec![true, true, false], false)));
        let info: std::collections::HashMap<String, u64> =
            cmd("BF.INFO").arg("f").query(&mut connection).unwrap();
        assert_eq!((info.len(), info["Capacity"], info["Number of items inserted"]), (5, 1_000, 2));
        assert_eq!(connection.scan::<String>().unwrap().collect::<Vec<_>>(), [Ok("f".into())]);
    }
}

#[test]
fn a_client_can_be_listed_and_killed() {
    let server = Server::start(&[]);
    let mut admin = server.connect();
    let mut by_id = server.connect();
    let mut by_address = server.connect();
    let id = by_id.ask("CLIENT ID")[1..].to_string();
    assert_eq!(
        [by_id.ask("CLIENT SETNAME victim"), by_id.ask("MULTI"), by_id.ask("PING")],
        ["+OK", "+OK", "+QUEUED"]
    );
    assert_eq!(by_address.ask("PING"), "+PONG");
    let listed: String =
        cmd("CLIENT").arg(&["LIST", "ID", &id]).query(&mut server.redis()).unwrap();
    assert!(
        listed.lines().count() == 1
            && listed.contains(" name=victim ")
            && listed.contains(" multi=1 "),
        "{listed}"
    );

    assert_eq!(admin.ask(&format!("CLIENT KILL ID {id}")), ":1");
    by_id.expect_last("");
    let address = by_address.0.get_ref().local_addr().unwrap();
    assert_eq!(admin.ask(&format!("CLIENT KILL {address}")), "+OK");
    by_address.expect_last("");
    assert_eq!(admin.ask(&format!("CLIENT KILL {address}")), "-ERR No such client");
    assert_eq!(admin.ask("CLIENT KILL TYPE pubsub"), ":0");
    assert!(admin.ask("CLIENT KILL TYPE normal SKIPME no").starts_with(':'));
    admin.expect_last("");
}

#[test]
fn an_expired_filter_is_freed_in_the_background() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    assert_eq!(
        [client.ask("BF.RESERVE f 0.01 10000000"), client.ask("PEXPIRE f 20")],
        ["+OK", ":1"]
    );
    wait_until(|| server.info("used_memory") == 0);
    assert_eq!(server.info("expired_keys"), 1);
}

#[test]
fn a_clients_text_cannot_forge_a_log_line() {
    let server = Server::start(&["--loglevel", "debug"]);
    let mut client = server.connect();
    client.send("CLIENT SETNAME \"a\\nFORGED\"\r\n\"\\nFORGED\"\r\n*1\r\n\nFORGED");
    client.expect_last(
        "-ERR Client names cannot contain spaces, newlines or special characters.\r\n\
         -ERR unknown command ' FORGED'\r\n-ERR Protocol error: expected '$', got ' '\r\n",
    );
    wait_until(|| server.log().contains("closing client"));
    assert!(server.log().lines().all(|line| line.starts_with("20")), "{}", server.log());
}

#[test]
fn the_benchmark_finds_the_bits_that_it_has_set() {
    let server = Server::start(&["--appendonly", "no", "--save", ""]);
    let small = ["--items", "100000", "--seconds", "0.01", "--rounds", "1"];
    let only = ["--only", "bitmap-multi-set,bitmap-multi-get"];
    let (succeeded, output) = run(&[&["bench", &server.url()][..], &small, &only].concat());
    assert!(succeeded && output.contains("GETBIT, 100 to a transaction"), "{output}");
    assert_eq!(server.connect().ask("DBSIZE"), ":0");
}

#[test]
fn the_benchmark_compares_two_servers_and_leaves_them_as_they_were() {
    let servers = [Server::start(&[]), Server::start(&["--requirepass", "secret"])];
    assert_eq!(servers[0].connect().ask("BF.ADD mine a"), ":1");
    let second = format!("redis://:secret@127.0.0.1:{}/3", servers[1].port);
    let (succeeded, output) = run(&[
        "bench",
        &servers[0].url(),
        &second,
        "--items",
        "100000",
        "--seconds",
        "0.01",
        "--rounds",
        "2",
    ]);
    assert!(succeeded && !output.contains("secret"), "{output}");
    assert_eq!(
        output.lines().filter(|line| line.starts_with("| ") && line.contains('×')).count(),
        23,
        "{output}"
    );
    assert_eq!(servers[0].connect().ask("DBSIZE"), ":1");
    let mut client = servers[1].connect();
    assert_eq!(
        ["AUTH secret", "SELECT 3", "DBSIZE"].map(|command| client.ask(command)),
        ["+OK", "+OK", ":0"]
    );
}

#[test]
fn the_benchmark_stops_at_a_wrong_answer() {
    for (flags, complaint) in [
        (["--bf-expansion-factor", "0"], "it answered"),
        (["--bf-error-rate", "0.25"], "it claims"),
    ] {
        let server = Server::start(&flags);
        let (succeeded, output) =
            run(&["bench", &server.url(), "--items", "100000", "--only", "grown"]);
        assert!(
            !succeeded && output.contains("grown failed on") && output.contains(complaint),
            "{output}"
        );
        assert_eq!(server.connect().ask("DBSIZE"), ":0");
    }
}
