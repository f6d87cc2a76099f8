//! Decides which slots go to which shard, without I/O.
//!
//! Slots are of three kinds, which are placed in turn:
//!
//! 1. *Large* slots move one by one, and only if that gains enough for their size.
//! 2. *Small* slots move in ranges, and level the memory that the large ones have left uneven.
//! 3. *Light* slots are empty, or all but. They level the numbers of slots, and so the future keys.
//!
//! A slot's kind does not depend on its owner, and no step undoes what an earlier one has gained.

mod layout;
mod level;
mod steps;
#[cfg(test)]
mod tests;
mod weights;

use layout::Layout;
pub use layout::{Holder, Transfer};
pub use steps::NoRoom;
use weights::Weights;

use crate::slot::SlotSet;

/// Every move first waits for the source's replicas, so smaller pieces would be slower.
const PIECE_BYTES: u64 = 1 << 30;

/// Transfers that may run in any order. None relies on the memory that another frees.
pub type Round = Vec<Transfer>;

/// `bytes` has the memory of each slot. There is a further round only if one has made room for it.
pub fn rebalance(holders: &[Holder], bytes: &[u64]) -> Vec<Round> {
    let weights = Weights::new(bytes, holders.len());
    let mut holders = holders.to_vec();
    let next_round = || {
        let mut layout = Layout::new(&holders, &weights, SlotSet::all());
        steps::spread_large(&mut layout);
        steps::level_memory(&mut layout, None);
        steps::level_slots(&mut layout, None);
        let round = layout.transfers(PIECE_BYTES);
        holders = layout.holders();
        (!round.is_empty()).then_some(round)
    };
    std::iter::from_fn(next_round).collect()
}

/// Moves all slots of `holders[drained]`, and no others. There must be another holder.
pub fn drain(holders: &[Holder], bytes: &[u64], drained: usize) -> Result<Round, NoRoom> {
    let weights = Weights::new(bytes, holders.len() - 1);
    let mut layout = Layout::new(holders, &weights, holders[drained].slots.clone());
    steps::evict_large(&mut layout, drained)?;
    steps::level_memory(&mut layout, Some(drained));
    steps::evict_rest(&mut layout, drained)?;
    steps::level_slots(&mut layout, Some(drained));
    Ok(layout.transfers(PIECE_BYTES))
}
