//! TLS, the Unix socket, passwords from files, and failing connections.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::certificates::Certificates;
use crate::redis_configuration::{connect_from, outer_address};
use crate::support::{Server, encode, free_port, mayhold, run, wait_until};

#[test]
fn the_subcommands_speak_tls() {
    let files = Certificates::new();
    let (server, port) = files.server(&[]);
    let url = format!("rediss://127.0.0.1:{port}");
    let list = files.path("list");
    fs::write(&list, String::from_iter((0..200_000).map(|number| format!("{number}\n")))).unwrap();
    for arguments in [
        &["ping", "--url", &url][..],
        &["add", "f", &list, "--url", &url],
        &["copy", &url, &format!("{url}/1")],
        &["bench", &url, "--items", "10000", "--rounds", "1", "--only", "fill"],
    ] {
        let (succeeded, output) = files.run(arguments);
        assert!(succeeded, "{arguments:?}: {output}");
    }
    let mut client = server.connect();
    assert_eq!([client.ask("SELECT 1"), client.ask("BF.EXISTS f 199999")], ["+OK", ":1"]);
}

#[test]
fn protected_mode_tells_an_outsider_over_tls_too() {
    use rustls::pki_types::{CertificateDer, pem::PemObject};
    let Some(source) = outer_address() else { return eprintln!("skipped: only loopback exists") };
    let files = Certificates::new();
    let (_server, port) = files.server(&["--protected-mode", "yes", "--tls-auth-clients", "no"]);
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(files.path("ca")).unwrap()).unwrap();
    #[expect(deprecated, reason = "ring is the only provider in this build")]
    let client =
        rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let client = rustls::ClientConnection::new(client.into(), "127.0.0.1".try_into().unwrap());
    let stream = rustls::StreamOwned::new(client.unwrap(), connect_from(source, port));
    let reply = std::io::read_to_string(stream).unwrap();
    assert!(reply.starts_with("-DENIED "), "{reply}");
}

