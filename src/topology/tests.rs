//! Direct tests of requests, of joining and of the stored format. `simulation` tests the rest.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::*;

/// etcd keeps this text, so every later release must read it.
const FORMAT_1: &str = concat!(
    r#"{"format":1,"id":"cluster","version":9,"shards":{"#,
    r#""a":{"id":"shard-a","epoch":7,"primary":"a1","successor":"a2","slots":"0-99,101-16383","nodes":{"#,
    r#""a1":{"run_id":"run-a1","address":{"host":"one","port":6379,"tls_port":0},"timeout_ms":3000,"sync":"in_sync"},"#,
    r#""a2":{"run_id":"run-a2","address":{"host":"two","port":0,"tls_port":6380},"timeout_ms":500,"sync":"in_sync"},"#,
    r#""a3":{"run_id":"run-a3","address":{"host":"::1","port":1,"tls_port":2},"timeout_ms":3000,"sync":{"fenced":{"since":7}}}"#,
    r#"},"move_error":null},"#,
    r#""b":{"id":"shard-b","epoch":2,"primary":"b1","successor":null,"slots":"100","nodes":{"#,
    r#""b1":{"run_id":"run-b1","address":{"host":"four","port":6379,"tls_port":0},"timeout_ms":3000,"sync":"in_sync"},"#,
    r#""b2":{"run_id":"run-b2","address":{"host":"five","port":6379,"tls_port":0},"timeout_ms":3000,"sync":"out_of_sync"}"#,
    r#"},"move_error":"out of memory"}},"#,
    r#""moves":[{"id":8,"slots":"0-9","from":"a","to":"b"}]}"#,
);

fn moving() -> Topology {
    serde_json::from_str(FORMAT_1).unwrap()
}

fn at_rest() -> Topology {
    let mut topology = Topology { moves: Vec::new(), ..moving() };
    topology.shard_mut("a").successor = None;
    topology
}

fn runs(ids: &str) -> BTreeSet<String> {
    ids.split_whitespace().map(|id| format!("run-{id}")).collect()
}

fn applicant(shard: &str, run_id: &str) -> Applicant {
    let (address, sync) = (Address::default(), SyncState::OutOfSync);
    Applicant {
        shard: shard.into(),
        node: Node { run_id: run_id.into(), address, timeout_ms: 3000, sync },
        former_runs: Vec::new(),
        known_cluster: None,
        has_keys: false,
    }
}

fn join(applicant: Applicant, topology: Topology) -> Result<Topology, JoinError> {
    let mut member = Member::new(applicant);
    member.learn(topology.into(), Duration::ZERO)?;
    let Decision { duty, proposal } = member.decide(Duration::ZERO, &Observed::default())?;
    assert_eq!(duty, Duty::default());
    Ok(proposal.unwrap())
}

#[test]
fn format_1_is_read_and_written_unchanged() {
    let topology = moving();
    assert!(topology.is_consistent());
    assert_eq!(topology.shards["a"].nodes["a3"].sync, SyncState::Fenced { since: 7 });
    assert_eq!(topology.owner(100).unwrap().primary().address.to_string(), "four:6379");
    assert_eq!(serde_json::to_string(&topology).unwrap(), FORMAT_1);
}

