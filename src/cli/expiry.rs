//! A key's expiry, as a server reports it.

use redis::cmd;

use super::remote::{Remote, RemoteError, unless_refused};
use crate::keyspace::Clock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyExpiry {
    Missing,
    Never,
    /// Unix time in milliseconds.
    At(i64),
}

impl KeyExpiry {
    pub fn read(remote: &mut Remote, key: &[u8]) -> Result<Self, RemoteError> {
        // `PEXPIRETIME` needs Redis 7.
        match unless_refused(remote.query(cmd("PEXPIRETIME").arg(key)))? {
            Some(reply) => Ok(Self::from_pexpiretime(reply)),
            None => remote.query(cmd("PTTL").arg(key)).map(Self::from_pttl),
        }
    }

    pub fn from_pexpiretime(reply: i64) -> Self {
        match reply {
            -2 => Self::Missing,
            -1 => Self::Never,
            deadline => Self::At(deadline),
        }
    }

    pub fn from_pttl(reply: i64) -> Self {
        match Self::from_pexpiretime(reply) {
            Self::At(left) => Self::At(left.saturating_add(Clock::System.now() as i64)),
            other => other,
        }
    }

    pub fn exists(self) -> bool {
        self != Self::Missing
    }

    pub fn deadline(self) -> Option<i64> {
        if let Self::At(deadline) = self { Some(deadline) } else { None }
    }
}
