//! The request decoder: `cargo bench --features internals --bench decoder`.
#![allow(missing_docs)]

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use mayhold::testing::count_arguments;

const ITEMS: usize = 1_000;

fn decoder(criterion: &mut Criterion) {
    let mut random = fastrand::Rng::with_seed(1);
    let even: Vec<_> = (0..ITEMS).map(|item| format!("{item:016}")).collect();
    let uneven: Vec<_> = (0..ITEMS).map(|_| "x".repeat(random.usize(5..120))).collect();
    let batch = |items: &[String]| redis::cmd("BF.MADD").arg("key").arg(items).get_packed_command();
    let pipeline = |items: &[String]| {
        items
            .iter()
            .flat_map(|item| redis::cmd("BF.ADD").arg("key").arg(item).get_packed_command())
            .collect()
    };
    let mut group = criterion.benchmark_group("decoder");
    group.throughput(Throughput::Elements(ITEMS as u64));
    for (name, mut input) in [
        ("batch of 16-byte items", batch(&even)),
        ("batch of uneven items", batch(&uneven)),
        ("pipeline of 16-byte items", pipeline(&even)),
        ("pipeline of uneven items", pipeline(&uneven)),
        (
            "inline pipeline",
            even.iter().flat_map(|item| format!("BF.ADD key {item}\r\n").into_bytes()).collect(),
        ),
    ] {
        group.bench_function(name, |bencher| bencher.iter(|| count_arguments(&mut input)));
    }
}

criterion_group!(benches, decoder);
criterion_main!(benches);
