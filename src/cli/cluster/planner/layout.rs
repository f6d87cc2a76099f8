//! The owners of the slots while a plan is made. Shards are known by their index.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::weights::{Kind, Weights};
use crate::slot::{SLOT_COUNT, Slot, SlotSet};

/// A shard, as the planner sees it.
#[derive(Clone, Debug)]
pub struct Holder {
    pub name: String,
    pub slots: SlotSet,
    /// The most bytes that its slots may have.
    pub limit: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub from: String,
    pub to: String,
    pub slots: SlotSet,
    pub bytes: u64,
}

/// The sums of a shard's weights.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub total: u64,
    pub large: u64,
}

pub struct Layout<'a> {
    pub weights: &'a Weights<'a>,
    original: &'a [Holder],
    movable: SlotSet,
    owners: Vec<Option<usize>>,
    slots: Vec<BTreeSet<Slot>>,
    loads: Vec<Load>,
    /// The bytes that each shard can still take. What it gives away frees none, since it may have
    /// to take first.
    room: Vec<u64>,
}

impl<'a> Layout<'a> {
    pub fn new(holders: &'a [Holder], weights: &'a Weights<'a>, movable: SlotSet) -> Self {
        let room = |holder: &Holder| {
            holder.limit.saturating_sub(holder.slots.iter().map(|slot| weights.bytes(slot)).sum())
        };
        let mut layout = Self {
            weights,
            original: holders,
            movable,
            owners: vec![None; SLOT_COUNT],
            slots: vec![BTreeSet::new(); holders.len()],
            loads: vec![Load::default(); holders.len()],
            room: holders.iter().map(room).collect(),
        };
        for (shard, holder) in holders.iter().enumerate() {
            holder.slots.iter().for_each(|slot| layout.assign(slot, shard));
        }
        layout
    }

    pub fn shards(&self) -> std::ops::Range<usize> {
        0..self.original.len()
    }

    pub fn lightest_first(&self) -> Vec<usize> {
        let mut shards = Vec::from_iter(self.shards());
        shards.sort_by_key(|&shard| self.loads[shard].total);
        shards
    }

    pub fn load(&self, shard: usize) -> Load {
        self.loads[shard]
    }

    pub fn limit(&self, shard: usize) -> u64 {
        self.original[shard].limit
    }

    pub fn slot_count(&self, shard: usize) -> u64 {
        self.slots[shard].len() as u64
    }

    pub fn movable(&self, shard: usize) -> impl DoubleEndedIterator<Item = Slot> {
        self.slots[shard].iter().copied().filter(|&slot| self.movable.contains(slot))
    }

    pub fn movable_of_kind(&self, shard: usize, kind: Kind) -> Vec<Slot> {
        self.movable(shard).filter(|&slot| self.weights.kind(slot) == kind).collect()
    }

    /// The owners of the slots just below and just above a run.
    pub fn neighbours(&self, run: &[Slot]) -> [Option<usize>; 2] {
        [run[0].checked_sub(1), Some(run[run.len() - 1] + 1)]
            .map(|slot| *self.owners.get(usize::from(slot?))?)
    }

    /// Orders ascending slots so that `to` gets few new ranges, however many of the first it takes.
    /// Runs of fewer than `shortest` slots are left out, unless they would extend a range of `to`.
    pub fn offer(&self, slots: &[Slot], to: usize, shortest: usize) -> Vec<Slot> {
        let mut runs = Vec::new();
        for run in slots.chunk_by(|slot, next| slot + 1 == *next) {
            let [below, above] = self.neighbours(run).map(|owner| owner == Some(to));
            if below || above || run.len() >= shortest {
                let rank = Reverse((u8::from(below) + u8::from(above), run.len()));
                runs.push((
                    rank,
                    if below { run.to_vec() } else { run.iter().rev().copied().collect() },
                ));
            }
        }
        runs.sort_by_key(|(rank, _)| *rank);
        runs.into_iter().flat_map(|(_, run)| run).collect()
    }

    pub fn is_full(&self, shard: usize) -> bool {
        self.room[shard] == 0
    }

    pub fn has_room(&self, shard: usize, slots: &[Slot]) -> bool {
        slots.iter().map(|&slot| self.cost(slot, shard)).sum::<u64>() <= self.room[shard]
    }

    /// `to` must have room.
    pub fn assign(&mut self, slot: Slot, to: usize) {
        let weight = self.weights.of(slot);
        let large = if self.weights.kind(slot) == Kind::Large { weight } else { 0 };
        if let Some(from) = self.owners[usize::from(slot)].replace(to) {
            self.slots[from].remove(&slot);
            self.loads[from].total -= weight;
            self.loads[from].large -= large;
            self.room[from] += self.cost(slot, from);
        }
        self.slots[to].insert(slot);
        self.loads[to].total += weight;
        self.loads[to].large += large;
        self.room[to] -= self.cost(slot, to);
    }

    pub fn holders(&self) -> Vec<Holder> {
        let with_slots = |(holder, slots): (&Holder, &BTreeSet<Slot>)| Holder {
            slots: slots.iter().copied().collect(),
            ..holder.clone()
        };
        self.original.iter().zip(&self.slots).map(with_slots).collect()
    }

    /// Each slot goes straight to its last owner. Only a single slot can exceed `piece_bytes`.
    pub fn transfers(&self, piece_bytes: u64) -> Vec<Transfer> {
        let mut pieces = BTreeMap::<_, Vec<(Vec<Slot>, u64)>>::new();
        for (from, holder) in self.original.iter().enumerate() {
            for slot in holder.slots.iter() {
                let Some(to) = self.owners[usize::from(slot)].filter(|&to| to != from) else {
                    continue;
                };
                let (pieces, bytes) =
                    (pieces.entry((from, to)).or_default(), self.weights.bytes(slot));
                match pieces.last_mut() {
                    Some((slots, sum))
                        if *sum == 0 || bytes == 0 || *sum + bytes <= piece_bytes =>
                    {
                        slots.push(slot);
                        *sum += bytes;
                    }
                    _ => pieces.push((vec![slot], bytes)),
                }
            }
        }
        let name = |shard: usize| self.original[shard].name.clone();
        let transfers = pieces.into_iter().flat_map(|((from, to), pieces)| {
            pieces.into_iter().map(move |(slots, bytes)| Transfer {
                from: name(from),
                to: name(to),
                slots: slots.into_iter().collect(),
                bytes,
            })
        });
        transfers.collect()
    }

    fn cost(&self, slot: Slot, shard: usize) -> u64 {
        if self.original[shard].slots.contains(slot) { 0 } else { self.weights.bytes(slot) }
    }
}
