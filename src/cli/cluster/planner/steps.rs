//! The steps of a plan, one for each kind of slot.

use std::cmp::Reverse;

use indicatif::HumanBytes;

use super::layout::Layout;
use super::level::{Flow, Vessel, level};
use super::weights::Kind;
use crate::slot::{SLOT_COUNT, Slot};

/// Memory counts as even within this part of a shard's share, which is 5%.
const MEMORY_TOLERANCE_PARTS: u64 = 20;
/// The same for the number of slots, which is 2%.
const SLOT_TOLERANCE_PARTS: u64 = 50;
/// A large slot moves only if the fuller of the two shards ends up smaller by this part of it.
const LEAST_GAIN_PARTS: u64 = 3;
/// Fewer light slots in a row are not worth two more ranges in the slot map.
const SHORTEST_RUN: usize = 16;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("no other shard has room for slot {slot}, of {}", HumanBytes(*bytes))]
pub struct NoRoom {
    pub slot: Slot,
    pub bytes: u64,
}

/// Relieves the shards whose large slots alone are more than a share.
pub fn spread_large(layout: &mut Layout<'_>) {
    let mut goes_on = true;
    while std::mem::take(&mut goes_on) {
        for from in layout.shards() {
            while is_overloaded(layout, from)
                && (fill_others(layout, from) || shed_smallest(layout, from))
            {
                goes_on = true;
            }
        }
    }
}

fn is_overloaded(layout: &Layout<'_>, shard: usize) -> bool {
    let share = layout.weights.share;
    layout.load(shard).large > share + share / MEMORY_TOLERANCE_PARTS
}

/// Gives away the large slots that take neither shard past its share, neighbours to one shard.
fn fill_others(layout: &mut Layout<'_>, from: usize) -> bool {
    let (share, before) = (layout.weights.share, layout.load(from).large);
    for to in layout.lightest_first() {
        for slot in layout.movable_of_kind(from, Kind::Large).into_iter().rev() {
            let weight = layout.weights.of(slot);
            if layout.load(to).total + weight <= share
                && layout.load(from).large - weight >= share
                && layout.has_room(to, &[slot])
            {
                layout.assign(slot, to);
            }
        }
    }
    layout.load(from).large < before
}

/// The receiver's small slots do not count against the move, since it can pass them on.
fn shed_smallest(layout: &mut Layout<'_>, from: usize) -> bool {
    let large = layout.movable_of_kind(from, Kind::Large).into_iter().rev();
    let Some(slot) = large.min_by_key(|&slot| layout.weights.of(slot)) else { return false };
    let weight = layout.weights.of(slot);
    let is_worthwhile = |&to: &usize| {
        let peak = layout.weights.share.max(layout.load(to).large + weight);
        layout.load(from).large > peak + weight / LEAST_GAIN_PARTS && layout.has_room(to, &[slot])
    };
    let receiver = layout.lightest_first().into_iter().find(is_worthwhile);
    receiver.map(|to| layout.assign(slot, to)).is_some()
}

/// Levels memory with ranges of small slots.
pub fn level_memory(layout: &mut Layout<'_>, drained: Option<usize>) {
    let vessel = |shard| {
        let small = layout.movable_of_kind(shard, Kind::Small).into_iter();
        let amount = layout.load(shard).total;
        let floor = amount - small.map(|slot| layout.weights.of(slot)).sum::<u64>();
        Vessel {
            amount,
            floor,
            ceiling: if Some(shard) == drained { 0 } else { layout.limit(shard) },
        }
    };
    let vessels = Vec::from_iter(layout.shards().map(vessel));
    let scale = drained.map_or(layout.weights.share, |shard| layout.load(shard).total);
    level(&vessels, scale / MEMORY_TOLERANCE_PARTS, |flow| pour_small(layout, flow));
}

fn pour_small(layout: &mut Layout<'_>, Flow { from, to, wanted, gap }: Flow) -> u64 {
    let weights = layout.weights;
    let mut offered = layout.offer(&Vec::from_iter(layout.movable(from)), to, 1);
    offered.retain(|&slot| weights.kind(slot) != Kind::Large);
    let mut moved = 0;
    // Each small slot takes along the light ones before it, so that the range has no holes.
    for slots in offered.split_inclusive(|&slot| weights.kind(slot) == Kind::Small) {
        let weight = weights.of(slots[slots.len() - 1]);
        let is_enough = moved > 0 && moved + weight / 2 >= wanted;
        if weight == 0 || is_enough || moved + weight >= gap || !layout.has_room(to, slots) {
            break;
        }
        slots.iter().for_each(|&slot| layout.assign(slot, to));
        moved += weight;
    }
    moved
}

/// Levels the numbers of slots with runs of light ones.
pub fn level_slots(layout: &mut Layout<'_>, drained: Option<usize>) {
    let vessel = |shard| {
        let amount = layout.slot_count(shard);
        let floor = amount - layout.movable_of_kind(shard, Kind::Light).len() as u64;
        Vessel { amount, floor, ceiling: if Some(shard) == drained { 0 } else { u64::MAX } }
    };
    let vessels = Vec::from_iter(layout.shards().map(vessel));
    let tolerance = ((SLOT_COUNT / vessels.len()) as u64 / SLOT_TOLERANCE_PARTS).max(1);
    level(&vessels, tolerance, |flow| pour_light(layout, flow));
}

fn pour_light(layout: &mut Layout<'_>, Flow { from, to, wanted, .. }: Flow) -> u64 {
    let offered = layout.offer(&layout.movable_of_kind(from, Kind::Light), to, SHORTEST_RUN);
    let mut moved = 0;
    for slot in offered.into_iter().take(wanted as usize) {
        // A full shard would refuse the future keys.
        if layout.is_full(to) || !layout.has_room(to, &[slot]) {
            break;
        }
        layout.assign(slot, to);
        moved += 1;
    }
    moved
}

/// The largest go first, while there is most room.
pub fn evict_large(layout: &mut Layout<'_>, from: usize) -> Result<(), NoRoom> {
    let mut slots = layout.movable_of_kind(from, Kind::Large);
    slots.sort_by_key(|&slot| Reverse(layout.weights.of(slot)));
    slots.into_iter().try_for_each(|slot| evict(layout, slot, from, None))
}

/// Adds the slots that levelling has left to the ranges beside them.
pub fn evict_rest(layout: &mut Layout<'_>, from: usize) -> Result<(), NoRoom> {
    Vec::from_iter(layout.movable(from))
        .into_iter()
        .try_for_each(|slot| evict(layout, slot, from, layout.neighbours(&[slot])[0]))
}

fn evict(
    layout: &mut Layout<'_>,
    slot: Slot,
    from: usize,
    preferred: Option<usize>,
) -> Result<(), NoRoom> {
    let can_take = |&to: &usize| to != from && layout.has_room(to, &[slot]);
    let to =
        preferred.filter(can_take).or_else(|| layout.lightest_first().into_iter().find(can_take));
    layout.assign(slot, to.ok_or(NoRoom { slot, bytes: layout.weights.bytes(slot) })?);
    Ok(())
}
