//! No client can take the server down, and a client within the limits loses no reply.

use std::net::Shutdown;

use crate::support::{Server, encode, wait_until};

const TOO_MUCH_INPUT: &str = "-ERR Protocol error: more unprocessed or queued input than client-query-buffer-limit allows\r\n";

fn echo(bytes: usize) -> (Vec<u8>, Vec<u8>) {
    let text = "x".repeat(bytes);
    (encode(&["ECHO", &text]), format!("${bytes}\r\n{text}\r\n").into_bytes())
}

fn unsent_to_first_client(server: &Server) -> u64 {
    let list: String = redis::cmd("CLIENT").arg("LIST").query(&mut server.redis()).unwrap();
    list.split(' ').find_map(|field| field.strip_prefix("omem=")).unwrap().parse().unwrap()
}

#[test]
fn a_million_commands_can_be_written_before_anything_is_read() {
    let server = Server::start(&["--maxmemory-clients", "1gb"]);
    let mut client = server.connect();
    let (request, reply) = echo(100);
    client.send(request.repeat(1_000_000));
    client.0.get_ref().shutdown(Shutdown::Write).unwrap();
    // The server has stopped running commands, long before their replies reach 108 MB.
    wait_until(|| unsent_to_first_client(&server) >= 64 << 20);
    assert!(unsent_to_first_client(&server) < 65 << 20);
    assert!(client.rest() == reply.repeat(1_000_000));
    wait_until(|| server.info("mem_clients_normal") < 1_000);
}

#[test]
fn a_client_that_never_reads_is_cut_off_at_its_input_limit() {
    let server =
        Server::start(&["--client-query-buffer-limit", "1mb", "--maxmemory-clients", "1gb"]);
    let mut client = server.connect();
    let (request, reply) = echo(10_000);
    client.send_too_much(request.repeat(15_000));
    assert!(server.info("mem_clients_normal") < 90 << 20);
    let replies = client.rest();
    let answered = replies.strip_suffix(TOO_MUCH_INPUT.as_bytes()).unwrap();
    assert!(answered.len() >= 64 << 20 && answered.chunks(reply.len()).all(|chunk| chunk == reply));
}

#[test]
fn queued_and_unfinished_commands_count_as_input() {
    let server = Server::start(&["--client-query-buffer-limit", "1mb"]);
    let mut queueing = server.connect();
    queueing.send_too_much(
        [
            b"MULTI\r\n".to_vec(),
            encode(&["BF.ADD", "f", "item"]).repeat(100_000),
            b"EXEC\r\n".to_vec(),
        ]
        .concat(),
    );
    assert!(queueing.rest().ends_with(format!("+QUEUED\r\n{TOO_MUCH_INPUT}").as_bytes()));
    let mut endless = server.connect();
    endless.send_too_much(["*2000000000\r\n", &"$0\r\n\r\n".repeat(500_000)].concat());
    endless.expect_last(TOO_MUCH_INPUT);
    assert_eq!(server.connect().ask("DBSIZE"), ":0");
}

#[test]
fn the_largest_client_is_closed_when_all_together_hold_too_much() {
    let server = Server::start(&["--maxmemory-clients", "20mb"]);
    let begin = |megabytes: usize| {
        let mut client = server.connect();
        let request = encode(&["BF.ADD", "f", &"x".repeat(megabytes << 20)]);
        let before = server.info("mem_clients_normal");
        client.send(&request[..request.len() - 1]);
        wait_until(|| {
            server.info("mem_clients_normal") >= before + (megabytes << 20) as u64
                || server.info("evicted_clients") > 0
        });
        client
    };
    let [mut small, mut largest, mut last] = [3, 11, 8].map(begin);
    largest.expect_last("");
    for client in [&mut small, &mut last] {
        client.send("\n");
        client.expect(":1\r\n");
    }
    assert_eq!(server.info("evicted_clients"), 1);
}

