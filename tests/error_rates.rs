//! Measures that the false-positive rate stays within the requested error rate, at any capacity and
//! after any growth.
//!
//! A small filter's own rate depends on where its few items fell, so each case averages over many
//! filters, and takes the sampling error from their spread.

use mayhold::filter::{Filter, Options};

/// How many standard errors above the requested rate fail a test. The items are fixed, so the
/// result is the same in every run.
const TOLERANCE: f64 = 4.0;
const BATCH: u64 = 4_096;

/// A source of distinct items that look like an application's ids.
struct Ids(u64);

impl Ids {
    fn take(&mut self, count: u64) -> Vec<[u8; 16]> {
        let format_id = |id: u64| {
            let mut item = *b"user:00000000000";
            let mut rest = id;
            for digit in item[5..].iter_mut().rev() {
                *digit += (rest % 10) as u8;
                rest /= 10;
            }
            item
        };
        self.0 += count;
        (self.0 - count..self.0).map(format_id).collect()
    }
}

/// A filter whose `sub_filters` are all full, which is when its rate is highest.
fn full_filter(
    rate: f64,
    capacity: u64,
    expansion: u32,
    sub_filters: u32,
    ids: &mut Ids,
) -> Filter {
    let mut filter =
        Filter::with_options(Options::new(rate, capacity).expansion(expansion)).unwrap();
    let total = total_capacity(capacity, expansion, sub_filters);
    while filter.len() < total {
        let items = ids.take((total - filter.len()).min(BATCH));
        assert!(filter.insert_many(&items).iter().all(Result::is_ok));
        assert!(!filter.contains_many(&items).contains(&false));
    }
    assert_eq!(filter.capacity(), total);
    filter
}

fn total_capacity(capacity: u64, expansion: u32, sub_filters: u32) -> u64 {
    (0..sub_filters).map(|index| capacity * u64::from(expansion).pow(index)).sum()
}

/// A false-positive rate and its standard error, both as multiples of the requested rate.
struct Measurement {
    ratio: f64,
    error: f64,
}

fn measure(
    rate: f64,
    capacity: u64,
    expansion: u32,
    sub_filters: u32,
    min_probes: u64,
) -> Measurement {
    let filters = (200_000 / total_capacity(capacity, expansion, sub_filters)).clamp(1, 200);
    let probes = min_probes.div_ceil(filters).next_multiple_of(BATCH);
    let mut members = Ids(0);
    let non_members = Ids(50_000_000_000).take(BATCH);
    let mut round = 0_u32;
    let ratios: Vec<f64> = (0..filters)
        .map(|_| {
            let filter = full_filter(rate, capacity, expansion, sub_filters, &mut members);
            let mut items = non_members.clone();
            let mut hits = 0;
            for _ in 0..probes / BATCH {
                round += 1;
                items.iter_mut().for_each(|item| item[..4].copy_from_slice(&round.to_be_bytes()));
                hits += filter.contains_many(&items).iter().filter(|&&found| found).count();
            }
            hits as f64 / probes as f64 / rate
        })
        .collect();
    let mean = ratios.iter().sum::<f64>() / filters as f64;
    let variance_between_filters =
        ratios.iter().map(|ratio| (ratio - mean).powi(2)).sum::<f64>() / (filters * filters) as f64;
    let sampling_variance = 1.0 / (rate * (probes * filters) as f64);
    Measurement { ratio: mean, error: variance_between_filters.max(sampling_variance).sqrt() }
}

fn check(rate: f64, probes: u64) {
    for capacity in [1, 10, 100, 1_000, 30_000, 1_000_000] {
        // Expansion 0 is a non-scaling filter, which uses all of the rate.
        for (expansion, longest_chain) in [(0, 1), (2, 1), (1, 12), (2, 8), (4, 5)] {
            let fits = |&length: &u32| total_capacity(capacity, expansion, length) <= 5_000_000;
            let sub_filters = (1..=longest_chain).rfind(fits).unwrap();
            let Measurement { ratio, error } =
                measure(rate, capacity, expansion, sub_filters, probes);
            println!("{rate:e} {capacity} {expansion} {sub_filters} {ratio:.3} {error:.3}");
            let case = format!(
                "rate {rate}, capacity {capacity}, expansion {expansion}, {sub_filters} sub-filters"
            );
            assert!(ratio <= 1.0 + TOLERANCE * error, "{case}: {ratio} ± {error} times the rate");
            if expansion == 0 && capacity >= 30_000 {
                assert!(
                    ratio >= 0.95 - TOLERANCE * error,
                    "{case}: {ratio} times the rate wastes memory"
                );
            }
        }
    }
}

#[test]
fn one_in_ten() {
    check(0.1, 300_000);
}

#[test]
fn one_in_a_hundred() {
    check(0.01, 1_000_000);
}

#[test]
fn one_in_ten_thousand() {
    check(1e-4, 3_000_000);
}

#[test]
fn one_in_a_million() {
    check(1e-6, 12_000_000);
}

/// The figures in docs/filter.md: `cargo test --release --test error_rates -- --ignored --nocapture`.
#[test]
#[ignore = "takes minutes"]
fn with_tighter_bounds() {
    for (rate, probes) in
        [(0.1, 2_000_000), (0.01, 10_000_000), (1e-4, 50_000_000), (1e-6, 400_000_000)]
    {
        check(rate, probes);
    }
}
