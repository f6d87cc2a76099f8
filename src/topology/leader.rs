//! A primary's decisions: until when it serves, which replicas it waits for, and when it hands over.

use std::collections::BTreeMap;
use std::time::Duration;

use super::duty::{Duty, Part};
use super::map::Topology;
use super::moves::Mover;
use super::shard::{Node, NodeId, SyncState};
use super::situation::{Situation, Timers};

/// Nodes and shards that have nothing to lose are forgotten after this many timeouts of absence.
const TIMEOUTS_UNTIL_FORGOTTEN: u32 = 20;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Condition {
    Fenced(NodeId, u64),
    /// By run id.
    Joining(String),
    NodeAbsent(NodeId),
    ShardAbsent(String),
    HandingOver(NodeId),
    LogFailing,
    PastDeadline,
}

/// It lasts for one term.
#[derive(Default)]
pub struct Leader {
    timers: Timers<Condition>,
    /// The latest of each replica's times in `Observed::replicas`, which outlasts a broken link.
    confirmed_at: BTreeMap<String, Duration>,
    /// The run ids of the replicas that are awaited on their way into sync. Each has the version
    /// on which it was last proposed, since that proposal may take effect until the version changes.
    joining: BTreeMap<String, Option<u64>>,
    mover: Mover,
}

impl Leader {
    pub fn decide(&mut self, situation: &Situation<'_>) -> (Duty, Option<Topology>) {
        let &Situation { now, shard, observed, .. } = situation;
        self.timers.advance(now);
        self.confirmed_at.retain(|run_id, _| shard.nodes.values().any(|it| it.run_id == *run_id));
        self.confirmed_at.extend(observed.replicas.clone());
        let mut duty = Duty {
            part: Part::Primary,
            term: shard.term(),
            served: shard.slots.clone(),
            kept: shard.slots.clone(),
            ..Duty::default()
        };
        let mut proposals = Vec::new();
        for (id, replica) in shard.replicas() {
            proposals.push(self.watch_replica(situation, id, replica, &mut duty));
        }
        proposals.push(self.admit_replicas(situation, &mut duty));
        duty.deadline = self.promised_at(situation).max(situation.read_at) + situation.timeout();
        duty.drops_replicas = now >= duty.deadline && self.gives_way(situation);
        proposals.push(self.mover.decide(situation, &mut duty));
        proposals.push(self.hand_over(situation, &mut duty));
        proposals.push(self.forget_shards(situation));
        (duty, proposals.into_iter().flatten().next())
    }

    /// Every node that could be promoted still followed this primary after the time returned. A
    /// successor waits a timeout from when it stops following, so this counts like a read of etcd.
    fn promised_at(&self, situation: &Situation<'_>) -> Duration {
        let in_sync = situation.shard.replicas().filter(|(_, node)| node.is_in_sync());
        let promised_at = in_sync.map(|(_, node)| self.confirmed_at(&node.run_id)).min();
        // A joining replica may be in sync already, but may also not be. So its promise is needed,
        // and is not enough: a primary that seems alone must stop for an operator to replace it.
        let joining = self.joining.keys().map(|run_id| self.confirmed_at(run_id));
        joining.fold(promised_at.unwrap_or_default(), Duration::min)
    }

    /// A primary that is past its deadline cannot reach etcd, but a replica may, and stands only when
    /// it hears nothing. If none does, their promises get another chance from time to time.
    fn gives_way(&mut self, situation: &Situation<'_>) -> bool {
        let timeouts = (self.timers.elapsed(Condition::PastDeadline, situation.now))
            .div_duration_f64(situation.timeout());
        (0.3..2.0).contains(&(timeouts % 3.0))
    }

    fn confirmed_at(&self, run_id: &str) -> Duration {
        self.confirmed_at.get(run_id).copied().unwrap_or_default()
    }

