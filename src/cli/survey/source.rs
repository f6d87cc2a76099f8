//! The server or cluster whose filters are read, and what may have been missed there.

use std::collections::BTreeMap;

use super::cluster::{self, Shard};
use super::identity::Hello;
use super::inventory::{Group, Inventory, Obstacle};
use super::node::Node;
use crate::cli::Result;
use crate::cli::remote::{Remote, RemoteError};
use crate::cli::selection::{KeySelection, STRINGS_HINT};
use crate::cli::terminal::{pluralize, quoted};

/// Which databases the user asked for.
#[derive(Clone, Copy, PartialEq)]
pub enum Databases {
    All,
    Named(i64),
    /// Database 0, from a user who may not know that there are others.
    Default,
}

pub struct Source {
    pub nodes: Vec<Node>,
    pub selection: KeySelection,
    databases: Databases,
    /// What each node of a cluster said of itself at the start. Empty for a single server.
    shards: Vec<Shard>,
}

/// Sentences for the end of a report.
#[derive(Default)]
pub struct Remarks {
    pub notes: Vec<String>,
    /// Why filters may have been left out. Any of these makes the subcommand fail.
    pub gaps: Vec<String>,
}

impl Remarks {
    pub fn print(&self) {
        self.notes.iter().chain(&self.gaps).for_each(|sentence| eprintln!("{sentence}"));
    }
}

impl Source {
    pub fn open(mut seed: Remote, databases: Databases, selection: KeySelection) -> Result<Self> {
        let is_cluster = cluster::is_cluster(&mut seed)?;
        let mut remotes = if is_cluster { cluster::primaries(seed)? } else { vec![seed] };
        let mut shards = Vec::new();
        for remote in remotes.iter_mut().filter(|_| is_cluster) {
            let shard = Shard::ask(remote)?;
            if shard.has_moving_slots {
                let address = &remote.address;
                return Err(format!("slots are moving at {address}; wait until that ends").into());
            }
            shards.push(shard);
        }
        Ok(Self {
            nodes: remotes.into_iter().map(Node::new).collect(),
            selection,
            databases,
            shards,
        })
    }

    pub fn inventory(&mut self) -> Result<Inventory> {
        let mut inventory = Inventory::default();
        match self.only_db() {
            None => {
                if let Some(refusal) = self.scan_databases(None, &mut inventory)? {
                    return Err(format!("cannot read all databases: {refusal}").into());
                }
            }
            Some(db) => {
                for (index, node) in self.nodes.iter_mut().enumerate() {
                    node.remote.select(db)?;
                    inventory.scan(index, node, &self.selection)?;
                }
            }
        }
        Ok(inventory)
    }

    /// Looks for what `inventory` leaves out. Call this last, since slots may move at any time.
    pub fn remarks(&mut self, inventory: &Inventory) -> Result<Remarks> {
        let mut remarks = Remarks::default();
        let has_filters = inventory.groups.iter().any(Group::may_have_filters);
        if let Some(pattern) = self.selection.filter_pattern().filter(|_| !has_filters) {
            remarks.gaps.push(format!("No filter matches {}.", quoted(pattern)));
        }
        let strings = inventory.groups.iter().flat_map(Group::string_keys);
        remarks.gaps.extend(self.selection.describe_unmatched(strings));
        if !self.selection.takes_strings() && inventory.passes_over_strings() {
            remarks.notes.push(STRINGS_HINT.into());
        }
        if let Some(db) = self.only_db() {
            self.remark_on_other_databases(db, &mut remarks)?;
        }
        if !self.shards.is_empty() {
            self.remark_on_slots(&mut remarks)?;
        } else if Hello::ask(&mut self.nodes[0].remote)?.is_some_and(|hello| hello.is_replica) {
            let note = "The source is a replica, and may lack writes that its primary has.";
            remarks.notes.push(note.into());
        }
        Ok(remarks)
    }

    fn only_db(&self) -> Option<i64> {
        match self.databases {
            Databases::All => None,
            Databases::Named(db) => Some(db),
            Databases::Default => Some(0),
        }
    }

    /// Returns the server's refusal, if the user may not select every database.
    fn scan_databases(
        &mut self,
        except: Option<i64>,
        inventory: &mut Inventory,
    ) -> Result<Option<RemoteError>> {
        for (index, node) in self.nodes.iter_mut().enumerate() {
            // `INFO` and `CONFIG` know how many there are, but few users may ask them.
            for db in (0..).filter(|&db| Some(db) != except) {
                match node.remote.select(db) {
                    Ok(()) => inventory.scan(index, node, &self.selection)?,
                    Err(error) if error.reply_contains("NOPERM") => return Ok(Some(error)),
                    Err(error) if error.reply_starts_with("ERR") => break,
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(None)
    }

    fn remark_on_other_databases(&mut self, own: i64, remarks: &mut Remarks) -> Result {
        let mut others = Inventory::default();
        if let Some(refusal) = self.scan_databases(Some(own), &mut others)? {
            remarks.notes.push(format!("Other databases may hold filters too: {refusal}."));
        }
        let mut counts = BTreeMap::<i64, (u64, u64, u64)>::new();
        for group in &others.groups {
            let is_unknown = |obstacle: &&Obstacle| matches!(obstacle, Obstacle::UnknownType(_));
            let unknown = group.obstacles.values().filter(is_unknown).count();
            let count = counts.entry(group.db).or_default();
            let strings = group.string_keys().count();
            let all = group.filters.len() + group.strings.len() + group.obstacles.len();
            count.0 += (all - strings - unknown) as u64;
            count.1 += strings as u64;
            count.2 += unknown as u64;
        }
        let describe = |(db, (filters, strings, unknown))| {
            let parts =
                [(filters, "filter"), (strings, "string"), (unknown, "unreadable key")].into_iter();
            let parts = parts.filter(|&(count, _)| count > 0);
            let parts = Vec::from_iter(parts.map(|(count, noun)| pluralize(count, noun)));
            format!("{} in database {db}", parts.join(" and "))
        };
        let list = Vec::from_iter(counts.into_iter().map(describe)).join(", ");
        if list.is_empty() {
            return Ok(());
        }
        let advice = "Pass --all-databases, or end FROM_URL with /0 to mean that database alone.";
        match self.databases {
            Databases::Default => remarks.gaps.push(format!("Left out: {list}. {advice}")),
            _ => remarks.notes.push(format!("Left out: {list}.")),
        }
        Ok(())
    }

    fn remark_on_slots(&mut self, remarks: &mut Remarks) -> Result {
        let now = self.nodes.iter_mut().map(|node| Shard::ask(&mut node.remote));
        if now.collect::<Result<Vec<_>>>()? != self.shards {
            let gap =
                "Slots have moved meanwhile, so filters may have been missed. Run this again.";
            remarks.gaps.push(gap.into());
        }
        if let unowned @ 1.. = cluster::unowned_slots(&self.shards) {
            let slots = pluralize(unowned, "slot");
            remarks.gaps.push(format!("The cluster has {slots} without an owner to read from."));
        }
        Ok(())
    }
}
