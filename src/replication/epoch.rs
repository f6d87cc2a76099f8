//! What a replica's thread does in the same way for a primary of either kind.

use std::io::{self, ErrorKind};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use tracing::error;

use super::TICK;
use super::socket::Link;
use crate::config::Primary;
use crate::keyspace::ShardGuard;
use crate::persist::{IncomingSnapshot, InstallError, LogFailure};
use crate::state::{LinkStatus, PrimaryLink, ReplicationPosition, ServerState};

const CONGESTION_PAUSE: Duration = Duration::from_millis(5);

/// The time during which a server follows one primary. Once it has ended, its methods fail.
pub struct Epoch {
    pub state: Arc<ServerState>,
    pub primary: Primary,
    pub number: u64,
}

impl Epoch {
    pub fn update_link<T>(
        &self,
        update: impl FnOnce(&mut PrimaryLink, &mut Option<ReplicationPosition>) -> T,
    ) -> io::Result<T> {
        self.state.role.update_link(self.number, update).ok_or(ErrorKind::ConnectionAborted.into())
    }

    /// Replaces all keys with the snapshot's, if `may_replace` agrees while all shards are locked.
    pub fn install(
        &self,
        link: &mut Link,
        incoming: IncomingSnapshot<'_>,
        position: ReplicationPosition,
        may_replace: impl FnOnce(&ShardGuard<'_>) -> bool + Send,
    ) -> io::Result<()> {
        let state = &*self.state;
        let begin = || {
            state.with_all_shards_locked(|guard| {
                may_replace(guard) && state.role.begin_install(self.number)
            })
        };
        let (finished, outcome) = mpsc::channel();
        let outcome = thread::scope(|scope| {
            scope.spawn(move || finished.send(incoming.install(begin)));
            loop {
                match outcome.recv_timeout(TICK) {
                    // Acks keep the link alive meanwhile. A failure shows at the next read.
                    Err(mpsc::RecvTimeoutError::Timeout) => drop(link.get_mut().send_ack_if_due()),
                    outcome => break outcome.map_err(|error| io::Error::other(error).into()),
                }
            }
        });
        match outcome.flatten() {
            Ok(()) => {
                state.end_install(position);
                Ok(())
            }
            Err(InstallError::KeysLost(error)) => {
                // A promotion would otherwise serve an empty keyspace.
                error!("stopping, since the primary's snapshot cannot be loaded: {error}");
                std::process::exit(1);
            }
            Err(InstallError::NotStarted(error)) => {
                state.role.end_install(None);
                Err(error)
            }
        }
    }

    /// On a small disk, a snapshot must first make room. Call before locking shards for changes.
    pub fn wait_for_log_room(&self) {
        let ServerState { store, role, .. } = &*self.state;
        while store.log.is_congested() && role.epoch_continues_after(self.number, CONGESTION_PAUSE)
        {
        }
    }

    /// Notes that the changes up to `offset` are about to be applied. Call with their shards
    /// locked, so that the server cannot be promoted in between.
    pub fn advance_to(&self, offset: u64) -> io::Result<()> {
        self.state.store.log.failure().map_or(Ok(()), |failure| Err(unlogged(failure)))?;
        self.update_link(|primary_link, position| {
            primary_link.status = LinkStatus::Up;
            primary_link.problem = None;
            primary_link.last_heard = Some(Instant::now());
            position.iter_mut().for_each(|position| position.offset = offset);
        })
    }

    pub fn flush(&self) -> io::Result<()> {
        self.state.store.flush().map_err(unlogged)
    }
}

fn unlogged(failure: LogFailure) -> io::Error {
    io::Error::other(format!("on this server, {failure}"))
}
