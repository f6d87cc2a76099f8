//! A blocking connection to a server, which times out when the server falls silent.
//!
//! The redis crate encodes and parses, but its own `Connection` is not used. A signal interrupts a
//! read that has a timeout, even if it is only Ctrl-Z, and the crate then loses the reply.

use std::io::{self, BufReader, ErrorKind, IoSlice, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Cmd, ConnectionAddr, ConnectionInfo, ConnectionLike, Parser, RedisResult, Value, cmd};
use rustls::ClientConfig;
use socket2::Socket;

use super::password::Password;
use crate::net::{Stream, connect_tcp, with_optional_tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For how long a server is silent before each call of its [`Watchdog`].
const WATCH_INTERVAL: Duration = Duration::from_secs(2);

/// Tells whether a silent server has been replaced, and is not worth waiting for.
pub type Watchdog = Box<dyn FnMut() -> bool>;

/// Where a server is, and how to log in to it.
#[derive(Clone)]
pub struct Endpoint {
    pub info: ConnectionInfo,
    pub password: Option<Password>,
    /// Set for a `rediss://` URL.
    pub tls: Option<Arc<ClientConfig>>,
}

impl Endpoint {
    /// The server's address for messages. Unlike its URL, it has no password.
    pub fn address(&self) -> String {
        self.info.addr().to_string()
    }

    pub fn db(&self) -> i64 {
        self.info.redis_settings().db()
    }

    /// Another server, with the same login, database and TLS settings.
    pub fn at(&self, address: ConnectionAddr) -> Self {
        Self { info: self.info.clone().set_addr(address), ..self.clone() }
    }

    /// Returns the `AUTH` command, if there is a password.
    pub fn auth(&self) -> Option<Cmd> {
        let user = self.info.redis_settings().username();
        Some(cmd("AUTH").arg(user).arg(&self.password.as_ref()?.text).take())
    }

    /// Opens a connection on which no read or write waits longer than `timeout`.
    pub fn connect(&self, timeout: Duration) -> RedisResult<Connection> {
        let (socket, host) = self.open_socket(timeout, timeout)?;
        self.greet(RetryingSocket(socket), host)
    }

    /// Like [`Self::connect`], but `watchdog` can end a wait sooner.
    pub fn connect_watched(
        &self,
        timeout: Duration,
        watchdog: Watchdog,
    ) -> RedisResult<Connection> {
        let (socket, host) = self.open_socket(timeout, WATCH_INTERVAL.min(timeout))?;
        self.greet(WatchedSocket { socket: RetryingSocket(socket), timeout, watchdog }, host)
    }

    fn greet(&self, socket: impl Stream + 'static, host: &str) -> RedisResult<Connection> {
        let stream = Some(BufReader::new(with_optional_tls(socket, host, self.tls.as_ref())?));
        let mut connection = Connection { stream, parser: Parser::new(), db: self.db() };
        self.log_in(&mut connection)?;
        if self.db() != 0 {
            cmd("SELECT").arg(self.db()).exec(&mut connection)?;
        }
        Ok(connection)
    }

    fn log_in(&self, connection: &mut Connection) -> RedisResult<()> {
        let (Some(auth), Some(password)) = (self.auth(), &self.password) else { return Ok(()) };
        let outcome = match auth.exec(connection) {
            // Redis before version 6 has no users, but URLs for it often have a name all the same.
            Err(error) if error.to_string().contains("wrong number of arguments") => {
                cmd("AUTH").arg(&password.text).exec(connection)
            }
            outcome => outcome,
        };
        match outcome {
            Err(error) if password.is_needless(&error.to_string()) => Ok(()),
            // A server that does not know `AUTH` quotes its arguments, whole or in part.
            Err(error) if error.code().is_some_and(|code| code != "WRONGPASS") => {
                let detail = without_arguments(error.detail().unwrap_or_default());
                let is_quoted = !password.text.is_empty() && detail.contains(&password.text);
                let detail = if is_quoted { "the login was refused" } else { detail };
                let reply = format!("-{} {detail}\r\n", error.code().unwrap_or_default());
                redis::parse_redis_value(reply.as_bytes())?.extract_error().map(drop)
            }
            outcome => outcome,
        }
    }

    fn open_socket(&self, timeout: Duration, io_timeout: Duration) -> io::Result<(Socket, &str)> {
        let (socket, host) = match self.info.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                (Socket::from(connect_tcp(host, *port, CONNECT_TIMEOUT.min(timeout))?), &**host)
            }
            ConnectionAddr::Unix(path) => (Socket::from(UnixStream::connect(path)?), ""),
            _ => return Err(ErrorKind::Unsupported.into()),
        };
        socket.set_read_timeout(Some(io_timeout))?;
        socket.set_write_timeout(Some(io_timeout))?;
        Ok((socket, host))
    }
}

/// Cuts off the arguments that Redis quotes in its error for an unknown command.
pub fn without_arguments(reply: &str) -> &str {
    reply.split_once(", with args beginning with").map_or(reply, |(start, _)| start)
}