#[test]
fn without_cacert_a_subcommand_trusts_the_systems_authorities() {
    let files = Certificates::new();
    let (_server, port) = files.server(&["--tls-auth-clients", "no"]);
    let ping = |authorities: String| {
        let mut command = mayhold();
        command.args(["ping", "--url", &format!("rediss://127.0.0.1:{port}")]);
        let output =
            command.env("SSL_CERT_FILE", authorities).env_remove("SSL_CERT_DIR").output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert_eq!(ping(files.path("ca")), "PONG\n");
    let foreign = Certificates::new();
    assert!(ping(foreign.path("ca")).contains("invalid peer certificate"));
    assert!(ping(files.path("none")).contains("give --cacert"));
}

#[test]
fn a_subcommand_names_the_tls_file_that_is_missing() {
    let files = Certificates::new();
    let url = format!("rediss://127.0.0.1:{}", free_port());
    let missing = files.path("none");
    for option in ["--cacert", "--cert", "--key"] {
        let mut command = mayhold();
        command.args(["ping", "--url", &url]);
        for (name, file) in [("--cacert", "ca"), ("--cert", "cert"), ("--key", "key")] {
            command.args([name, &files.path(if name == option { "none" } else { file })]);
        }
        let errors = String::from_utf8(command.output().unwrap().stderr).unwrap();
        assert!(
            errors.starts_with(&format!("mayhold: cannot use {option} {missing:?}: "))
                && errors.contains("No such file")
                && !errors.contains("PEM"),
            "{errors}"
        );
    }
}

#[test]
fn certificates_are_checked_both_ways() {
    let files = Certificates::new();
    let foreign = Certificates::new();
    for (setting, [own, none, other]) in
        [("yes", [true, false, false]), ("optional", [true, true, false]), ("no", [true; 3])]
    {
        let (_server, port) = files.server(&["--tls-auth-clients", setting]);
        let url = format!("rediss://127.0.0.1:{port}");
        let ping = |identity: &[&str]| {
            run(&[&["ping", "--url", &url, "--cacert", &files.path("ca")], identity].concat()).0
        };
        let ping_as =
            |who: &Certificates| ping(&["--cert", &who.path("cert"), "--key", &who.path("key")]);
        assert_eq!(
            [ping_as(&files), ping(&[]), ping_as(&foreign)],
            [own, none, other],
            "{setting}"
        );
        assert!(foreign.run(&["ping", "--url", &url]).1.contains("invalid peer certificate"));
    }
}

#[test]
fn unusable_tls_files_are_named() {
    let files = Certificates::new();
    let foreign = Certificates::new();
    for (certificate, key, cause) in [
        (String::new(), files.path("key"), "TLS needs tls-cert-file"),
        (files.path("none"), files.path("key"), "No such file"),
        (files.path("key"), files.path("key"), "no certificate in PEM"),
        (files.path("cert"), files.path("cert"), "expected a key in PEM"),
        (files.path("cert"), foreign.path("key"), "does not work with tls-cert-file"),
    ] {
        let port = free_port().to_string();
        let (succeeded, output) = run(&[
            "--port",
            "0",
            "--tls-port",
            &port,
            "--tls-auth-clients",
            "no",
            "--tls-cert-file",
            &certificate,
            "--tls-key-file",
            &key,
        ]);
        assert!(!succeeded && output.contains(cause) && output.lines().count() == 1, "{output}");
    }
    assert!(run(&["--port", "0"]).1.contains("nothing to listen on"));
}

#[test]
fn a_stalled_handshake_holds_up_nobody_and_no_shutdown() {
    let files = Certificates::new();
    let (mut server, port) = files.server(&["--io-threads", "1"]);
    let mut stalled = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stalled.write_all(&[0x16, 3, 1, 2, 0, 1]).unwrap();
    assert!(files.run(&["ping", "--url", &format!("rediss://127.0.0.1:{port}")]).0);
    server.signal(Signal::SIGTERM);
    assert!(server.wait().success() && !server.log().contains("WARN"), "{}", server.log());
}

#[test]
fn a_replica_follows_over_tls() {
    let files = Certificates::new();
    let (primary, port) = files.server(&[]);
    let flags = ["--tls-replication", "yes", "--replicaof", "127.0.0.1", &port.to_string()];
    let (replica, own_port) = files.server(&flags);
    let (untrusted, _) = Certificates::new().server(&flags);
    let mut client = primary.connect();
    assert_eq!(
        [
            client.ask("BF.ADD f a"),
            client.ask("WAIT 1 0"),
            client.ask("BF.ADD f b"),
            client.ask("WAIT 1 0")
        ],
        [":1"; 4]
    );
    assert_eq!(replica.dump("f"), primary.dump("f"));
    assert!(primary.info_text("slave0").contains(&format!("port={own_port},")));
    wait_until(|| untrusted.info_text("master_link_error").contains("invalid peer certificate"));
}

#[test]
fn the_unix_socket_has_its_mode_and_outlives_no_server() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("socket").display().to_string();
    let flags = ["--unixsocket", &path, "--unixsocketperm", "660"];
    drop(Server::start(&flags));
    let mut server = Server::start(&flags);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o660);
    let rival = || run(&["--port", "0", "--unixsocket", &path]);
    assert!(rival().1.contains("Address already in use"));

    let mut stream = UnixStream::connect(&path).unwrap();
    let mut replies = String::new();
    stream.write_all(b"CLIENT INFO\r\nQUIT\r\n").unwrap();
    stream.read_to_string(&mut replies).unwrap();
    assert!(
        replies.contains(&format!(" addr={path}:0 ")) && replies.contains(" flags=U "),
        "{replies}"
    );
    assert_eq!(run(&["ping", "--url", &format!("unix://{path}")]), (true, "PONG\n".into()));
    server.signal(Signal::SIGTERM);
    assert!(server.wait().success() && !fs::exists(&path).unwrap());

    fs::write(&path, "mine").unwrap();
    assert_eq!((rival().0, fs::read(&path).unwrap()), (false, b"mine".into()));
}

