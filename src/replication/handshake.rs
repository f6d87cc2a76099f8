//! The part of a replica's handshake that is the same for a mayhold and for a Redis.

use std::io::{self, BufRead, ErrorKind, Read};

use super::socket::Link;
use crate::config::Config;

const MAX_REPLY_BYTES: u64 = 1 << 10;

#[derive(PartialEq, Eq)]
pub enum ServerKind {
    Mayhold,
    /// Or Valkey.
    Redis,
}

/// An error of the kind `Unsupported` means that no retry can succeed.
pub fn identify(link: &mut Link, own_run_id: &str) -> io::Result<ServerKind> {
    match query(link, &["MAYHOLD.ID", own_run_id])? {
        Reply::Status(status) if status == "OTHER" => Ok(ServerKind::Mayhold),
        Reply::Status(_) => Err(io::Error::new(
            ErrorKind::Unsupported,
            "it is this very server; to take filters from another, see `mayhold copy`",
        )),
        // mayhold answers this command without a password.
        Reply::Error(text) if text.starts_with("ERR unknown") || text.starts_with("NOAUTH") => {
            Ok(ServerKind::Redis)
        }
        Reply::Error(text) => Err(explain_refusal(&text)),
    }
}

pub fn authenticate(link: &mut Link, config: &Config) -> io::Result<()> {
    let user = match (config.masteruser.as_str(), config.masterauth.as_str()) {
        ("", "") => return Ok(()),
        ("", _) => "default",
        (user, _) => user,
    };
    query(link, &["AUTH", user, &config.masterauth])?.into_status().map(drop)
}

/// The port at which the primary's Sentinels can reach this server.
pub fn announced_port(config: &Config) -> u16 {
    match config.replica_announce_port {
        0 if config.tls_replication && config.tls_port != 0 => config.tls_port,
        0 => config.port,
        port => port,
    }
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
    link.get_mut().send_command(arguments)?;
    let text = |bytes| String::from_utf8_lossy(bytes).into();
    match &read_line(link)?[..] {
        [b'+', status @ ..] => Ok(Reply::Status(text(status))),
        [b'-', error @ ..] => Ok(Reply::Error(text(error))),
        _ => Err(io::Error::other("it gives no reply; check the port, and tls-replication")),
    }
}

/// Skips the bare newlines with which Redis keeps a waiting replica's link alive.
pub fn read_line(link: &mut Link) -> io::Result<Vec<u8>> {
    loop {
        let mut line = Vec::new();
        link.take(MAX_REPLY_BYTES).read_until(b'\n', &mut line)?;
        if line != b"\n" {
            return Ok(line.trim_ascii_end().into());
        }
    }
}

pub fn explain_refusal(text: &str) -> io::Error {
    io::Error::other(match text.split(' ').next() {
        Some("NOAUTH") => "it asks for a password; set masterauth".into(),
        Some("WRONGPASS") => "it does not accept masterauth".into(),
        Some("NOPERM") => format!("it answers {text:?}; masteruser needs +psync and +replconf"),
        _ => format!("it answers {text:?}"),
    })
}
