use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::slot::{SLOT_COUNT, Slot};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

#[derive(Clone)]
struct Cluster {
    holders: Vec<Holder>,
    bytes: Vec<u64>,
}

impl Cluster {
    /// The first `owners` of the shards have equal ranges, and the others no slots.
    fn new(owners: usize, shards: usize) -> Self {
        let holder = |index: usize| Holder {
            name: index.to_string(),
            slots: (0..SLOT_COUNT as Slot)
                .filter(|&slot| usize::from(slot) * owners / SLOT_COUNT == index)
                .collect(),
            limit: u64::MAX,
        };
        Self { holders: (0..shards).map(holder).collect(), bytes: vec![0; SLOT_COUNT] }
    }

    fn with_keys(mut self, count: usize, sizes: std::ops::RangeInclusive<u64>) -> Self {
        let mut random = fastrand::Rng::with_seed(count as u64 ^ sizes.end());
        (0..count)
            .for_each(|_| self.bytes[random.usize(..SLOT_COUNT)] += random.u64(sizes.clone()));
        self
    }

    fn with_slots(mut self, slots: &[(usize, u64)]) -> Self {
        slots.iter().for_each(|&(slot, bytes)| self.bytes[slot] = bytes);
        self
    }

    fn bytes_of(&self, slots: &SlotSet) -> u64 {
        slots.iter().map(|slot| self.bytes[usize::from(slot)]).sum()
    }

    fn memory(&self) -> Vec<u64> {
        self.holders.iter().map(|holder| self.bytes_of(&holder.slots)).collect()
    }

    fn slot_counts(&self) -> Vec<u64> {
        self.holders.iter().map(|holder| holder.slots.len() as u64).collect()
    }

    fn range_count(&self) -> usize {
        self.holders.iter().map(|holder| holder.slots.ranges().count()).sum()
    }

    /// Checks what must hold of any round, and returns the bytes that it moves.
    fn apply(&mut self, round: &Round) -> u64 {
        let (before, mut peaks) = (self.holders.clone(), self.memory());
        for Transfer { from, to, slots, bytes } in round {
            let [from, to] = [from, to].map(|name| name.parse::<usize>().unwrap());
            assert!(from != to && !slots.is_empty());
            assert!(slots.without(&before[from].slots).is_empty());
            assert!(slots.without(&self.holders[from].slots).is_empty());
            assert_eq!(*bytes, self.bytes_of(slots));
            assert!(*bytes <= GIB || slots.iter().any(|it| self.bytes[usize::from(it)] == *bytes));
            peaks[to] += bytes;
            assert!(*bytes == 0 || peaks[to] <= self.holders[to].limit);
            self.holders[from].slots = self.holders[from].slots.without(slots);
            self.holders[to].slots = self.holders[to].slots.with(slots);
        }
        round.iter().map(|transfer| transfer.bytes).sum()
    }

    fn rebalance(&mut self) -> u64 {
        let moved = rebalance(&self.holders, &self.bytes).iter().map(|it| self.apply(it)).sum();
        assert_eq!(rebalance(&self.holders, &self.bytes), [] as [Round; 0]);
        moved
    }

    fn drain(&mut self, shard: usize) -> Result<(), NoRoom> {
        let round = drain(&self.holders, &self.bytes, shard)?;
        assert!(round.iter().all(|transfer| transfer.from == shard.to_string()));
        self.apply(&round);
        assert!(self.holders[shard].slots.is_empty());
        Ok(())
    }
}

#[track_caller]
fn assert_even(amounts: &[u64], percent: u64) {
    let mean = amounts.iter().sum::<u64>() / amounts.len() as u64;
    assert!(amounts.iter().all(|it| it.abs_diff(mean) <= mean * percent / 100), "{amounts:?}");
}

#[test]
fn without_data_each_shard_gets_one_range() {
    for shards in [1, 2, 3, 7, 100] {
        let mut cluster = Cluster::new(1, shards);
        cluster.rebalance();
        assert!(
            cluster.slot_counts().iter().all(|&it| it.abs_diff((SLOT_COUNT / shards) as u64) <= 1)
        );
        assert_eq!(cluster.range_count(), shards);
    }
}

