//! The filter alone, in and beyond the CPU's caches: `cargo bench --bench filter`.
#![allow(missing_docs)]

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use mayhold::filter::Filter;

const BATCH: u64 = 1_000;
const FIRST_NON_MEMBER: u64 = 1 << 62;

fn items(first: u64) -> Vec<[u8; 16]> {
    (first..first + BATCH).map(|number| u128::from(number).to_le_bytes()).collect()
}

fn filters(criterion: &mut Criterion) {
    for (name, capacity, members) in [
        ("100k", 100_000, 100_000),
        ("100M", 100_000_000, 100_000_000),
        ("grown to 10M", 100, 10_000_000),
    ] {
        let mut filter = Filter::new(0.01, capacity).unwrap();
        (0..members)
            .step_by(BATCH as usize)
            .for_each(|first| _ = filter.insert_many(&items(first)));
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(BATCH));
        let mut firsts = (0..members).step_by(BATCH as usize).cycle();
        let mut measure =
            |name: &str, offset: u64, routine: &mut dyn FnMut(&[[u8; 16]]) -> usize| {
                group.bench_function(name, |bencher| {
                    let next = || items(offset + firsts.next().unwrap());
                    bencher.iter_batched_ref(
                        next,
                        |items| routine(items),
                        BatchSize::NumIterations(4),
                    );
                });
            };
        measure("check members", 0, &mut |items| filter.contains_many(items).len());
        measure("check non-members", FIRST_NON_MEMBER, &mut |items| {
            filter.contains_many(items).len()
        });
        measure("check members singly", 0, &mut |items| {
            items.iter().filter(|item| filter.contains(item)).count()
        });
        measure("add again", 0, &mut |items| filter.insert_many(items).len());
    }
}

criterion_group!(benches, filters);
criterion_main!(benches);
