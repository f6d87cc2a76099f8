//! Runs with one chosen fault, in which the cluster's answer and its speed are known.

use std::time::Duration;

use super::etcd::Trouble;
use super::faults::Fault;
use super::items::{BLOCK_COUNT, Block, blocks_of};
use super::network::MachineId;
use super::report::Event;
use super::world::World;
use crate::topology::Request;

const TIMEOUT: Duration = Duration::from_secs(3);
const FOREVER: Duration = Duration::from_secs(3600);

/// Runs a scenario on healthy clusters whose shard `s0` has this many nodes.
fn with_shard_of(size: usize, scenario: impl Fn(&mut World)) {
    for seed in 0..10 {
        let mut world = World::uniform(seed, &[size, 2], TIMEOUT.as_millis() as u64);
        world.form_cluster();
        world.run_for(TIMEOUT);
        scenario(&mut world);
        world.environment.report.assert_sound(seed);
    }
}

fn primary(world: &World) -> MachineId {
    world.shard("s0").unwrap().primary().address.port.into()
}

fn some_block(world: &World) -> Block {
    blocks_of(&world.shard("s0").unwrap().slots)[0]
}

/// Whether `s0` acknowledges an add that begins from now on.
fn takes_write_within(world: &mut World, limit: Duration) -> bool {
    let (block, since) = (some_block(world), world.now());
    world.run_until(limit, |world| world.is_written(block, since))
}

#[test]
fn a_healthy_cluster_never_changes() {
    for seed in 0..10 {
        let mut world = World::random(seed, None);
        world.form_cluster();
        let version = world.environment.etcd.topology.version;
        world.run_for(Duration::from_secs(40));
        let report = &world.environment.report;
        report.assert_sound(seed);
        assert_eq!(world.environment.etcd.topology.version, version, "{}", report.log);
        assert_eq!(report.total(Event::Failover) + report.total(Event::FencedReplica), 0);
    }
}

#[test]
fn requests_to_a_healthy_cluster_complete_and_fail_no_write() {
    for seed in 0..20 {
        let mut world = World::uniform(seed, &[3, 2, 1], 1000);
        world.form_cluster();
        for _ in 0..10 {
            world.make_random_request();
            assert!(world.run_until(Duration::from_secs(2), World::is_settled));
        }
        let report = &world.environment.report;
        report.assert_sound(seed);
        use Event::*;
        for event in [UnconfirmedAdd, CancelledMove, CancelledHandover, Failover] {
            assert_eq!(report.total(event), 0, "{}\n{event:?}", report.log);
        }
    }
}

#[test]
fn writes_resume_soon_after_a_primary_crashes() {
    for size in [2, 3] {
        with_shard_of(size, |world| {
            world.inject(Fault::Crash, primary(world), FOREVER);
            assert!(takes_write_within(world, TIMEOUT * 23 / 10));
        });
    }
}

#[test]
fn writes_resume_soon_after_a_replica_crashes() {
    with_shard_of(2, |world| {
        world.inject(Fault::Crash, 1 - primary(world), FOREVER);
        assert!(takes_write_within(world, TIMEOUT * 17 / 10));
    });
}

#[test]
fn nobody_waits_out_a_node_that_stops_gracefully() {
    for offset in [0, 1] {
        with_shard_of(2, |world| {
            let id = (primary(world) + offset) % 2;
            world.inject(Fault::Stop, id, FOREVER);
            assert!(world.run_until(TIMEOUT / 2, |world| world.machines[id].process.is_none()));
            assert!(takes_write_within(world, TIMEOUT / 3));
            assert_eq!(world.environment.report.total(Event::UnconfirmedAdd), 0);
        });
    }
}

#[test]
fn a_primary_that_cannot_log_hands_over() {
    with_shard_of(2, |world| {
        let former = primary(world);
        world.inject(Fault::FailLog, former, FOREVER);
        assert!(world.run_until(TIMEOUT * 2, |world| primary(world) != former));
    });
}

#[test]
fn without_etcd_only_a_primary_with_replicas_goes_on() {
    for size in [1, 2, 3] {
        with_shard_of(size, |world| {
            let former = primary(world);
            world.inject(Fault::StopEtcd(Trouble::LosesRequests), 0, world.now() + TIMEOUT * 4);
            world.run_for(TIMEOUT);
            for _ in 0..3 {
                let until = world.now() + TIMEOUT;
                assert_eq!(takes_write_within(world, TIMEOUT), size > 1);
                world.run_for(until - world.now());
            }
            assert!(takes_write_within(world, TIMEOUT));
            assert_eq!(primary(world), former);
        });
    }
}

