//! Starting with a file, a command line or an environment that was meant for Redis.

use std::fs;
use std::io::BufReader;
use std::io::Write;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use crate::support::{Client, Server, run};
use crate::support::{free_port, mayhold, wait_until};

/// Returns an address of this machine that is not a loopback address. A machine without one cannot
/// play an outsider.
pub fn outer_address() -> Option<IpAddr> {
    let interfaces = nix::ifaddrs::getifaddrs().unwrap();
    let mut addresses = interfaces.filter_map(|one| Some(one.address?.as_sockaddr_in()?.ip()));
    addresses.find(|address| !address.is_loopback()).map(IpAddr::from)
}

/// Connects to a loopback port from `source`, so the server sees another machine.
pub fn connect_from(source: IpAddr, port: u16) -> TcpStream {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::new(source, 0).into()).unwrap();
    socket.connect(&SocketAddr::from(([127, 0, 0, 1], port)).into()).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    socket.into()
}

#[test]
fn protected_mode_turns_outsiders_away_while_there_is_no_password() {
    let Some(source) = outer_address() else { return eprintln!("skipped: only loopback exists") };
    let server = Server::start(&["--protected-mode", "yes"]);
    let outsider = || Client(BufReader::new(connect_from(source, server.port)));
    let mut denied = outsider();
    assert!(denied.ask("BF.ADD f a").starts_with("-DENIED Redis is running in protected mode"));
    denied.expect_last("");
    assert_eq!(server.info("rejected_connections"), 1);

    let mut local = server.connect();
    assert_eq!([local.ask("EXISTS f"), local.ask("CONFIG SET requirepass x")], [":0", "+OK"]);
    assert_eq!(outsider().ask("AUTH x"), "+OK");
    assert_eq!(local.ask("CONFIG SET requirepass '' protected-mode no"), "+OK");
    assert_eq!(outsider().ask("PING"), "+PONG");
}

#[test]
fn a_file_for_redis_starts_the_server_and_survives_a_rewrite() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("redis.conf");
    let text = format!(
        "\u{feff}bind 127.0.0.1 -::1\r\nprotected-mode yes\r\ndaemonize yes\r\nhz 10\r\n\
         rdbcompression yes\r\nmaxmemory-policy allkeys-lru\r\ndir {:?}\r\n\
         loadmodule /none/redisbloom.so INITIAL_SIZE 400\r\nuser default on >sesame ~* +@all\r\n",
        directory.path()
    );
    fs::write(&file, text).unwrap();
    for round in 0..2 {
        let server = Server::start_with(|command| _ = command.arg(&file));
        let mut client = server.connect();
        assert_eq!(client.ask("PING"), "-NOAUTH Authentication required.");
        let commands = ["AUTH sesame", "CONFIG REWRITE", &format!("BF.ADD f{round} a")];
        assert_eq!(commands.map(|command| client.ask(command)), ["+OK", "+OK", ":1"]);
        client.send(format!("BF.INFO f{round} CAPACITY\r\n"));
        client.expect("*1\r\n:400\r\n");
        assert!(client.ask("CONFIG SET maxmemory-policy allkeys-lru").starts_with("-ERR"));
        for warning in ["here: hz, rdbcompression", "nothing is evicted", "in the foreground"] {
            assert_eq!(server.log().matches(warning).count(), 1, "{}", server.log());
        }
    }
}

#[test]
fn a_start_that_is_refused_lists_every_reason() {
    let (succeeded, output) = run(&["--rename-command", "a", "b", "--prot", "1", "--hz", "10"]);
    let lines = Vec::from_iter(output.lines());
    assert!(!succeeded && lines.len() == 3, "{output}");
    assert!(lines[1].contains("'rename-command'") && lines[2].contains("'prot'"), "{output}");
}

/// A server whose log goes to `server.log` in its directory. It is killed when this is dropped.
struct Logging(Child);

impl Logging {
    fn start(directory: &Path) -> Self {
        loop {
            let mut command = mayhold();
            command.args(["--logfile", "server.log", "--port", &free_port().to_string()]);
            command.arg("--dir").arg(directory).stdout(Stdio::piped()).stderr(Stdio::null());
            let mut server = Self(command.spawn().unwrap());
            let is_ready = || read(&directory.join("server.log")).contains("Ready to accept");
            wait_until(|| is_ready() || server.0.try_wait().unwrap().is_some());
            if is_ready() {
                return server;
            }
            // Another test may have taken the port meanwhile.
            assert!(read(&directory.join("server.log")).contains("cannot listen"));
        }
    }
}

