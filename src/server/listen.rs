//! Opening the ports, and accepting connections.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tracing::{debug, warn};

use super::connection::{Connection, linger};
use super::workers::Workers;
use super::{Error, Server};
use crate::command::Peer;
use crate::config::Config;

/// The kernel caps this at `net.core.somaxconn`.
const BACKLOG: i32 = 4_096;
/// Descriptors for the files and listeners, and for each thread's runtime.
const RESERVED_DESCRIPTORS: usize = 32;
const DESCRIPTORS_PER_THREAD: usize = 4;
/// An accept that fails for want of descriptors would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub fn bind(config: &Config) -> Result<Vec<TcpListener>, Error> {
    let mut listeners = Vec::new();
    let mut passed_over = None;
    for bind in &config.bind {
        let host = bind.host();
        let first = (host, config.port)
            .to_socket_addrs()
            .and_then(|mut all| all.next().ok_or(io::ErrorKind::NotFound.into()));
        match first.and_then(listen_on) {
            Ok(listener) => listeners.push(listener),
            Err(source) => {
                let is_fatal = !bind.is_optional() || source.kind() == io::ErrorKind::AddrInUse;
                let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
                let error = Error::Listen { address: format!("{host}:{}", config.port), source };
                if is_fatal {
                    return Err(error);
                }
                passed_over = Some(error);
            }
        }
    }
    passed_over.filter(|_| listeners.is_empty()).map_or(Ok(listeners), Err)
}

fn listen_on(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        // Otherwise `* ::*` would bind the IPv4 port twice.
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

pub fn warn_if_exposed(listeners: &[TcpListener], config: &Config) {
    let mut addresses = listeners.iter().filter_map(|listener| listener.local_addr().ok());
    if config.requirepass.is_empty()
        && let Some(address) = addresses.find(|address| !address.ip().is_loopback())
    {
        warn!(
            "listening on {address} without a password: whoever can reach it can read and remove every filter. Set requirepass"
        );
    }
}

/// Raises the limit on open files as far as allowed, and lowers `maxclients` if that is too few.
pub fn fit_descriptor_limit(config: &mut Config) {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return };
    let reserved = RESERVED_DESCRIPTORS + DESCRIPTORS_PER_THREAD * config.io_threads;
    // macOS refuses its own hard limit, which is infinite.
    let wanted = [hard, ((config.maxclients + reserved) as u64).clamp(soft, hard)];
    let limit = wanted
        .into_iter()
        .find(|&limit| setrlimit(Resource::RLIMIT_NOFILE, limit, hard).is_ok())
        .unwrap_or(soft);
    let room = (limit as usize).saturating_sub(reserved).max(1);
    if room < config.maxclients {
        warn!(
            "lowering maxclients from {} to {room}, since only {limit} files may be open",
            config.maxclients
        );
        config.maxclients = room;
    }
}

pub async fn accept(listener: TcpListener, server: Arc<Server>, workers: Arc<Workers>) {
    loop {
        match listener.accept().await {
            Ok((stream, remote)) => {
                if let Err(error) = hand_over(stream, remote, &server, &workers) {
                    debug!("dropping the connection from {remote}: {error}");
                }
            }
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

fn hand_over(
    stream: TcpStream,
    remote: SocketAddr,
    server: &Arc<Server>,
    workers: &Workers,
) -> io::Result<()> {
    let (most_clients, keepalive) = {
        let config = server.shared.config();
        (config.maxclients, config.tcp_keepalive)
    };
    stream.set_nodelay(true)?;
    if keepalive > 0 {
        SockRef::from(&stream)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(keepalive)))?;
    }
    let peer = Peer { remote, local: stream.local_addr()?, descriptor: stream.as_raw_fd() };
    let Some(client) = server.shared.clients.admit(peer, most_clients) else {
        return turn_away(stream);
    };
    let connection = Connection::new(server.clone(), client);
    // A socket belongs to the runtime that registered it, so the worker registers it anew.
    let stream = stream.into_std()?;
    workers.spawn(async move {
        if let Ok(stream) = TcpStream::from_std(stream) {
            connection.serve(stream).await;
        }
    });
    Ok(())
}

fn turn_away(stream: TcpStream) -> io::Result<()> {
    // More would eat into the descriptors that the log and snapshots need.
    static LINGERING: Semaphore = Semaphore::const_new(8);
    SockRef::from(&stream).send(b"-ERR max number of clients reached\r\n")?;
    if let Ok(permit) = LINGERING.try_acquire() {
        tokio::spawn(async move {
            linger(stream).await;
            drop(permit);
        });
    }
    Ok(())
}
