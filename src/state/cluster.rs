//! What commands know of the cluster: who owns which slot, and what this node may serve just now.
//!
//! Without etcd it never changes. With etcd, `crate::cluster` keeps it current.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use parking_lot::RwLock;

use super::agent_inbox::AgentInbox;
use crate::config::Config;
use crate::keyspace::Clock;
use crate::slot::{SLOT_COUNT, Slot, key_slot};
use crate::topology::{Address, Duty, Node, NodeId, Part, Shard, SyncState, Topology};

const NAME_OF_ONLY_SHARD: &str = "default";

// The bits of a slot's state.
const SERVED_AS_PRIMARY: u8 = 1;
const SERVED_AS_REPLICA: u8 = 1 << 1;
const HELD: u8 = 1 << 2;
const OWNED: u8 = 1 << 3;

/// What this node does with a command on a slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotAccess {
    Primary,
    /// Only reads are served, and only after `READONLY`.
    Replica,
    Held,
    None,
}

/// The cluster as this node last heard of it.
#[derive(Clone, Default)]
pub struct ClusterView {
    /// It has no shards until etcd has answered.
    pub topology: Arc<Topology>,
    /// The run ids of the nodes that seem to run.
    pub present: BTreeSet<String>,
    pub my_shard: String,
    /// `None` until this node has joined.
    pub my_id: Option<NodeId>,
}

impl ClusterView {
    pub fn shard(&self) -> Option<&Shard> {
        self.topology.shards.get(&self.my_shard)
    }

    /// This node, once it has joined.
    pub fn myself(&self) -> Option<&Node> {
        self.shard()?.nodes.get(self.my_id.as_ref()?)
    }

    /// This node runs, even if its lease in etcd has lapsed.
    pub fn is_present(&self, node: &Node) -> bool {
        self.present.contains(&node.run_id)
            || self.myself().is_some_and(|myself| myself.run_id == node.run_id)
    }

    /// Whether none of the shard's nodes in sync seems to run. A node that is not yet present
    /// itself cannot tell.
    pub fn is_lost(&self, shard: &Shard) -> bool {
        self.myself().is_some_and(|myself| self.present.contains(&myself.run_id))
            && !shard.nodes.values().any(|node| node.is_in_sync() && self.is_present(node))
    }

    /// The shards that own slots, and whose primary does not seem to run.
    pub fn shards_without_primary(&self) -> impl Iterator<Item = &Shard> {
        let shards = self.topology.shards.values();
        shards.filter(|shard| !shard.slots.is_empty() && !self.is_present(shard.primary()))
    }
}

#[derive(Default)]
pub struct ClusterStats {
    /// How often this node has been promoted after it had joined as a replica.
    pub promotions: AtomicU64,
    pub etcd_errors: AtomicU64,
    /// Whether the latest request to etcd was answered.
    pub reaches_etcd: AtomicBool,
    /// `MOVED` replies.
    pub redirections: AtomicU64,
    /// Moves to this node that were completed, and those that were given up.
    pub completed_imports: AtomicU64,
    pub failed_imports: AtomicU64,
    /// The bytes that the latest move to this node has brought.
    pub imported_bytes: AtomicU64,
    /// For how long the latest move from this node held its slots' commands.
    pub last_hold_microseconds: AtomicU64,
}

impl ClusterStats {
    /// Sets the counters to zero.
    pub fn reset(&self) {
        for counter in [
            &self.promotions,
            &self.etcd_errors,
            &self.redirections,
            &self.completed_imports,
            &self.failed_imports,
        ] {
            counter.store(0, Relaxed);
        }
    }
}

pub struct ClusterState {
    pub uses_etcd: bool,
    pub stats: ClusterStats,
    pub inbox: AgentInbox,
    /// `DEBUG NO-FENCING` makes the node ignore its deadline, to show that tests would notice.
    pub ignores_deadline: AtomicBool,
    view: RwLock<Arc<ClusterView>>,
    duty: RwLock<Arc<Duty>>,
    // The gate reads these two for every command, so they are copies that need no lock.
    slots: Box<[AtomicU8]>,
    deadline_nanoseconds: AtomicU64,
    clock: Clock,
}

impl ClusterState {
    /// Returns `None` unless the options turn cluster mode on.
    pub fn new(config: &Config, run_id: &str, clock: Clock) -> Option<Self> {
        let cluster = config.is_cluster().then(|| Self {
            uses_etcd: config.uses_etcd(),
            stats: ClusterStats::default(),
            inbox: AgentInbox::default(),
            ignores_deadline: false.into(),
            view: RwLock::new(Arc::new(ClusterView {
                my_shard: config.cluster_shard.clone(),
                ..ClusterView::default()
            })),
            duty: RwLock::default(),
            slots: (0..SLOT_COUNT).map(|_| 0.into()).collect(),
            deadline_nanoseconds: 0.into(),
            clock,
        })?;
        if !cluster.uses_etcd {
            cluster.own_all_slots(config, run_id);
        }
        Some(cluster)
    }

