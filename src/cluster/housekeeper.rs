//! A primary's work on whole slots: fetching those that move here, and deleting those that are not
//! its own. One thread does both, so a deletion never meets a half-fetched key.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use tracing::info;

use super::effects::link_address;
use crate::keyspace::{DatabaseWriter, LockMode, ShardGuard, Walk, WriteEffects};
use crate::replication::{ReplicaHub, describe, import_slots};
use crate::slot::{SlotSet, key_slot};
use crate::state::{ClusterState, ServerState};
use crate::topology::{ImportStage, Move, Part};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Housekeeper<'a> {
    state: &'a Arc<ServerState>,
    cluster: &'a ClusterState,
    hub: &'a ReplicaHub,
    term: String,
    /// The slots that may have keys here. Knowing them saves a walk over all keys before each move.
    occupied: SlotSet,
}

impl<'a> Housekeeper<'a> {
    pub fn new(
        state: &'a Arc<ServerState>,
        cluster: &'a ClusterState,
        hub: &'a ReplicaHub,
    ) -> Self {
        Self { state, cluster, hub, term: String::new(), occupied: SlotSet::all() }
    }

    pub fn run(mut self, wakeups: &Receiver<()>) {
        let mut pause = Duration::MAX;
        while wakeups.recv_timeout(pause) != Err(RecvTimeoutError::Disconnected) {
            pause = Duration::MAX;
            let duty = self.cluster.duty();
            if duty.part != Part::Primary {
                continue;
            } else if duty.term != self.term {
                (self.term, self.occupied) = (duty.term.clone(), SlotSet::all());
            }
            let begun = self.cluster.inbox.import().map(|(id, _)| id);
            if let Some(wanted) = duty.import.as_ref().filter(|wanted| Some(wanted.id) != begun) {
                self.import(wanted, &duty.owned);
            } else if self.delete_all_but(&duty.kept).is_err() {
                pause = RETRY_PAUSE;
            }
        }
    }

    fn import(&mut self, wanted: &Move, owned: &SlotSet) {
        self.cluster.stats.imported_bytes.store(0, Relaxed);
        self.cluster.inbox.set_import(wanted.id, ImportStage::Copying);
        // An earlier attempt may have left keys of these very slots.
        let outcome = self.delete_all_but(owned).and_then(|()| {
            self.occupied = self.occupied.with(&wanted.slots);
            let view = self.cluster.view();
            let source = view.topology.shards.get(&wanted.from).ok_or(io::ErrorKind::NotFound)?;
            let address = link_address(&source.primary().address, &self.state.config());
            import_slots(self.state, self.hub, wanted, &address, &source.term())
        });
        let explain = |error| format!("while fetching from {}: {}", wanted.from, describe(&error));
        let stage = outcome
            .map_or_else(|error| ImportStage::Failed(explain(error)), |()| ImportStage::Received);
        self.cluster.inbox.set_import(wanted.id, stage);
    }

    /// Within a term only this thread brings further slots, so `kept` cannot grow meanwhile.
    fn delete_all_but(&mut self, kept: &SlotSet) -> io::Result<()> {
        if self.occupied.without(kept).is_empty() {
            return Ok(());
        }
        let store = &self.state.store;
        let mut walk = Walk::new(0);
        let mut deleted = 0;
        while let Some(locks) = walk.shard() {
            let mut effects = WriteEffects::default();
            let mut guard = ShardGuard::lock(&store.keyspace, locks, LockMode::Write, &mut effects);
            // The duty changes before a demotion, which needs this lock.
            if self.cluster.duty().term != self.term || store.keyspace.is_closed() {
                return Err(io::Error::other("this node is no longer the primary"));
            }
            store.log.failure_for_deletes().map_or(Ok(()), |it| Err(io::Error::other(it)))?;
            let mut foreign = Vec::new();
            walk.step(&guard, |key, _| {
                foreign.extend((!kept.contains(key_slot(key))).then(|| key.clone()));
            });
            let mut writer = DatabaseWriter::new(&mut guard, 0);
            deleted += foreign.iter().filter(|key| writer.delete(key)).count();
            drop(guard);
            self.hub.wake_feeders();
            if store.log.is_congested() {
                store.flush().map_err(io::Error::other)?;
            }
            // A thread that takes a lock again at once would keep those that wait for it out.
            thread::yield_now();
        }
        if deleted > 0 {
            info!("deleted {deleted} keys that belong to other shards");
        }
        self.occupied = kept.clone();
        Ok(())
    }
}
