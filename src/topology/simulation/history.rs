//! What clients have been told about one block.

use std::time::Duration;

use super::items::{Item, Items};

#[derive(Default)]
pub struct History {
    pub acknowledged: Items,
    acknowledged_as_new: Items,
    next_item: Item,
    /// An operator has accepted the loss of the items before this one.
    first_promised: Item,
    /// When the latest of the acknowledged adds began.
    pub written_at: Duration,
}

impl History {
    /// Mostly a fresh item, and otherwise a recent one, as from a client that tries again.
    pub fn pick_item(&mut self, random: &mut fastrand::Rng) -> Item {
        if self.next_item > 0 && random.u8(..3) == 0 {
            return random.usize(self.next_item.saturating_sub(8)..self.next_item);
        }
        self.next_item += 1;
        self.next_item - 1
    }

    /// Returns false if the item has now been called new twice.
    pub fn acknowledge(&mut self, item: Item, is_new: bool, began_at: Duration) -> bool {
        self.written_at = self.written_at.max(began_at);
        if item < self.first_promised {
            return true;
        }
        self.acknowledged.insert(item);
        !is_new || self.acknowledged_as_new.insert(item)
    }

    pub fn accept_loss(&mut self) {
        (self.acknowledged, self.acknowledged_as_new) = Default::default();
        self.first_promised = self.next_item;
    }
}
