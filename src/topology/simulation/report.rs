//! What a run has found, and what it has covered.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::time::Duration;

use crate::topology::{Shard, SyncState, Topology};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    /// A check would answer 0 for an acknowledged item.
    Denied,
    NewTwice,
    /// A node that may be promoted lacks an acknowledged item.
    InSyncWithoutItem,
    InconsistentTopology,
    NoRecovery,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    AcknowledgedAdd,
    AddWithoutEtcd,
    UnconfirmedAdd,
    CheckOnReplica,
    Failover,
    Handover,
    CancelledHandover,
    RestartedPrimary,
    AcceptedLoss,
    FencedReplica,
    AdmittedReplica,
    ForgottenNode,
    ForgottenShard,
    CompletedMove,
    CancelledMove,
    /// A swap took effect after its sender had given up.
    LateSwap,
}

#[derive(Default)]
pub struct Report {
    pub violations: Vec<Violation>,
    pub counts: BTreeMap<Event, u64>,
    /// The faults, changes and violations, for whoever has to understand a failure.
    pub log: String,
}

impl Report {
    pub fn count(&mut self, event: Event) {
        *self.counts.entry(event).or_default() += 1;
    }

    pub fn total(&self, event: Event) -> u64 {
        self.counts.get(&event).copied().unwrap_or_default()
    }

    pub fn note(&mut self, now: Duration, text: impl Display) {
        writeln!(self.log, "{:6} {text}", now.as_millis()).unwrap();
    }

    pub fn violate(&mut self, now: Duration, violation: Violation, details: impl Display) {
        if !self.violations.contains(&violation) {
            self.violations.push(violation);
            self.note(now, format_args!("VIOLATION {violation:?}: {details}"));
        }
    }

    #[track_caller]
    pub fn assert_sound(&self, seed: u64) {
        let Self { violations, log, .. } = self;
        assert!(violations.is_empty(), "{log}\nseed {seed} has found {violations:?}");
    }

    pub fn note_change(&mut self, now: Duration, author: &str, old: &Topology, new: &Topology) {
        let mut text = format!("version {} by {author}:", new.version);
        for (name, shard) in &new.shards {
            if old.shards.get(name) != Some(shard) {
                write!(text, " {name} {:?} {}", shard.slots, describe_nodes(shard)).unwrap();
            }
        }
        self.note(now, format_args!("{text} {:?}", new.moves));
        for (name, shard) in &old.shards {
            match new.shards.get(name) {
                Some(changed) => self.count_changes(shard, changed),
                None => self.count(Event::ForgottenShard),
            }
        }
        for ended in old.moves.iter().filter(|each| !new.moves.contains(each)) {
            let is_cancelled = old.shards[&ended.to].slots == new.shards[&ended.to].slots;
            self.count(if is_cancelled { Event::CancelledMove } else { Event::CompletedMove });
        }
    }

    fn count_changes(&mut self, old: &Shard, new: &Shard) {
        if old.successor.as_ref() == Some(&new.primary) {
            return self.count(Event::Handover);
        } else if old.primary != new.primary {
            return self.count(Event::Failover);
        } else if old.epoch != new.epoch {
            return self.count(Event::RestartedPrimary);
        } else if old.successor.is_some() && new.successor.is_none() {
            self.count(Event::CancelledHandover);
        }
        for (id, node) in &old.nodes {
            match (node.sync, new.nodes.get(id).map(|node| node.sync)) {
                (_, None) => self.count(Event::ForgottenNode),
                (SyncState::InSync, Some(SyncState::Fenced { .. })) => {
                    self.count(Event::FencedReplica)
                }
                (SyncState::OutOfSync, Some(SyncState::InSync)) => {
                    self.count(Event::AdmittedReplica)
                }
                _ => {}
            }
        }
    }
}

fn describe_nodes(shard: &Shard) -> String {
    let nodes = shard.nodes.iter().map(|(id, node)| match id {
        _ if shard.primary == *id => format!("{} Primary", node.run_id),
        _ if shard.successor.as_ref() == Some(id) => format!("{} Successor", node.run_id),
        _ => format!("{} {:?}", node.run_id, node.sync),
    });
    nodes.collect::<Vec<_>>().join(", ")
}