#[test]
fn a_new_shard_gets_its_share_and_nothing_else_moves() {
    for (owners, keys) in [(1, 1_000), (3, 5_000), (3, 200_000), (99, 500_000)] {
        let mut cluster = Cluster::new(owners, owners).with_keys(keys, 1_000..=1_000);
        cluster.rebalance();
        let ranges = cluster.range_count();
        cluster.holders.push(Holder {
            name: owners.to_string(),
            slots: SlotSet::default(),
            limit: u64::MAX,
        });
        let moved = cluster.rebalance();
        assert_even(&cluster.memory(), 5);
        assert!(moved <= cluster.memory()[owners] * 105 / 100, "{owners} {moved}");
        assert!(cluster.range_count() <= ranges + owners + 20, "{}", cluster.range_count());
    }
}

#[test]
fn one_shard_becomes_a_hundred() {
    for (keys, most_ranges) in [(1_000, 1_000), (500_000, 200)] {
        let mut cluster = Cluster::new(1, 100).with_keys(keys, MIB..=2 * MIB);
        cluster.rebalance();
        assert_even(&cluster.memory(), 12);
        assert!(cluster.range_count() <= most_ranges, "{}", cluster.range_count());
    }
}

#[test]
fn a_huge_key_stays_and_the_slots_around_it_are_spread() {
    let mut cluster = Cluster::new(1, 3).with_keys(1_000, 200..=200).with_slots(&[(9_000, GIB)]);
    assert!(cluster.rebalance() < MIB);
    assert_even(&cluster.slot_counts(), 1);
    assert!(cluster.range_count() <= 6, "{}", cluster.range_count());
}

#[test]
fn the_other_keys_make_way_for_a_huge_one() {
    let mut cluster = Cluster::new(1, 3).with_keys(500, MIB..=MIB).with_slots(&[(9_000, GIB)]);
    assert!(cluster.rebalance() <= 500 * MIB);
    assert!(cluster.memory()[0] < GIB + 10 * MIB);
    assert_even(&cluster.memory()[1..], 5);
    assert_even(&cluster.slot_counts(), 2);
}

#[test]
fn a_large_key_moves_only_for_a_gain_that_is_worth_it() {
    let with_third =
        |bytes| Cluster::new(2, 2).with_slots(&[(1, 10 * GIB), (2, 10 * GIB), (9_000, bytes)]);
    assert_eq!(with_third(9 * GIB).rebalance(), 0);
    assert_eq!(with_third(4 * GIB).rebalance(), 10 * GIB);
}

#[test]
fn a_shard_passes_small_keys_on_to_take_a_large_one() {
    let mut cluster = Cluster::new(3, 3).with_slots(&[(1, 4 * GIB), (2, 4 * GIB)]);
    cluster.bytes[6_000..].fill(6 * GIB / 10_384);
    cluster.rebalance();
    assert_even(&cluster.memory(), 3);
}

#[test]
fn a_little_growth_moves_nothing() {
    let mut cluster = Cluster::new(1, 4).with_keys(20_000, 1_000..=9_000);
    cluster.rebalance();
    let grown = cluster.with_keys(1_000, 1_000..=9_001);
    assert_eq!(rebalance(&grown.holders, &grown.bytes), [] as [Round; 0]);
}

#[test]
fn what_a_small_shard_cannot_take_is_shared_by_the_others() {
    let mut cluster = Cluster::new(1, 3).with_keys(9_000, MIB..=MIB);
    cluster.holders[1].limit = 1_000 * MIB;
    cluster.rebalance();
    let memory = cluster.memory();
    assert!(memory[1] > 950 * MIB);
    assert_even(&[memory[0], memory[2]], 2);
}

