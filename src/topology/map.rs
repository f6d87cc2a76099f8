//! The topology, and the changes that it allows.
//!
//! A change is made to a copy from [`Topology::next`], and takes effect if etcd still has the
//! version that was copied. So each change is decided on the whole, current topology.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::shard::{Node, NodeId, Shard, SyncState};
use crate::slot::{Slot, SlotSet};

/// A node leaves a topology of a later format alone, since it would drop what it does not know.
pub const TOPOLOGY_FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    pub format: u32,
    /// Tells this cluster from an earlier one of the same name.
    pub id: String,
    /// Counts the changes. It is 0 before the first node has joined.
    pub version: u64,
    /// By name.
    pub shards: BTreeMap<String, Shard>,
    /// A shard takes part in at most one.
    pub moves: Vec<Move>,
}

/// Slots on their way to another shard. They belong to `from` until the move is complete.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// The topology's version at which it began.
    pub id: u64,
    pub slots: SlotSet,
    pub from: String,
    pub to: String,
}

/// A process that wants to be a node, and what its data directory remembers.
#[derive(Clone, Debug)]
pub struct Applicant {
    pub shard: String,
    pub node: Node,
    /// The earlier runs of which it provably has every write.
    pub former_runs: Vec<String>,
    /// The id of the cluster that the data belong to, and the latest version that was acted on.
    pub known_cluster: Option<(String, u64)>,
    pub has_keys: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JoinError {
    #[error(
        "this node has keys, and joining would discard them. Only a cluster's first node keeps its keys: start this one with an empty dir, and bring the keys with `mayhold copy`"
    )]
    HasKeys,
    #[error(
        "etcd does not have the cluster that this node's data belong to. Check cluster-etcd and cluster-name"
    )]
    OtherCluster,
    #[error(
        "etcd has an older state of the cluster than this node has seen, as after a restore from a backup"
    )]
    OlderTopology,
    #[error(
        "etcd has lost the cluster of this name while its nodes ran, and a new one would deny their items. Choose another cluster-name"
    )]
    LostCluster,
    #[error("a later release of mayhold has changed the cluster's format. Upgrade this node")]
    NewerFormat,
}

/// What an operator can ask for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Move {
        slots: SlotSet,
        to: String,
    },
    /// Without a node, any replica in sync will do.
    Failover {
        shard: String,
        node: Option<NodeId>,
    },
    /// Promotes a node that may lack acknowledged writes.
    AcceptLoss {
        shard: String,
        node: NodeId,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    #[error("there is no shard {0:?}")]
    NoSuchShard(String),
    #[error("the slots must all belong to one shard, other than the one that they go to")]
    SlotsOfNoOtherShard,
    #[error("slots are already moving to or from the shard {0:?}")]
    AlreadyMoving(String),
    #[error("the shard {0:?} has no running primary")]
    NoPrimary(String),
    #[error("the shard has no such running replica that is in sync")]
    NoReplicaInSync,
    #[error("the shard has no such running node")]
    NoSuchNode,
    #[error("the shard has a running node that is in sync, so no loss need be accepted")]
    HasNodeInSync,
}

impl Topology {
    /// The cluster of a node without etcd.
    pub fn of_one_node(id: &str, shard: &str, node: Node) -> Self {
        let mut topology = Self::default().next();
        topology.add_node(shard, id.into(), node);
        topology
    }

    /// What a node stores in an etcd that has lost its cluster, so that no empty node founds another.
    pub fn tombstone() -> Self {
        Self::default().next()
    }

    /// Whether etcd has no topology. Version 0 is no proof: a topology in a later format has it too.
    pub fn is_absent(&self) -> bool {
        *self == Self::default()
    }

    /// Whether its parts fit together, as those that a node has written do.
    pub fn is_consistent(&self) -> bool {
        let slots = || self.shards.values().map(|shard| &shard.slots);
        let owned = slots().fold(SlotSet::default(), |owned, more| owned.with(more));
        let is_possible = |each: &Move| {
            let source = self.shards.get(&each.from);
            source.is_some_and(|source| each.slots.without(&source.slots).is_empty())
                && self.shards.contains_key(&each.to)
                && [&each.from, &each.to].iter().all(|name| self.move_of(name) == Some(each))
        };
        owned.len() == slots().map(SlotSet::len).sum::<usize>()
            && self.shards.values().all(Shard::is_consistent)
            && self.moves.iter().all(is_possible)
    }

    pub fn owner(&self, slot: Slot) -> Option<&Shard> {
        self.shards.values().find(|shard| shard.slots.contains(slot))
    }

    /// The move in which this shard takes part.
    pub fn move_of(&self, shard: &str) -> Option<&Move> {
        self.moves.iter().find(|each| each.from == shard || each.to == shard)
    }

    pub fn node_with_run(&self, shard: &str, run_id: &str) -> Option<&NodeId> {
        let mut nodes = self.shards.get(shard)?.nodes.iter();
        nodes.find(|(_, node)| node.run_id == run_id).map(|(id, _)| id)
    }