#[test]
fn a_shard_that_has_lost_its_data_waits_until_the_loss_is_accepted() {
    with_shard_of(1, |world| {
        world.inject(Fault::LosePower, 0, world.now());
        assert!(!takes_write_within(world, TIMEOUT * 5));
        assert!(!world.request(&Request::Failover { shard: "s0".into(), node: None }));
        assert!(world.accept_loss(0));
        assert!(takes_write_within(world, TIMEOUT * 3 / 2));
    });
}

#[test]
fn a_drained_shard_is_forgotten_once_its_nodes_have_gone() {
    with_shard_of(1, |world| {
        assert!(world.request_move(&blocks_of(&world.shard("s0").unwrap().slots), "s1"));
        assert!(world.run_until(TIMEOUT, World::is_settled));
        world.retire(0);
        world.expect_recovery();
        assert_eq!(world.environment.report.total(Event::ForgottenShard), 1);
        assert_eq!(blocks_of(&world.shard("s1").unwrap().slots).len(), BLOCK_COUNT);
    });
}

#[test]
fn a_dead_shard_is_remembered_while_it_has_slots() {
    with_shard_of(1, |world| {
        // The owner of the first slot does the tidying.
        let machines = if some_block(world) == 0 { 1..3 } else { 0..1 };
        machines.for_each(|id| world.retire(id));
        world.run_for(TIMEOUT * 23);
        assert_eq!(world.environment.etcd.topology.shards.len(), 2);
    });
}

#[test]
fn a_source_serves_its_slots_again_if_the_target_dies() {
    for delay in [Duration::ZERO, TIMEOUT / 2] {
        with_shard_of(2, |world| {
            assert!(world.request_move(&[some_block(world)], "s1"));
            world.run_for(delay);
            // They hang, so no connection closes.
            (2..4).for_each(|id| world.inject(Fault::Pause, id, FOREVER));
            let is_over = |world: &World| world.environment.etcd.topology.moves.is_empty();
            assert!(world.run_until(TIMEOUT * 5 / 2, is_over));
            assert!(world.shard("s0").unwrap().move_error.is_some());
            assert!(takes_write_within(world, TIMEOUT / 3));
        });
    }
}

#[test]
fn a_pause_of_a_whole_shard_changes_nothing() {
    with_shard_of(3, |world| {
        let version = world.environment.etcd.topology.version;
        (0..3).for_each(|id| world.inject(Fault::Pause, id, world.now() + TIMEOUT * 2));
        world.run_for(TIMEOUT * 4);
        assert_eq!(world.environment.etcd.topology.version, version);
    });
}

#[test]
fn the_last_node_in_sync_stays_so_when_it_stops() {
    with_shard_of(2, |world| {
        let former = primary(world);
        world.inject(Fault::Crash, former, FOREVER);
        world.run_for(TIMEOUT / 2);
        world.inject(Fault::Stop, 1 - former, world.now() + TIMEOUT);
        assert!(takes_write_within(world, TIMEOUT * 4));
    });
}

#[test]
fn writes_do_not_wait_for_a_replica_that_died_while_its_admission_was_in_doubt() {
    with_shard_of(2, |world| {
        let (id, replica) = (primary(world), 1 - primary(world));
        world.inject(Fault::Stop, replica, world.now() + TIMEOUT * 2);
        world.run_for(TIMEOUT * 2);
        assert!(world.run_until(TIMEOUT, |world| {
            !world.machines[id].process.as_ref().unwrap().duty.awaited.is_empty()
        }));
        world.inject(Fault::CutFromEtcd(Trouble::LosesRequests), id, world.now() + TIMEOUT);
        world.run_for(TIMEOUT / 2);
        world.inject(Fault::Crash, replica, FOREVER);
        assert!(takes_write_within(world, TIMEOUT * 3 / 2));
    });
}

#[test]
fn a_primary_without_etcd_and_promises_gives_way() {
    with_shard_of(3, |world| {
        let former = primary(world);
        world.inject(Fault::CutFromEtcd(Trouble::LosesRequests), former, FOREVER);
        world.inject(Fault::Pause, (former + 1) % 3, FOREVER);
        world.run_for(TIMEOUT);
        assert!(takes_write_within(world, TIMEOUT * 3));
        assert_ne!(primary(world), former);
    });
}

#[test]
fn promises_revive_a_primary_while_etcd_stays_away() {
    with_shard_of(2, |world| {
        world.inject(Fault::StopEtcd(Trouble::LosesRequests), 0, FOREVER);
        world.inject(Fault::Pause, 1 - primary(world), world.now() + TIMEOUT * 2);
        world.run_for(TIMEOUT * 2);
        assert!(takes_write_within(world, TIMEOUT * 3));
    });
}
