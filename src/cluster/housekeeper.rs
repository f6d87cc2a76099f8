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
    pub state: &'a Arc<ServerState>,
    pub cluster: &'a ClusterState,
    pub hub: &'a ReplicaHub,
}

impl Housekeeper<'_> {
    pub fn run(&self, wakeups: &Receiver<()>) {
        let mut pause = Duration::MAX;
        while wakeups.recv_timeout(pause) != Err(RecvTimeoutError::Disconnected) {
            let begun = self.cluster.agent.import().map(|(id, _)| id);
            let is_done =
                match self.cluster.duty().import.as_ref().filter(|it| Some(it.id) != begun) {
                    Some(wanted) => {
                        self.import(wanted);
                        true
                    }
                    None => self.delete_foreign_keys(None).is_ok(),
                };
            pause = if is_done { Duration::MAX } else { RETRY_PAUSE };
        }
    }

    fn import(&self, wanted: &Move) {
        self.cluster.stats.imported_bytes.store(0, Relaxed);
        self.cluster.agent.set_import(wanted.id, ImportStage::Copying);
        let outcome = self.delete_foreign_keys(Some(wanted)).and_then(|()| {
            let view = self.cluster.view();
            let source = view.topology.shards.get(&wanted.from).ok_or(io::ErrorKind::NotFound)?;
            let address = link_address(&source.primary().address, &self.state.config());
            import_slots(self.state, self.hub, wanted, &address, &source.term())
        });
        let stage = outcome.map_or_else(
            |error| {
                ImportStage::Failed(format!(
                    "cannot fetch from {}: {}",
                    wanted.from,
                    describe(&error)
                ))
            },
            |()| ImportStage::Received,
        );
        self.cluster.agent.set_import(wanted.id, stage);
    }

    /// Before an import, this also deletes what an earlier attempt has left of its slots.
    fn delete_foreign_keys(&self, before: Option<&Move>) -> io::Result<()> {
        let store = &self.state.store;
        let mut walk = Walk::new(0);
        let mut deleted = 0;
        while let Some(shard) = walk.shard() {
            let mut effects = WriteEffects::default();
            let mut guard = ShardGuard::lock(&store.keyspace, shard, LockMode::Write, &mut effects);
            // The duty changes before a demotion, which needs this lock.
            let duty = self.cluster.duty();
            if duty.part != Part::Primary || (before.is_none() && duty.kept == SlotSet::all()) {
                return Ok(());
            }
            store.log.failure_for_deletes().map_or(Ok(()), |it| Err(io::Error::other(it)))?;
            let kept = if before == duty.import.as_ref() { &duty.owned } else { &duty.kept };
            let mut foreign = Vec::new();
            walk.step(&guard, |key, _| {
                foreign.extend((!kept.contains(key_slot(key))).then(|| key.clone()));
            });
            let mut writer = DatabaseWriter::new(&mut guard, 0);
            deleted += foreign.iter().filter(|key| writer.delete(key)).count();
            drop(guard);
            if !foreign.is_empty() {
                self.hub.wake_feeders();
                store.flush().map_err(io::Error::other)?;
            }
            // A thread that takes a lock again at once would keep those that wait for it out.
            thread::yield_now();
        }
        if deleted > 0 {
            info!("deleted {deleted} keys that belong to other shards");
        }
        Ok(())
    }
}
