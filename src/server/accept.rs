//! Accepting connections, and handing them to the I/O threads.

use std::future::ready;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

use super::connection::Connection;
use super::handle::Server;
use super::http;
use super::listen::{Listener, Service, SocketFile};
use super::stream::{Stream, linger};
use super::workers::{MovableSocket, Workers};
use crate::state::{ClientAddress, Peer};

/// An accept that fails because no file descriptor is free would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A client that is turned away gets this long for its TLS handshake.
const DENIED_HANDSHAKE: Duration = Duration::from_secs(2);

const OVER_LIMIT: &[u8] = b"-ERR max number of clients reached\r\n";
/// Clients go by the code and by the first words, which are Redis's.
const DENIED: &[u8] =
    b"-DENIED Redis is running in protected mode: this mayhold has no password, so it \
    serves only its own machine. From there, set requirepass, or set protected-mode to no if the \
    network is safe.\r\n";

/// Counts the sockets that stay open only to deliver a refusal. More of them would use up the file
/// descriptors that the log and snapshots need.
static LINGERING: Semaphore = Semaphore::const_new(8);

pub async fn run(listener: Listener, server: Arc<Server>, workers: Arc<Workers>) {
    let mut was_failing = false;
    loop {
        let outcome = match &listener {
            Listener::Tcp(socket, _, service) => socket
                .accept()
                .await
                .map(|(stream, _)| accept_tcp(stream, service, &server, &workers)),
            Listener::Unix(socket, file) => socket
                .accept()
                .await
                .map(|(stream, _)| accept_unix(stream, file, &server, &workers)),
        };
        match &outcome {
            Ok(Ok(())) => {}
            Ok(Err(error)) => debug!("dropping a new connection: {error}"),
            Err(error) if !was_failing => warn!("cannot accept a connection: {error}"),
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
        was_failing = outcome.is_err();
    }
}

fn register(server: &Arc<Server>, peer: Peer) -> Option<Connection> {
    let limit = server.state.config().maxclients;
    Some(Connection::new(server.clone(), server.state.clients.register(peer, limit)?))
}

fn accept_tcp(
    stream: TcpStream,
    service: &Service,
    server: &Arc<Server>,
    workers: &Arc<Workers>,
) -> io::Result<()> {
    let tls = match service {
        Service::Plain => None,
        Service::Tls => {
            let current = server.state.tls.read().server.clone();
            Some(TlsAcceptor::from(current.ok_or(io::ErrorKind::NotFound)?))
        }
        Service::Metrics => return http::answer(stream, &server.state),
    };
    let keepalive = server.state.config().tcp_keepalive;
    stream.set_nodelay(true)?;
    if keepalive > 0 {
        SockRef::from(&stream)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(keepalive)))?;
    }
    let remote = ClientAddress::Tcp(stream.peer_addr()?);
    let local = ClientAddress::Tcp(stream.local_addr()?);
    if is_protected(server) && !remote.is_local() {
        server.state.clients.rejected.fetch_add(1, Relaxed);
        return deny(stream, tls);
    }
    let Some(connection) = register(server, Peer { remote, local, descriptor: stream.as_raw_fd() })
    else {
        // Under TLS the error reply would need a handshake first, so the connection is only closed.
        return if tls.is_some() { Ok(()) } else { reject(stream, OVER_LIMIT) };
    };
    let (client, stream) = (connection.client(), MovableSocket::new(stream));
    match tls {
        None => workers.spawn(client, connection.serve(ready(Ok(stream)))),
        // Boxed, because the task would otherwise reserve room for the large TLS stream several
        // times.
        Some(tls) => {
            let handshake = async move { tls.accept(stream).await.map(Box::new) };
            workers.spawn(client, connection.serve(Box::pin(handshake)));
        }
    }
    Ok(())
}

fn accept_unix(
    stream: UnixStream,
    file: &SocketFile,
    server: &Arc<Server>,
    workers: &Arc<Workers>,
) -> io::Result<()> {
    let address = ClientAddress::Unix(file.0.clone());
    let peer = Peer { remote: address.clone(), local: address, descriptor: stream.as_raw_fd() };
    let Some(connection) = register(server, peer) else { return reject(stream, OVER_LIMIT) };
    workers.spawn(connection.client(), connection.serve(ready(Ok(MovableSocket::new(stream)))));
    Ok(())
}

fn is_protected(server: &Server) -> bool {
    server.state.config().protected_mode && server.state.users.default_user().is_open()
}

fn deny(stream: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<()> {
    let Some(tls) = tls else { return reject(stream, DENIED) };
    if let Ok(permit) = LINGERING.try_acquire() {
        tokio::spawn(async move {
            if let Ok(Ok(mut stream)) = timeout(DENIED_HANDSHAKE, tls.accept(stream)).await
                && stream.write_all(DENIED).await.is_ok()
            {
                linger(stream).await;
            }
            drop(permit);
        });
    }
    Ok(())
}

fn reject(stream: impl Stream + AsFd + Send + 'static, reply: &[u8]) -> io::Result<()> {
    SockRef::from(&stream).send(reply)?;
    if let Ok(permit) = LINGERING.try_acquire() {
        tokio::spawn(async move {
            linger(stream).await;
            drop(permit);
        });
    }
    Ok(())
}
