use std::collections::HashMap;

use super::sizing::TableSize;
use super::*;
use crate::filter::{Error, Options};

fn item(number: u64) -> [u8; 8] {
    number.to_le_bytes()
}

fn filled(options: Options, items: u64) -> CuckooFilter {
    let mut filter = CuckooFilter::with_options(options).unwrap();
    let outcomes = filter.insert_many(&Vec::from_iter((0..items).map(item)));
    assert!(outcomes.iter().all(Result::is_ok));
    filter
}

fn has_all(filter: &CuckooFilter, items: impl Iterator<Item = u64>) -> bool {
    !filter.contains_many(&Vec::from_iter(items.map(item))).contains(&false)
}

fn overflow_entries(filter: &CuckooFilter) -> u64 {
    filter.tables.iter().map(|table| table.overflow.len()).sum()
}

#[test]
fn no_member_is_lost_through_copies_deletes_growth_and_compaction() {
    // A high rate makes many items share an identity.
    for (seed, rate) in (0..).zip([0.25, 0.25, 0.25, 0.01, 1e-6, 1e-10, 1e-15]) {
        let mut random = fastrand::Rng::with_seed(seed);
        let options = Options::new(rate, random.u64(1..20)).expansion(random.u32(1..=3));
        let mut filter = CuckooFilter::with_options(options).unwrap();
        let mut members = Vec::new();
        for _ in 0..12 {
            let wanted = random.usize(..8_000) >> random.u32(..4);
            while members.len() != wanted {
                if members.is_empty() || (members.len() < wanted) != (random.u8(..4) == 0) {
                    let number =
                        if random.u8(..8) == 0 { random.u64(..40) } else { random.u64(..) };
                    filter.insert(item(number)).unwrap();
                    members.push(number);
                } else {
                    assert!(
                        filter.remove(item(members.swap_remove(random.usize(..members.len()))))
                    );
                }
            }
            if random.bool() {
                filter.compact();
            }
            let mut copies = HashMap::<u64, u64>::new();
            members.iter().for_each(|&number| *copies.entry(number).or_default() += 1);
            assert!(copies.iter().all(|(&number, &copies)| filter.count(item(number)) >= copies));
            assert!(has_all(&filter, members.iter().copied()));
            assert_eq!(filter.len(), members.len() as u64);
            assert!(filter.tables.iter().all(|table| table.entries() <= table.size.capacity));
        }
        assert!(members.into_iter().all(|number| filter.remove(item(number))));
        filter.compact();
        assert_eq!((filter.len(), filter.tables.len()), (0, 1));
    }
}

#[test]
fn a_batch_answers_as_its_items_do_one_by_one() {
    let mut filter = filled(Options::new(0.1, 100), 20_000);
    (0..1_000).for_each(|copy| filter.insert(item(30_000 + copy % 50)).unwrap());
    assert!(overflow_entries(&filter) > 0);
    let items = Vec::from_iter((10_000..40_000).map(item));
    assert!(
        filter.contains_many(&items).into_iter().eq(items.iter().map(|it| filter.contains(it)))
    );
}

#[test]
fn a_non_scaling_filter_takes_its_whole_capacity_in_the_memory_that_it_reserved() {
    for rate in [0.25, 0.01] {
        for capacity in (1..300).chain([1_000, 10_000, 100_000, 600_000]) {
            let options = Options::new(rate, capacity).non_scaling().seed(capacity);
            let mut filter = filled(options, capacity);
            assert_eq!(filter.memory(), filled(options, 0).memory(), "{capacity} at {rate}");
            assert!(has_all(&filter, 0..capacity));
            let mut further = (capacity..capacity + 50).map(|number| filter.insert(item(number)));
            assert!(further.any(|outcome| outcome == Err(Error::Full)));
        }
    }
}

