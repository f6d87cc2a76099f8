//! Ctrl-C and Ctrl-Z in the subcommands.

use std::io::{BufRead, BufReader, Write};
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::Server;

fn send_signal(process: &Child, signal: Signal) {
    kill(Pid::from_raw(process.id() as i32), signal).unwrap();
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
