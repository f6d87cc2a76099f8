//! Why a server cannot start, or did not stop cleanly.

use std::io;

use crate::acl::LoadUsersError;
use crate::config::TlsError;
use crate::persist;
use crate::topology::JoinError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {source}")]
    Listen { address: String, source: io::Error },
    #[error(
        "there is nothing to listen on: set port, tls-port or unixsocket, and do not leave bind empty"
    )]
    NoListener,
    #[error("cannot load the users: {0}")]
    Users(#[from] LoadUsersError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Data(#[from] persist::Error),
    #[error("cannot start: {0}")]
    Start(#[from] io::Error),
    #[error("cannot join the cluster: {0}")]
    Join(#[from] JoinError),
    #[error("stopped, but the last changes could not be saved: {0}")]
    Unsaved(io::Error),
}
