//! `mayhold cluster status`

use std::io::{self, Write};

use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;

use super::diagnosis;
use super::nodes::Nodes;
use super::overview::Overview;
use crate::cli::remote::ServerUrl;
use crate::cli::terminal::pluralize;
use crate::cli::{ExitWith, Result};
use crate::slot::SlotSet;
use crate::topology::{Move, NodeId, Shard, SyncState};

const HEADINGS: [&str; 8] = ["SHARD", "NODE", "ROLE", "SYNC", "STATE", "SLOTS", "KEYS", "MEMORY"];
const TEXT_COLUMNS: usize = 5;

/// Show the shards and nodes, and what is wrong; the exit status says whether all slots are served
#[derive(clap::Args)]
pub struct Status {
    /// Print a JSON object instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerUrl,
}

#[derive(Serialize)]
struct Report<'a> {
    all_slots_served: bool,
    shards: Vec<ShardReport<'a>>,
    moves: &'a [Move],
    problems: Vec<String>,
}

#[derive(Serialize)]
struct ShardReport<'a> {
    name: &'a str,
    served: bool,
    slots: &'a SlotSet,
    slot_count: usize,
    /// The primary is the first.
    nodes: Vec<NodeReport<'a>>,
}

/// The figures are `None` for a node that does not answer.
#[derive(Serialize)]
struct NodeReport<'a> {
    id: &'a str,
    address: String,
    role: &'static str,
    sync: &'static str,
    state: &'static str,
    reaches_etcd: Option<bool>,
    keys: Option<u64>,
    used_memory: Option<u64>,
    max_memory: Option<u64>,
}

impl Status {
    pub fn run(self) -> Result {
        let nodes = Nodes::find(&self.server)?;
        let report = Report::new(&nodes.overview);
        let out = &mut io::stdout().lock();
        let printed = match self.json {
            true => writeln!(out, "{}", serde_json::to_string_pretty(&report)?),
            false => report.print(out),
        };
        // A reader that has exited must not turn an outage into success.
        if report.all_slots_served {
            Ok(printed?)
        } else {
            Err(ExitWith { status: 1, error: None }.into())
        }
    }
}

impl<'a> Report<'a> {
    fn new(overview: &'a Overview) -> Self {
        let shard_report = |(name, shard): (&'a String, &'a Shard)| {
            let ids = std::iter::once(&shard.primary).chain(shard.replicas().map(|(id, _)| id));
            let mut nodes = Vec::from_iter(ids.map(|id| NodeReport::new(overview, shard, id)));
            nodes[1..].sort_by(|first, second| first.address.cmp(&second.address));
            let (served, slots) = (overview.is_served(shard), &shard.slots);
            ShardReport { name, served, slots, slot_count: slots.len(), nodes }
        };
        Self {
            all_slots_served: overview.down_shards().count() == 0,
            shards: overview.topology.shards.iter().map(shard_report).collect(),
            moves: &overview.topology.moves,
            problems: diagnosis::problems(overview),
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let mut rows = vec![HEADINGS.map(String::from)];
        rows.extend(self.shards.iter().flat_map(|it| it.nodes.iter().map(|node| node.cells(it))));
        let widths: [usize; HEADINGS.len()] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].len()).fold(0, usize::max)
        });
        for row in &rows {
            let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
                if column < TEXT_COLUMNS {
                    format!("{cell:<width$}")
                } else {
                    format!("{cell:>width$}")
                }
            });
            writeln!(out, "{}", Vec::from_iter(cells).join("  "))?;
        }
        writeln!(out)?;
        for Move { slots, from, to, .. } in self.moves {
            writeln!(out, "Moving {} from {from} to {to}.", pluralize(slots.len() as u64, "slot"))?;
        }
        self.problems.iter().try_for_each(|problem| writeln!(out, "{problem}"))?;
        match self.shards.iter().filter(|it| !it.served).map(|it| it.slot_count as u64).sum() {
            0 => writeln!(out, "All slots are served."),
            count => writeln!(out, "Not served: {}.", pluralize(count, "slot")),
        }
    }
}

impl<'a> NodeReport<'a> {
    fn new(overview: &Overview, shard: &Shard, id: &'a NodeId) -> Self {
        let (node, status) = (&shard.nodes[id], overview.status(id));
        Self {
            id,
            address: node.address.to_string(),
            role: if *id == shard.primary { "primary" } else { "replica" },
            sync: match node.sync {
                SyncState::InSync => "in sync",
                SyncState::Fenced { .. } => "fenced",
                SyncState::OutOfSync => "out of sync",
            },
            state: match status {
                Some(_) => "running",
                None if overview.is_running(id, node) => "no answer",
                None => "not running",
            },
            reaches_etcd: status.map(|status| status.reaches_etcd),
            keys: status.map(|status| status.keys),
            used_memory: status.map(|status| status.used_memory),
            max_memory: status.map(|status| status.max_memory),
        }
    }

    fn cells(&self, shard: &ShardReport<'_>) -> [String; HEADINGS.len()] {
        let memory = self.used_memory.map(|used| match self.max_memory {
            Some(max @ 1..) => format!("{} of {}", HumanBytes(used), HumanBytes(max)),
            _ => HumanBytes(used).to_string(),
        });
        let is_primary = self.id == shard.nodes[0].id;
        [
            shard.name.into(),
            self.address.clone(),
            self.role.into(),
            self.sync.into(),
            self.state.into(),
            if is_primary {
                HumanCount(shard.slot_count as u64).to_string()
            } else {
                String::new()
            },
            self.keys.map_or("-".into(), |keys| HumanCount(keys).to_string()),
            memory.unwrap_or("-".into()),
        ]
    }
}
