//! SIGHUP.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixDatagram;
use std::process::Stdio;

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use tempfile::TempDir;

use crate::certificates::Certificates;
use crate::support::{Server, mayhold, send_signal, wait_until};

const SUMMARY: &str = "SIGHUP has reloaded";

/// Returns what the server has logged during the reload.
fn reload(server: &Server) -> String {
    let before = server.log().len();
    server.signal(Signal::SIGHUP);
    wait_until(|| server.log()[before..].contains(SUMMARY));
    server.log()[before..].into()
}

fn replace(files: &Certificates, source: &Certificates, names: &[&str]) {
    names.iter().for_each(|name| _ = fs::copy(source.path(name), files.path(name)).unwrap());
}

fn copy_of(source: &Certificates) -> Certificates {
    let files = Certificates::new();
    replace(&files, source, &["ca", "cert", "key"]);
    files
}

fn accepts(port: u16, client: &Certificates) -> bool {
    client.run(&["ping", "--url", &format!("rediss://127.0.0.1:{port}")]).0
}

fn logs_in(server: &Server, password: &str) -> bool {
    server.connect().ask(&format!("AUTH {password}")) == "+OK"
}

/// A file in a directory of its own, and its path.
fn password_file(password: &str) -> (TempDir, String) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("password").display().to_string();
    fs::write(&path, password).unwrap();
    (directory, path)
}

#[test]
fn new_connections_get_the_new_certificate_and_authority() {
    let (old, new) = (Certificates::new(), Certificates::new());
    let files = copy_of(&old);
    let (server, port) = files.server(&[]);
    replace(&files, &new, &["cert", "key"]);
    assert!(accepts(port, &old));
    reload(&server);
    let trusts_new_and_shows_old = copy_of(&old);
    replace(&trusts_new_and_shows_old, &new, &["ca"]);
    let clients = [&old, &trusts_new_and_shows_old, &new];
    assert_eq!(clients.map(|client| accepts(port, client)), [false, true, false]);
    replace(&files, &new, &["ca"]);
    assert!(reload(&server).ends_with("SIGHUP has reloaded the certificates\n"));
    assert_eq!(clients.map(|client| accepts(port, client)), [false, false, true]);
}

#[test]
fn a_replica_keeps_its_link_and_makes_the_next_with_the_new_files() {
    let primary_files = Certificates::new();
    let replica_files = copy_of(&primary_files);
    let (primary, port) = primary_files.server(&[]);
    let flags = ["--tls-replication", "yes", "--replicaof", "127.0.0.1", &port.to_string()];
    let (replica, _) = replica_files.server(&flags);
    let mut client = primary.connect();
    assert_eq!([client.ask("BF.ADD f a"), client.ask("WAIT 1 0")], [":1"; 2]);

    let new = Certificates::new();
    replace(&primary_files, &new, &["ca", "cert", "key"]);
    reload(&primary);
    assert_eq!([client.ask("BF.ADD f b"), client.ask("WAIT 1 0")], [":1"; 2]);
    assert_eq!([primary.info("sync_full"), primary.info("sync_partial_ok")], [1, 0]);

    assert_eq!(client.ask("CLIENT KILL TYPE replica"), ":1");
    wait_until(|| replica.info_text("master_link_error").contains("invalid peer certificate"));
    replace(&replica_files, &new, &["ca", "cert", "key"]);
    reload(&replica);
    assert_eq!([client.ask("BF.ADD f c"), client.ask("WAIT 1 0")], [":1"; 2]);
}