#[test]
fn pieces_are_nearly_a_gibibyte() {
    let cluster = Cluster::new(1, 2).with_keys(9_000, MIB..=MIB);
    assert_eq!(
        rebalance(&cluster.holders, &cluster.bytes)
            .concat()
            .iter()
            .filter(|it| it.from == "0")
            .count(),
        5
    );
}

#[test]
fn a_drain_leaves_the_others_even() {
    for keys in [0, 2_000, 100_000] {
        let mut cluster = Cluster::new(4, 5).with_keys(keys, 1_000..=1_000);
        cluster.drain(0).unwrap();
        assert_even(&cluster.memory()[1..], 10);
        assert_even(&cluster.slot_counts()[1..], 5);
        cluster.holders[0].limit = 0;
        cluster.drain(4).unwrap();
        assert_eq!(cluster.memory()[0], 0);
    }
    let mut cluster = Cluster::new(4, 4);
    cluster.drain(1).unwrap();
    assert_even(&[0, 2, 3].map(|shard| cluster.slot_counts()[shard]), 1);
    assert!(cluster.range_count() <= 5);
}

#[test]
fn a_drain_that_does_not_fit_is_refused() {
    let mut cluster = Cluster::new(1, 3).with_slots(&[(7, 3 * GIB)]);
    cluster.holders[1..].iter_mut().for_each(|holder| holder.limit = 2 * GIB);
    assert_eq!(cluster.drain(0), Err(NoRoom { slot: 7, bytes: 3 * GIB }));
}

/// Has up to three populations of keys, from tiny to huge, and ranges of any length.
fn random_cluster(seed: u64, has_limits: bool) -> Cluster {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut cluster = Cluster::new(1, random.usize(2..9));
    for _ in 0..random.usize(..4) {
        let count = 1 << random.u32(..15);
        cluster = cluster.with_keys(count, 1..=random.u64(1..=64 * GIB / count as u64));
    }
    for _ in 0..random.usize(..12) {
        let [first, last] = [(); 2].map(|()| random.u16(..SLOT_COUNT as Slot));
        let (range, owner) =
            (SlotSet::from_iter(first..=last), random.usize(..cluster.holders.len()));
        cluster.holders.iter_mut().for_each(|it| it.slots = it.slots.without(&range));
        cluster.holders[owner].slots = cluster.holders[owner].slots.with(&range);
    }
    let total: u64 = cluster.bytes.iter().sum();
    for holder in cluster.holders.iter_mut().filter(|_| has_limits) {
        holder.limit = random.u64(..=total);
    }
    cluster
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_plan_keeps_the_limits_and_a_second_one_is_empty(seed: u64) {
        let mut cluster = random_cluster(seed, true);
        cluster.rebalance();
        prop_assert_eq!(cluster.slot_counts().iter().sum::<u64>(), SLOT_COUNT as u64);
    }

    #[test]
    fn no_shard_exceeds_the_mean_by_much_more_than_one_slot(seed: u64) {
        let mut cluster = random_cluster(seed, false);
        let before = cluster.memory();
        let moved = cluster.rebalance();
        let mean = before.iter().sum::<u64>() / before.len() as u64;
        let largest = *cluster.bytes.iter().max().unwrap();
        prop_assert!(cluster.memory().iter().all(|&it| it <= mean + mean / 15 + largest * 4 / 3));
        let distance: u64 = before.iter().zip(cluster.memory()).map(|(old, new)| old.abs_diff(new)).sum();
        prop_assert!(moved <= distance + mean / 10, "{moved} {distance}");
    }

    #[test]
    fn a_drain_fails_only_for_lack_of_room(seed: u64, has_limits: bool) {
        let mut cluster = random_cluster(seed, has_limits);
        let memory = cluster.memory();
        if let Err(NoRoom { bytes, .. }) = cluster.drain(0) {
            let others = cluster.holders.iter().zip(&memory).skip(1);
            let room: u64 = others.map(|(it, &used)| it.limit.saturating_sub(used + bytes)).sum();
            prop_assert!(has_limits && room < memory[0]);
        }
    }
}
