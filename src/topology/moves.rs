//! The decisions of the two primaries in a move of slots.
//!
//! The target fetches a copy, and then the changes. When few are left, the source stops serving the
//! slots, and sends the rest. Once the target's replicas have all of it, the target makes itself the
//! owner. Either side may cancel the move instead, and the source serves the slots again only when
//! it has seen that happen.

use super::duty::{Duty, ExportStage, ImportStage};
use super::map::{Move, Topology};
use super::shard::SyncState;
use super::situation::{Situation, Timers};

/// Each has the id of its move.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Condition {
    Announced(u64),
    NotExporting(u64),
    Held(u64),
}

#[derive(Default)]
pub struct Mover {
    timers: Timers<Condition>,
    /// The move whose last changes may have been sent.
    ended_export: Option<u64>,
}

impl Mover {
    /// `duty.awaited` must be complete.
    pub fn decide(&mut self, situation: &Situation<'_>, duty: &mut Duty) -> Option<Topology> {
        self.timers.advance(situation.now);
        let current = situation.topology.move_of(situation.shard_name)?;
        if current.from == situation.shard_name {
            self.export(situation, current, duty)
        } else {
            self.import(situation, current, duty)
        }
    }

    fn export(
        &mut self,
        situation: &Situation<'_>,
        current: &Move,
        duty: &mut Duty,
    ) -> Option<Topology> {
        let &Situation { now, shard, observed, .. } = situation;
        let timeout = situation.timeout();
        duty.export = Some(current.clone());
        let stage = observed.export.filter(|(id, _)| *id == current.id).map(|(_, stage)| stage);
        // A replica serves none of these slots once it knows of the move, or is past its deadline.
        let announced_for = self.timers.elapsed(Condition::Announced(current.id), now);
        let is_only_server = shard.replicas().all(|(_, node)| {
            node.sync == SyncState::OutOfSync || announced_for > node.fencing_time()
        });
        if stage == Some(ExportStage::CaughtUp) && is_only_server {
            self.ended_export = Some(current.id);
        }
        if self.ended_export != Some(current.id) {
            let is_abandoned = stage.is_none()
                && self.timers.elapsed(Condition::NotExporting(current.id), now) > timeout * 2;
            return is_abandoned
                .then(|| cancel(situation, "the target does not fetch the slots"))?;
        }
        duty.may_end_export = true;
        duty.served = duty.served.without(&current.slots);
        let held_for = self.timers.elapsed(Condition::Held(current.id), now);
        if held_for < timeout * 2 {
            duty.held = current.slots.clone();
        }
        (held_for > timeout).then(|| cancel(situation, "the target has not confirmed in time"))?
    }

    fn import(
        &mut self,
        situation: &Situation<'_>,
        current: &Move,
        duty: &mut Duty,
    ) -> Option<Topology> {
        duty.import = Some(current.clone());
        duty.kept = duty.kept.with(&current.slots);
        match situation.observed.import.as_ref().filter(|(id, _)| *id == current.id)? {
            (_, ImportStage::Copying) => None,
            (_, ImportStage::Failed(reason)) => cancel(situation, reason),
            (_, ImportStage::Received) => {
                let since = self.timers.started_at(Condition::Held(current.id));
                // The source may hear of the new owner first, and send its clients here.
                if since.is_none_or(|since| situation.now < since + situation.timeout()) {
                    duty.held = current.slots.clone();
                }
                let since = since?;
                let is_replicated =
                    duty.awaited.iter().all(|it| situation.has_confirmed(it, since));
                is_replicated.then(|| situation.propose(|next| next.complete_move(&current.to)))?
            }
        }
    }
}

fn cancel(situation: &Situation<'_>, reason: &str) -> Option<Topology> {
    situation.propose(|next| next.cancel_move(situation.shard_name, reason))
}
