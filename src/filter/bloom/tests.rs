use proptest::prelude::*;

use super::kernel::Portable;
use super::observer::FilterObserver;
use super::parameters::ChainParameters;
use super::sizing::NativeSize;
use super::*;
use crate::filter::Options;
use crate::filter::error::{Error, MAX_CAPACITY, MAX_SUB_FILTERS};
use crate::filter::hash::ItemHash;
use crate::memory::MemoryAccount;
use crate::testing::seeded;

fn numbered(range: std::ops::Range<u64>) -> Vec<[u8; 8]> {
    range.map(u64::to_le_bytes).collect()
}

fn set_bits(filter: &Filter) -> Vec<usize> {
    let bytes = filter.chain()[0].bits();
    (0..bytes.len() * 8).filter(|bit| bytes[bit / 8] >> (bit % 8) & 1 == 1).collect()
}

/// Stored filters depend on these vectors. A separate program computed them from the description of
/// the layout and the reference XXH3.
#[test]
fn items_set_the_bits_of_the_test_vectors() {
    let vectors: [(&[u8], u64, u128, [usize; 8]); 7] = [
        (
            b"",
            0,
            0x99aa06d3014798d86001c324468d497f,
            [3125, 3252, 3361, 3556, 10349, 10375, 10510, 10632],
        ),
        (
            b"a",
            0,
            0xa96faf705af16834e6c632b61e964e1f,
            [4678, 4862, 4938, 5016, 6257, 6285, 6453, 6630],
        ),
        (
            b"apple",
            0,
            0x5ac82be78f9167555cf5d97583ab91bb,
            [1541, 1742, 1794, 1994, 10779, 10993, 11048, 11223],
        ),
        (
            b"apple",
            7,
            0xcc1185c76f5b06fbdb1def1a82751875,
            [619, 698, 783, 1007, 5752, 5822, 5944, 6111],
        ),
        (
            b"0123456789abcdef",
            0,
            0xccba8085a0434e9e0befb4873dbe58f8,
            [1619, 1744, 1797, 1968, 7247, 7341, 7546, 7643],
        ),
        (
            b"https://example.com/a/b",
            0,
            0xa89dfb873546a5ed8f23a9153565e59f,
            [5232, 5322, 5386, 5522, 6698, 6828, 6922, 7143],
        ),
        (
            &[b'x'; 300],
            0,
            0x125237ea2ad7bc7aa5d1b4607dc83554,
            [2656, 2712, 2876, 2991, 5709, 5776, 5959, 6137],
        ),
    ];
    for (item, seed, hash, bits) in vectors {
        assert_eq!(bytemuck::bytes_of(&ItemHash::of(item, seed)), hash.to_le_bytes());
        let parameters = ChainParameters { error_rate: 0.01, expansion: 2, seed, in_window: false };
        let size = NativeSize { capacity: 1_000, regions: 2, region_lines: 11 };
        let empty = || Filter::with_first_size(parameters, size, &mut ()).unwrap();
        let mut singly = empty();
        let mut batched = empty();
        assert_eq!(singly.insert(item), Ok(true));
        assert_eq!(batched.insert_many(&[item, item]), [Ok(true), Ok(false)]);
        assert_eq!(set_bits(&singly), bits);
        assert_eq!(set_bits(&batched), bits);
    }
}

#[test]
fn sizes_are_the_same_on_every_machine() {
    let size = |capacity, rate| {
        NativeSize::smallest(capacity, rate * sizing::share_of_rate(0))
            .map(|size| (size.regions, size.region_lines))
    };
    assert_eq!(
        [
            size(1, 0.01),
            size(100, 0.01),
            size(100, 1e-6),
            size(1_000_000, 0.001),
            size(100_000_000, 0.01)
        ],
        [(1, 1), (1, 3), (6, 1), (3, 10_180), (2, 1_053_496)].map(Some)
    );
}

#[test]
fn options_are_checked() {
    let error = |options| Filter::with_options(options).err();
    for rate in [0.0, -0.1, 1.0, 1e-21, f64::NAN, f64::INFINITY] {
        assert_eq!(error(Options::new(rate, 10)), Some(Error::ErrorRate));
    }
    assert_eq!(error(Options::new(0.01, 0)), Some(Error::Capacity));
    assert_eq!(error(Options::new(0.01, u64::MAX)), Some(Error::Capacity));
    assert_eq!(error(Options::new(0.01, MAX_CAPACITY)), Some(Error::OutOfMemory));
    assert_eq!(error(Options::new(0.01, 10).expansion(32_769)), Some(Error::Expansion));
    assert_eq!(Filter::new(0.9, 10).unwrap().error_rate(), 0.25);
}

