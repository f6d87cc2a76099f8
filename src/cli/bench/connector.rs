//! Opens the connections that carry the benchmark's load.

use std::io;
use std::time::Duration;

use redis::ConnectionAddr;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::cli::Result;
use crate::cli::connection::Endpoint;
use crate::cli::password::Password;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

#[derive(Clone)]
pub struct Connector {
    host: String,
    port: u16,
    tls: Option<TlsConnector>,
    handshake: redis::Pipeline,
    password: Option<Password>,
    /// How long the server may be silent.
    pub timeout: Duration,
}

impl Connector {
    pub fn new(endpoint: &Endpoint, timeout: Duration) -> Result<Self> {
        let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) =
            endpoint.info.addr().clone()
        else {
            return Err("only redis:// and rediss:// URLs can be measured".into());
        };
        let mut handshake = redis::pipe();
        if let Some(auth) = endpoint.auth() {
            handshake.add_command(auth);
        }
        handshake.cmd("SELECT").arg(endpoint.db());
        let tls = endpoint.tls.clone().map(Into::into);
        Ok(Self { host, port, tls, handshake, password: endpoint.password.clone(), timeout })
    }

    /// Opens a connection, authenticates, and selects the database.
    pub async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
        socket.set_nodelay(true)?;
        let mut stream: Box<dyn Stream> = match &self.tls {
            Some(tls) => Box::new(
                tls.connect(self.host.clone().try_into().map_err(io::Error::other)?, socket)
                    .await?,
            ),
            None => Box::new(socket),
        };
        send(&mut stream, &self.handshake.get_packed_pipeline()).await?;
        let mut lines = BufReader::new(&mut stream).lines();
        for _ in 0..self.handshake.len() {
            match lines.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)? {
                line if line == "+OK" => {}
                line if self.password.as_ref().is_some_and(|it| it.is_needless(&line)) => {}
                line => return Err(io::Error::other(line)),
            }
        }
        Ok(stream)
    }
}

pub async fn send(stream: &mut impl Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}
