//! How the subcommands log in to a server.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Stdio;

use tempfile::NamedTempFile;

use crate::relay::Relay;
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

fn file_with(text: &str) -> (NamedTempFile, String) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let path = file.path().to_str().unwrap().into();
    (file, path)
}

fn run_with_variable(password: &str, arguments: &[&str]) -> (bool, String) {
    let output = mayhold().env("REDISCLI_AUTH", password).args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn the_password_comes_from_the_url_or_else_a_file_or_else_the_variable() {
    let server = Server::start(&["--requirepass", "se cret"]);
    let (_right, right) = file_with("se cret\r\n");
    let (_wrong, wrong) = file_with("wrong\n");
    let url = format!("redis://default@127.0.0.1:{}", server.port);
    let with_password = url.replace('@', ":se%20cret@");
    for (variable, arguments) in [
        ("se cret", &["ping", "--url", &url][..]),
        ("wrong", &["ping", "--url", &url, "--password-file", &right]),
        ("wrong", &["ping", "--url", &with_password, "--password-file", &wrong]),
    ] {
        assert_eq!(run_with_variable(variable, arguments), (true, "PONG\n".into()));
    }
    let (_two, two) = file_with("se cret\nmore\n");
    let (succeeded, output) = run(&["ping", "--url", &url, "--password-file", &two]);
    assert!(!succeeded && output.contains("must have one line"), "{output}");
}

#[test]
fn a_user_without_a_password_is_not_taken_for_the_default_user() {
    let server = Server::start(&[]);
    let url = format!("redis://nobody@127.0.0.1:{}", server.port);
    let (succeeded, output) = run(&["ping", "--url", &url]);
    assert!(!succeeded && output.contains("WRONGPASS"), "{output}");
}

#[test]
fn bench_takes_a_password_for_each_server_and_does_without_a_needless_one() {
    let (open, locked) = (Server::start(&[]), Server::start(&["--requirepass", "secret"]));
    let (_file, file) = file_with("secret");
    let (open, locked) = (open.url(), locked.url());
    let arguments = ["bench", &open, &locked, "--second-password-file", &file];
    let small = ["--items", "10000", "--rounds", "1", "--only", "fill"];
    let (succeeded, output) = run_with_variable("other", &[&arguments[..], &small].concat());
    assert!(succeeded, "{output}");
}

#[test]
fn no_error_shows_a_password() {
    let server = Server::start(&[]);
    let relay = Relay::to(&server, |words| {
        Some(format!("-ERR unknown command 'AUTH', with args beginning with: '{}'", &words[1][..6]))
    });
    let url = format!("redis://:31337-secret@127.0.0.1:{}", relay.port);
    for (arguments, expected) in [
        (&["ping", "--url", &url][..], "unknown command 'AUTH'"),
        (&["bench", &url], "unknown command 'AUTH'"),
        (&["ping", &url], "unexpected argument 'redis://:***@"),
        (&["check", "key", &url], "redis://:***@"),
        (&["ping", "--url", "redis://127.0.0.1:31337#secret@127.0.0.1"], "# as %23"),
        (&["ping", "--url", &server.url(), "--password-file", "31337"], "cannot read"),
    ] {
        let (succeeded, output) = run(arguments);
        assert!(!succeeded && output.contains(expected), "{output}");
        assert!(!output.replace(&relay.port.to_string(), "").contains("31337"), "{output}");
    }
}
