//! Ctrl-C and Ctrl-Z in the subcommands.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::{Child, Stdio};

use nix::sys::signal::Signal;

use crate::support::{Server, encode, freeze, mayhold, send_signal, wait_until, words};

/// Waits until Linux shows that the main thread is blocked.
fn wait_until_blocked(process: &Child) {
    let path = format!("/proc/{}/status", process.id());
    wait_until(|| std::fs::read_to_string(&path).unwrap().contains("(sleeping)"));
}

/// Starts `add f --replace`, and returns once its temporary filter has an item.
fn start_replacing(server: &Server) -> Child {
    let mut process = server.spawn_tool(&["add", "f", "--replace", "--new"]);
    process.stdin.as_mut().unwrap().write_all(b"new\n").unwrap();
    let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "new");
    process
}

#[test]
fn a_list_that_an_interrupt_cuts_short_is_not_swapped_in() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.ask("BF.ADD f old");
    let old = server.dump("f");
    // A shell interrupts a whole pipeline, so the input may end at the same moment.
    let cases = [(Signal::SIGINT, false), (Signal::SIGINT, true), (Signal::SIGTERM, true)];
    for (signal, input_ends) in cases.repeat(10) {
        let mut process = start_replacing(&server);
        let mut input = process.stdin.take();
        send_signal(&process, signal);
        if input_ends {
            drop(input.take());
        }
        assert_eq!(process.wait().unwrap().code(), Some(130));
        assert!(server.dump("f") == old, "half a list was swapped in");
        assert_eq!(client.ask("DBSIZE"), ":1");
    }
}

#[test]
fn repeated_sigterms_do_not_cut_the_cleanup_short() {
    let server = Server::start(&[]);
    let mut process = start_replacing(&server);
    // The cleanup then lasts until its timeout, and ends with a warning.
    server.freeze();
    wait_until(|| {
        send_signal(&process, Signal::SIGTERM);
        process.try_wait().unwrap().is_some()
    });
    let errors = std::io::read_to_string(process.stderr.unwrap()).unwrap();
    assert!(errors.contains("could not be deleted"), "{errors}");
}

#[test]
fn a_temporary_key_that_outlasts_an_interrupt_is_named() {
    let server = Server::start(&[]);
    let process = start_replacing(&server);
    let mut client = server.connect();
    assert_eq!(client.ask("CONFIG SET min-replicas-to-write 1"), "+OK");
    send_signal(&process, Signal::SIGINT);
    let output = process.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    let keys: Vec<String> = words("KEYS *").query(&mut server.redis()).unwrap();
    let warning = format!("{} could not be deleted", keys[0]);
    assert!(String::from_utf8(output.stderr).unwrap().contains(&warning));
}

#[test]
fn a_subcommand_that_is_suspended_while_it_waits_still_gets_its_reply() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let arguments = ["ping", "--url", &url, "--timeout", "60"];
    let process = mayhold().args(arguments).stdout(Stdio::piped()).spawn().unwrap();
    let (mut socket, _) = listener.accept().unwrap();
    socket.read_exact(&mut encode(&["PING"])).unwrap();
    for part in ["+PO", "NG\r\n"] {
        wait_until_blocked(&process);
        freeze(&process);
        send_signal(&process, Signal::SIGCONT);
        socket.write_all(part.as_bytes()).unwrap();
    }
    assert_eq!(process.wait_with_output().unwrap().stdout, b"PONG\n");
}
