//! Races whose windows are too narrow for random faults to hit often.

use std::time::Duration;

use super::etcd::Trouble;
use super::faults::Fault;
use super::network::MachineId;
use super::report::Event;
use super::world::World;
use crate::topology::Request;

const SECOND: Duration = Duration::from_secs(1);
const FOREVER: Duration = Duration::from_secs(3600);

/// Machines 0 to 2 are the shard `s0`, whose primary is 0. Machine 1 has a slow clock and a long
/// timeout, and the others react fast. `s0` has block 7, and machine 3 is `s1`.
fn race(expected: Event, scenario: impl Fn(&mut World)) {
    for seed in 0..12 {
        let mut world = World::uniform(seed, &[3, 1], 1000);
        (world.machines[1].clock_rate, world.machines[1].timeout_ms) = (900, 6000);
        world.machines[1..].iter_mut().for_each(|machine| machine.starts_at = Some(SECOND));
        world.form_cluster();
        let start = world.environment.within(1000);
        world.run_for(start - world.now());
        let count = world.environment.report.total(expected);
        scenario(&mut world);
        world.run_for(SECOND * 10);
        let report = &world.environment.report;
        report.assert_sound(seed);
        assert!(report.total(expected) > count, "{}\nseed {seed} has no {expected:?}", report.log);
    }
}

fn lose_etcd(world: &mut World, id: MachineId) {
    world.inject(Fault::CutFromEtcd(Trouble::LosesReplies), id, FOREVER);
}

fn cut_from_peers(world: &mut World, id: MachineId) {
    let cut_until = &mut world.environment.network.cut_until;
    cut_until[id].fill(FOREVER);
    cut_until.iter_mut().for_each(|row| row[id] = FOREVER);
}

fn run_until_primary_proposes(world: &mut World) {
    assert!(world.run_until(SECOND * 5, |world| {
        world.environment.etcd.calls.iter().any(|it| it.machine == 0 && it.proposal.is_some())
    }));
}

fn request_handover(world: &mut World, id: MachineId) {
    let mut nodes = world.shard("s0").unwrap().nodes.iter();
    let node = nodes.find(|(_, it)| usize::from(it.address.port) == id).map(|(id, _)| id.clone());
    assert!(world.request(&Request::Failover { shard: "s0".into(), node }));
}

#[test]
fn a_fenced_replica_with_a_slow_clock_is_waited_out() {
    race(Event::FencedReplica, |world| {
        cut_from_peers(world, 1);
        run_until_primary_proposes(world);
        lose_etcd(world, 1);
    });
}

#[test]
fn a_move_waits_out_a_replica_with_a_slow_clock() {
    race(Event::CompletedMove, |world| {
        lose_etcd(world, 1);
        assert!(world.request_move(&[7], "s1"));
    });
}

#[test]
fn a_move_that_follows_a_cancelled_one_waits_anew() {
    race(Event::CompletedMove, |world| {
        assert!(world.request_move(&[6], "s1"));
        world.run_for(SECOND * 5);
        // Only the replica sees the topology between the two moves.
        world.inject(Fault::CutFromEtcd(Trouble::LosesReplies), 0, world.now() + SECOND * 2);
        world.inject(Fault::Crash, 3, world.now());
        world.run_for(SECOND * 3 / 2);
        lose_etcd(world, 1);
        assert!(world.request_move(&[7], "s1"));
    });
}

#[test]
fn a_replica_whose_admission_is_in_doubt_can_be_promoted() {
    race(Event::Failover, |world| {
        world.inject(Fault::Stop, 2, world.now() + SECOND);
        world.run_for(SECOND);
        run_until_primary_proposes(world);
        (0..2).for_each(|id| lose_etcd(world, id));
        cut_from_peers(world, 2);
    });
}

#[test]
fn a_successor_that_is_slow_to_stop_following_waits_from_then_on() {
    race(Event::Handover, |world| {
        request_handover(world, 2);
        run_until_primary_proposes(world);
        lose_etcd(world, 0);
        lose_etcd(world, 1);
        assert!(world.run_until(SECOND, |world| {
            let member = &world.machines[2].process.as_ref().unwrap().agent.member;
            member.topology().unwrap().shards["s0"].primary().address.port == 2
        }));
        world.inject(Fault::StallAgent, 2, world.now() + SECOND * 7);
    });
}

#[test]
fn a_handover_waits_for_the_writes_that_a_slow_replica_lacks() {
    race(Event::Handover, |world| {
        world.environment.network.lags[1] = (SECOND / 5, FOREVER);
        request_handover(world, 2);
        world.run_for(SECOND * 2);
        assert_eq!(world.environment.report.total(Event::UnconfirmedAdd), 0);
    });
}
