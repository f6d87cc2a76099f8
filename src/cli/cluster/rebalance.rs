//! `mayhold cluster rebalance` and `mayhold cluster drain`

use std::io::{self, Write};
use std::time::Instant;

use indicatif::HumanBytes;

use super::diagnosis;
use super::mover::{Mover, Tally, describe};
use super::nodes::Nodes;
use super::overview::Overview;
use super::patience::Patience;
use super::planner::{self, Holder, Round};
use crate::cli::Result;
use crate::cli::interrupt::{INTERRUPTED_STATUS, on_interrupt};
use crate::cli::remote::ServerUrl;
use crate::cli::terminal::pluralize;
use crate::topology::Shard;

/// A plan leaves a tenth of `maxmemory` free, for the writes that go on meanwhile.
const RESERVE_PARTS: u64 = 10;

/// Move slots until the shards have about the same memory
#[derive(clap::Args)]
pub struct Rebalance {
    /// Print the plan, and move nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    server: ServerUrl,
}

/// Move all slots of a shard to the others, so that its nodes can be stopped
#[derive(clap::Args)]
pub struct Drain {
    shard: String,
    /// Print the plan, and move nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    server: ServerUrl,
}

impl Rebalance {
    pub fn run(self) -> Result {
        let mut nodes = Nodes::find(&self.server)?;
        let (holders, usage) = measure(&mut nodes)?;
        let plan = planner::rebalance(&holders, &usage);
        if plan.is_empty() {
            let reason = match holders.len() {
                1 => "only one shard is running",
                _ => "the shards are as even as their keys and maxmemory allow",
            };
            Ok(writeln!(io::stdout(), "Nothing to move: {reason}.")?)
        } else if self.dry_run {
            print_plan(&plan, &holders, &usage)
        } else {
            carry_out(&mut nodes, plan)
        }
    }
}

impl Drain {
    pub fn run(self) -> Result {
        let name = &self.shard;
        let mut nodes = Nodes::find(&self.server)?;
        nodes.overview.shard(name)?;
        let (holders, usage) = measure(&mut nodes)?;
        if let Some(drained) =
            holders.iter().position(|it| it.name == *name && !it.slots.is_empty())
        {
            if holders.len() == 1 {
                return Err(format!("no other shard is running to take the slots of {name}").into());
            }
            let plan = vec![planner::drain(&holders, &usage, drained).map_err(|error| {
                format!("cannot drain {name}: {error}. Raise maxmemory, or add a shard")
            })?];
            if self.dry_run {
                return print_plan(&plan, &holders, &usage);
            }
            carry_out(&mut nodes, plan)?;
        }
        let topology = &nodes.overview.topology;
        let has_slots = topology.shards.get(name).is_some_and(|shard| !shard.slots.is_empty());
        if has_slots || topology.move_of(name).is_some() {
            return Err(format!("someone else has moved slots to {name} meanwhile").into());
        }
        Ok(writeln!(
            io::stdout(),
            "Shard {name} has no slots, and its nodes may now be stopped. While they run, a rebalance gives it slots again."
        )?)
    }
}

/// Returns the shards that can hold slots, and the bytes of each slot, once no slots are moving.
fn measure(nodes: &mut Nodes) -> Result<(Vec<Holder>, Vec<u64>)> {
    on_interrupt(|| {
        eprintln!(
            "\nmayhold: interrupted. Moves under way finish by themselves; run the command again for the rest"
        );
        std::process::exit(INTERRUPTED_STATUS);
    })?;
    let mut patience = Patience::default();
    let mut announced = None;
    let usage = loop {
        let overview = &nodes.overview;
        let mut trouble = diagnosis::obstacle(overview);
        if trouble.is_none() && overview.topology.moves.is_empty() {
            match usage_of_slots(nodes) {
                Ok(usage) => break usage,
                Err(error) => trouble = Some(format!("The slots cannot be measured: {error}.")),
            }
        }
        let reason = trouble.clone().unwrap_or("Slots are moving already.".into());
        if announced.replace(reason.clone()).as_ref() != Some(&reason) {
            eprintln!("Waiting. {reason}");
        }
        patience.bear(trouble, overview)?;
        nodes.look_again();
    };
    let overview = &nodes.overview;
    let mut holders = Vec::new();
    for (name, shard) in &overview.topology.shards {
        if overview.is_served(shard) {
            let limit = limit(overview, shard, &usage);
            holders.push(Holder { name: name.clone(), slots: shard.slots.clone(), limit });
        } else {
            eprintln!("Shard {name} is left out, since it has no running primary.");
        }
    }
    Ok((holders, usage))
}

fn usage_of_slots(nodes: &Nodes) -> Result<Vec<u64>> {
    let overview = &nodes.overview;
    let mut primaries = Vec::new();
    for (name, shard) in overview.topology.shards.iter().filter(|(_, it)| !it.slots.is_empty()) {
        let own_view = overview.status(&shard.primary).and_then(|it| it.topology.shards.get(name));
        if own_view.is_none_or(|own| own.slots != shard.slots) {
            return Err(format!("the primary of {name} has not heard of the latest move").into());
        }
        primaries.push(shard.primary.clone());
    }
    nodes.usage(&primaries)
}

/// Replicas must hold the slots too, so the node with the least room counts.
fn limit(overview: &Overview, shard: &Shard, usage: &[u64]) -> u64 {
    let held: u64 = shard.slots.iter().map(|slot| usage[usize::from(slot)]).sum();
    let limits =
        overview.answering(shard).filter(|(_, _, it)| it.max_memory > 0).map(|(_, _, it)| {
            let overhead = it.used_memory.saturating_sub(held);
            (it.max_memory - it.max_memory / RESERVE_PARTS).saturating_sub(overhead)
        });
    limits.min().unwrap_or(u64::MAX)
}

fn print_plan(plan: &[Round], holders: &[Holder], usage: &[u64]) -> Result {
    let out = &mut io::stdout().lock();
    for transfer in plan.iter().flatten() {
        writeln!(out, "Would move {}: {}", describe(transfer), transfer.slots)?;
    }
    for Holder { name, slots: before, .. } in holders {
        let after = plan.iter().flatten().fold(before.clone(), |slots, it| {
            if it.to == *name { slots.with(&it.slots) } else { slots.without(&it.slots) }
        });
        let [before, after] = [before, &after].map(|slots| {
            let bytes = slots.iter().map(|slot| usage[usize::from(slot)]).sum();
            format!("{} ({})", pluralize(slots.len() as u64, "slot"), HumanBytes(bytes))
        });
        writeln!(out, "Shard {name} has {before}, and would have {after}.")?;
    }
    Ok(())
}

fn carry_out(nodes: &mut Nodes, plan: Vec<Round>) -> Result {
    let started_at = Instant::now();
    let planned_slots: usize = plan.iter().flatten().map(|it| it.slots.len()).sum();
    let mut mover = Mover::new(nodes, plan.iter().flatten().map(|it| it.bytes).sum());
    let outcome = plan.into_iter().try_for_each(|round| mover.run(round));
    let Tally { slots, bytes, longest_hold } = mover.finish();
    outcome.map_err(|error| {
        format!(
            "{error}\n{slots} of {planned_slots} slots have moved. Moves under way finish by themselves; run the command again for the rest"
        )
    })?;
    Ok(writeln!(
        io::stdout(),
        "Moved {} ({}) in {:.1} s. Commands were held for at most {} ms.",
        pluralize(slots, "slot"),
        HumanBytes(bytes),
        started_at.elapsed().as_secs_f64(),
        longest_hold.as_micros().div_ceil(1_000),
    )?)
}
