//! What is timed. Unless a row says otherwise, 8 connections work on the large filter.

use super::load::{Items, Load};
use super::script::Script;
use super::target::{BATCH, Data, Measured, PIPELINE, Target};
use crate::cli::Result;

const ONE_AT_A_TIME: usize = 50;
/// How many batches the streaming client writes before it reads.
const STREAMED_BATCHES: usize = 100;

pub struct Workload {
    pub name: &'static str,
    pub description: &'static str,
    pub run: fn(&mut Target) -> Result<Measured>,
}

const fn workload(
    name: &'static str,
    description: &'static str,
    run: fn(&mut Target) -> Result<Measured>,
) -> Workload {
    Workload { name, description, run }
}

#[rustfmt::skip]
pub static WORKLOADS: &[Workload] = &[
    workload("fill", "BF.MADD of 1,000, filling the filter",
        |target| target.fill(Data::Large)),
    workload("members", "BF.MEXISTS of 1,000 members",
        |target| check(target, Data::Large, 8, Items::Members, |key| Script::batches("BF.MEXISTS", key, 1, BATCH))),
    workload("strangers", "BF.MEXISTS of 1,000 non-members",
        |target| check(target, Data::Large, 8, |_| Items::Strangers, |key| Script::batches("BF.MEXISTS", key, 1, BATCH))),
    workload("pipeline-add", "BF.ADD, 100 to a pipeline",
        |target| add(target, 8, |key| Script::pipeline("BF.ADD", key, PIPELINE))),
    workload("pipeline-check", "BF.EXISTS, 100 to a pipeline",
        |target| check(target, Data::Large, 8, Items::Mixed, |key| Script::pipeline("BF.EXISTS", key, PIPELINE))),
    workload("multi-add", "BF.ADD, 100 to a transaction",
        |target| add(target, 8, |key| Script::transaction("BF.ADD", key, PIPELINE))),
    workload("multi-check", "BF.EXISTS, 100 to a transaction",
        |target| check(target, Data::Large, 8, Items::Mixed, |key| Script::transaction("BF.EXISTS", key, PIPELINE))),
    workload("scattered-add", "BF.ADD, 100 to a pipeline, each on another small filter",
        |target| target.fill(Data::Small)),
    workload("scattered-check", "BF.EXISTS, 100 to a pipeline, each on another small filter",
        |target| check(target, Data::Small, 8, Items::Mixed, |key| Script::scattered("BF.EXISTS", key, PIPELINE))),
    workload("grown", "BF.MEXISTS of 1,000 non-members, on a default filter that has grown",
        |target| check(target, Data::Grown, 8, |_| Items::Strangers, |key| Script::batches("BF.MEXISTS", key, 1, BATCH))),
    workload("single-add", "BF.ADD, one at a time on each of 50 connections",
        |target| add(target, ONE_AT_A_TIME, |key| Script::pipeline("BF.ADD", key, 1))),
    workload("single-check", "BF.EXISTS, one at a time on each of 50 connections",
        |target| check(target, Data::Large, ONE_AT_A_TIME, Items::Mixed, |key| Script::pipeline("BF.EXISTS", key, 1))),
    workload("fairness", "BF.EXISTS, one at a time, beside a client that streams BF.MEXISTS", fairness),
];

fn add(target: &mut Target, connections: usize, script: fn(&str) -> Script) -> Result<Measured> {
    target.renew(Data::Spare)?;
    let (key, members) = (target.key(Data::Spare), target.members(Data::Spare));
    // A short run would otherwise measure mostly the first touch of each page.
    let warming = members / 100;
    target.measure(Load::new(
        Script::batches("BF.MADD", &key, 1, BATCH),
        Items::New { from: 0, to: warming },
    ))?;
    let load = Load::new(script(&key), Items::New { from: warming + BATCH as u64, to: members });
    target.measure(Load { connections, time: Some(target.time), ..load })
}

fn check(
    target: &mut Target,
    data: Data,
    connections: usize,
    items: fn(u64) -> Items,
    script: fn(&str) -> Script,
) -> Result<Measured> {
    target.ensure_filled(data)?;
    let load = target.load(data, script(&target.key(data)), items(target.members(data)));
    target.measure(Load { connections, time: Some(target.time), ..load })
}

fn fairness(target: &mut Target) -> Result<Measured> {
    target.ensure_filled(Data::Large)?;
    let script = Script::batches("BF.MEXISTS", &target.key(Data::Large), STREAMED_BATCHES, BATCH);
    let load =
        Load { time: Some(target.time), connections: 1, ..Load::new(script, Items::Strangers) };
    let dialer = target.dialer.clone();
    let streamer = std::thread::spawn(move || load.run(&dialer));
    let measured =
        check(target, Data::Large, 1, Items::Mixed, |key| Script::pipeline("BF.EXISTS", key, 1));
    streamer.join().map_err(|_| "the streaming client panicked")??;
    // Nearly all of the server's time went to the other client.
    Ok(Measured { server_cpu: None, ..measured? })
}
