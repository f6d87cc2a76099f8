//! The target's end of a move of slots.
//!
//! The records go into the live keyspace, and so into the log and to the replicas. The gate keeps
//! clients away from those keys until the slots are this shard's.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::handshake::{Reply, authenticate, explain_refusal, query};
use super::primary::ReplicaHub;
use super::slot_filter::SlotFilter;
use super::socket::{Link, Purpose, connect};
use crate::config::Primary;
use crate::keyspace::{Replay, WriteEffects};
use crate::persist::{UnitBuffer, UnitKind};
use crate::state::{ClusterState, Confirmation, ServerState, WriteOffset};
use crate::topology::Move;

/// Records that have arrived together are applied under one lock, up to about this size.
const APPLY_BYTES: usize = 128 << 10;
/// The replicas may lag by at most twice this, since the shard's own clients wait for them.
const WINDOW_BYTES: u64 = 2 << 20;
/// Syncing as it goes keeps each sync short, since the shard's own clients may wait for it.
const SYNC_EVERY_BYTES: u64 = 16 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(1);
const HANDSHAKE_RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Fetches the slots up to their last change, and logs them. The keyspace must have no key of
/// those slots. This blocks.
pub fn import_slots(
    state: &Arc<ServerState>,
    hub: &ReplicaHub,
    wanted: &Move,
    source: &Primary,
    source_term: &str,
) -> io::Result<()> {
    let cluster = state.cluster.as_ref().expect("only a node of a cluster has a move");
    if state.role.is_loading() {
        return Err(io::Error::other("the target is still loading its own keys"));
    }
    let start = state.role.write_offset(0);
    let mut importer = Importer {
        state,
        cluster,
        hub,
        wanted,
        bytes: 0,
        synced_bytes: 0,
        has_values: false,
        window_end: start,
    };
    let mut link = importer.request(source, source_term)?;
    // The source decides what expires, or its later records would not find their keys.
    state.store.keyspace.pause_expiry(true);
    let outcome = importer.receive(&mut link);
    state.store.keyspace.pause_expiry(false);
    outcome
}

struct Importer<'a> {
    state: &'a Arc<ServerState>,
    cluster: &'a ClusterState,
    hub: &'a ReplicaHub,
    wanted: &'a Move,
    /// How much has been applied.
    bytes: u64,
    synced_bytes: u64,
    /// Whether the first ack has been sent. It covers the values, so only changes follow.
    has_values: bool,
    window_end: WriteOffset,
}

impl Importer<'_> {
    fn request(&self, source: &Primary, source_term: &str) -> io::Result<Link> {
        let config = self.state.config().clone();
        let mut link = connect(self.state, source, Purpose::Import(self.wanted.id))?;
        authenticate(&mut link, &config)?;
        let deadline = Instant::now() + Duration::from_millis(config.cluster_node_timeout);
        loop {
            match query(&mut link, &["MAYHOLD.EXPORT", source_term, &self.wanted.id.to_string()])? {
                Reply::Status(_) => return Ok(link),
                // The source has not heard of the move yet.
                Reply::Error(text) if text.starts_with("TRYAGAIN") && Instant::now() < deadline => {
                    thread::sleep(HANDSHAKE_RETRY_PAUSE)
                }
                Reply::Error(text) => return Err(explain_refusal(&text)),
            }
        }
    }

    fn receive(&mut self, link: &mut Link) -> io::Result<()> {
        let mut filter = SlotFilter::new(&self.wanted.slots);
        let (mut unit, mut records) = (UnitBuffer::default(), Vec::new());
        loop {
            unit.clear_and_shrink_to(4 * APPLY_BYTES);
            let kind = unit.read_unit(link)?.kind;
            let must_apply = matches!(kind, UnitKind::End | UnitKind::ValuesEnd);
            filter.pick(unit.payload(), &mut records)?;
            if !records.is_empty()
                && (must_apply || link.buffer().is_empty() || records.len() >= APPLY_BYTES)
            {
                self.apply(&records)?;
                self.keep_pace(records.len() as u64)?;
                records.clear();
            }
            match kind {
                UnitKind::End => return Ok(()),
                UnitKind::ValuesEnd => self.send_ack(link)?,
                _ => {}
            }
        }
    }

    fn send_ack(&mut self, link: &mut Link) -> io::Result<()> {
        // The values may be old, and the source will delete them, so all must be on the disk. The
        // changes after them are new writes, which `appendfsync` covers.
        self.sync_if_behind(if self.has_values { WINDOW_BYTES } else { 1 })?;
        self.has_values = true;
        self.wait_for_replicas(self.state.role.end_of_writes(self.window_end))?;
        link.get_mut().send(&[0])
    }

    fn wait_for_replicas(&self, end: WriteOffset) -> io::Result<()> {
        let role = &self.state.role;
        let is_pending = || role.confirmation(end) == Confirmation::Pending;
        self.wait_while(|| is_pending() && !role.lacks_replicas())?;
        if role.lacks_replicas() {
            return Err(io::Error::other("the target has too few replicas to take writes"));
        }
        Ok(())
    }

    fn sync_if_behind(&mut self, limit: u64) -> io::Result<()> {
        if self.bytes - self.synced_bytes >= limit {
            self.synced_bytes = self.bytes;
            self.state.store.log.sync().map_err(io::Error::other)?;
        }
        Ok(())
    }

    fn apply(&self, records: &[u8]) -> io::Result<()> {
        let store = &self.state.store;
        self.wait_while(|| store.log.is_congested())?;
        let mut effects = WriteEffects::default();
        let mut replay = Replay::for_records(&store.keyspace, records, &mut effects);
        self.require_wanted()?;
        if let Some(failure) = store.log.failure_for_growth() {
            return Err(io::Error::other(format!("on the target, {failure}")));
        }
        replay.apply_replicated(records).map_err(io::Error::other)?;
        drop(replay);
        self.hub.wake_feeders();
        let budget = store.keyspace.budget();
        if budget.used() > budget.limit() {
            return Err(io::Error::other("the slots do not fit within the target's maxmemory"));
        }
        store.flush().map_err(|failure| io::Error::other(format!("on the target, {failure}")))
    }

    fn keep_pace(&mut self, applied: u64) -> io::Result<()> {
        let role = &self.state.role;
        let (before, after) = (self.bytes, self.bytes + applied);
        self.bytes = after;
        self.cluster.stats.imported_bytes.store(after, Relaxed);
        self.sync_if_behind(SYNC_EVERY_BYTES)?;
        if after / WINDOW_BYTES > before / WINDOW_BYTES {
            self.wait_for_replicas(self.window_end)?;
            self.window_end = role.end_of_writes(self.window_end);
        }
        Ok(())
    }

    fn wait_while(&self, condition: impl Fn() -> bool) -> io::Result<()> {
        while condition() {
            self.require_wanted()?;
            thread::sleep(RETRY_PAUSE);
        }
        Ok(())
    }

    /// The duty changes before the role does, so under a shard's lock this rules out a demotion.
    fn require_wanted(&self) -> io::Result<()> {
        let is_wanted = self.cluster.duty().import.as_ref() == Some(self.wanted)
            && !self.state.store.keyspace.is_closed();
        if is_wanted { Ok(()) } else { Err(io::Error::other("the move has been cancelled")) }
    }
}
