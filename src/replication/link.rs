//! A replica's connection to its primary, and the handshake. It uses blocking I/O on a thread of
//! its own, because what arrives is written to the disk.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::ClientConfig;

use super::TICK;
use crate::config::Primary;
use crate::net::{Stream, connect_tcp, with_optional_tls};
use crate::state::ServerState;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const BUFFER_BYTES: usize = 256 << 10;
const MAX_REPLY_BYTES: u64 = 1 << 10;

/// A socket whose reads and writes fail once its epoch has ended, or after `repl-timeout` without
/// progress.
struct Socket {
    stream: TcpStream,
    state: Arc<ServerState>,
    /// `None` for [`check_primary`], which belongs to no epoch and has a short timeout.
    epoch: Option<u64>,
}

impl Socket {
    fn retry_until_timeout<T>(
        &mut self,
        mut attempt: impl FnMut(&mut TcpStream) -> io::Result<T>,
    ) -> io::Result<T> {
        let started = Instant::now();
        loop {
            let limit = match self.epoch {
                None => CONNECT_TIMEOUT,
                Some(epoch) if self.state.role.epoch_continues_after(epoch, Duration::ZERO) => {
                    Duration::from_secs(self.state.config().repl_timeout)
                }
                Some(_) => return Err(ErrorKind::ConnectionAborted.into()),
            };
            if started.elapsed() > limit {
                return Err(io::Error::other("it has been silent for repl-timeout"));
            }
            match attempt(&mut self.stream) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                outcome => return outcome,
            }
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry_until_timeout(|stream| stream.read(buffer))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry_until_timeout(|stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends its ack before each read, so the primary gets an ack for each burst of records and for
/// each heartbeat.
pub struct AckingStream {
    stream: Box<dyn Stream>,
    pub ack: Option<u64>,
}

impl AckingStream {
    pub fn send_ack(&mut self) -> io::Result<()> {
        self.ack.map_or(Ok(()), |offset| self.send(&offset.to_le_bytes()))
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes)?;
        self.stream.flush()
    }
}

impl Read for AckingStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.send_ack()?;
        self.stream.read(buffer)
    }
}

pub type Link = BufReader<AckingStream>;

/// Connects, and makes sure that the other side is another mayhold server. An error of the kind
/// `Unsupported` means that no retry can succeed.
pub fn open(
    state: &Arc<ServerState>,
    tls: Option<&Arc<ClientConfig>>,
    primary: &Primary,
    epoch: Option<u64>,
) -> io::Result<Link> {
    let socket = Socket { stream: connect(primary)?, state: state.clone(), epoch };
    let stream = with_optional_tls(socket, &primary.host, tls)?;
    let mut link = BufReader::with_capacity(BUFFER_BYTES, AckingStream { stream, ack: None });
    let unsupported = |text| Err(io::Error::new(ErrorKind::Unsupported, text));
    match query(&mut link, &["MAYHOLD.ID", &state.run_id])? {
        Reply::Status(status) if status == "OTHER" => Ok(link),
        Reply::Status(_) => {
            unsupported("it is this very server; to take filters from another, see `mayhold copy`")
        }
        Reply::Error(text) if text.starts_with("ERR unknown command") => unsupported(
            "it is not a mayhold server; to take filters from Redis, use `mayhold copy`",
        ),
        Reply::Error(text) => Err(explain_refusal(&text)),
    }
}

/// Connects once, and returns why `primary` can never be followed, if so. A primary that is merely
/// unreachable is no such reason, since it may come up later.
pub fn check_primary(
    state: &Arc<ServerState>,
    tls: Option<&Arc<ClientConfig>>,
    primary: &Primary,
) -> Option<io::Error> {
    open(state, tls, primary, None).err().filter(|error| error.kind() == ErrorKind::Unsupported)
}

/// A one-line reply during the handshake.
pub enum Reply {
    Status(String),
    Error(String),
}

impl Reply {
    pub fn into_status(self) -> io::Result<String> {
        match self {
            Self::Status(status) => Ok(status),
            Self::Error(text) => Err(explain_refusal(&text)),
        }
    }
}

/// Sends a command, and reads its reply of one line.
pub fn query(link: &mut Link, arguments: &[&str]) -> io::Result<Reply> {
    link.get_mut().send(&redis::Cmd::new().arg(arguments).get_packed_command())?;
    let mut line = Vec::new();
    link.take(MAX_REPLY_BYTES).read_until(b'\n', &mut line)?;
    let text = |bytes| String::from_utf8_lossy(bytes).into();
    match line.trim_ascii_end() {
        [b'+', status @ ..] => Ok(Reply::Status(text(status))),
        [b'-', error @ ..] => Ok(Reply::Error(text(error))),
        _ => Err(io::Error::other("it gives no reply; check the port, and tls-replication")),
    }
}

pub fn explain_refusal(text: &str) -> io::Error {
    io::Error::other(match text.split(' ').next() {
        Some("NOAUTH") => "it asks for a password; set masterauth".into(),
        Some("WRONGPASS") => "it does not accept masterauth".into(),
        _ => format!("it answers {text:?}"),
    })
}

fn connect(primary: &Primary) -> io::Result<TcpStream> {
    let stream = connect_tcp(&primary.host, primary.port, CONNECT_TIMEOUT)?;
    stream.set_read_timeout(Some(TICK))?;
    stream.set_write_timeout(Some(TICK))?;
    Ok(stream)
}