#[test]
fn one_command_cannot_build_a_reply_beyond_the_limit() {
    let server = Server::start(&["--maxmemory-clients", "5mb"]);
    let mut client = server.connect();
    client.send(["MULTI\r\n", &"COMMAND DOCS\r\n".repeat(1_000), "EXEC\r\n"].concat());
    assert!(client.rest().len() < 10_000);
    assert_eq!(server.info("evicted_clients"), 1);
}

#[test]
fn with_little_memory_a_slow_reader_is_paused_not_closed() {
    let server = Server::start(&["--maxmemory-clients", "8mb"]);
    let mut client = server.connect();
    let name = "x".repeat(50_000);
    assert_eq!(client.ask(&format!("CLIENT SETNAME {name}")), "+OK");
    client.send("CLIENT GETNAME\r\n".repeat(1_000));
    wait_until(|| unsent_to_first_client(&server) >= 2 << 20);
    client.expect(format!("$50000\r\n{name}\r\n").repeat(1_000));
}

#[test]
fn limits_are_tighter_before_the_password() {
    let server = Server::start(&["--requirepass", "secret"]);
    for (input, refusal) in [
        ("*11\r\n".into(), "unauthenticated multibulk length"),
        ("*2\r\n$4\r\nAUTH\r\n$16385\r\n".into(), "unauthenticated bulk length"),
        ("x".repeat(70_000), "too big inline request"),
    ] {
        let mut client = server.connect();
        client.send(input);
        client.expect_last(&format!("-ERR Protocol error: {refusal}\r\n"));
    }
    let mut flooding = server.connect();
    flooding.send("PING\r\n".repeat(4_000_000));
    assert!(flooding.rest().ends_with(TOO_MUCH_INPUT.as_bytes()));

    // The limits for unauthenticated clients do not apply to what follows AUTH in the same packet.
    let mut client = server.connect();
    let (request, reply) = echo(20_000);
    client.send([encode(&["AUTH", "secret"]), encode(&["EXISTS"; 20]), request].concat());
    client.expect([b"+OK\r\n:0\r\n", &reply[..]].concat());
}

#[test]
fn one_client_too_many_is_told_so() {
    let server = Server::start(&["--maxclients", "1"]);
    let mut first = server.connect();
    assert_eq!(first.ask("PING"), "+PONG");
    server.connect().expect_last("-ERR max number of clients reached\r\n");
    assert_eq!(first.ask("QUIT"), "+OK");
    first.expect_last("");
    assert_eq!(server.connect().ask("PING"), "+PONG");
}

#[test]
fn what_came_before_a_protocol_error_is_run_and_answered() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.send(
        ["BF.ADD f a\r\nSAVE\r\nBF.ADD f a\r\n*1\r\n$x\r\n", &"junk".repeat(500_000)].concat(),
    );
    client.expect_last(":1\r\n+OK\r\n:0\r\n-ERR Protocol error: invalid bulk length\r\n");
}

#[test]
fn the_memory_of_a_deleted_filter_is_free_for_the_next_command() {
    let server = Server::start(&["--maxmemory", "2gb"]);
    let mut client = server.connect();
    client.send("BF.RESERVE f 0.01 1000000000\r\nDEL f\r\n".repeat(20));
    client.expect("+OK\r\n:1\r\n".repeat(20));
    assert!(client.ask("BF.RESERVE f 0.01 1000000000000000000").starts_with("-OOM "));
}

#[test]
fn a_request_beyond_the_limit_for_all_clients_gets_an_error_that_names_it() {
    let server = Server::start(&["--maxmemory-clients", "5mb"]);
    let mut client = server.connect();
    client.send_too_much(echo(16 << 20).0);
    let limit = "maxmemory-clients allows or the machine has free";
    client.expect_last(&TOO_MUCH_INPUT.replace("client-query-buffer-limit allows", limit));
}
