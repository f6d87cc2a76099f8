//! Opening the ports and the socket.

use std::fs::{self, Permissions};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::sync::Arc;
use std::{fmt, io};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::{TcpListener, UnixListener};
use tracing::warn;

use super::error::Error;
use crate::config::{ClientAuth, Config};
use crate::state::Users;

/// The kernel caps this at `net.core.somaxconn`.
const BACKLOG: i32 = 4_096;
/// Descriptors for the files, listeners and scrapes, and for each thread's runtime.
const RESERVED_DESCRIPTORS: usize = 48;
const DESCRIPTORS_PER_THREAD: usize = 4;

#[derive(Clone)]
pub enum Service {
    Plain,
    Tls,
    Metrics,
}

/// The socket's file is removed when this is dropped.
pub struct SocketFile(pub Arc<str>);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&*self.0);
    }
}

pub enum Listener {
    Tcp(TcpListener, SocketAddr, Service),
    Unix(UnixListener, SocketFile),
}

impl fmt::Display for Listener {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(_, address, Service::Plain) => write!(formatter, "{address}"),
            Self::Tcp(_, address, Service::Tls) => write!(formatter, "{address} (TLS)"),
            Self::Tcp(_, address, Service::Metrics) => write!(formatter, "{address} (metrics)"),
            Self::Unix(_, SocketFile(path)) => write!(formatter, "{path}"),
        }
    }
}

pub fn bind(config: &Config) -> Result<Vec<Listener>, Error> {
    let mut listeners = Vec::new();
    if config.port != 0 {
        listeners.extend(bind_port(config, config.port, &Service::Plain)?);
    }
    if config.tls_port != 0 {
        listeners.extend(bind_port(config, config.tls_port, &Service::Tls)?);
    }
    if !config.unixsocket.is_empty() {
        let failed = |source| Error::Listen { address: format!("{:?}", config.unixsocket), source };
        listeners.push(bind_path(&config.unixsocket, config.unixsocketperm.0).map_err(failed)?);
    }
    if listeners.is_empty() {
        return Err(Error::NoListener);
    }
    if config.metrics_port != 0 {
        listeners.extend(bind_port(config, config.metrics_port, &Service::Metrics)?);
    }
    Ok(listeners)
}

fn bind_port(config: &Config, port: u16, service: &Service) -> Result<Vec<Listener>, Error> {
    let mut listeners = Vec::new();
    let mut skipped = None;
    for bind in &config.bind {
        let host = bind.host();
        let first = (host, port)
            .to_socket_addrs()
            .and_then(|mut all| all.next().ok_or(io::ErrorKind::NotFound.into()));
        match first
            .and_then(|address| Ok(Listener::Tcp(listen_on(address)?, address, service.clone())))
        {
            Ok(listener) => listeners.push(listener),
            Err(source) => {
                let is_fatal = !bind.is_optional() || source.kind() == io::ErrorKind::AddrInUse;
                let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
                let error = Error::Listen { address: format!("{host}:{port}"), source };
                if is_fatal {
                    return Err(error);
                }
                skipped = Some(error);
            }
        }
    }
    skipped.filter(|_| listeners.is_empty()).map_or(Ok(listeners), Err)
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

fn bind_path(path: &str, mode: u32) -> io::Result<Listener> {
    let is_socket = fs::metadata(path).is_ok_and(|metadata| metadata.file_type().is_socket());
    let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    // A killed server leaves its socket behind. Any other file, or a live socket, is not ours.
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(is_refused) {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.bind(&SockAddr::unix(path)?)?;
    let file = SocketFile(path.into());
    // The mode is set before `listen`, so no client can connect while the socket still has the
    // umask's mode.
    if mode != 0 {
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    socket.listen(BACKLOG)?;
    Ok(Listener::Unix(UnixListener::from_std(socket.into())?, file))
}

pub fn warn_if_exposed(listeners: &[Listener], config: &Config, users: &Users) {
    let is_open = |listener: &&Listener| match listener {
        Listener::Tcp(_, _, Service::Metrics) | Listener::Unix(..) => false,
        Listener::Tcp(_, _, Service::Tls) if config.tls_auth_clients == ClientAuth::Yes => false,
        Listener::Tcp(_, address, _) => !address.ip().is_loopback(),
    };
    let default = users.default_user();
    if default.is_open()
        && default.is_unrestricted()
        && !config.protected_mode
        && let Some(listener) = listeners.iter().find(is_open)
    {
        warn!(
            "listening on {listener} without a password: whoever can reach it can read and remove every filter. Set requirepass"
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
