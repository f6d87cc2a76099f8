//! How a node of a cluster is doing, for `INFO`, `/metrics` and `/ready`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::cluster::{ClusterState, ClusterView};
use crate::topology::{Node, Shard, SyncState};

/// `INFO` and the metrics both put `cluster_` before the name.
pub struct Figure {
    pub name: &'static str,
    pub value: u64,
    pub help: &'static str,
}

pub struct ClusterHealth<'a> {
    cluster: &'a ClusterState,
    view: Arc<ClusterView>,
}

impl<'a> ClusterHealth<'a> {
    pub fn of(cluster: &'a ClusterState) -> Self {
        Self { cluster, view: cluster.view() }
    }

    /// Why the node serves no key, if so. A node without an obstacle can take over from another, so
    /// a rolling restart may go on.
    pub fn obstacle(&self) -> Option<&'static str> {
        match self.view.myself() {
            None => Some("waiting to join the cluster"),
            Some(node) if !node.is_in_sync() => Some("not in sync with its shard"),
            Some(_) if self.cluster.is_past_deadline() => Some("out of touch with the cluster"),
            Some(_) => None,
        }
    }

    pub fn sync_state(&self) -> &'static str {
        match self.view.myself().map(|node| node.sync) {
            Some(SyncState::InSync) => "in_sync",
            Some(SyncState::Fenced { .. }) => "fenced",
            Some(SyncState::OutOfSync) | None => "out_of_sync",
        }
    }

    #[rustfmt::skip]
    pub fn gauges(&self) -> Vec<Figure> {
        let (view, stats) = (&self.view, &self.cluster.stats);
        let shard = view.shard().filter(|_| view.myself().is_some());
        let replicas = || shard.into_iter().flat_map(Shard::replicas).map(|(_, node)| node);
        let is_ready = |node: &&Node| node.is_in_sync() && view.is_present(node);
        let down = || view.shards_without_primary();
        let mut gauges = vec![
            figure("joined", shard.is_some(), "Whether the node has joined its cluster."),
            figure("serving", self.obstacle().is_none(), "Whether it is in sync, and in touch with the cluster."),
            figure("in_sync", view.myself().is_some_and(Node::is_in_sync), "Whether it has every acknowledged write of its shard."),
            figure("is_primary", shard.is_some_and(|it| Some(&it.primary) == view.my_id.as_ref()), "Whether it is its shard's primary."),
            figure("own_slots", shard.map_or(0, |it| it.slots.len()), "The slots of its shard."),
            figure("replicas", replicas().count(), "The replicas that its shard has, running or not."),
            figure("replicas_in_sync", replicas().filter(is_ready).count(), "Those that run and are in sync."),
            figure("shards_down", down().count(), "Shards that have slots, but no running primary."),
            figure("slots_down", down().map(|it| it.slots.len()).sum::<usize>(), "The slots of those shards."),
            figure("moving_slots", view.topology.move_of(&view.my_shard).map_or(0, |it| it.slots.len()), "Slots on their way to or from its shard."),
            figure("last_import_bytes", stats.imported_bytes.load(Relaxed), "What the latest move to this node has brought."),
        ];
        if self.cluster.uses_etcd {
            gauges.push(figure("reaches_etcd", stats.reaches_etcd.load(Relaxed), "Whether etcd answered its latest request."));
        }
        gauges
    }

    #[rustfmt::skip]
    pub fn counters(&self) -> Vec<Figure> {
        let stats = &self.cluster.stats;
        vec![
            figure("promotions", stats.promotions.load(Relaxed), "How often this node has taken over as the primary."),
            figure("etcd_errors", stats.etcd_errors.load(Relaxed), "Requests to etcd that failed."),
            figure("redirections", stats.redirections.load(Relaxed), "Requests, or batches of them, that got MOVED."),
            figure("imports_completed", stats.completed_imports.load(Relaxed), "Moves to this node that were completed."),
            figure("imports_failed", stats.failed_imports.load(Relaxed), "Moves to this node that were given up."),
        ]
    }
}

fn figure(name: &'static str, value: impl TryInto<u64>, help: &'static str) -> Figure {
    Figure { name, value: value.try_into().unwrap_or(u64::MAX), help }
}
