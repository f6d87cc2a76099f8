//! `mayhold backup`, and restoring what it has stored.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use nix::sys::signal::Signal;
use redis::cmd;
use tempfile::TempDir;

use crate::certificates::Certificates;
use crate::proxy::Proxy;
use crate::relay::Relay;
use crate::support::{Server, fails, fill, free_port, mayhold, send_signal, succeeds, wait_until};

const BATCH: u64 = 200;

/// A directory with an older backup in it.
struct Destination {
    directory: TempDir,
    file: String,
}

impl Destination {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let file = directory.path().join("backup").display().to_string();
        fs::write(&file, "older").unwrap();
        Self { directory, file }
    }

    fn file_count(&self) -> usize {
        fs::read_dir(&self.directory).unwrap().count()
    }

    #[track_caller]
    fn expect_unchanged(&self) {
        assert_eq!((self.file_count(), fs::read(&self.file).unwrap()), (1, b"older".into()));
    }

    #[track_caller]
    fn expect_failure(&self, url: &str, cause: &str) {
        fails(&["backup", "--url", url, &self.file], &[cause]);
        self.expect_unchanged();
    }

    /// Returns a data directory that holds the backup.
    fn restore(&self) -> TempDir {
        let data = TempDir::new().unwrap();
        fs::copy(&self.file, data.path().join("mayhold.snapshot")).unwrap();
        data
    }
}

fn batch(command: &str, key: &str, number: u64) -> redis::Cmd {
    cmd(command).arg(key).arg(Vec::from_iter(number * BATCH..(number + 1) * BATCH)).take()
}

/// Each batch goes to both filters in one transaction. Returns how many batches the server has.
fn whole_batches(server: &Server) -> u64 {
    let mut connection = server.redis();
    let mut has = |command, key, number| {
        let found: Vec<bool> = batch(command, key, number).query(&mut connection).unwrap();
        found.iter().all(|&found| found)
    };
    let bloom = (0..).find(|&number| !has("BF.MEXISTS", "b", number)).unwrap();
    assert_eq!((0..).find(|&number| !has("CF.MEXISTS", "c", number)), Some(bloom));
    bloom
}

#[test]
fn a_backup_under_writes_has_every_add_from_before_it_and_whole_transactions() {
    for (is_from_replica, log) in [(false, "yes"), (false, "no"), (true, "yes"), (true, "no")] {
        let flags = ["--appendonly", log, "--save", ""];
        let primary = Server::start(&flags);
        let port = primary.port.to_string();
        let replica_flags = [&flags[..], &["--replicaof", "127.0.0.1", &port]].concat();
        let replica = is_from_replica.then(|| Server::start(&replica_flags));
        let source = replica.as_ref().unwrap_or(&primary);
        fill(&primary, &["BF.RESERVE b 0.001 5000000", "CF.RESERVE c 1000"]);
        let destination = Destination::new();
        let (acknowledged, is_done) = (AtomicU64::new(0), AtomicBool::new(false));
        let (before, outcome) = std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut connection = primary.redis();
                for number in (0..).take_while(|_| !is_done.load(SeqCst)) {
                    let mut transaction = redis::pipe();
                    transaction.atomic().add_command(batch("BF.MADD", "b", number));
                    let items = Vec::from_iter(number * BATCH..(number + 1) * BATCH);
                    transaction.cmd("CF.INSERT").arg("c").arg("ITEMS").arg(items);
                    transaction.exec(&mut connection).unwrap();
                    cmd("WAIT")
                        .arg(u8::from(is_from_replica))
                        .arg(0)
                        .exec(&mut connection)
                        .unwrap();
                    acknowledged.store(number + 1, SeqCst);
                }
            });
            wait_until(|| acknowledged.load(SeqCst) >= 50);
            let outcome =
                (acknowledged.load(SeqCst), source.tool(&["backup", &destination.file], ""));
            is_done.store(true, SeqCst);
            outcome
        });
        assert!(outcome.errors.is_empty() && outcome.output().starts_with(b"Saved "));
        assert_eq!(fs::metadata(&destination.file).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(succeeds(&["verify", &destination.file]).ends_with("is sound, with 2 filters.\n"));

        let data = destination.restore();
        let mut restored = Server::start_in(data.path(), &["--appendonly", log]);
        assert!(whole_batches(&restored) >= before);
        assert_eq!(restored.connect().ask("BF.ADD b later"), ":1");
        restored.signal(Signal::SIGTERM);
        assert!(restored.wait().success());
        assert_eq!(Server::start_in(data.path(), &[]).connect().ask("BF.EXISTS b later"), ":1");
    }
}

#[test]
fn it_connects_as_the_other_subcommands_do() {
    let files = Certificates::new();
    let (socket, password) = (files.path("socket"), files.path("password"));
    let (server, port) = files.server(&["--unixsocket", &socket]);
    fill(&server, &["SELECT 9", "BF.ADD f a", "CONFIG SET requirepass sesame"]);
    fs::write(&password, "sesame\n").unwrap();
    let destination = Destination::new();
    destination.expect_failure(&server.url(), "NOAUTH");
    destination.expect_failure(&server.url().replace("//", "//:wrong@"), "WRONGPASS");
    destination.expect_failure(&(server.url().replace("//", "//:sesame@") + "/9"), "all databases");
    for url in [format!("rediss://default@127.0.0.1:{port}"), format!("unix://{socket}")] {
        fs::remove_file(&destination.file).unwrap();
        let (succeeded, output) =
            files.run(&["backup", "--url", &url, "--password-file", &password, &destination.file]);
        assert!(succeeded, "{output}");
        assert!(succeeds(&["verify", &destination.file]).starts_with("db=9 key=\"f\" items=1 "));
    }
}

