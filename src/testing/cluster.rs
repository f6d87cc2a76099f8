//! A node of a cluster without etcd and without an agent. The test says what the node knows.
//!
//! | Shard | Slots | Nodes, by id | Their addresses |
//! |---|---|---|---|
//! | `a` | 0-5999 and 16383 | `a1` (primary), `a2` (in sync), `a3` (out of sync) | `a1:7000`, ... |
//! | `b` | 6000-16382 | `b1` (primary) | `b1:7000` |
//!
//! The keys `b` (slot 3300) and `f` (3168) are `a`'s, and `foo` (12182) is `b`'s.

use std::sync::Arc;
use std::time::Duration;

use super::server::TestServer;
use crate::state::{ClusterState, ClusterView};
use crate::topology::{Address, Duty, Node, Part, Shard, SyncState, Topology};

pub const NODE_FLAGS: &[&str] = &["--cluster-etcd", "http://127.0.0.1:1", "--cluster-shard", "a"];
/// From the node's last duty to its deadline.
pub const TIMEOUT_MS: u64 = 3_000;

pub fn cluster_of(server: &TestServer) -> &ClusterState {
    server.state.cluster.as_ref().unwrap()
}

/// The node `a1`, `a2` or `a3`, with all nodes present.
pub fn joined_node(id: &str) -> TestServer {
    let server = TestServer::new(NODE_FLAGS);
    join(&server, id);
    server
}

pub fn join(server: &TestServer, id: &str) {
    use SyncState::{InSync, OutOfSync};
    let a = shard("0-5999,16383", &[("a1", InSync), ("a2", InSync), ("a3", OutOfSync)]);
    let b = shard("6000-16382", &[("b1", InSync)]);
    let (owned, is_in_sync) = (a.slots.clone(), a.nodes[id].is_in_sync());
    let part =
        if id == "a1" { Part::Primary } else { Part::ReplicaOf(a.primary().address.clone()) };
    let shards = [("a".into(), a), ("b".into(), b)].into();
    cluster_of(server).set_view(ClusterView {
        topology: Topology { version: 9, shards, ..Topology::default() }.into(),
        present: ["a1", "a2", "a3", "b1"].map(run_id).into(),
        my_shard: "a".into(),
        my_id: Some(id.into()),
    });
    let mut duty = Duty { part, owned: owned.clone(), ..Duty::default() };
    if is_in_sync {
        duty.served = owned;
        duty.deadline = server.clock.uptime() + Duration::from_millis(TIMEOUT_MS);
    }
    cluster_of(server).set_duty(duty);
}

pub fn change_duty(server: &TestServer, change: impl FnOnce(&mut Duty)) {
    let mut duty = Duty::clone(&cluster_of(server).duty());
    change(&mut duty);
    cluster_of(server).set_duty(duty);
}

pub fn change_topology(server: &TestServer, change: impl FnOnce(&mut Topology)) {
    change_view(server, |view| change(Arc::make_mut(&mut view.topology)));
}

pub fn set_absent(server: &TestServer, id: &str) {
    change_view(server, |view| assert!(view.present.remove(&run_id(id))));
}

/// Completes a move of slots from `a` to `b`. Their keys stay here.
pub fn give_away(server: &TestServer, slots: &str) {
    let slots = slots.parse().unwrap();
    change_topology(server, |topology| {
        for (name, shard) in &mut topology.shards {
            shard.slots =
                if name == "a" { shard.slots.without(&slots) } else { shard.slots.with(&slots) };
        }
    });
    change_duty(server, |duty| {
        for set in [&mut duty.owned, &mut duty.served, &mut duty.held] {
            *set = set.without(&slots);
        }
    });
}

fn change_view(server: &TestServer, change: impl FnOnce(&mut ClusterView)) {
    let mut view = ClusterView::clone(&cluster_of(server).view());
    change(&mut view);
    cluster_of(server).set_view(view);
}

fn run_id(id: &str) -> String {
    format!("run-{id}")
}

/// The first node is the primary.
fn shard(slots: &str, nodes: &[(&str, SyncState)]) -> Shard {
    let node = |&(id, sync): &(&str, SyncState)| {
        let address = Address { host: id.into(), port: 7000, tls_port: 0 };
        (id.into(), Node { run_id: run_id(id), address, timeout_ms: TIMEOUT_MS, sync })
    };
    Shard {
        id: format!("shard-of-{}", nodes[0].0),
        epoch: 4,
        primary: nodes[0].0.into(),
        successor: None,
        slots: slots.parse().unwrap(),
        nodes: nodes.iter().map(node).collect(),
        move_error: None,
    }
}
