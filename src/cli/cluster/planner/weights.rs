//! What each slot counts for in a plan.

use crate::slot::Slot;

/// A slot is large if fewer than this many of its size make up a shard's share.
const SMALL_SLOTS_PER_SHARE: u64 = 32;
/// All light slots together have at most this part of an average shard's memory.
const LIGHT_PARTS: u64 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Light,
    Small,
    Large,
}

pub struct Weights<'a> {
    bytes: &'a [u64],
    /// Like `bytes`, but 0 for light slots.
    weights: Vec<u64>,
    /// What each shard should have, apart from those that one larger slot fills.
    pub share: u64,
}

impl<'a> Weights<'a> {
    pub fn new(bytes: &'a [u64], shard_count: usize) -> Self {
        let mut ascending = Vec::from_iter(0..bytes.len());
        ascending.sort_by_key(|&slot| bytes[slot]);
        let (mut total, mut shards) = (bytes.iter().sum::<u64>(), shard_count as u64);
        let mut allowance = total / shards / LIGHT_PARTS;
        let mut weights = bytes.to_vec();
        for &slot in &ascending {
            let Some(rest) = allowance.checked_sub(bytes[slot]) else { break };
            (allowance, total, weights[slot]) = (rest, total - bytes[slot], 0);
        }
        for &slot in ascending.iter().rev() {
            if weights[slot] <= total / shards {
                break;
            }
            (total, shards) = (total - weights[slot], shards - 1);
        }
        Self { bytes, weights, share: total / shards }
    }

    pub fn bytes(&self, slot: Slot) -> u64 {
        self.bytes[usize::from(slot)]
    }

    pub fn of(&self, slot: Slot) -> u64 {
        self.weights[usize::from(slot)]
    }

    pub fn kind(&self, slot: Slot) -> Kind {
        match self.of(slot) {
            0 => Kind::Light,
            weight if weight <= self.share / SMALL_SLOTS_PER_SHARE => Kind::Small,
            _ => Kind::Large,
        }
    }
}