#[test]
fn a_bad_certificate_file_keeps_the_old_ones_and_stops_no_other_step() {
    let (old, new) = (Certificates::new(), Certificates::new());
    let files = copy_of(&old);
    let (_directory, path) = password_file("first");
    let (server, port) = files.server(&["--masterauth-file", &path]);
    for (name, text, cause) in [
        ("key", fs::read(old.path("key")).unwrap(), "does not work with tls-cert-file"),
        ("cert", b"-----BEGIN CERTIFICATE-----\nMIIB".into(), "cannot use tls-cert-file"),
        ("ca", Vec::new(), "cannot use tls-ca-cert-file"),
    ] {
        replace(&files, &new, &["ca", "cert", "key"]);
        fs::write(files.path(name), text).unwrap();
        fs::write(&path, name).unwrap();
        let log = reload(&server);
        assert!(
            log.contains("ERROR cannot reload the certificates") && log.contains(cause),
            "{log}"
        );
        assert!(
            log.ends_with("reloaded masterauth-file; it failed for the certificates\n"),
            "{log}"
        );
        assert!(accepts(port, &old));
        assert_eq!(server.option("masterauth"), name);
    }
}

#[test]
fn a_new_password_leaves_clients_logged_in_and_a_bad_file_keeps_it() {
    let (_directory, path) = password_file("sesame1");
    let server = Server::start(&["--requirepass-file", &path]);
    let mut client = server.connect();
    assert_eq!(client.ask("AUTH sesame1"), "+OK");
    fs::write(&path, "sesame2\n").unwrap();
    reload(&server);
    assert_eq!([logs_in(&server, "sesame1"), logs_in(&server, "sesame2")], [false, true]);
    assert_eq!(client.ask("BF.ADD f a"), ":1");

    let expect_failure = |cause| {
        let log = reload(&server);
        assert!(log.contains("cannot reload requirepass-file") && log.contains(cause), "{log}");
        assert!(logs_in(&server, "sesame2") && server.connect().ask("PING").starts_with("-NOAUTH"));
    };
    fs::write(&path, "").unwrap();
    expect_failure("is empty");
    fs::write(&path, "sesame3\nsesame4").unwrap();
    expect_failure("more than one line");
    fs::remove_file(&path).unwrap();
    expect_failure("No such file");
    mkfifo(&*path, Mode::S_IRWXU).unwrap();
    expect_failure("not a regular file");
    assert!(!server.log().contains("sesame"));
}

#[test]
fn a_replica_logs_in_with_its_new_password() {
    let primary = Server::start(&["--requirepass", "right"]);
    let (_directory, path) = password_file("wrong");
    let port = primary.port.to_string();
    let replica = Server::start(&["--masterauth-file", &path, "--replicaof", "127.0.0.1", &port]);
    wait_until(|| replica.info_text("master_link_error").contains("does not accept masterauth"));
    fs::write(&path, "right").unwrap();
    reload(&replica);
    wait_until(|| replica.info_text("master_link_status") == "up");
}

#[test]
fn a_reload_does_not_undo_what_has_overridden_a_password_file() {
    let (_directory, path) = password_file("leaked");
    let server = Server::start(&["--requirepass-file", &path]);
    let overridden = Server::start(&["--requirepass-file", &path, "--requirepass", "flag"]);
    let mut admin = server.connect();
    assert_eq!([admin.ask("AUTH leaked"), admin.ask("CONFIG SET requirepass set")], ["+OK"; 2]);
    assert!(reload(&server).contains("the password from CONFIG SET stays"));
    assert_eq!([logs_in(&server, "leaked"), logs_in(&server, "set")], [false, true]);

    fs::write(&path, "fresh").unwrap();
    reload(&server);
    assert_eq!([logs_in(&server, "set"), logs_in(&server, "fresh")], [false, true]);
    assert!(reload(&overridden).contains("reloaded nothing"));
    assert_eq!([logs_in(&overridden, "flag"), logs_in(&overridden, "fresh")], [true, false]);
}

#[test]
fn a_hangup_before_the_options_are_read_is_served_afterwards() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("mayhold.conf");
    mkfifo(&file, Mode::S_IRWXU).unwrap();
    let mut server =
        mayhold().arg(&file).current_dir(&directory).stdout(Stdio::piped()).spawn().unwrap();
    // This returns once the server has opened the pipe too.
    let mut pipe = File::create(&file).unwrap();
    send_signal(&server, Signal::SIGHUP);
    pipe.write_all(b"port 0\nunixsocket socket\n").unwrap();
    drop(pipe);
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains(SUMMARY)));
    send_signal(&server, Signal::SIGTERM);
    assert!(server.wait().unwrap().success());
}

