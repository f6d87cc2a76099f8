//! The simulated data. Slots move in a few equal blocks, and each block is one exact filter.

use crate::slot::{SLOT_COUNT, Slot, SlotSet};

pub const BLOCK_COUNT: usize = 8;
const SLOTS_PER_BLOCK: usize = SLOT_COUNT / BLOCK_COUNT;

pub type Block = usize;
/// Each block numbers its items from 0.
pub type Item = usize;
pub type Data = [Items; BLOCK_COUNT];

pub fn has_block(slots: &SlotSet, block: Block) -> bool {
    slots.contains((block * SLOTS_PER_BLOCK) as Slot)
}

pub fn blocks_of(slots: &SlotSet) -> Vec<Block> {
    (0..BLOCK_COUNT).filter(|&block| has_block(slots, block)).collect()
}

pub fn slots_of(blocks: &[Block]) -> SlotSet {
    let range =
        |block| format!("{}-{},", block * SLOTS_PER_BLOCK, (block + 1) * SLOTS_PER_BLOCK - 1);
    blocks.iter().map(range).collect::<String>().parse().unwrap()
}

#[derive(Clone, Default)]
pub struct Items(Vec<u64>);

impl Items {
    /// Returns whether the item is new.
    pub fn insert(&mut self, item: Item) -> bool {
        let (index, bit) = (item / 64, 1 << (item % 64));
        self.0.resize(self.0.len().max(index + 1), 0);
        let is_new = self.0[index] & bit == 0;
        self.0[index] |= bit;
        is_new
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first_missing_from(&self, other: &Self) -> Option<Item> {
        self.0.iter().enumerate().find_map(|(index, word)| {
            let missing = word & !other.0.get(index).unwrap_or(&0);
            (missing != 0).then(|| index * 64 + missing.trailing_zeros() as usize)
        })
    }

    pub fn lose_latest(&mut self) {
        self.0.pop();
    }
}
