//! The replica's side: connecting, a full sync if one is needed, and then applying records. After a
//! break it starts again.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::ClientConfig;
use tracing::{error, info, warn};

use super::full_sync::receive_snapshot;
use super::link::{self, Link};
use super::{NOT_SYNCED, TICK, describe};
use crate::config::Primary;
use crate::keyspace::{Replay, WriteEffects};
use crate::persist::{FORMAT_VERSION, InstallError, UnitBuffer, UnitInfo, UnitKind};
use crate::state::{LinkStatus, ReplicationPosition, ServerState};

/// Units that have arrived together are applied while the shards are locked once, up to about this
/// size.
const APPLY_BYTES: usize = 128 << 10;
/// The pause before a retry doubles from a tick up to this.
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(1);
const CONGESTION_PAUSE: Duration = Duration::from_millis(5);

/// Follows whichever primary the server is given, until the process ends.
pub fn supervise(state: Arc<ServerState>, tls: Option<Arc<ClientConfig>>) -> io::Result<()> {
    let thread_builder = || thread::Builder::new().name("mayhold-replica".into());
    let mut epoch = 0;
    let sync_lock = Arc::default();
    // Each epoch gets a new thread, because the last one may be stuck in a DNS lookup.
    let supervisor = move || {
        loop {
            let primary;
            (epoch, primary) = state.role.next_epoch(epoch);
            let follower = Follower {
                state: state.clone(),
                tls: tls.clone(),
                primary,
                epoch,
                sync_lock: Arc::clone(&sync_lock),
            };
            if let Err(error) = thread_builder().spawn(|| follower.run()) {
                error!("cannot start to follow the primary: {error}");
                thread::sleep(MAX_RETRY_PAUSE);
                epoch -= 1;
            }
        }
    };
    thread_builder().spawn(supervisor).map(drop)
}

/// Follows one primary for one epoch.
struct Follower {
    state: Arc<ServerState>,
    tls: Option<Arc<ClientConfig>>,
    primary: Primary,
    epoch: u64,
    /// Keeps the threads of two epochs from using the incoming snapshot file, or the position, at
    /// the same time.
    sync_lock: Arc<Mutex<()>>,
}

/// The primary's answer to `MAYHOLD.SYNC`.
enum SyncReply {
    /// The records follow from the offset that was asked for.
    Continue,
    /// A snapshot comes first.
    Full { replication_id: String },
}

fn epoch_ended() -> io::Error {
    ErrorKind::ConnectionAborted.into()
}

impl Follower {
    fn run(self) {
        let mut pause = Duration::ZERO;
        while self.state.role.epoch_continues_after(self.epoch, pause) {
            let Err(error) = self.follow();
            let problem = describe(&error);
            let before = self.state.role.update_link(self.epoch, |primary_link, _| {
                (
                    std::mem::replace(&mut primary_link.status, LinkStatus::Down),
                    primary_link.problem.replace(problem.clone()),
                )
            });
            let Some((status, last_problem)) = before else { return };
            if last_problem.as_ref() != Some(&problem) {
                warn!("cannot follow {}: {problem}", self.primary);
            }
            pause = if status == LinkStatus::Up {
                TICK
            } else {
                (pause * 2).clamp(TICK, MAX_RETRY_PAUSE)
            };
        }
    }

    fn follow(&self) -> io::Result<Infallible> {
        let role = &self.state.role;
        let mut link = link::open(&self.state, self.tls.as_ref(), &self.primary, Some(self.epoch))?;
        let _sync_guard = self.sync_lock.lock();
        let position =
            role.update_link(self.epoch, |_, position| position.clone()).ok_or_else(epoch_ended)?;
        let ReplicationPosition { replication_id, mut offset } = position.unwrap_or_default();
        if let SyncReply::Full { replication_id } =
            self.request_sync(&mut link, &replication_id, offset)?
        {
            role.update_link(self.epoch, |primary_link, position| {
                primary_link.status = LinkStatus::Syncing;
                // Sentinel promotes the replica with the largest offset, and an offset under
                // another replication id could win wrongly.
                if let Some(former) =
                    position.as_mut().filter(|former| former.replication_id != replication_id)
                {
                    *former = ReplicationPosition::default();
                }
            });
            offset = self.full_sync(&mut link, replication_id)?;
        }
        self.apply(&[], offset)?;
        info!("following {} from offset {offset}", self.primary);
        let mut records = UnitBuffer::default();
        loop {
            link.get_mut().ack = Some(offset);
            offset += read_available_units(&mut link, &mut records)?;
            self.apply(records.payload(), offset)?;
        }
    }

