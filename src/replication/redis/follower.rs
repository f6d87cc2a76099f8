//! The link to a Redis: a full sync if one is needed, and then applying its commands.

use std::convert::Infallible;
use std::io::{self, BufRead, ErrorKind};
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::probe::Probe;
use super::psync::{SyncReply, introduce, request_sync};
use super::refetch::Refetch;
use super::snapshot;
use crate::import::{
    Applier, Cause, ChangeStream, FilterDefaults, Progress, Report, StreamPosition, Unavailable,
    count_unfetched,
};
use crate::keyspace::{Keyspace, LockMode, ShardGuard, ShardSet, WriteEffects};
use crate::replication::epoch::Epoch;
use crate::replication::own_writes::{
    check_can_resume, has_own_writes, refuse_full_sync_if_own_writes,
};
use crate::replication::socket::{Ack, Link};
use crate::state::{LinkStatus, RedisLink, ReplicationPosition};
use crate::value::{FollowStage, RedisPosition};

/// Commands that have arrived together are applied while the shards are locked once, up to about
/// this size.
const BATCH_BYTES: u64 = 128 << 10;
/// How often Redis is asked for its defaults and its offset.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Lasts for one epoch, across broken links.
pub struct RedisFollower<'a> {
    epoch: &'a Epoch,
    keyspace: &'a Keyspace,
    applier: Applier,
    refetch: Refetch,
    /// The next link asks for a snapshot, although it could resume.
    is_refetching: bool,
    needs_snapshot: bool,
    is_stuck: bool,
    has_stopped: bool,
    has_warned_of_defaults: bool,
}

impl<'a> RedisFollower<'a> {
    pub fn new(epoch: &'a Epoch) -> Self {
        Self {
            epoch,
            keyspace: &epoch.state.store.keyspace,
            applier: Applier::new(epoch.state.redis_defaults()),
            refetch: Refetch::default(),
            is_refetching: false,
            needs_snapshot: false,
            is_stuck: false,
            has_stopped: false,
            has_warned_of_defaults: false,
        }
    }

    /// Whether the last link could not resume, so that the next will make Redis fork again.
    pub fn needs_snapshot(&self) -> bool {
        self.needs_snapshot
    }

    /// Whether the last link ended at a command that cannot be read or applied.
    pub fn is_stuck(&self) -> bool {
        self.is_stuck
    }

    /// Whether no further link may be tried, because it would discard this server's own writes.
    pub fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    pub fn follow(&mut self, mut link: Link) -> io::Result<Infallible> {
        let Err(error) = self.sync_and_stream(&mut link);
        self.is_stuck = error.kind() == ErrorKind::InvalidData;
        self.has_stopped = error.kind() == ErrorKind::Unsupported;
        // A forgotten `replicaof`, or Redis's Sentinel, must not undo a cut-over.
        if self.has_stopped && self.keyspace.redis_origin().stage() == Some(FollowStage::Promoted) {
            let state = &self.epoch.state;
            state.with_all_shards_locked(|guard| {
                if state.role.epoch_continues_after(self.epoch.number, Duration::ZERO) {
                    warn!("staying a primary instead of following {}: {error}", self.epoch.primary);
                    state.set_primary(None, guard);
                }
            });
        }
        Err(error)
    }

    fn sync_and_stream(&mut self, link: &mut Link) -> io::Result<Infallible> {
        let state = &self.epoch.state;
        self.update_link(|_| {})?;
        check_can_resume(state)?;
        let config = state.config().clone();
        introduce(link, &config)?;
        let probe = &mut Probe::new(self.epoch);
        self.learn_defaults(probe)?;
        probe.warn_of_hazards();
        let origin = self.keyspace.redis_origin();
        let is_refetching = std::mem::take(&mut self.is_refetching) && !origin.has_own_writes();
        let from = origin.position().filter(|from| from.stage == FollowStage::Following);
        let reply = request_sync(link, from.filter(|_| !is_refetching))?;
        self.needs_snapshot = matches!(reply, SyncReply::Full(_)) && !is_refetching;
        let position = match reply {
            SyncReply::Continue(position) => position,
            SyncReply::Full(position) => {
                if self.needs_snapshot {
                    let reason =
                        "it has restarted, or the break has outlasted its repl-backlog-size";
                    refuse_full_sync_if_own_writes(state, reason)?;
                }
                self.full_sync(link, position)?
            }
        };
        self.epoch
            .update_link(|_, current| *current = Some(ReplicationPosition::from(position)))?;
        info!("following the Redis at {} from offset {}", self.epoch.primary, position.offset);
        self.stream(link, probe, position)
    }