/// Repeats a read or write that a signal has interrupted. It wraps the socket, not the TLS stream,
/// because rustls's `flush` also writes, and does not retry.
struct RetryingSocket<S>(S);

fn retry_interrupted(mut attempt: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

impl<S: Read> Read for RetryingSocket<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        retry_interrupted(|| self.0.read(buffer))
    }
}

impl<S: Write> Write for RetryingSocket<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        retry_interrupted(|| self.0.write(bytes))
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        retry_interrupted(|| self.0.write_vectored(parts))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// A socket with a short timeout, after which the watchdog decides whether to go on waiting.
struct WatchedSocket {
    socket: RetryingSocket<Socket>,
    timeout: Duration,
    watchdog: Watchdog,
}

impl WatchedSocket {
    fn wait_for(
        &mut self,
        mut attempt: impl FnMut(&mut RetryingSocket<Socket>) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let start = Instant::now();
        loop {
            let outcome = attempt(&mut self.socket);
            let is_silent = outcome.as_ref().is_err_and(|it| it.kind() == ErrorKind::WouldBlock);
            if !is_silent || start.elapsed() >= self.timeout {
                return outcome;
            } else if (self.watchdog)() {
                return Err(io::Error::other("it is silent, and another node has its slots"));
            }
        }
    }
}

impl Read for WatchedSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wait_for(|socket| socket.read(buffer))
    }
}

impl Write for WatchedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.wait_for(|socket| socket.write(bytes))
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.wait_for(|socket| socket.write_vectored(parts))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.flush()
    }
}

pub type BufferedStream = BufReader<Box<dyn Stream>>;

pub struct Connection {
    /// `None` after a failure, so that a late reply is not taken for that of the next command.
    stream: Option<BufferedStream>,
    parser: Parser,
    db: i64,
}

impl Connection {
    pub fn send(&mut self, packed: &[u8]) -> RedisResult<()> {
        let mut stream = self.take_stream()?;
        stream.get_mut().write_all(packed)?;
        stream.get_mut().flush()?;
        self.stream = Some(stream);
        Ok(())
    }

    /// Reads the next reply. An error reply is returned as a `Value`, not as `Err`.
    pub fn receive(&mut self) -> RedisResult<Value> {
        let mut stream = self.take_stream()?;
        let reply = self.parser.parse_value(&mut stream)?;
        self.stream = Some(stream);
        Ok(reply)
    }

    /// Lets `read` take the next replies from the stream itself. All replies that went to
    /// [`Self::receive`] must have been received before these were asked for.
    pub fn receive_with<T>(
        &mut self,
        read: impl FnOnce(&mut BufferedStream) -> RedisResult<T>,
    ) -> RedisResult<T> {
        let mut stream = self.take_stream()?;
        let reply = read(&mut stream)?;
        self.stream = Some(stream);
        Ok(reply)
    }

    /// All replies must have been received, or the parser may keep bytes of the stream.
    pub fn into_stream(mut self) -> io::Result<Box<dyn Stream>> {
        self.take_stream().map(BufReader::into_inner)
    }

    fn take_stream(&mut self) -> io::Result<BufferedStream> {
        self.stream.take().ok_or(ErrorKind::NotConnected.into())
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command(&mut self, packed: &[u8]) -> RedisResult<Value> {
        self.send(packed)?;
        self.receive()
    }

    /// The first `skipped` replies are those of `MULTI` and of the commands that it queues.
    fn req_packed_commands(
        &mut self,
        packed: &[u8],
        skipped: usize,
        count: usize,
    ) -> RedisResult<Vec<Value>> {
        self.send(packed)?;
        let mut replies: Vec<_> =
            (0..skipped + count).map(|_| self.receive()).collect::<RedisResult<_>>()?;
        replies.drain(..skipped).try_for_each(|reply| reply.extract_error().map(drop))?;
        // The redis crate would drop the text of an error that `EXEC` itself answers.
        match &replies[..] {
            [Value::ServerError(error)] if skipped > 0 => Err(error.clone().into()),
            _ => Ok(replies),
        }
    }

    fn get_db(&self) -> i64 {
        self.db
    }

    fn check_connection(&mut self) -> bool {
        cmd("PING").exec(self).is_ok()
    }

    fn is_open(&self) -> bool {
        self.stream.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails every other write as a signal does.
    #[derive(Default)]
    struct InterruptedWriter {
        was_interrupted: bool,
        written: Vec<u8>,
    }

    impl Write for InterruptedWriter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.was_interrupted = !self.was_interrupted;
            if self.was_interrupted {
                return Err(ErrorKind::Interrupted.into());
            }
            self.written.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn an_interrupted_write_is_repeated() {
        let mut socket = RetryingSocket(InterruptedWriter::default());
        assert_eq!(socket.write(b"PI").unwrap(), 2);
        assert_eq!(socket.write_vectored(&[IoSlice::new(b"NG")]).unwrap(), 2);
        assert_eq!(socket.0.written, b"PING");
    }
}