#[test]
fn a_password_comes_from_a_file_however_it_was_saved() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("secret").display().to_string();
    for text in ["open sesame", "open sesame\n", "\u{feff}open sesame\r\n\r\n"] {
        fs::write(&path, text).unwrap();
        let server = Server::start(&["--requirepass-file", &path, "--loglevel", "debug"]);
        let mut client = server.connect();
        assert!(client.ask("PING").starts_with("-NOAUTH"));
        assert_eq!(client.ask("AUTH 'open sesame'"), "+OK");
        assert!(!server.log().contains("sesame"));
    }
    for (text, cause) in [
        (&b"\n"[..], "is empty"),
        (b"sesame\nmore", "more than one line"),
        (b"\xff\xfes\0", "UTF-8"),
    ] {
        fs::write(&path, text).unwrap();
        let (succeeded, output) = run(&["--port", "0", "--requirepass-file", &path]);
        assert!(!succeeded && output.contains(cause) && !output.contains("sesame"), "{output}");
    }
}

#[test]
fn a_rewrite_leaves_a_password_to_its_file() {
    let directory = TempDir::new().unwrap();
    let [secret, file] = ["secret", "node.conf"].map(|name| directory.path().join(name));
    fs::write(&secret, "first").unwrap();
    fs::write(&file, format!("requirepass-file {secret:?}\ndir {:?}\n", directory.path())).unwrap();
    let server = Server::start_with(|command| _ = command.arg(&file));
    let mut client = server.connect();
    let commands =
        ["AUTH first", "CONFIG SET requirepass sesame masterauth 'a \"b'", "CONFIG REWRITE"];
    assert_eq!(commands.map(|command| client.ask(command)), ["+OK"; 3]);
    let text = fs::read_to_string(&file).unwrap();
    assert!(!text.contains("sesame") && text.contains(r#"masterauth "a \"b""#), "{text}");
}

#[test]
fn a_panic_ends_one_connection_and_is_logged_as_json() {
    let server = Server::start(&[
        "--enable-debug-command",
        "yes",
        "--io-threads",
        "1",
        "--log-format",
        "json",
    ]);
    let mut client = server.connect();
    let mut victim = server.connect();
    client.ask(r#"EVAL "redis.log(redis.LOG_WARNING, 'a\\n\"}')" 0"#);
    victim.send("DEBUG PANIC\r\n");
    victim.expect_last("");
    assert_eq!(client.ask("BF.ADD f a"), ":1");
    wait_until(|| server.info("connected_clients") == 2 && server.log().contains("DEBUG PANIC"));
    let level = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["level"].clone();
    assert_eq!(Vec::from_iter(server.log().lines().map(level)), ["INFO", "WARN", "ERROR"]);
}

#[test]
#[cfg(target_os = "linux")]
fn running_out_of_descriptors_stops_no_other_connection() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let limit = std::process::Command::new("prlimit")
        .args(["--nofile=64", "--pid", &server.process_id().to_string()])
        .status();
    assert!(limit.unwrap().success());
    let mut crowd = Vec::from_iter((0..100).map(|_| server.connect()));
    wait_until(|| server.log().contains("cannot accept a connection"));
    assert_eq!(client.ask("BF.ADD f a"), ":1");
    let mut last = crowd.pop().unwrap();
    drop(crowd);
    assert_eq!(last.ask("BF.EXISTS f a"), ":1");
}

#[test]
fn a_subscriber_gets_mail_at_once_and_is_closed_if_it_reads_none() {
    let server = Server::start(&[]);
    let mut publisher = server.connect();
    let mut subscriber = server.connect();
    subscriber.send("SUBSCRIBE a\r\n");
    subscriber.expect("*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n");
    let payload = "x".repeat(1 << 20);
    let mut publish = || {
        publisher.send(encode(&["PUBLISH", "a", &payload]));
        publisher.reply()
    };
    assert_eq!(Vec::from_iter((0..20).map(|_| publish())), [":1"; 20]);
    subscriber.expect(encode(&["message", "a", &payload]).repeat(20));
    assert!((0..200).any(|_| publish() == ":0"));
    wait_until(|| server.log().contains("too far behind"));
}
