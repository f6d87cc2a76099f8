//! Puts a duty into effect, in an order that is safe at every step, and reports what has changed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::SyncSender;
use std::time::Instant;

use tracing::{info, warn};

use crate::config::{Config, Primary};
use crate::import::pluralize;
use crate::replication::ReplicaHub;
use crate::slot::SlotSet;
use crate::state::{ClientState, ClusterState, ClusterView, ServerState};
use crate::topology::{Address, Duty, Move, Part, SyncState};

pub struct Effects {
    state: Arc<ServerState>,
    hub: Arc<ReplicaHub>,
    wake_housekeeper: SyncSender<()>,
    hold_began: Option<Instant>,
}

/// The address for a link to another node.
pub fn link_address(address: &Address, config: &Config) -> Primary {
    Primary { host: address.host.clone(), port: address.port_for(config.tls_replication) }
}

impl Effects {
    pub fn new(
        state: Arc<ServerState>,
        hub: Arc<ReplicaHub>,
        wake_housekeeper: SyncSender<()>,
    ) -> Self {
        Self { state, hub, wake_housekeeper, hold_began: None }
    }

    pub fn apply(&mut self, cluster: &ClusterState, view: ClusterView, duty: Duty) {
        let (former_view, former) = (cluster.view(), cluster.duty());
        let is_new_part = (&duty.part, &duty.term) != (&former.part, &former.term);
        cluster.set_view(view.clone());
        if duty.part == Part::Primary && (is_new_part || duty.awaited != former.awaited) {
            self.state.role.set_awaited(duty.awaited.clone());
            self.hub.wake_clients();
        }
        if is_new_part && duty.part == Part::Primary {
            self.promote(cluster);
        }
        cluster.set_duty(duty);
        let duty = cluster.duty();
        if let (true, Part::ReplicaOf(address)) = (is_new_part, &duty.part) {
            let primary = link_address(address, &self.state.config());
            self.state.with_all_shards_locked(|guard| {
                // The address may be the same, while the link to the former process hangs.
                self.state.role.break_link(false);
                self.state.set_primary(Some(primary), guard);
            });
            self.hub.wake_clients();
        }
        if duty.drops_replicas {
            if !former.drops_replicas {
                warn!(
                    "past the deadline without etcd, so leaving the shard to a replica that reaches it"
                );
            }
            let replicas = self.state.role.state().replicas;
            replicas.iter().for_each(|replica| replica.client.advance_to(ClientState::Closing));
        }
        if is_new_part || (&duty.kept, &duty.import) != (&former.kept, &former.import) {
            let _ = self.wake_housekeeper.try_send(());
        }
        if is_new_part && duty.part == Part::Idle && view.my_id.is_some() {
            warn!(
                "the shard's primary has this node's address. Either this node has lost its data, or two machines need their own cluster-announce-ip"
            );
        }
        report_nodes(&former_view, &view);
        self.report_moves(cluster, &view, &former, &duty);
    }

    fn promote(&self, cluster: &ClusterState) {
        let state = &self.state;
        cluster.stats.promotions.fetch_add(state.role.is_replica().into(), Relaxed);
        state.with_all_shards_locked(|guard| {
            state.set_primary(None, guard);
            // Without offsets, a write would not wait for a replica that has yet to connect.
            state.store.log.start_feeding();
        });
    }

    fn report_moves(
        &mut self,
        cluster: &ClusterState,
        view: &ClusterView,
        former: &Duty,
        duty: &Duty,
    ) {
        let stats = &cluster.stats;
        if duty.may_end_export {
            self.hold_began.get_or_insert_with(Instant::now);
        } else if let Some(began) = self.hold_began.take() {
            stats.last_hold_microseconds.store(began.elapsed().as_micros() as u64, Relaxed);
        }
        let [before, now] =
            [former, duty].map(|duty| duty.export.as_ref().or(duty.import.as_ref()));
        if before == now {
            return;
        }
        if let Some(Move { slots, from, to, .. }) = before {
            let shard = |name| view.topology.shards.get(name);
            let is_complete = shard(to).is_some_and(|it| slots.without(&it.slots).is_empty());
            if is_complete {
                info!("moved {} from {from} to {to}", slot_count(slots));
            } else {
                let reason =
                    shard(from).and_then(|it| it.move_error.as_deref()).unwrap_or_default();
                warn!(
                    "the move of {} from {from} to {to} is cancelled: {reason}",
                    slot_count(slots)
                );
            }
            let count = if is_complete { &stats.completed_imports } else { &stats.failed_imports };
            count.fetch_add(former.import.is_some().into(), Relaxed);
        }
        if let Some(Move { slots, from, to, .. }) = now {
            info!("moving {} from {from} to {to}", slot_count(slots));
        }
    }
}

fn slot_count(slots: &SlotSet) -> String {
    pluralize(slots.len() as u64, "slot")
}

fn report_nodes(former: &ClusterView, view: &ClusterView) {
    let (Some(shard), Some(my_id)) = (view.shard(), &view.my_id) else { return };
    let name = &view.my_shard;
    if former.my_id != view.my_id {
        if view.topology.version == 1 {
            info!("etcd had no cluster of this name, so this node has founded one");
        }
        info!("joined the shard {name} as the node {my_id}, at {}", shard.nodes[my_id].address);
    }
    let former_shard = former.shard().filter(|_| former.my_id.is_some());
    if former_shard.is_none_or(|former| former.epoch != shard.epoch) {
        info!(
            "the primary of {name} is {}, with {}",
            shard.primary().address,
            slot_count(&shard.slots)
        );
    }
    for (id, node) in shard.replicas() {
        let before = former_shard.and_then(|former| former.nodes.get(id)).map(|node| node.sync);
        match (before == Some(SyncState::InSync), node.is_in_sync()) {
            (false, true) => info!("the replica at {} is in sync", node.address),
            (true, false) => warn!("the node at {} is no longer in sync", node.address),
            _ => {}
        }
    }
}