#[test]
fn a_server_that_cannot_give_a_backup_is_named_with_the_reason() {
    let destination = Destination::new();
    let primary = Server::start(&[]);
    let redis = Relay::to(&primary, |words| Some(format!("-ERR unknown command '{}'", words[0])));
    destination.expect_failure(&redis.url(), "it is a Redis");
    destination.expect_failure(
        &Relay::to(&primary, |_| Some("HTTP/1.1 400".into())).url(),
        "check the port",
    );

    let link = Proxy::to(primary.port);
    link.break_now();
    let replica = Server::start(&["--replicaof", "127.0.0.1", &link.port.to_string()]);
    destination.expect_failure(&replica.url(), "LOADING");
    link.restore();
    wait_until(|| replica.info_text("master_link_status") == "up");
    link.break_now();
    wait_until(|| replica.info_text("master_link_status") == "down");
    let outcome = replica.tool(&["backup", &destination.file], "");
    assert!(
        outcome.errors.contains("may be out of date") && outcome.output().starts_with(b"Saved")
    );
}

#[test]
fn a_backup_that_is_cut_off_or_cannot_be_written_keeps_the_older_file() {
    let server = Server::start(&[]);
    fill(&server, &["BF.RESERVE b 0.01 10000"]);
    (0..20).for_each(|number| batch("BF.MADD", "b", number).exec(&mut server.redis()).unwrap());
    let destination = Destination::new();
    let link = Proxy::to(server.port);
    for bytes in [0, 5, 30, 60, 5_000] {
        link.break_after(bytes);
        destination
            .expect_failure(&format!("redis://127.0.0.1:{}", link.port), "closed the connection");
    }
    let mut limited = Command::new("sh");
    limited.args([
        "-c",
        "trap '' XFSZ; ulimit -f 1; exec \"$@\"",
        "sh",
        env!("CARGO_BIN_EXE_mayhold"),
    ]);
    let output =
        limited.args(["backup", "--url", &server.url(), &destination.file]).output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && errors.contains("cannot write"), "{errors}");
    destination.expect_unchanged();
}

#[test]
fn an_interrupt_or_silence_halfway_leaves_nothing_behind() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let snapshot = include_bytes!("../data/format-1/mayhold.snapshot");
    for (signal, status) in [(Some(Signal::SIGINT), 130), (Some(Signal::SIGTERM), 130), (None, 1)] {
        let destination = Destination::new();
        let mut command = mayhold();
        command.args(["backup", "--url", &url, &destination.file]);
        command.args(["--timeout", if signal.is_some() { "60" } else { "1" }]);
        let mut process = command.stderr(std::process::Stdio::null()).spawn().unwrap();
        let (mut stream, _) = listener.accept().unwrap();
        stream.read_exact(&mut [0; 4]).unwrap();
        stream.write_all(&[b"+OK\r\n", &snapshot[..snapshot.len() - 1]].concat()).unwrap();
        if let Some(signal) = signal {
            assert_eq!(destination.file_count(), 2);
            send_signal(&process, signal);
        }
        assert_eq!(process.wait().unwrap().code(), Some(status));
        destination.expect_unchanged();
    }
}

#[test]
fn only_a_regular_file_outside_a_servers_data_is_replaced() {
    let data = TempDir::new().unwrap();
    let mut server = Server::start_in(data.path(), &[]);
    let other = Server::start(&[]);
    let destination = Destination::new();
    let inside = |directory: &Path, name| directory.join(name).display().to_string();
    let beside = |name| inside(destination.directory.path(), name);
    nix::unistd::mkfifo(&*inside(data.path(), "pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let snapshot = inside(data.path(), "mayhold.snapshot");
    for (file, cause) in [
        ("-", "needs a regular file"),
        (&inside(data.path(), "pipe"), "needs a regular file"),
        (&beside("."), "needs a regular file"),
        (&beside("new/"), "needs a regular file"),
        (&beside("missing/backup"), "No such file"),
        (&snapshot, "is using that directory"),
    ] {
        other.tool(&["backup", file], "").expect_failure(cause);
    }
    server.signal(Signal::SIGTERM);
    assert!(server.wait().success());
    other.tool(&["backup", &snapshot], "").expect_failure("has a server's log");
    destination.expect_unchanged();

    symlink(&destination.file, beside("link")).unwrap();
    other.tool(&["backup", &beside("link")], "").output();
    assert!(succeeds(&["verify", &destination.file]).ends_with("with 0 filters.\n"));

    // The old log would otherwise be replayed over the backup.
    fs::copy(&destination.file, &snapshot).unwrap();
    let (port, data) = (free_port().to_string(), data.path().to_str().unwrap());
    fails(&["--port", &port, "--dir", data], &["Restore a backup into an empty directory"]);
}

#[test]
fn verify_names_a_damaged_backup_and_does_not_repair_it_in_place() {
    let server = Server::start(&[]);
    fill(&server, &["BF.ADD f a"]);
    let Destination { file, directory: _directory } = Destination::new();
    let damaged = format!("{file} is not a sound backup");
    fails(&["verify", &file], &[&damaged, "offset 0"]);
    server.tool(&["backup", &file], "").output();
    let bytes = fs::read(&file).unwrap();
    fs::write(&file, &bytes[..bytes.len() - 14]).unwrap();
    fails(&["verify", &file], &[&damaged]);
    fails(&["verify", "--repair", &file], &["needs a directory"]);
}
