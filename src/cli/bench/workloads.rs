//! The throughput and latency workloads. Unless its row says otherwise, a workload runs 8
//! connections against the large filter.

use std::time::Instant;

use redis::cmd;

use super::load::{Items, Load, Stats};
use super::target::{BATCH_ITEMS, Dataset, Measurement, PIPELINE_DEPTH, Target};
use super::template::Template;
use crate::cli::Result;

const UNPIPELINED_CONNECTIONS: usize = 50;
/// How many batches the streaming client writes before it reads.
const STREAMED_BATCHES: usize = 100;

const CHECK_SCRIPT: &str = "return redis.call('BF.EXISTS', KEYS[1], ARGV[1])";
/// Returns how many of its items were new.
const LOOP_SCRIPT: &str = "local new = 0 for n = 1, tonumber(ARGV[2]) do \
    new = new + redis.call('BF.ADD', KEYS[1], ARGV[1] .. n) end return new";
const LOOP_ITEMS: u64 = 200_000;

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
        |target| add(target, 8, |key| Template::pipeline("BF.ADD", key, PIPELINE_DEPTH).in_transaction())),
    workload("multi-check", "BF.EXISTS, 100 to a transaction",
        |target| check(target, Dataset::Large, 8, Items::Mixed, |key| Template::pipeline("BF.EXISTS", key, PIPELINE_DEPTH).in_transaction())),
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
    workload("script-pipeline", "EVALSHA of one BF.EXISTS, 100 to a pipeline",
        |target| check_by_script(target, 8, PIPELINE_DEPTH)),
    workload("script-single", "EVALSHA of one BF.EXISTS, one at a time on each of 50 connections",
        |target| check_by_script(target, UNPIPELINED_CONNECTIONS, 1)),
    workload("script-loop", "One script that loops over 200,000 BF.ADD", add_in_script),
    workload("fairness", "BF.EXISTS, one at a time, beside a client that streams BF.MEXISTS", fairness),
    workload("cuckoo-fill", "CF.INSERT of 1,000, filling the cuckoo filter",
        |target| target.fill(Dataset::Cuckoo)),
    workload("cuckoo-members", "CF.MEXISTS of 1,000 members",
        |target| check(target, Dataset::Cuckoo, 8, Items::Members, |key| Template::batches("CF.MEXISTS", key, 1, BATCH_ITEMS))),
    workload("cuckoo-non-members", "CF.MEXISTS of 1,000 non-members",
        |target| check(target, Dataset::Cuckoo, 8, |_| Items::NonMembers, |key| Template::batches("CF.MEXISTS", key, 1, BATCH_ITEMS))),
    workload("cuckoo-delete", "CF.DEL, 100 to a pipeline", delete),
    workload("bitmap-pipeline-set", "SETBIT, 100 to a pipeline",
        |target| set_bits(target, |key| Template::bits(key, true, PIPELINE_DEPTH))),
    workload("bitmap-pipeline-get", "GETBIT, 100 to a pipeline",
        |target| check(target, Dataset::Bitmap, 8, Items::Mixed, |key| Template::bits(key, false, PIPELINE_DEPTH))),
    workload("bitmap-multi-set", "SETBIT, 100 to a transaction",
        |target| set_bits(target, |key| Template::bits(key, true, PIPELINE_DEPTH).in_transaction())),
    workload("bitmap-multi-get", "GETBIT, 100 to a transaction",
        |target| check(target, Dataset::Bitmap, 8, Items::Mixed, |key| Template::bits(key, false, PIPELINE_DEPTH).in_transaction())),
];

fn add(
    target: &mut Target,
    connections: usize,
    template: fn(&str) -> Template,
) -> Result<Measurement> {
    let items = Items::New { from: warm_up_spare(target)?, to: target.members(Dataset::Spare) };
    let load = Load::new(template(&target.key(Dataset::Spare)), items);
    target.measure(Load { connections, duration: Some(target.duration), ..load })
}

fn set_bits(target: &mut Target, template: fn(&str) -> Template) -> Result<Measurement> {
    target.reset(Dataset::Bitmap)?;
    let items = Items::New { from: 0, to: target.members(Dataset::Bitmap) };
    let load = Load::new(template(&target.key(Dataset::Bitmap)), items);
    target.measure(Load { duration: Some(target.duration), ..load })
}

/// Starts the spare filter anew with a few items, since a short run would otherwise mostly measure
/// page faults. Returns the first item that it does not hold.
fn warm_up_spare(target: &mut Target) -> Result<u64> {
    target.reset(Dataset::Spare)?;
    let items = target.members(Dataset::Spare) / 100;
    let template = Template::batches("BF.MADD", &target.key(Dataset::Spare), 1, BATCH_ITEMS);
    target.measure(Load::new(template, Items::New { from: 0, to: items }))?;
    Ok(items + BATCH_ITEMS as u64)
}

fn add_in_script(target: &mut Target) -> Result<Measurement> {
    warm_up_spare(target)?;
    let items = LOOP_ITEMS.min(target.members(Dataset::Spare) / 2);
    let keys = target.key_on_each(Dataset::Spare);
    target.measure_with(|target| {
        let mut stats = Stats::default();
        for key in keys {
            let start = Instant::now();
            let new: u64 = target
                .query(cmd("EVAL").arg(LOOP_SCRIPT).arg(1).arg(key).arg("item:").arg(items))?;
            stats.latencies.push(start.elapsed());
            stats.items += items;
            stats.false_positives += items.abs_diff(new);
        }
        (stats.non_members, stats.elapsed) = (stats.items, stats.latencies.iter().sum());
        Ok(stats.checked()?)
    })
}

/// Adds the deleted items again afterwards, which is quicker than filling the filter anew.
fn delete(target: &mut Target) -> Result<Measurement> {
    target.ensure_filled(Dataset::Cuckoo)?;
    let key = target.key(Dataset::Cuckoo);
    let load =
        |name, items| Load::new(Template::pipeline(name, &key, PIPELINE_DEPTH), Items::Once(items));
    let deletes = load("CF.DEL", target.members(Dataset::Cuckoo));
    let measurement = target.measure(Load { duration: Some(target.duration), ..deletes })?;
    match target.primaries.len() {
        1 => target.measure(load("CF.ADD", measurement.items))?,
        // Each primary has got to another item.
        _ => target.fill(Dataset::Cuckoo)?,
    };
    Ok(measurement)
}

fn check_by_script(target: &mut Target, connections: usize, depth: usize) -> Result<Measurement> {
    let digest: String =
        target.query_primaries(cmd("SCRIPT").arg("LOAD").arg(CHECK_SCRIPT))?.remove(0);
    check(target, Dataset::Large, connections, Items::Mixed, |key| {
        Template::script_calls(&digest, key, depth)
    })
}

fn check(
    target: &mut Target,
    dataset: Dataset,
    connections: usize,
    items: fn(u64) -> Items,
    template: impl FnOnce(&str) -> Template,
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
    let primaries = target.primaries.clone();
    let streamer = std::thread::spawn(move || load.run(&primaries));
    let measurement = check(target, Dataset::Large, 1, Items::Mixed, |key| {
        Template::pipeline("BF.EXISTS", key, 1)
    });
    streamer.join().map_err(|_| "the streaming client panicked")??;
    // CPU time per item would mislead here, since the streaming client caused nearly all of it.
    Ok(Measurement { cpu_ns_per_item: None, ..measurement? })
}