    /// Returns the next topology. `present` has the run ids of the nodes that seem to run.
    pub fn with_request(
        &self,
        request: &Request,
        present: &BTreeSet<String>,
    ) -> Result<Self, RequestError> {
        let find = |name: &String| {
            self.shards.get(name).ok_or_else(|| RequestError::NoSuchShard(name.clone()))
        };
        let is_present = |node: &Node| present.contains(&node.run_id);
        let mut next = self.next();
        match request {
            Request::Move { slots, to } => {
                find(to)?;
                let mut owners = self.shards.iter().filter(|(name, _)| *name != to);
                let (from, _) = owners
                    .find(|(_, shard)| !slots.is_empty() && slots.without(&shard.slots).is_empty())
                    .ok_or(RequestError::SlotsOfNoOtherShard)?;
                for name in [from, to] {
                    if self.move_of(name).is_some() {
                        return Err(RequestError::AlreadyMoving(name.clone()));
                    } else if !is_present(self.shards[name].primary()) {
                        return Err(RequestError::NoPrimary(name.clone()));
                    }
                }
                next.shard_mut(from).move_error = None;
                let (from, to) = (from.clone(), to.clone());
                next.moves.push(Move { id: next.version, slots: slots.clone(), from, to });
            }
            Request::Failover { shard, node } => {
                let (id, _) = find(shard)?
                    .replicas()
                    .filter(|(id, _)| node.as_ref().is_none_or(|wanted| wanted == *id))
                    .find(|(_, node)| node.is_in_sync() && is_present(node))
                    .ok_or(RequestError::NoReplicaInSync)?;
                next.shard_mut(shard).successor = Some(id.clone());
            }
            Request::AcceptLoss { shard, node } => {
                let nodes = &find(shard)?.nodes;
                if nodes.values().any(|node| node.is_in_sync() && is_present(node)) {
                    return Err(RequestError::HasNodeInSync);
                }
                nodes.get(node).filter(|node| is_present(node)).ok_or(RequestError::NoSuchNode)?;
                next.promote(shard, node);
            }
        }
        Ok(next)
    }

    /// Returns the next topology, in which the applicant is a node.
    pub(super) fn with_applicant(&self, applicant: &Applicant) -> Result<Self, JoinError> {
        let Applicant { shard: name, node, former_runs, .. } = applicant;
        if *self == Self::tombstone() {
            return Err(JoinError::LostCluster);
        }
        let mut next = self.next();
        let Some(id) = former_runs.iter().find_map(|run| self.node_with_run(name, run)) else {
            if applicant.has_keys && applicant.known_cluster.is_none() && self.version > 0 {
                return Err(JoinError::HasKeys);
            }
            next.add_node(name, derive_id("node", &node.run_id, next.version), node.clone());
            return Ok(next);
        };
        // The former process has ended, so there is nothing left to fence.
        let is_in_sync = self.shards[name].nodes[id].is_in_sync();
        let sync = if is_in_sync { SyncState::InSync } else { SyncState::OutOfSync };
        next.shard_mut(name).nodes.insert(id.clone(), Node { sync, ..node.clone() });
        if self.shards[name].primary == *id {
            next.begin_term(name, id);
        }
        Ok(next)
    }

    pub(super) fn next(&self) -> Self {
        Self { format: TOPOLOGY_FORMAT, version: self.version + 1, ..self.clone() }
    }

    pub(super) fn shard_mut(&mut self, name: &str) -> &mut Shard {
        self.shards.get_mut(name).expect("the shard has been looked up")
    }

    /// Makes `id` the primary, and the only node in sync.
    pub(super) fn promote(&mut self, name: &str, id: &str) {
        let fenced = SyncState::Fenced { since: self.version };
        let shard = self.shard_mut(name);
        let in_sync = shard.nodes.values_mut().filter(|node| node.is_in_sync());
        in_sync.for_each(|node| node.sync = fenced);
        shard.set_sync(id, SyncState::InSync);
        self.begin_term(name, id);
    }

    pub(super) fn complete_move(&mut self, name: &str) {
        let Some(Move { slots, from, to, .. }) = self.take_move(name) else { return };
        self.shard_mut(&from).slots = self.shards[&from].slots.without(&slots);
        self.shard_mut(&to).slots = self.shards[&to].slots.with(&slots);
    }

    pub(super) fn cancel_move(&mut self, name: &str, reason: &str) {
        if let Some(Move { from, .. }) = self.take_move(name) {
            self.shard_mut(&from).move_error = Some(reason.into());
        }
    }

    fn take_move(&mut self, name: &str) -> Option<Move> {
        let id = self.move_of(name)?.id;
        self.moves.extract_if(.., |each| each.id == id).next()
    }

    /// A new primary knows nothing of a move under way, so that ends in the same change.
    fn begin_term(&mut self, name: &str, primary: &str) {
        let epoch = self.version;
        let shard = self.shard_mut(name);
        (shard.epoch, shard.primary, shard.successor) = (epoch, primary.into(), None);
        self.cancel_move(name, &format!("the primary of {name} has changed or restarted"));
    }

    fn add_node(&mut self, name: &str, id: NodeId, node: Node) {
        let is_first = self.version == 1;
        if is_first {
            self.id = derive_id("cluster", &id, self.version);
        }
        let shard = self.shards.entry(name.into()).or_insert_with(|| Shard {
            id: derive_id("shard", &id, self.version),
            epoch: self.version,
            primary: id.clone(),
            successor: None,
            slots: if is_first { SlotSet::all() } else { SlotSet::default() },
            nodes: BTreeMap::new(),
            move_error: None,
        });
        let sync = if shard.primary == id { SyncState::InSync } else { SyncState::OutOfSync };
        shard.nodes.insert(id, Node { sync, ..node });
    }
}

/// Makes a new id from one that is random already.
fn derive_id(kind: &str, random_id: &str, version: u64) -> String {
    sha1_smol::Sha1::from(format!("{kind} {random_id} {version}")).digest().to_string()
}