    /// Authenticates, and asks to resume from `offset`.
    fn request_sync(
        &self,
        link: &mut Link,
        replication_id: &str,
        offset: u64,
    ) -> io::Result<SyncReply> {
        let config = self.state.config().clone();
        let own_port = if config.tls_replication && config.tls_port != 0 {
            config.tls_port
        } else {
            config.port
        };
        let port =
            if config.replica_announce_port == 0 { own_port } else { config.replica_announce_port };
        if !config.masterauth.is_empty() {
            link::query(link, &["AUTH", "default", &config.masterauth])?.into_status()?;
        }
        let arguments = [
            "MAYHOLD.SYNC",
            &FORMAT_VERSION.to_string(),
            &self.state.run_id,
            replication_id,
            &offset.to_string(),
            &config.replica_announce_ip,
            &port.to_string(),
        ];
        let status = link::query(link, &arguments)?.into_status()?;
        match status.strip_prefix("FULL ") {
            Some(replication_id) if replication_id.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                Ok(SyncReply::Full { replication_id: replication_id.into() })
            }
            None if status == "CONTINUE" => Ok(SyncReply::Continue),
            _ => Err(link::explain_refusal(&status)),
        }
    }

    /// Returns the offset at which the live stream of records starts.
    fn full_sync(&self, link: &mut Link, replication_id: String) -> io::Result<u64> {
        let state = &*self.state;
        let epoch = self.epoch;
        link.get_mut().ack = Some(NOT_SYNCED);
        let (incoming, offset) = receive_snapshot(&state.store, link)?;
        let (finished, outcome) = mpsc::channel();
        let outcome =
            thread::scope(|scope| {
                scope.spawn(move || {
                    finished.send(incoming.install(|| {
                        state.with_all_shards_locked(|_| state.role.begin_install(epoch))
                    }))
                });
                loop {
                    match outcome.recv_timeout(TICK) {
                        // Acks keep the link alive during the install. A failure shows at the next
                        // read.
                        Err(mpsc::RecvTimeoutError::Timeout) => drop(link.get_mut().send_ack()),
                        outcome => break outcome.map_err(|error| io::Error::other(error).into()),
                    }
                }
            });
        match outcome.flatten() {
            Ok(()) => state.role.end_install(Some(ReplicationPosition { replication_id, offset })),
            Err(InstallError::KeysLost(error)) => {
                // A promotion would otherwise serve an empty keyspace.
                error!("stopping, since the primary's snapshot cannot be loaded: {error}");
                std::process::exit(1);
            }
            Err(InstallError::NotStarted(error)) => {
                state.role.end_install(None);
                return Err(error);
            }
        }
        Ok(offset)
    }

    /// Applies and logs the records that end at `offset`.
    fn apply(&self, records: &[u8], offset: u64) -> io::Result<()> {
        let store = &self.state.store;
        let role = &self.state.role;
        let unlogged = |failure| io::Error::other(format!("on this server, {failure}"));
        // On a small disk, a snapshot must first make room.
        while store.log.is_congested() && role.epoch_continues_after(self.epoch, CONGESTION_PAUSE) {
        }
        let mut effects = WriteEffects::default();
        let mut replay = (!records.is_empty())
            .then(|| Replay::for_records(&store.keyspace, records, &mut effects));
        store.log.failure().map_or(Ok(()), |failure| Err(unlogged(failure)))?;
        let advanced = role.update_link(self.epoch, |primary_link, position| {
            primary_link.status = LinkStatus::Up;
            primary_link.problem = None;
            primary_link.last_heard = Some(Instant::now());
            position.iter_mut().for_each(|position| position.offset = offset);
        });
        advanced.ok_or_else(epoch_ended)?;
        if let Some(Err(error)) = replay.as_mut().map(|replay| replay.apply_replicated(records)) {
            role.forget_position();
            return Err(io::Error::other(format!(
                "its records cannot be applied, so a new sync is needed: {error}"
            )));
        }
        drop(replay);
        // Flush even without new records, because the previous link may have left some that are not
        // logged yet.
        store.flush().map_err(unlogged)
    }
}

/// Waits for a unit, and also reads those that have arrived with it. Returns how far they advance
/// the offset.
fn read_available_units(link: &mut Link, records: &mut UnitBuffer) -> io::Result<u64> {
    records.clear_and_shrink_to(4 * APPLY_BYTES);
    let mut total = 0;
    loop {
        let before = records.payload().len();
        let UnitInfo { kind: UnitKind::Changes, frame_bytes } = records.read_unit(link)? else {
            return Err(io::Error::other("it sent a snapshot's frame among its records"));
        };
        // An empty unit is a heartbeat, and does not count towards the offset.
        total += if records.payload().len() > before { frame_bytes } else { 0 };
        if link.buffer().is_empty() || records.payload().len() >= APPLY_BYTES {
            return Ok(total);
        }
    }
}
