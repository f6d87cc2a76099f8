//! Runs with random faults.

use std::ops::Range;
use std::time::Duration;

use super::environment::Flaw;
use super::report::{Event, Report, Violation};
use super::world::World;

const DEFAULT_SEEDS: Range<u64> = 0..500;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return DEFAULT_SEEDS };
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    let parse = |number: &str| number.parse().expect("SIMULATION_SEEDS is such as 5000 or 17..18");
    parse(start)..parse(end)
}

fn run_with_faults(seed: u64, flaw: Option<Flaw>) -> Report {
    let mut world = World::random(seed, flaw);
    if !world.environment.one_in(8) {
        world.form_cluster();
    }
    world.run_with_faults(Duration::from_secs(25));
    if world.environment.one_in(5) {
        let id = world.environment.random.usize(..world.machines.len());
        world.retire(id);
    }
    world.expect_recovery();
    world.environment.report
}

#[test]
fn no_faults_deny_an_item_or_keep_a_cluster_from_recovering() {
    let mut sum = Report::default();
    for seed in seeds() {
        let report = run_with_faults(seed, None);
        report.assert_sound(seed);
        for (event, count) in report.counts {
            *sum.counts.entry(event).or_default() += count;
        }
    }
    println!("seeds {:?}: {:#?}", seeds(), sum.counts);
    if seeds().count() >= DEFAULT_SEEDS.count() {
        use Event::*;
        let adds = [AcknowledgedAdd, AddWithoutEtcd, UnconfirmedAdd, CheckOnReplica];
        let primaries = [Failover, Handover, CancelledHandover, RestartedPrimary, AcceptedLoss];
        let others = [FencedReplica, AdmittedReplica, ForgottenNode, LateSwap];
        for event in [&adds[..], &primaries, &others, &[CompletedMove, CancelledMove]].concat() {
            assert!(sum.total(event) >= 20, "{event:?} is hardly covered");
        }
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    assert_eq!(run_with_faults(1, None).log, run_with_faults(1, None).log);
}

#[test]
fn clients_are_wronged_if_an_assumption_is_broken() {
    for (flaw, violation) in [
        (Flaw::IgnoredDeadlines, Violation::Denied),
        (Flaw::WildClocks, Violation::Denied),
        (Flaw::UnawaitedReplicas, Violation::Denied),
        (Flaw::UnawaitedReplicas, Violation::NewTwice),
    ] {
        let finds = |seed| run_with_faults(seed, Some(flaw)).violations.contains(&violation);
        assert!(DEFAULT_SEEDS.into_iter().any(finds), "{flaw:?} goes unnoticed");
    }
}