#[test]
fn systemd_hears_of_a_reload_but_not_of_one_while_the_data_load() {
    let (directory, password) = password_file("first");
    let (socket, snapshot) =
        (directory.path().join("notify"), directory.path().join("mayhold.snapshot"));
    let systemd = UnixDatagram::bind(&socket).unwrap();
    let hear = || {
        let mut buffer = [0; 256];
        let length = systemd.recv(&mut buffer).unwrap();
        String::from_utf8(buffer[..length].into()).unwrap()
    };
    // Opening a pipe that nobody writes to never ends.
    mkfifo(&snapshot, Mode::S_IRWXU).unwrap();
    let server = Server::start_until("answering LOADING", |command| {
        command.args(["--supervised", "systemd", "--requirepass-file", &password]);
        command.env("NOTIFY_SOCKET", &socket).arg("--dir").arg(directory.path());
    });
    fs::write(&password, "second").unwrap();
    // Once the second reload has run, the first has sent all that it would.
    reload(&server);
    reload(&server);
    assert!(logs_in(&server, "second"));
    systemd.set_nonblocking(true).unwrap();
    assert!(systemd.recv(&mut [0]).is_err());
    drop(server);

    systemd.set_nonblocking(false).unwrap();
    fs::remove_file(&snapshot).unwrap();
    let server = Server::start_with(|command| {
        command.args(["--supervised", "systemd", "--requirepass-file", &password]);
        command.env("NOTIFY_SOCKET", &socket).arg("--dir").arg(directory.path());
    });
    assert_eq!(hear(), "READY=1\n");
    fs::write(&password, "").unwrap();
    server.signal(Signal::SIGHUP);
    assert!(hear().starts_with("RELOADING=1\nMONOTONIC_USEC="));
    let status = "SIGHUP has reloaded nothing; it failed for requirepass-file";
    assert_eq!(hear(), format!("READY=1\nSTATUS={status}\n"));
}

#[test]
fn the_acl_file_is_reloaded_if_it_has_changed_and_is_good() {
    let (_directory, path) = password_file("user old on >sesame\nuser u on >sesame +ping");
    let server = Server::start(&["--aclfile", &path]);
    let [mut old, mut client] = ["old", "u"].map(|name| {
        let mut client = server.connect();
        assert_eq!(client.ask(&format!("AUTH {name} sesame")), "+OK");
        client
    });

    fs::write(&path, "user new on sesame").unwrap();
    let log = reload(&server);
    assert!(log.contains("line 1: rule 2: Syntax error") && log.contains("failed for the aclfile"));
    assert_eq!(client.ask("PING"), "+PONG");

    fs::write(&path, "user new on >sesame\nuser u on >sesame").unwrap();
    assert!(reload(&server).ends_with("SIGHUP has reloaded the aclfile\n"));
    assert!(client.ask("PING").starts_with("-NOPERM") && logs_in(&server, "new sesame"));
    old.expect_last("");

    assert_eq!(server.connect().ask("ACL DELUSER new"), ":1");
    assert!(reload(&server).contains("the aclfile has not changed"));
    assert!(!logs_in(&server, "new sesame") && !server.log().contains("sesame"));
}

#[test]
fn a_password_that_acl_save_has_stored_does_not_outlast_its_file() {
    let ((_first, password), (_second, users)) = (password_file("old"), password_file(""));
    let flags = ["--aclfile", &users, "--requirepass-file", &password];
    let server = Server::start(&flags);
    let mut client = server.connect();
    assert_eq!([client.ask("AUTH old"), client.ask("ACL SAVE")], ["+OK", "+OK"]);
    fs::write(&password, "new").unwrap();
    reload(&server);
    assert_eq!(client.ask("ACL LOAD"), "+OK");
    for server in [server, Server::start(&flags)] {
        assert!(logs_in(&server, "new") && !logs_in(&server, "old"));
    }
}