#[test]
fn a_topology_whose_parts_do_not_fit_is_inconsistent() {
    for (right, wrong) in [
        (r#""primary":"a1""#, r#""primary":"b1""#),
        (r#""primary":"b1""#, r#""primary":"b2""#),
        (r#""successor":"a2""#, r#""successor":"b1""#),
        (r#""successor":"a2""#, r#""successor":"a3""#),
        (r#""slots":"100""#, r#""slots":"99-100""#),
        (r#""slots":"0-9""#, r#""slots":"0-100""#),
        (r#""from":"a""#, r#""from":"c""#),
        (r#""to":"b""#, r#""to":"c""#),
        (r#""to":"b"}"#, r#""to":"b"},{"id":9,"slots":"100","from":"b","to":"a"}"#),
    ] {
        let topology: Topology = serde_json::from_str(&FORMAT_1.replace(right, wrong)).unwrap();
        assert!(!topology.is_consistent(), "{wrong}");
    }
    assert!(Topology::default().is_consistent());
}

#[test]
fn a_move_needs_two_idle_shards_with_primaries() {
    let ask = |topology: Topology, slots: &str, to: &str, present| {
        let request = Request::Move { slots: slots.parse().unwrap(), to: to.into() };
        topology.with_request(&request, &runs(present))
    };
    let next = ask(at_rest(), "100", "a", "a1 b1").unwrap();
    let slots = "100".parse().unwrap();
    assert_eq!(next.moves, [Move { id: 10, slots, from: "b".into(), to: "a".into() }]);
    assert_eq!((next.version, &next.shards["b"].move_error), (10, &None));

    use RequestError::*;
    assert_eq!(ask(at_rest(), "1", "c", "a1 b1"), Err(NoSuchShard("c".into())));
    for slots in ["", "100", "99-100"] {
        assert_eq!(ask(at_rest(), slots, "b", "a1 b1"), Err(SlotsOfNoOtherShard));
    }
    assert_eq!(ask(moving(), "50", "b", "a1 b1"), Err(AlreadyMoving("a".into())));
    assert_eq!(ask(at_rest(), "1", "b", "a2 b1"), Err(NoPrimary("a".into())));
    assert_eq!(ask(at_rest(), "1", "b", "a1 b2"), Err(NoPrimary("b".into())));
}

#[test]
fn a_failover_needs_a_running_replica_in_sync() {
    let successor = |shard: &str, node: Option<&str>, present| {
        let request = Request::Failover { shard: shard.into(), node: node.map(Into::into) };
        let next = at_rest().with_request(&request, &runs(present))?;
        Ok(next.shards[shard].successor.clone().unwrap())
    };
    assert_eq!(successor("a", None, "a1 a2 a3"), Ok("a2".into()));
    assert_eq!(successor("a", Some("a2"), "a2"), Ok("a2".into()));
    assert_eq!(successor("c", None, "a2"), Err(RequestError::NoSuchShard("c".into())));
    for (shard, node, present) in [
        ("a", None, "a1 a3"),
        ("a", Some("a1"), "a1 a2"),
        ("a", Some("a3"), "a2 a3"),
        ("b", None, "b1 b2"),
    ] {
        assert_eq!(successor(shard, node, present), Err(RequestError::NoReplicaInSync));
    }
}

#[test]
fn a_loss_is_accepted_only_without_a_running_node_in_sync() {
    let request = Request::AcceptLoss { shard: "b".into(), node: "b2".into() };
    let ask = |present| moving().with_request(&request, &runs(present));
    assert_eq!(ask("b1 b2"), Err(RequestError::HasNodeInSync));
    assert_eq!(ask("a1"), Err(RequestError::NoSuchNode));
    let next = ask("b2").unwrap();
    let shard = &next.shards["b"];
    assert_eq!((shard.primary.as_str(), shard.epoch), ("b2", 10));
    assert_eq!(shard.nodes["b1"].sync, SyncState::Fenced { since: 10 });
    assert!(next.moves.is_empty() && next.shards["a"].move_error.is_some());
}

#[test]
fn only_the_founder_keeps_its_keys_and_gets_slots() {
    let with_keys = || Applicant { has_keys: true, ..applicant("c", "new") };
    let founded = join(with_keys(), Topology::default()).unwrap();
    assert_eq!(founded.shards["c"].slots.to_string(), "0-16383");
    assert_eq!(founded.id.len(), 40);
    assert_eq!(join(with_keys(), at_rest()), Err(JoinError::HasKeys));
    let grown = join(applicant("c", "new"), at_rest()).unwrap();
    assert!(grown.shards["c"].slots.is_empty() && grown.shards["c"].primary().is_in_sync());
}

#[test]
fn a_node_does_not_join_what_its_data_do_not_belong_to() {
    let knowing = |id: &str, version| Applicant {
        known_cluster: Some((id.into(), version)),
        has_keys: true,
        ..applicant("a", "new")
    };
    assert_eq!(join(knowing("other", 1), at_rest()), Err(JoinError::OtherCluster));
    assert_eq!(join(knowing("cluster", 9), Topology::default()), Err(JoinError::OtherCluster));
    assert_eq!(join(knowing("cluster", 10), at_rest()), Err(JoinError::OlderTopology));
    let later_format = Topology { format: TOPOLOGY_FORMAT + 1, ..at_rest() };
    assert_eq!(join(knowing("cluster", 9), later_format), Err(JoinError::NewerFormat));

    let next = join(knowing("cluster", 9), at_rest()).unwrap();
    let id = next.node_with_run("a", "new").unwrap();
    assert_eq!((id.len(), next.shards["a"].nodes[id].sync), (40, SyncState::OutOfSync));
}

#[test]
fn a_node_with_whole_data_takes_the_place_of_its_former_run() {
    for (id, sync, epoch) in [
        ("a1", SyncState::InSync, 10),
        ("a2", SyncState::InSync, 7),
        ("a3", SyncState::OutOfSync, 7),
    ] {
        let former_runs = vec!["never-joined".into(), format!("run-{id}")];
        let next = join(Applicant { former_runs, ..applicant("a", "new") }, moving()).unwrap();
        let shard = &next.shards["a"];
        assert_eq!((shard.nodes[id].run_id.as_str(), shard.nodes[id].sync), ("new", sync));
        assert_eq!((shard.epoch, next.moves.is_empty()), (epoch, id == "a1"));
    }
}

#[test]
fn a_joining_replica_does_not_keep_a_lone_primary_serving() {
    let mut member = Member::new(applicant("b", "run-b1"));
    member.learn(Arc::new(at_rest()), Duration::ZERO).unwrap();
    for now in (1..100).map(|step| Duration::from_millis(step * 100)) {
        let observed =
            Observed { replicas: [("run-b2".into(), now)].into(), ..Observed::default() };
        let Decision { duty, .. } = member.decide(now, &observed).unwrap();
        assert_eq!((duty.awaited, duty.deadline), (runs("b2"), Duration::from_secs(3)));
    }
}

#[test]
fn a_target_waits_for_a_joining_replica_before_it_takes_the_slots() {
    let mut member = Member::new(applicant("b", "run-b1"));
    member.learn(Arc::new(moving()), Duration::ZERO).unwrap();
    let mut owner_after = |now| {
        let replicas = [("run-b2".into(), Duration::from_millis(50))].into();
        let observed =
            Observed { replicas, import: Some((8, ImportStage::Received)), ..Observed::default() };
        let decision = member.decide(Duration::from_millis(now), &observed).unwrap();
        decision.proposal.map(|next| next.owner(0).unwrap().id.clone())
    };
    assert_eq!(owner_after(100), None);
    assert_eq!(owner_after(200), None);
    // Once it has lagged for too long to be admitted, it is no longer awaited.
    assert_eq!(owner_after(1100), Some("shard-b".into()));
}
