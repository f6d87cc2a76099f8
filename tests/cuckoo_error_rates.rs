//! Measures that a cuckoo filter stays within the requested error rate: full, grown, and after
//! items have come and gone.

use mayhold::filter::{CuckooFilter, Options};

const BATCH: u64 = 4_096;
const FIRST_NON_MEMBER: u64 = 1 << 60;
const STAGES: [&str; 3] = ["non-scaling", "grown", "after churn"];

fn items(numbers: std::ops::Range<u64>) -> Vec<[u8; 8]> {
    numbers.map(u64::to_le_bytes).collect()
}

/// Adds the numbers from `next` on until every table is full, which is when the rate is highest.
fn fill(filter: &mut CuckooFilter, next: &mut u64) {
    while filter.len() < filter.capacity() {
        let count = (filter.capacity() - filter.len()).min(BATCH);
        assert!(filter.insert_many(&items(*next..*next + count)).iter().all(Result::is_ok));
        *next += count;
    }
}

fn false_positives(filter: &CuckooFilter, probes: u64) -> u64 {
    let batches = (FIRST_NON_MEMBER..FIRST_NON_MEMBER + probes).step_by(BATCH as usize);
    let answers = batches.flat_map(|first| filter.contains_many(&items(first..first + BATCH)));
    answers.filter(|&found| found).count() as u64
}

/// Returns the false positives at each of the `STAGES`.
fn measure(options: Options, grown_to: u64, probes: u64) -> [u64; 3] {
    let mut filter = CuckooFilter::with_options(options.non_scaling()).unwrap();
    fill(&mut filter, &mut 0);
    let non_scaling = false_positives(&filter, probes);

    let mut filter = CuckooFilter::with_options(options).unwrap();
    let mut members = 0..0_u64;
    while filter.len() < grown_to {
        filter.insert(members.end.to_le_bytes()).unwrap();
        members.end += 1;
        fill(&mut filter, &mut members.end);
    }
    let grown = false_positives(&filter, probes);

    // Most items go, so that the filter shrinks, and then it grows back.
    let full = filter.len();
    for number in members.by_ref().take(full as usize * 4 / 5) {
        assert!(filter.remove(number.to_le_bytes()));
    }
    let count = full - filter.len();
    assert!(filter.insert_many(&items(members.end..members.end + count)).iter().all(Result::is_ok));
    assert!(!filter.contains_many(&items(members.start..members.end + count)).contains(&false));
    [non_scaling, grown, false_positives(&filter, probes)]
}

fn check(rate: f64, probes: u64) {
    let probes = probes.next_multiple_of(BATCH);
    let expected = rate * probes as f64;
    for capacity in [1, 10, 100, 1_000, 30_000, 1_000_000] {
        let grown_to = (capacity * 1_000).min(2 * capacity + 200_000);
        let counts = measure(Options::new(rate, capacity), grown_to, probes);
        for (stage, count) in STAGES.into_iter().zip(counts) {
            let ratio = count as f64 / expected;
            println!("{rate:e}, capacity {capacity}, {stage}: {ratio:.3}");
            // Four standard errors. The items are fixed, so the result is the same in every run.
            assert!(ratio <= 1.0 + 4.0 / expected.sqrt(), "{rate}, {capacity}, {stage}: {ratio}");
        }
    }
}

#[test]
fn one_in_four() {
    check(0.25, 50_000);
}

#[test]
fn one_in_a_hundred() {
    check(0.01, 300_000);
}

#[test]
fn one_in_ten_thousand() {
    check(1e-4, 1_500_000);
}

/// The figures in docs/cuckoo.md.
#[test]
#[ignore = "takes minutes"]
fn with_tighter_bounds() {
    for (rate, probes) in
        [(0.25, 1_000_000), (0.01, 4_000_000), (1e-4, 20_000_000), (1e-6, 200_000_000)]
    {
        check(rate, probes);
    }
}
