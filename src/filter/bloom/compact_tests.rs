//! A compact filter must answer, and store, exactly what a dense one does.

use proptest::prelude::*;

use super::*;
use crate::filter::Options;
use crate::testing::seeded;

fn bytes_of(filter: &BloomFilter) -> Vec<u8> {
    let mut bytes = Vec::new();
    for SubFilterInfo { id, size, .. } in filter.sub_filters() {
        filter.copy_bytes(id, 0..size.bytes() as usize, &mut bytes);
    }
    bytes
}

/// Where a dump's records for the first sub-filter begin, and how long they are.
fn runs_of(filter: &BloomFilter) -> Vec<(usize, usize)> {
    let mut runs = Vec::new();
    let all = 0..filter.spec().first_size().bytes() as usize;
    filter.visit_bits(SubFilterId::FIRST, all, |offset, bytes| runs.push((offset, bytes.len())));
    runs
}

/// An empty filter as the server creates it, and as a chain.
fn both_forms(options: Options) -> [BloomFilter; 2] {
    let request = FilterRequest { options, non_scaling: false, as_redisbloom: false, window: None };
    let chain = Filter::with_options(options).unwrap();
    [BloomFilter::new(request.spec().unwrap()).unwrap(), BloomFilter::Native(chain.into())]
}

fn add(filter: &mut BloomFilter, items: &[[u8; 2]]) -> (AddOutcome, Vec<bool>) {
    let mut new = vec![false; items.len()];
    let items = items.iter().map(|item| &item[..]);
    (filter.add_batch(items, &mut new, || 0, &mut BatchBuffers::default(), &mut ()), new)
}

fn check(filter: &BloomFilter, items: &[[u8; 2]]) -> Vec<bool> {
    let mut found = vec![false; items.len()];
    let items = items.iter().map(|item| &item[..]);
    filter.check_batch(items, &mut found, || 0, &mut BatchBuffers::default()).unwrap();
    found
}

fn any_options() -> impl Strategy<Value = Options> {
    let rates = prop::sample::select(vec![0.25, 0.01, 1e-6, 1e-20]);
    (rates, prop_oneof![1..200_u64, 200..30_000_u64], 0..3_u32, any::<u64>()).prop_map(
        |(rate, capacity, expansion, seed)| {
            Options::new(rate, capacity).expansion(expansion).seed(seed)
        },
    )
}

#[test]
fn a_sparse_filter_has_the_false_positives_of_a_dense_one() {
    let items = Vec::from_iter((0..=u16::MAX).map(u16::to_le_bytes));
    let mut false_positives = 0;
    for seed in 0..100 {
        let [mut sparse, mut dense] = both_forms(Options::new(0.02, 80).seed(seed));
        assert_eq!(add(&mut sparse, &items[..8]), add(&mut dense, &items[..8]));
        assert_eq!(sparse.sparse_entries().map(<[_]>::len), Some(8));
        let found = check(&sparse, &items);
        assert!(found == check(&dense, &items));
        false_positives += found[8..].iter().filter(|&&found| found).count();
    }
    assert!(false_positives > 5, "{false_positives}");
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn adds_give_the_same_answers_and_bits_in_every_form(
        options in any_options(),
        batches in prop::collection::vec(
            prop_oneof![3 => 0..8_usize, 1 => 0..400_usize]
                .prop_flat_map(|length| prop::collection::vec(any::<[u8; 2]>(), length)),
            1..12,
        ),
    ) {
        let [mut compact, mut dense] = both_forms(options);
        for batch in batches {
            prop_assert_eq!(check(&compact, &batch), check(&dense, &batch));
            prop_assert_eq!(add(&mut compact, &batch), add(&mut dense, &batch));
            prop_assert_eq!(check(&compact, &batch), check(&dense, &batch));
            prop_assert_eq!(compact.sub_filters(), dense.sub_filters());
            prop_assert!(bytes_of(&compact) == bytes_of(&dense));
            prop_assert_eq!(runs_of(&compact), runs_of(&dense));
        }
    }

    /// Some ranges cut lines apart, and some lie over bits that are already set.
    #[test]
    fn records_give_the_same_bits_in_every_form(options in any_options(), seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut targets = both_forms(options.non_scaling());
        for _ in 0..6 {
            let [mut source, _] = both_forms(options.non_scaling());
            let count = random.usize(..100) >> random.u32(..6);
            add(&mut source, &Vec::from_iter((0..count).map(|_| random.u16(..).to_le_bytes())));
            let bytes = bytes_of(&source);
            let unit = random.choice([1, 64, 64, 64]).unwrap();
            let start = random.usize(..bytes.len()) / unit * unit;
            let end = random.usize(start..=bytes.len()) / unit * unit;
            let id = SubFilterId::FIRST;
            let record = match source.sparse_entries() {
                Some(entries) if random.bool() => FilterRecord::SparseBits { id, entries },
                _ => FilterRecord::Bits { id, offset: start as u64, bytes: &bytes[start..end] },
            };
            for target in &mut targets {
                target.apply_and_record(record, &mut ()).unwrap();
            }
            prop_assert!(bytes_of(&targets[0]) == bytes_of(&targets[1]));
        }
    }
}