    /// Returns the position at which the commands start.
    fn full_sync(
        &mut self,
        link: &mut Link,
        mut position: RedisPosition,
    ) -> io::Result<RedisPosition> {
        let epoch = self.epoch;
        epoch.update_link(|primary_link, _| primary_link.status = LinkStatus::Syncing)?;
        info!("receiving a snapshot from the Redis at {}", epoch.primary);
        link.get_mut().ack = Ack::RedisKeepAlive;
        let mut report = Report::default();
        let incoming = snapshot::receive(epoch, link, &mut position, &mut report)?;
        // A client may have written during the transfer.
        epoch.install(link, incoming, position.into(), |guard| {
            !has_own_writes(&epoch.state, guard)
        })?;
        report.log(&epoch.primary);
        let is_unconvertible =
            |filter: &&Unavailable| matches!(filter.cause, Cause::Unconvertible(_));
        self.refetch.unconvertible = report.unavailable.iter().filter(is_unconvertible).count();
        self.applier.forget_guesses();
        self.refetch.defaults_changed = false;
        Ok(position)
    }

    fn stream(
        &mut self,
        link: &mut Link,
        probe: &mut Probe<'_>,
        start: RedisPosition,
    ) -> io::Result<Infallible> {
        let RedisPosition { offset, db, .. } = start;
        let stream = &mut ChangeStream::new(self.keyspace, StreamPosition { offset, db });
        self.commit(stream, start)?;
        self.refetch.is_count_outdated = true;
        let mut last_poll: Option<Instant> = None;
        // Redis holds its commands back until the first ack.
        let mut progress = Progress::AckRequested;
        loop {
            link.get_mut().ack = Ack::Redis(stream.position.offset);
            if progress == Progress::AckRequested {
                link.get_mut().send_ack()?;
            }
            if last_poll.is_none_or(|time| time.elapsed() >= POLL_INTERVAL) {
                self.poll_and_check_refetch(probe, stream.position.offset)?;
                last_poll = Some(Instant::now());
            }
            let offset_before = stream.position.offset;
            let outcome = read_batch(link, stream);
            // A command that was passed over counts too. If it came again after a restart, it might
            // delete a filter that a client has created since.
            if stream.position.offset > offset_before {
                self.commit(stream, start)?;
            }
            progress = outcome?;
        }
    }

    /// Applies the batch, and logs it in one unit with the position after it.
    fn commit(&mut self, stream: &mut ChangeStream<'_>, start: RedisPosition) -> io::Result<()> {
        let batch = std::mem::take(&mut stream.batch);
        let StreamPosition { offset, db } = stream.position;
        self.epoch.wait_for_log_room();
        // A promotion locks all shards, so any one keeps it out.
        let shards =
            if batch.shards == ShardSet::NONE { self.keyspace.shard_of(b"") } else { batch.shards };
        let effects = &mut WriteEffects::default();
        let mut guard = ShardGuard::lock(self.keyspace, shards, LockMode::Write, effects);
        self.epoch.advance_to(offset)?;
        guard.overdraw_memory();
        self.applier.apply(self.keyspace, &mut guard, &batch);
        let divergence = self.applier.divergence.take();
        let stage =
            if divergence.is_some() { FollowStage::Diverged } else { FollowStage::Following };
        guard.set_redis_position(RedisPosition { offset, db, stage, ..start });
        drop(guard);

        let unavailable = std::mem::take(&mut self.applier.unavailable);
        Unavailable::warn_of_all(&unavailable);
        self.refetch.is_count_outdated |=
            std::mem::take(&mut self.applier.has_cuckoo_header) || !unavailable.is_empty();
        self.epoch.flush()?;
        let Some(divergence) = divergence else { return Ok(()) };
        refuse_full_sync_if_own_writes(&self.epoch.state, &divergence.to_string())?;
        Err(io::Error::other(divergence))
    }

