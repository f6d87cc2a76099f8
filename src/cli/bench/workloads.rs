//! The throughput and latency workloads. Unless its row says otherwise, a workload runs 8
//! connections against the large filter.

use super::load::{Items, Load};
use super::target::{BATCH_ITEMS, Dataset, Measurement, PIPELINE_DEPTH, Target};
use super::template::Template;
use crate::cli::Result;

const UNPIPELINED_CONNECTIONS: usize = 50;
/// How many batches the streaming client writes before it reads.
const STREAMED_BATCHES: usize = 100;

pub struct Workload {
    pub name: &'static str,
    pub description: &'static str,
    pub run: fn(&mut Target) -> Result<Measurement>,
}

const fn workload(
    name: &'static str,
    description: &'static str,
    run: fn(&mut Target) -> Result<Measurement>,
) -> Workload {
    Workload { name, description, run }
}

#[rustfmt::skip]
pub static WORKLOADS: &[Workload] = &[
    workload("fill", "BF.MADD of 1,000, filling the filter",
        |target| target.fill(Dataset::Large)),
    workload("members", "BF.MEXISTS of 1,000 members",
        |target| check(target, Dataset::Large, 8, Items::Members, |key| Template::batches("BF.MEXISTS", key, 1, BATCH_ITEMS))),
    workload("strangers", "BF.MEXISTS of 1,000 non-members",
        |target| check(target, Dataset::Large, 8, |_| Items::NonMembers, |key| Template::batches("BF.MEXISTS", key, 1, BATCH_ITEMS))),
    workload("pipeline-add", "BF.ADD, 100 to a pipeline",
        |target| add(target, 8, |key| Template::pipeline("BF.ADD", key, PIPELINE_DEPTH))),
    workload("pipeline-check", "BF.EXISTS, 100 to a pipeline",
        |target| check(target, Dataset::Large, 8, Items::Mixed, |key| Template::pipeline("BF.EXISTS", key, PIPELINE_DEPTH))),
    workload("multi-add", "BF.ADD, 100 to a transaction",
        |target| add(target, 8, |key| Template::transaction("BF.ADD", key, PIPELINE_DEPTH))),
    workload("multi-check", "BF.EXISTS, 100 to a transaction",
        |target| check(target, Dataset::Large, 8, Items::Mixed, |key| Template::transaction("BF.EXISTS", key, PIPELINE_DEPTH))),
    workload("scattered-add", "BF.ADD, 100 to a pipeline, each on another small filter",
        |target| target.fill(Dataset::Small)),
    workload("scattered-check", "BF.EXISTS, 100 to a pipeline, each on another small filter",
        |target| check(target, Dataset::Small, 8, Items::Mixed, |key| Template::scattered("BF.EXISTS", key, PIPELINE_DEPTH))),
    workload("grown", "BF.MEXISTS of 1,000 non-members, on a default filter that has grown",
        |target| check(target, Dataset::Grown, 8, |_| Items::NonMembers, |key| Template::batches("BF.MEXISTS", key, 1, BATCH_ITEMS))),
    workload("single-add", "BF.ADD, one at a time on each of 50 connections",
        |target| add(target, UNPIPELINED_CONNECTIONS, |key| Template::pipeline("BF.ADD", key, 1))),
    workload("single-check", "BF.EXISTS, one at a time on each of 50 connections",
        |target| check(target, Dataset::Large, UNPIPELINED_CONNECTIONS, Items::Mixed, |key| Template::pipeline("BF.EXISTS", key, 1))),
    workload("fairness", "BF.EXISTS, one at a time, beside a client that streams BF.MEXISTS", fairness),
];

fn add(
    target: &mut Target,
    connections: usize,
    template: fn(&str) -> Template,
) -> Result<Measurement> {
    target.reset(Dataset::Spare)?;
    let key = target.key(Dataset::Spare);
    let members = target.members(Dataset::Spare);
    // Warm up first. Otherwise a short run would mostly measure page faults.
    let warm_up_items = members / 100;
    target.measure(Load::new(
        Template::batches("BF.MADD", &key, 1, BATCH_ITEMS),
        Items::New { from: 0, to: warm_up_items },
    ))?;
    let load = Load::new(
        template(&key),
        Items::New { from: warm_up_items + BATCH_ITEMS as u64, to: members },
    );
    target.measure(Load { connections, duration: Some(target.duration), ..load })
}

fn check(
    target: &mut Target,
    dataset: Dataset,
    connections: usize,
    items: fn(u64) -> Items,
    template: fn(&str) -> Template,
) -> Result<Measurement> {
    target.ensure_filled(dataset)?;
    let load = target.load(dataset, template(&target.key(dataset)), items(target.members(dataset)));
    target.measure(Load { connections, duration: Some(target.duration), ..load })
}

fn fairness(target: &mut Target) -> Result<Measurement> {
    target.ensure_filled(Dataset::Large)?;
    let template =
        Template::batches("BF.MEXISTS", &target.key(Dataset::Large), STREAMED_BATCHES, BATCH_ITEMS);
    let load = Load {
        duration: Some(target.duration),
        connections: 1,
        ..Load::new(template, Items::NonMembers)
    };
    let connector = target.connector.clone();
    let streamer = std::thread::spawn(move || load.run(&connector));
    let measurement = check(target, Dataset::Large, 1, Items::Mixed, |key| {
        Template::pipeline("BF.EXISTS", key, 1)
    });
    streamer.join().map_err(|_| "the streaming client panicked")??;
    // CPU time per item would mislead here, since the streaming client caused nearly all of it.
    Ok(Measurement { cpu_ns_per_item: None, ..measurement? })
}