impl Drop for Logging {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

#[test]
fn the_logfile_lies_in_dir_and_can_be_rotated() {
    let parent = TempDir::new().unwrap();
    let directory = parent.path().join("new");
    let mut server = Logging::start(&directory);
    fs::rename(directory.join("server.log"), directory.join("old.log")).unwrap();
    crate::support::send_signal(&server.0, Signal::SIGTERM);
    assert_eq!(std::io::read_to_string(server.0.stdout.take().unwrap()).unwrap(), "");
    assert!(read(&directory.join("server.log")).contains("shutting down"));
    assert!(!read(&directory.join("old.log")).contains("shutting down"));
}

#[test]
fn a_hangup_reopens_the_logfile_or_says_in_the_old_one_why_not() {
    let directory = TempDir::new().unwrap();
    let [current, old] = ["server.log", "old.log"].map(|name| directory.path().join(name));
    let server = Logging::start(directory.path());
    fs::rename(&current, &old).unwrap();
    fs::create_dir(&current).unwrap();
    crate::support::send_signal(&server.0, Signal::SIGHUP);
    wait_until(|| read(&old).contains("it failed for the log file"));
    assert!(read(&old).contains("Is a directory"));
    fs::remove_dir(&current).unwrap();
    crate::support::send_signal(&server.0, Signal::SIGHUP);
    wait_until(|| read(&current).contains("SIGHUP has reloaded the log file"));
}

#[test]
fn a_failed_start_is_appended_to_the_logfile_and_a_bad_logfile_fails_the_start() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("server.log");
    fs::write(&file, "earlier\n").unwrap();
    let (_, output) = run(&["--port", "0", "--logfile", file.to_str().unwrap()]);
    assert!(output.contains("nothing to listen on"), "{output}");
    assert!(read(&file).starts_with("earlier\n") && read(&file).contains("nothing to listen on"));
    let (succeeded, output) =
        run(&["--port", "0", "--logfile", &format!("{}/log", file.display())]);
    assert!(!succeeded && output.contains("cannot open the logfile"), "{output}");
}

#[test]
fn the_pidfile_names_the_server_for_as_long_as_it_runs() {
    let directory = TempDir::new().unwrap();
    let (dir, file) = (directory.path().to_str().unwrap(), directory.path().join("server.pid"));
    let mut server = Server::start_in(directory.path(), &["--pidfile", "server.pid"]);
    let (succeeded, _) =
        run(&["--port", &free_port().to_string(), "--dir", dir, "--pidfile", "server.pid"]);
    assert!(!succeeded);
    assert_eq!(read(&file), format!("{}\n", server.process_id()));
    server.signal(Signal::SIGTERM);
    assert!(server.wait().success() && !file.exists());

    let server = Server::start(&["--pidfile", "missing/server.pid"]);
    assert!(server.log().contains("cannot write the pidfile"), "{}", server.log());
}

#[test]
fn systemd_hears_when_the_server_is_ready_and_when_it_stops() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_nonblocking(true).unwrap();
    for (supervised, expected) in [("no", ""), ("systemd", "READY=1\nSTOPPING=1\n")] {
        let mut server = Server::start_with(|command| {
            command.args(["--supervised", supervised]).env("NOTIFY_SOCKET", &path);
            command.current_dir(&directory);
        });
        server.signal(Signal::SIGTERM);
        assert!(server.wait().success());
        let (mut heard, mut buffer) = (String::new(), [0; 64]);
        while let Ok(length) = systemd.recv(&mut buffer) {
            heard += str::from_utf8(&buffer[..length]).unwrap();
        }
        assert_eq!(heard, expected);
    }
}

#[test]
fn it_stands_in_for_redis_server_as_a_first_argument_or_as_a_link() {
    for is_link in [false, true] {
        let directory = TempDir::new().unwrap();
        let server = Server::start_with(|command| {
            if is_link {
                command.arg0("/usr/bin/redis-server");
            } else {
                command.arg("redis-stack-server");
            }
            command.args(["--appendonly yes"]).current_dir(&directory);
            command.env("REDIS_ARGS", "--requirepass sesame");
        });
        let mut client = server.connect();
        assert_eq!(client.ask("PING"), "-NOAUTH Authentication required.");
        assert_eq!(client.ask("AUTH sesame"), "+OK");
        assert!(directory.path().join("mayhold.lock").exists());
    }
}

#[test]
fn a_dash_reads_the_configuration_from_standard_input() {
    let server = Server::start_with(|command| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(b"appendonly no\nsave \"\"\ntimeout 70\n").unwrap();
        command.arg("-").stdin(reader);
    });
    assert_eq!(server.option("timeout"), "70");
    assert!(server.log().contains("the write-ahead log is off"), "{}", server.log());
}

#[test]
#[cfg(target_os = "linux")]
fn a_directory_that_cannot_be_written_gets_advice() {
    let directory = TempDir::new().unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o555)).unwrap();
    // Another user may be unable to reach the binary by its path.
    let mut command = Command::new("/proc/self/fd/0");
    command.stdin(fs::File::open(env!("CARGO_BIN_EXE_mayhold")).unwrap()).env_clear();
    command.args(["--port", "0", "--unixsocket"]);
    let sockets = TempDir::new().unwrap();
    fs::set_permissions(&sockets, fs::Permissions::from_mode(0o777)).unwrap();
    command.arg(sockets.path().join("socket")).arg("--dir").arg(directory.path());
    let advice = if nix::unistd::geteuid().is_root() {
        command.uid(10_001).gid(10_002);
        "`user: \"0:0\"`), or run `chown -R 10001:10002"
    } else {
        "`chmod -R u+rwX"
    };
    let errors = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(errors.contains(&format!("{advice} {}`", directory.path().display())), "{errors}");
}