#[test]
fn growth_stops_at_the_limit_of_sub_filters() {
    let mut filter = Filter::with_options(Options::new(1e-9, 1).expansion(1)).unwrap();
    let items = numbered(0..MAX_SUB_FILTERS as u64);
    assert!(filter.insert_many(&items).iter().all(|outcome| *outcome == Ok(true)));
    assert_eq!(filter.insert("one more"), Err(Error::TooManySubFilters));
    assert_eq!(filter.insert(items[0]), Ok(false));
    assert_eq!(filter.chain().len(), MAX_SUB_FILTERS);
}

#[test]
fn growth_that_the_account_refuses_changes_nothing() {
    struct RefusingAccount;
    impl FilterObserver for RefusingAccount {}
    impl MemoryAccount for RefusingAccount {
        fn release(&mut self, _: u64) {}

        fn try_charge(&mut self, _: u64) -> bool {
            false
        }
    }
    let mut filter = Filter::new(1e-6, 2).unwrap();
    let items = ["a", "b", "c", "a", "d"].map(str::as_bytes);
    let mut new = [false; 5];
    let failure = filter.add_batch(
        items.into_iter(),
        &mut new,
        &mut BatchBuffers::default(),
        &mut RefusingAccount,
    );
    assert_eq!(failure, Some(GrowthFailure { first_failed: 2, error: Error::OutOfMemory }));
    assert_eq!(new, [true, true, true, false, true]);
    assert_eq!(filter.contains_many(&items), [true, true, false, true, false]);
    assert_eq!((filter.len(), filter.capacity()), (2, 2));
}

#[test]
fn a_mapped_filter_holds_its_items_before_and_after_all_pages_are_written() {
    let mut filter = Filter::new(0.01, 20_000_000).unwrap();
    let non_members = numbered(1 << 40..(1 << 40) + 1_000);
    assert_eq!(filter.insert("first"), Ok(true));
    for members in [numbered(0..2), numbered(2..10_000)] {
        assert!(filter.insert_many(&members).iter().all(|outcome| *outcome == Ok(true)));
        assert!(filter.contains_many(&members).iter().all(|&found| found));
        assert!(
            members.iter().all(|item| filter.chain()[0].contains(Portable, filter.hash(&item[..])))
        );
        assert!(!filter.contains_many(&non_members).contains(&true));
    }
    assert!(filter.contains("first"));
}

fn any_options() -> impl Strategy<Value = Options> {
    let rates = prop::sample::select(vec![0.25, 0.01, 1e-6, 1e-20]);
    (rates, prop_oneof![1..10_u64, 10..3_000_u64], 0..5_u32, any::<u64>()).prop_map(
        |(rate, capacity, expansion, seed)| {
            Options::new(rate, capacity).expansion(expansion).seed(seed)
        },
    )
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn batches_act_as_single_items_and_have_no_false_negatives(
        options in any_options(),
        batches in prop::collection::vec(prop::collection::vec(0..3_000_u16, 0..2_500), 1..4),
    ) {
        let mut batched = Filter::with_options(options).unwrap();
        let mut singly = Filter::with_options(options).unwrap();
        let mut members = Vec::new();
        for batch in batches {
            let items: Vec<_> = batch.iter().map(u16::to_string).collect();
            let found: Vec<_> = items.iter().map(|item| singly.contains(item)).collect();
            prop_assert_eq!(batched.contains_many(&items), found);
            let outcomes: Vec<_> = items.iter().map(|item| singly.insert(item)).collect();
            prop_assert_eq!(&batched.insert_many(&items), &outcomes);
            members.extend(items.into_iter().zip(outcomes).filter(|(_, outcome)| outcome.is_ok()).map(|(item, _)| item));
        }
        prop_assert!(batched.contains_many(&members).iter().all(|&found| found));
        prop_assert_eq!(batched.chain().len(), singly.chain().len());
        for (left, right) in batched.chain().iter().zip(singly.chain()) {
            prop_assert_eq!((left.count(), left.bits()), (right.count(), right.bits()));
        }
    }
}
