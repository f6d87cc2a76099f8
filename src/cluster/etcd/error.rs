//! Why etcd cannot be used, in an operator's words.

use std::io::{self, ErrorKind};

use crate::config::{TlsError, with_tls_advice};

#[derive(Debug, thiserror::Error)]
pub enum EtcdError {
    #[error("{0}")]
    Options(&'static str),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("etcd at {url} {cause}")]
    Request { url: String, cause: Cause },
}

/// Each text goes on from "etcd at URL".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("refuses the connection")]
    Refused,
    #[error("cannot be reached: {0}")]
    Unreachable(String),
    #[error("has closed the connection. If it always does, check the URL's http or https")]
    Closed,
    #[error("does not answer in time")]
    TimedOut,
    #[error("has no leader: it is electing one, or is out of touch with most members")]
    NoLeader,
    #[error(
        "cannot be reached over TLS: {0}. Check cluster-etcd-ca-cert-file, cluster-etcd-cert-file and the URL"
    )]
    Tls(String),
    #[error("asks for a login. Set cluster-etcd-user and cluster-etcd-password")]
    NeedsLogin,
    #[error("does not accept the token of the last login")]
    StaleToken,
    #[error("has authentication turned off")]
    HasNoLogins,
    #[error("does not accept cluster-etcd-user and cluster-etcd-password")]
    WrongPassword,
    #[error(
        "denies permission. The role of cluster-etcd-user needs readwrite on the prefix /mayhold/<cluster-name>/"
    )]
    PermissionDenied,
    #[error(
        "has authentication on, and then refuses a client certificate with a CommonName. Give cluster-etcd-cert-file a subject without CN"
    )]
    CommonName,
    #[error(
        "has exceeded its space quota. Compact and defragment it, and run `etcdctl alarm disarm`"
    )]
    QuotaExceeded,
    #[error(
        "has a gateway that cannot reach etcd itself. If that lasts, and etcd has --client-cert-auth, its own certificate must allow clientAuth"
    )]
    GatewayCutOff,
    #[error("does not have the lease")]
    NoSuchLease,
    #[error(
        "does not answer as etcd's JSON gateway does ({0}). Check the scheme and the port, and that etcd has --enable-grpc-gateway"
    )]
    NotEtcd(String),
    #[error("has a value under {key} that is no topology: {problem}")]
    NoTopology { key: String, problem: String },
    #[error("answers with the error {0:?}")]
    Other(String),
}

impl Cause {
    /// Goes by the text, as etcd's own client does, since one gRPC code stands for many causes.
    pub fn from_message(message: &str) -> Self {
        let known = [
            ("etcdserver: no leader", Self::NoLeader),
            ("etcdserver: leader changed", Self::NoLeader),
            ("etcdserver: request timed out", Self::TimedOut),
            ("user name is empty", Self::NeedsLogin),
            ("invalid auth token", Self::StaleToken),
            ("revision of auth store is old", Self::StaleToken),
            ("revision in header is old", Self::StaleToken),
            ("authentication is not enabled", Self::HasNoLogins),
            ("authentication failed", Self::WrongPassword),
            ("permission denied", Self::PermissionDenied),
            ("CommonName of client", Self::CommonName),
            ("database space exceeded", Self::QuotaExceeded),
            ("requested lease not found", Self::NoSuchLease),
            ("connection closed", Self::GatewayCutOff),
            ("tls: bad certificate", Self::GatewayCutOff),
        ];
        let found = known.into_iter().find(|(pattern, _)| message.contains(pattern));
        found.map_or_else(|| Self::Other(message.into()), |(_, cause)| cause)
    }

    pub fn calls_for_login(&self) -> bool {
        matches!(self, Self::NeedsLogin | Self::StaleToken)
    }

    /// Whether every member would answer the same.
    pub fn is_of_all_members(&self) -> bool {
        matches!(
            self,
            Self::NeedsLogin
                | Self::WrongPassword
                | Self::PermissionDenied
                | Self::QuotaExceeded
                | Self::NoSuchLease
                | Self::NoTopology { .. }
        )
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        ureq::Error::from(error).into()
    }
}

impl From<ureq::Error> for Cause {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Timeout(_) => Self::TimedOut,
            ureq::Error::Io(error) => match error.kind() {
                _ if error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) => {
                    Self::Tls(with_tls_advice(error))
                }
                ErrorKind::ConnectionRefused => Self::Refused,
                ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                    Self::Closed
                }
                _ => Self::Unreachable(error.to_string()),
            },
            ureq::Error::Protocol(_) | ureq::Error::LargeResponseHeader(..) => {
                Self::NotEtcd(error.to_string())
            }
            _ => Self::Unreachable(error.to_string()),
        }
    }
}
