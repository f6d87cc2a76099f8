//! Starting a server on a free port, and talking to it byte by byte.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tempfile::TempDir;

/// Only a test that fails ever waits this long.
const TIMEOUT: Duration = Duration::from_secs(60);

pub const REDISBLOOM: &[&str] = &["--bf-layout", "redisbloom"];

pub fn mayhold() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mayhold"));
    command.env_clear();
    command
}

/// Runs the binary to its end, and returns whether it succeeded and all that it printed.
pub fn run(arguments: &[&str]) -> (bool, String) {
    let output = mayhold().args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Like [`run`], for a run that must succeed.
#[track_caller]
pub fn succeeds(arguments: &[&str]) -> String {
    let (succeeded, output) = run(arguments);
    assert!(succeeded, "{output}");
    output
}

/// Like [`run`], for a run that must fail and print each of `expected`.
#[track_caller]
pub fn fails(arguments: &[&str], expected: &[&str]) {
    let (succeeded, output) = run(arguments);
    assert!(!succeeded && expected.iter().all(|text| output.contains(text)), "{output}");
}

pub fn fill(server: &Server, commands: &[&str]) {
    let mut connection = server.redis();
    commands.iter().for_each(|command| words(command).exec(&mut connection).unwrap());
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "the condition never came true");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn send_signal(process: &Child, signal: Signal) {
    kill(Pid::from_raw(process.id() as i32), signal).unwrap();
}

/// Sends SIGSTOP, and waits until it has taken effect. Threads can run on for a while after it.
pub fn freeze(process: &Child) {
    send_signal(process, Signal::SIGSTOP);
    let status = waitpid(Pid::from_raw(process.id() as i32), Some(WaitPidFlag::WUNTRACED));
    assert!(matches!(status, Ok(WaitStatus::Stopped(..))), "{status:?}");
}

pub struct Server {
    process: Child,
    pub port: u16,
    log: Arc<Mutex<String>>,
    _directory: Option<TempDir>,
}

impl Server {
    pub fn start(flags: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let mut server = Self::start_in(directory.path(), flags);
        server._directory = Some(directory);
        server
    }

    pub fn start_in(directory: &Path, flags: &[&str]) -> Self {
        Self::start_with(|command| _ = command.args(flags).arg("--dir").arg(directory))
    }

    pub fn start_with(configure: impl Fn(&mut Command)) -> Self {
        Self::start_until("Ready to accept connections", configure)
    }

    /// Returns once the server has logged `message`.
    pub fn start_until(message: &str, configure: impl Fn(&mut Command)) -> Self {
        loop {
            let port = free_port();
            let mut command = mayhold();
            configure(&mut command);
            let mut process = command
                .args(["--port", &port.to_string()])
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap();
            let mut lines =
                BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
            let log = Arc::new(Mutex::new(String::new()));
            let keep =
                |log: &Mutex<String>, line: &str| *log.lock().unwrap() += &format!("{line}\n");
            if lines.by_ref().inspect(|line| keep(&log, line)).any(|line| line.contains(message)) {
                let rest = log.clone();
                std::thread::spawn(move || lines.for_each(|line| keep(&rest, &line)));
                return Self { process, port, log, _directory: None };
            }
            // Another test may have taken the port meanwhile.
            let error = String::from_utf8(process.wait_with_output().unwrap().stderr).unwrap();
            assert!(error.contains("cannot listen"), "{error}");
        }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn connect(&self) -> Client {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(TIMEOUT)).unwrap();
        Client(BufReader::new(stream))
    }

    /// Connects with the redis crate.
    pub fn redis(&self) -> redis::Connection {
        let connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        connection.set_read_timeout(Some(TIMEOUT)).unwrap();
        connection
    }

    /// Runs a subcommand against this server, with `input` on its standard input.
    pub fn tool(&self, arguments: &[&str], input: impl AsRef<[u8]> + Send) -> Outcome {
        let mut process = self.spawn_tool(arguments);
        let mut pipe = process.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            // A tool that fails does not read to the end.
            scope.spawn(move || pipe.write_all(input.as_ref()));
            process.wait_with_output().unwrap()
        });
        let errors = String::from_utf8(output.stderr).unwrap();
        Outcome { succeeded: output.status.success(), output: output.stdout, errors }
    }

    pub fn spawn_tool(&self, arguments: &[&str]) -> Child {
        let mut command = mayhold();
        command.args(arguments).args(["--url", &self.url()]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// A filter's whole state.
    pub fn dump(&self, key: &str) -> Option<Vec<u8>> {
        redis::cmd("DUMP").arg(key).query(&mut self.redis()).unwrap()
    }

    pub fn info(&self, field: &str) -> u64 {
        self.info_text(field).parse().unwrap()
    }

    /// Returns a field of `INFO`, or an empty string if there is no such field.
    pub fn info_text(&self, field: &str) -> String {
        let info: redis::InfoDict = redis::cmd("INFO").query(&mut self.redis()).unwrap();
        info.get(field).unwrap_or_default()
    }

    pub fn option(&self, name: &str) -> String {
        words(&format!("CONFIG GET {name}")).query::<(String, String)>(&mut self.redis()).unwrap().1
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub fn signal(&self, signal: Signal) {
        send_signal(&self.process, signal);
    }

    /// Stops the process until it gets SIGCONT.
    pub fn freeze(&self) {
        freeze(&self.process);
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_until(|| self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub struct Outcome {
    succeeded: bool,
    output: Vec<u8>,
    pub errors: String,
}

impl Outcome {
    #[track_caller]
    pub fn output(self) -> Vec<u8> {
        assert!(self.succeeded, "{}", self.errors);
        self.output
    }

    #[track_caller]
    pub fn expect_failure(self, cause: &str) {
        assert!(!self.succeeded && self.errors.contains(cause), "{}", self.errors);
    }
}

pub struct Client(pub BufReader<TcpStream>);

impl Client {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_send(bytes).unwrap();
    }

    /// Sends more than the server will accept, so it may close the connection before the end.
    pub fn send_too_much(&mut self, bytes: impl AsRef<[u8]>) {
        let _ = self.try_send(bytes);
    }

    pub fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> std::io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    /// Reads as many bytes as `expected` has, and compares them.
    #[track_caller]
    pub fn expect(&mut self, expected: impl AsRef<[u8]>) {
        let expected = expected.as_ref();
        let mut reply = Vec::new();
        let outcome = self.0.by_ref().take(expected.len() as u64).read_to_end(&mut reply);
        let shown = |bytes: &[u8]| bytes[..bytes.len().min(300)].escape_ascii().to_string();
        assert!(
            reply == expected,
            "expected {}\n     got {} ({outcome:?})",
            shown(expected),
            shown(&reply)
        );
    }

    /// Sends an inline command whose reply is one line.
    pub fn ask(&mut self, command: &str) -> String {
        self.send(format!("{command}\r\n"));
        self.reply()
    }

    /// Reads one line.
    pub fn reply(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    /// All that arrives until the server closes or resets the connection.
    pub fn rest(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut rest) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        rest
    }

    #[track_caller]
    pub fn expect_last(&mut self, expected: &str) {
        assert_eq!(String::from_utf8_lossy(&self.rest()), expected);
    }
}

pub fn encode(arguments: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut command = redis::Cmd::new();
    arguments.iter().for_each(|argument| _ = command.arg(argument.as_ref()));
    command.get_packed_command()
}

/// Builds a command for the redis crate from words that are separated by spaces.
pub fn words(text: &str) -> redis::Cmd {
    redis::Cmd::new().arg(Vec::from_iter(text.split(' '))).take()
}
