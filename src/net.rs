//! Blocking client sockets, which a replica's link and the subcommands share.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use rustls::{ClientConfig, ClientConnection, StreamOwned};

pub trait Stream: Read + Write {}
impl<S: Read + Write> Stream for S {}

/// Tries each of the host's addresses in turn, for up to `timeout` each.
pub fn connect_tcp(host: &str, port: u16, timeout: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(ErrorKind::NotFound.into());
    for address in (host, port).to_socket_addrs()? {
        outcome = outcome.or_else(|_: io::Error| TcpStream::connect_timeout(&address, timeout));
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Wraps `socket` in TLS if `tls` is set. The server's certificate must be valid for `host`.
pub fn with_optional_tls(
    socket: impl Stream + 'static,
    host: &str,
    tls: Option<&Arc<ClientConfig>>,
) -> io::Result<Box<dyn Stream>> {
    let Some(tls) = tls else { return Ok(Box::new(socket)) };
    let name = host.to_owned().try_into().map_err(io::Error::other)?;
    let session = ClientConnection::new(tls.clone(), name).map_err(io::Error::other)?;
    Ok(Box::new(StreamOwned::new(session, socket)))
}
