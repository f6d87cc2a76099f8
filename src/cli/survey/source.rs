//! The server or cluster whose filters are read, and what may have been missed there.

use std::collections::BTreeMap;

use super::cluster::{Share, visit_shards};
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

/// Which databases one scan covers.
#[derive(Clone, Copy)]
enum Scope {
    Only(i64),
    AllExcept(Option<i64>),
}

pub struct Source {
    pub node: Node,
    pub selection: KeySelection,
    databases: Databases,
    /// Whether the other server is a cluster, which has only database 0.
    goes_to_cluster: bool,
    /// The most slots of a cluster that a scan has found without an owner.
    unowned_slots: u64,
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
    pub fn new(from: Remote, to: &Remote, databases: Databases, selection: KeySelection) -> Self {
        let goes_to_cluster = to.slot_map().is_some();
        Self { node: Node::new(from), selection, databases, goes_to_cluster, unowned_slots: 0 }
    }

    pub fn inventory(&mut self) -> Result<Inventory> {
        match self.scan(self.only_db().map_or(Scope::AllExcept(None), Scope::Only))? {
            (_, Some(refusal)) => Err(format!("cannot read all databases: {refusal}").into()),
            (inventory, None) => Ok(inventory),
        }
    }

    /// Looks for what `inventory` leaves out.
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
        if self.unowned_slots > 0 {
            let slots = pluralize(self.unowned_slots, "slot");
            remarks.gaps.push(format!("The cluster has {slots} without an owner to read from."));
        }
        let remote = &mut self.node.remote;
        if remote.slot_map().is_none() && Hello::ask(remote)?.is_some_and(|it| it.is_replica) {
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

    /// Like [`scan_node`], for all nodes.
    fn scan(&mut self, scope: Scope) -> Result<(Inventory, Option<RemoteError>)> {
        if self.node.remote.slot_map().is_none() {
            return scan_node(&mut self.node, None, scope, &self.selection);
        }
        let (parts, unowned) = visit_shards(&self.node.remote, |node, share| {
            scan_node(node, Some(share), scope, &self.selection)
        })?;
        self.unowned_slots = self.unowned_slots.max(unowned);
        let (mut inventory, mut refusal) = (Inventory::default(), None);
        for (part, refused) in parts {
            inventory.extend(part);
            refusal = refusal.or(refused);
        }
        Ok((inventory, refusal))
    }

    fn remark_on_other_databases(&mut self, own: i64, remarks: &mut Remarks) -> Result {
        let (others, refusal) = self.scan(Scope::AllExcept(Some(own)))?;
        if let Some(refusal) = refusal {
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
        let advice = match self.goes_to_cluster {
            true => "A cluster has only database 0. End FROM_URL with /DB to take that one alone.",
            false => "Pass --all-databases, or end FROM_URL with /0 to mean that database alone.",
        };
        match self.databases {
            Databases::Default => remarks.gaps.push(format!("Left out: {list}. {advice}")),
            _ => remarks.notes.push(format!("Left out: {list}.")),
        }
        Ok(())
    }
}

/// Scans a server, or one primary of a cluster. Also returns its refusal, if the user may not select
/// every database.
fn scan_node(
    node: &mut Node,
    share: Option<&Share>,
    scope: Scope,
    selection: &KeySelection,
) -> Result<(Inventory, Option<RemoteError>)> {
    let mut inventory = Inventory::default();
    match scope {
        Scope::Only(db) => {
            node.remote.select(db)?;
            inventory.scan(node, share, selection)?;
        }
        // `INFO` and `CONFIG` know how many there are, but few users may ask them.
        Scope::AllExcept(except) => {
            for db in (0..).filter(|&db| Some(db) != except) {
                match node.remote.select(db) {
                    Ok(()) => inventory.scan(node, share, selection)?,
                    Err(error) if error.reply_contains("NOPERM") => {
                        return Ok((inventory, Some(error)));
                    }
                    Err(error) if error.reply_starts_with("ERR") => break,
                    Err(error) => return Err(error.into()),
                }
            }
        }
    }
    Ok((inventory, None))
}
