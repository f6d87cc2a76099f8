//! How the subcommands log in to a server.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Stdio;

use crate::support::{Server, encode, mayhold, run};

#[test]
fn a_refused_login_is_reported_in_the_servers_words() {
    let server = Server::start(&["--requirepass", "secret"]);
    server.tool(&["add", "f", "--replace"], "a\n").expect_failure("answers: NOAUTH");
    for (password, db, reply) in [("wrong", 0, "WRONGPASS"), ("secret", 99, "ERR DB index")] {
        let url = format!("redis://:{password}@127.0.0.1:{}/{db}", server.port);
        for subcommand in [&["ping"][..], &["check", "f"]] {
            let (succeeded, output) = run(&[subcommand, &["--url", &url]].concat());
            assert!(!succeeded && output.contains(&format!("answers: {reply}")), "{output}");
        }
    }
}

#[test]
fn a_server_without_users_gets_the_password_alone() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://name:secret@{}", listener.local_addr().unwrap());
    let arguments = ["ping", "--url", &url, "--timeout", "60"];
    let process = mayhold().args(arguments).stdout(Stdio::piped()).spawn().unwrap();
    let (mut socket, _) = listener.accept().unwrap();
    for (request, reply) in [
        (&["AUTH", "name", "secret"][..], "-ERR wrong number of arguments for 'auth' command\r\n"),
        (&["AUTH", "secret"], "+OK\r\n"),
        (&["PING"], "+PONG\r\n"),
    ] {
        let mut received = vec![0; encode(request).len()];
        socket.read_exact(&mut received).unwrap();
        assert_eq!(received, encode(request));
        socket.write_all(reply.as_bytes()).unwrap();
    }
    assert_eq!(process.wait_with_output().unwrap().stdout, b"PONG\n");
}