#[test]
fn copies_of_an_item_take_no_more_memory() {
    let non_scaling = [1, 2, 4, 100].map(|capacity| Options::new(0.01, capacity).non_scaling());
    for options in non_scaling.into_iter().chain([Options::new(0.01, 1_024)]) {
        let mut filter = filled(options, 0);
        let memory = filter.memory();
        (0..10_000).for_each(|_| filter.insert("same").unwrap());
        assert_eq!((filter.count("same"), filter.memory()), (10_000, memory));
        assert!((0..10_000).all(|_| filter.remove("same")));
        assert!(!filter.contains("same") && !filter.remove("same"));
    }
}

#[test]
fn a_last_copy_leaves_the_overflow_map() {
    let mut filter = filled(Options::new(1e-9, 10_000), 0);
    (0..10_000).for_each(|copy| filter.insert(item(copy % 1_000)).unwrap());
    assert!(overflow_entries(&filter) > 900);
    assert!((0..9_000).all(|copy| filter.remove(item(copy % 1_000))));
    assert_eq!((filter.len(), overflow_entries(&filter)), (1_000, 0));
    assert!(has_all(&filter, 0..1_000));
}

#[test]
fn churn_does_not_grow_the_chain() {
    let mut filter = filled(Options::new(0.01, 100), 5_000);
    let memory = filter.memory();
    for number in 0..100_000 {
        assert!(filter.remove(item(number)));
        filter.insert(item(number + 5_000)).unwrap();
    }
    assert_eq!(filter.memory(), memory);
}

#[test]
fn deletes_give_tables_back() {
    let mut filter = filled(Options::new(0.01, 100), 200_000);
    let memory = filter.memory();
    assert!((0..198_000).all(|number| filter.remove(item(number))));
    assert!(filter.memory() < memory / 30, "{} of {memory}", filter.memory());
    assert!(has_all(&filter, 198_000..200_000));
}

#[test]
fn a_compaction_that_stops_halfway_leaves_the_older_tables_evenly_filled() {
    let mut filter = filled(Options::new(0.01, 500_000), 900_000);
    // The first table's items go, so that all the second one's can move into it.
    let mut deleted = 0..;
    while filter.tables[1].entries() > 200_000 {
        assert!(filter.remove(item(deleted.next().unwrap())));
    }
    assert_eq!(filter.tables.len(), 2);
    (0..500_000).for_each(|number| filter.insert(item(1 << 40 | number)).unwrap());
    assert_eq!((filter.tables[0].room(), overflow_entries(&filter)), (0, 0));
}

#[test]
fn the_tables_of_any_chain_stay_within_the_rate() {
    for rate in [0.25, 0.1, 0.01, 1e-3, 1e-6, 1e-9, 1e-12, 1e-15] {
        for capacity in [1, 2, 7, 100, 1_024, 1_000_000, 50_000_000] {
            for expansion in [0, 1, 2, 3, 32_768] {
                let options = Options::new(rate, capacity).expansion(expansion);
                let mut sizes = vec![TableSize::first(options).unwrap()];
                while let Ok(next) = sizes[sizes.len() - 1].next(options, sizes.len()) {
                    sizes.push(next);
                }
                let total: f64 = sizes.iter().map(|size| size.error_rate(size.capacity)).sum();
                assert!(total <= rate, "{options:?}");
                // The chain ends only where a table would take terabytes.
                let last_bytes = sizes[sizes.len() - 1].bytes();
                assert!(expansion == 0 || last_bytes * u64::from(expansion.max(2)) > 1 << 41);
            }
        }
    }
}

#[test]
fn options_beyond_the_limits_are_refused() {
    let error = |rate, capacity| CuckooFilter::new(rate, capacity).unwrap_err();
    for rate in [9e-16, 0.0, 1.0, f64::NAN] {
        assert_eq!(error(rate, 10), Error::CuckooErrorRate);
    }
    assert_eq!(error(0.01, 0), Error::Capacity);
    assert_eq!(error(0.01, i64::MAX as u64), Error::OutOfMemory);
    assert_eq!(CuckooFilter::new(0.9, 10).unwrap().error_rate(), 0.25);
}