    /// Fails if the link must be given up for a new snapshot.
    fn poll_and_check_refetch(&mut self, probe: &mut Probe<'_>, offset: u64) -> io::Result<()> {
        self.learn_defaults(probe)?;
        let end = probe.info("replication").and_then(|info| info.get::<u64>("master_repl_offset"));
        let has_own_writes = self.keyspace.redis_origin().has_own_writes();
        let refetch = &mut self.refetch;
        if std::mem::take(&mut refetch.is_count_outdated) || refetch.unfetched > 0 {
            let before = std::mem::replace(&mut refetch.unfetched, count_unfetched(self.keyspace));
            if refetch.unfetched > before && has_own_writes {
                warn!(
                    "filters answer with an error ({} now), and a new snapshot would discard this server's own writes; after the cut-over, bring them with `mayhold copy --replace`",
                    refetch.unfetched
                );
            }
        }
        let unfetched = refetch.unfetched;
        self.is_refetching = !has_own_writes && refetch.is_due(Instant::now());
        self.update_link(|redis| {
            redis.unfetched_filters = unfetched;
            redis.lag_bytes = end.map(|end| end.saturating_sub(offset));
        })?;
        if self.is_refetching {
            return Err(io::Error::other(
                "its stream does not give all filters as they are; asking for a new snapshot",
            ));
        }
        Ok(())
    }

    fn learn_defaults(&mut self, probe: &mut Probe<'_>) -> io::Result<()> {
        let primary = &self.epoch.primary;
        let defaults: FilterDefaults = match probe.defaults() {
            Some(Ok(defaults)) => defaults,
            Some(Err(problem)) if !std::mem::replace(&mut self.has_warned_of_defaults, true) => {
                warn!(
                    "cannot read the bf-* and cf-* defaults of {primary}: {problem}. Give masteruser +config|get, or for RedisBloom 2 +module|list. Otherwise make sure that this server has the same options, or new filters will differ"
                );
                return Ok(());
            }
            Some(Err(_)) | None => return Ok(()),
        };
        if std::mem::replace(&mut self.applier.defaults, defaults) != defaults {
            info!("taking over the bf-* and cf-* defaults of {primary}, for its new filters");
            // After a break, commands from before the change may be still to come.
            let matters =
                self.applier.has_used_defaults || self.epoch.state.role.redis_defaults().is_some();
            self.refetch.defaults_changed |= matters;
            if matters && self.keyspace.redis_origin().has_own_writes() {
                warn!("filters that {primary} has just created may have other parameters here");
            }
        }
        self.update_link(|redis| redis.defaults = Some(defaults))
    }

    fn update_link(&self, update: impl FnOnce(&mut RedisLink)) -> io::Result<()> {
        self.epoch.update_link(|primary_link, _| update(primary_link.redis.get_or_insert_default()))
    }
}

/// Waits up to a tick for a command, and also reads those that have arrived with it.
fn read_batch(link: &mut Link, stream: &mut ChangeStream<'_>) -> io::Result<Progress> {
    link.get_mut().returns_when_idle = true;
    let waited = link.fill_buf().map(drop);
    link.get_mut().returns_when_idle = false;
    if waited.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
        return Ok(Progress::Advanced);
    }
    waited?;
    let end = stream.position.offset + BATCH_BYTES;
    loop {
        match stream.read(link)? {
            Progress::Ended => return Err(ErrorKind::UnexpectedEof.into()),
            Progress::Advanced if !link.buffer().is_empty() && stream.position.offset < end => {}
            progress => return Ok(progress),
        }
    }
}
