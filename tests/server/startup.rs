//! Starting and stopping.

use std::io::Read;
use std::net::TcpListener;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::support::{Server, encode, run, wait_until};

#[test]
fn options_come_from_a_file_the_environment_and_flags() {
    let directory = TempDir::new().unwrap();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/docker/mayhold.conf");
    let server = Server::start_with(|command| {
        command.current_dir(&directory).arg(example).args([
            "--maxmemory",
            "1gb",
            "--bind",
            "127.0.0.1",
        ]);
        command.env("MAYHOLD_BF_INITIAL_SIZE", "7").env("MAYHOLD_TIMEOUTS", "1");
    });
    let mut client = server.connect();
    client.send("CONFIG GET maxmemory bf-initial-size\r\n");
    client.expect(encode(&["maxmemory", "1073741824", "bf-initial-size", "7"]));
    assert!(server.log().contains("ignoring the variable \"MAYHOLD_TIMEOUTS\""));
    assert!(directory.path().join("data").is_dir());
}

#[test]
fn a_start_that_fails_says_why_in_one_line() {
    let server = Server::start(&[]);
    let port = server.port.to_string();
    for (arguments, cause) in [
        (vec!["--prot", "1"], "unknown option 'prot'".to_string()),
        (vec!["--port", "lots"], "bad value \"lots\" for 'port'".into()),
        (vec!["missing.conf"], "cannot read the configuration file \"missing.conf\"".into()),
        (
            vec!["--port", &port],
            format!("cannot listen on 127.0.0.1:{port}: Address already in use"),
        ),
    ] {
        let (succeeded, output) = run(&arguments);
        assert!(!succeeded && output.lines().count() == 1 && output.contains(&cause), "{output}");
    }
}

#[test]
fn a_mistyped_subcommand_is_told_from_a_configuration_file() {
    for (typed, meant) in [
        ("tpo", "top"),
        ("TOP", "top"),
        ("stat", "stats"),
        ("status", "stats"),
        ("cpoy", "copy"),
        ("comp", "compare"),
        ("verfiy", "verify"),
        ("hlep", "help"),
    ] {
        let (succeeded, output) = run(&[typed, "key", "--json"]);
        let expected = format!("no subcommand {typed:?}; did you mean {meant:?}?");
        assert!(!succeeded && output.contains(&expected) && !output.contains("file"), "{output}");
    }
    let (succeeded, output) = run(&["restore", "file"]);
    assert!(!succeeded && output.contains("no subcommand \"restore\", and no configuration file"));
    for file in ["top.conf", "./tpo", "etc/top"] {
        let (succeeded, output) = run(&[file]);
        assert!(!succeeded && output.contains("cannot read the configuration file"), "{output}");
    }
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("tpo"), "timeout 77").unwrap();
    let server = Server::start_with(|command| _ = command.current_dir(&directory).arg("tpo"));
    assert_eq!(server.option("timeout"), "77");
}

#[test]
fn it_warns_when_it_is_exposed_without_a_password() {
    let warns = |flags| Server::start(flags).log().contains("without a password");
    assert_eq!(
        [&["--bind", "*"][..], &["--bind", "*", "--requirepass", "x"], &[]].map(warns),
        [true, false, false]
    );
}

#[test]
fn a_signal_drains_and_exits_with_zero() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let mut server = Server::start(&["--shutdown-timeout", "60"]);
        let mut idle = server.connect();
        let mut behind = server.connect();
        let text = "x".repeat(1_000);
        behind.send(encode(&["ECHO", &text]).repeat(30_000));
        wait_until(|| server.info("total_net_input_bytes") > 30_000 * 1_023);
        server.signal(signal);
        idle.expect_last("");
        assert!(behind.rest() == format!("$1000\r\n{text}\r\n").repeat(30_000).as_bytes());
        assert!(server.wait().success());
    }
}

#[test]
fn a_hangup_does_not_stop_the_server() {
    let mut server = Server::start(&[]);
    server.signal(Signal::SIGHUP);
    wait_until(|| server.log().contains("SIGHUP has reloaded nothing"));
    assert_eq!(server.connect().ask("PING"), "+PONG");
    server.signal(Signal::SIGTERM);
    assert!(server.wait().success());
}

#[test]
fn a_client_that_never_reads_does_not_hold_up_a_shutdown() {
    let mut server = Server::start(&["--shutdown-timeout", "0"]);
    let mut stuck = server.connect();
    let mut admin = server.connect();
    stuck.send(encode(&["ECHO", &"x".repeat(30 << 20)]));
    admin.send("SHUTDOWN\r\nPING\r\n");
    admin.expect_last("");
    assert!(server.wait().success());
}

#[test]
fn ping_tells_whether_a_server_is_up() {
    let server = Server::start(&["--requirepass", "secret"]);
    let ping = |password: &str, port| {
        run(&["ping", "--url", &format!("redis://{password}127.0.0.1:{port}")])
    };
    assert_eq!(ping(":secret@", server.port), (true, "PONG\n".into()));
    assert_eq!(
        ping("", server.port),
        (true, "The server is up, and asks for a password.\n".into())
    );
    assert!(!ping(":wrong@", server.port).0);
    // Bound but not listening, so that no other test's server can take the port.
    let unused = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    unused.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    assert!(!ping("", unused.local_addr().unwrap().as_socket().unwrap().port()).0);
}

#[test]
fn every_subcommand_gives_up_on_a_server_that_falls_silent() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || Vec::from_iter(listener.incoming()));
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("filter");
    let list = concat!(env!("CARGO_MANIFEST_DIR"), "/README.md");
    std::thread::scope(|scope| {
        for arguments in [
            vec!["add", "k", list, "--url", &url],
            vec!["check", "k", list, "--url", &url],
            vec!["guava", "export", "k", file.to_str().unwrap(), "--url", &url],
            vec!["ping", "--url", &url],
            vec!["copy", &url, &url],
            vec!["compare", &url, &url],
            vec!["bench", &url],
        ] {
            scope.spawn(move || {
                let (succeeded, output) = run(&[&arguments[..], &["--timeout", "1"]].concat());
                assert!(!succeeded && output.contains("did not answer in time"), "{output}");
            });
        }
    });
}

#[test]
fn a_subcommand_starts_with_its_own_request_and_explains_a_closed_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let first_request = std::thread::spawn(move || {
        let mut request = [0; 14];
        listener.accept().unwrap().0.read_exact(&mut request).unwrap();
        request
    });
    let (succeeded, output) = run(&["ping", "--url", &url]);
    assert!(!succeeded && output.contains("it closed the connection"), "{output}");
    assert_eq!(&first_request.join().unwrap(), b"*1\r\n$4\r\nPING\r\n");
}