    fn watch_replica(
        &mut self,
        situation: &Situation<'_>,
        id: &NodeId,
        replica: &Node,
        duty: &mut Duty,
    ) -> Option<Topology> {
        let &Situation { now, observed, .. } = situation;
        let (run_id, timeout) = (&replica.run_id, situation.timeout());
        let set_sync = |sync| situation.propose_for_shard(|shard| shard.set_sync(id, sync));
        match replica.sync {
            SyncState::InSync => {
                duty.awaited.insert(run_id.clone());
                let is_linked = observed.replicas.contains_key(run_id);
                // This is less than a timeout, or a replica that is stuck might depose this primary first.
                let patience = if is_linked { timeout * 2 / 3 } else { timeout / 3 };
                let is_silent = situation.silence_since(self.confirmed_at(run_id)) > patience;
                is_silent.then(|| {
                    set_sync(SyncState::Fenced { since: situation.topology.version + 1 })
                })?
            }
            SyncState::Fenced { since } => {
                let waited = self.timers.elapsed(Condition::Fenced(id.clone(), since), now);
                if waited > replica.fencing_time() {
                    return set_sync(SyncState::OutOfSync);
                }
                duty.awaited.insert(run_id.clone());
                None
            }
            SyncState::OutOfSync
                if situation.has_confirmed(run_id, now.saturating_sub(timeout / 6)) =>
            {
                self.joining.entry(run_id.clone()).or_default();
                None
            }
            SyncState::OutOfSync if !observed.present.contains(run_id) => {
                let absence = self.timers.elapsed(Condition::NodeAbsent(id.clone()), now);
                let is_replaced = situation.shard.nodes.values().any(|other| {
                    other.address == replica.address && observed.present.contains(&other.run_id)
                });
                (is_replaced || absence > timeout * TIMEOUTS_UNTIL_FORGOTTEN)
                    .then(|| situation.propose_for_shard(|shard| _ = shard.nodes.remove(id)))?
            }
            SyncState::OutOfSync => None,
        }
    }

    /// A replica is awaited first, and proposed once it has the writes from before that.
    fn admit_replicas(&mut self, situation: &Situation<'_>, duty: &mut Duty) -> Option<Topology> {
        let &Situation { now, topology, shard, shard_name, .. } = situation;
        let recently = now.saturating_sub(situation.timeout() / 3);
        let mut proposal = None;
        self.joining.retain(|run_id, proposed_on| {
            let candidate = topology.node_with_run(shard_name, run_id).filter(|id| {
                shard.nodes[*id].sync == SyncState::OutOfSync
                    && situation.has_confirmed(run_id, recently)
            });
            let Some(id) = candidate else {
                let is_in_doubt = *proposed_on == Some(topology.version);
                if is_in_doubt {
                    // Any change settles it.
                    proposal = situation.propose(|_| {});
                }
                return is_in_doubt;
            };
            let awaited_since = self.timers.started_at(Condition::Joining(run_id.clone()));
            if awaited_since.is_some_and(|since| situation.has_confirmed(run_id, since)) {
                *proposed_on = Some(topology.version);
                proposal =
                    situation.propose_for_shard(|shard| shard.set_sync(id, SyncState::InSync));
            }
            true
        });
        duty.awaited.extend(self.joining.keys().cloned());
        proposal
    }

    /// Holds commands until the writes under way are confirmed, so that none of them fails.
    fn hand_over(&mut self, situation: &Situation<'_>, duty: &mut Duty) -> Option<Topology> {
        let &Situation { now, shard, shard_name, observed, .. } = situation;
        let timeout = situation.timeout();
        let mut in_sync = shard.replicas().filter(|(_, node)| node.is_in_sync());
        let Some(successor) = &shard.successor else {
            let cannot_log = observed.is_log_failing
                && self.timers.elapsed(Condition::LogFailing, now) > timeout;
            let recently = now.saturating_sub(timeout / 6);
            let (id, _) =
                in_sync.find(|(_, node)| situation.has_confirmed(&node.run_id, recently))?;
            return (cannot_log || observed.is_stopping).then(|| {
                situation.propose_for_shard(|shard| shard.successor = Some(id.clone()))
            })?;
        };
        let held_since = self.timers.started_at(Condition::HandingOver(successor.clone()));
        if held_since.is_some_and(|since| now > since + timeout) {
            return situation.propose_for_shard(|shard| shard.successor = None);
        }
        duty.held = duty.held.with(&std::mem::take(&mut duty.served));
        let held_since = held_since?;
        in_sync
            .all(|(_, node)| situation.has_confirmed(&node.run_id, held_since))
            .then(|| situation.propose(|next| next.promote(shard_name, successor)))?
    }

    /// One primary is enough for this, so it is left to the owner of the first slot.
    fn forget_shards(&mut self, situation: &Situation<'_>) -> Option<Topology> {
        let &Situation { now, topology, observed, .. } = situation;
        let mut proposal = None;
        for (name, shard) in topology.shards.iter().filter(|_| situation.shard.slots.contains(0)) {
            if shard.slots.is_empty()
                && topology.move_of(name).is_none()
                && !shard.nodes.values().any(|node| observed.present.contains(&node.run_id))
                && self.timers.elapsed(Condition::ShardAbsent(name.clone()), now)
                    > situation.timeout() * TIMEOUTS_UNTIL_FORGOTTEN
            {
                proposal = situation.propose(|next| _ = next.shards.remove(name));
            }
        }
        proposal
    }
}
