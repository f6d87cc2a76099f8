//! A replica's decisions: whether it serves checks, and when it stands for election.

use super::duty::{Duty, Part};
use super::map::Topology;
use super::shard::SyncState;
use super::situation::{Situation, Timers};

#[derive(Default)]
pub struct Follower {
    /// Runs while this node is named as the successor.
    succession: Timers<()>,
}

impl Follower {
    pub fn decide(&mut self, situation: &Situation<'_>) -> (Duty, Option<Topology>) {
        let &Situation { now, shard, shard_name, id, node, observed, .. } = situation;
        self.succession.advance(now);
        let timeout = situation.timeout();
        let primary = &shard.primary().address;
        // A node that has lost its data comes back under a new id, at the address of its old one.
        let part =
            if *primary == node.address { Part::Idle } else { Part::ReplicaOf(primary.clone()) };
        let mut duty = Duty { part, term: shard.term(), ..Duty::default() };
        if node.is_in_sync() && !observed.is_stopping {
            duty.deadline = situation.read_at + timeout;
            if shard.successor.as_ref() == Some(id) && self.succession.elapsed((), now) < timeout {
                // Its clients would otherwise be sent back and forth until both nodes have heard.
                duty.held = shard.slots.clone();
            } else {
                let moving = situation.topology.move_of(shard_name).map(|each| &each.slots);
                duty.served = shard.slots.without(moving.unwrap_or(&Default::default()));
            }
        }

        let silence = situation.silence_since(observed.primary_heard_at);
        let leave =
            || situation.propose_for_shard(|shard| shard.set_sync(id, SyncState::OutOfSync));
        let may_stand = silence > timeout && !observed.is_log_failing && !observed.is_stopping;
        let proposal = match node.sync {
            // This spares the primary the wait for this node's deadline.
            SyncState::Fenced { .. } => leave(),
            // If the primary is gone, this node may have the only copy, and must stay in sync.
            SyncState::InSync if observed.is_stopping => {
                (now < observed.primary_heard_at + timeout / 3).then(leave).flatten()
            }
            SyncState::InSync if may_stand => {
                situation.propose(|next| next.promote(shard_name, id))
            }
            // A shard without slots has nothing to lose.
            SyncState::OutOfSync
                if may_stand
                    && shard.slots.is_empty()
                    && !observed.present.contains(&shard.primary().run_id) =>
            {
                situation.propose(|next| next.promote(shard_name, id))
            }
            SyncState::InSync | SyncState::OutOfSync => None,
        };
        (duty, proposal)
    }
}