    pub fn view(&self) -> Arc<ClusterView> {
        self.view.read().clone()
    }

    pub fn duty(&self) -> Arc<Duty> {
        self.duty.read().clone()
    }

    /// Call with the shards of the slot's keys locked, so that the keys cannot go meanwhile.
    #[inline]
    pub fn access(&self, slot: Slot) -> SlotAccess {
        // The deadline comes first, or a new one could be applied to an old state.
        if self.is_past_deadline() { SlotAccess::None } else { self.access_before_deadline(slot) }
    }

    /// Like [`Self::access`], for a caller that has just checked the deadline.
    #[inline]
    pub fn access_before_deadline(&self, slot: Slot) -> SlotAccess {
        let state = self.slots[usize::from(slot)].load(Acquire);
        match state & (SERVED_AS_PRIMARY | SERVED_AS_REPLICA | HELD) {
            SERVED_AS_PRIMARY => SlotAccess::Primary,
            SERVED_AS_REPLICA => SlotAccess::Replica,
            HELD => SlotAccess::Held,
            _ => SlotAccess::None,
        }
    }

    #[inline]
    pub fn is_past_deadline(&self) -> bool {
        self.uses_etcd
            && self.deadline_nanoseconds.load(Acquire) <= self.clock.uptime().as_nanos() as u64
            && !self.ignores_deadline.load(Relaxed)
    }

    /// Whether the key is this shard's. Others are on their way here, or wait to be deleted.
    pub fn owns(&self, key: &[u8]) -> bool {
        self.slots[usize::from(key_slot(key))].load(Acquire) & OWNED != 0
    }

    /// Whether this shard may have keys that have arrived only in part.
    pub fn is_receiving_slots(&self) -> bool {
        let view = self.view();
        self.duty().import.is_some() || view.topology.moves.iter().any(|it| it.to == view.my_shard)
    }

    pub fn set_view(&self, view: ClusterView) {
        *self.view.write() = view.into();
    }

    /// Call after [`Self::set_view`], which tells where a slot that is no longer served has gone.
    pub fn set_duty(&self, duty: Duty) {
        let nanoseconds = duty.deadline.as_nanos() as u64;
        let former = self.duty();
        // A new deadline may only be used with the slots that it was decided with.
        self.deadline_nanoseconds.fetch_min(nanoseconds, Release);
        if (Duty { deadline: duty.deadline, ..Duty::clone(&former) }) != duty {
            let served =
                if duty.part == Part::Primary { SERVED_AS_PRIMARY } else { SERVED_AS_REPLICA };
            let sets = [(&duty.served, served), (&duty.held, HELD), (&duty.owned, OWNED)];
            for (slot, state) in (0..).zip(&self.slots) {
                let bits = sets.iter().filter(|(set, _)| set.contains(slot)).map(|(_, bit)| bit);
                state.store(bits.sum(), Release);
            }
        }
        self.deadline_nanoseconds.store(nanoseconds, Release);
        *self.duty.write() = duty.into();
    }

    fn own_all_slots(&self, config: &Config, run_id: &str) {
        let node = announced_node(config, run_id);
        // This keeps the id over restarts, without a file.
        let id = sha1_smol::Sha1::from(format!("{:?} {}", config.dir, node.address));
        let id = id.digest().to_string();
        let topology = Topology::of_one_node(&id, NAME_OF_ONLY_SHARD, node);
        let slots = topology.shards[NAME_OF_ONLY_SHARD].slots.clone();
        self.set_view(ClusterView {
            topology: topology.into(),
            present: [run_id.into()].into(),
            my_shard: NAME_OF_ONLY_SHARD.into(),
            my_id: Some(id),
        });
        let (owned, served, kept) = (slots.clone(), slots.clone(), slots);
        self.set_duty(Duty { part: Part::Primary, owned, served, kept, ..Duty::default() });
    }
}

/// This server as the options describe it. Its host is empty if they name none.
pub fn announced_node(config: &Config, run_id: &str) -> Node {
    let announced = |port: u16, listening| if port == 0 { listening } else { port };
    Node {
        run_id: run_id.into(),
        address: Address {
            host: config.announced_host().into(),
            port: announced(config.cluster_announce_port, config.port),
            tls_port: announced(config.cluster_announce_tls_port, config.tls_port),
        },
        timeout_ms: config.cluster_node_timeout,
        sync: SyncState::OutOfSync,
    }
}
