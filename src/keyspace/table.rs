//! The hash table of keys.
//!
//! Entries lie in one array, because `RANDOMKEY` and key snapshots address them by position. The
//! table beside it holds only their positions. With many small filters, these two are a third of
//! all memory, and `IndexMap` would take a third more.

use std::num::NonZeroU64;
use std::sync::Arc;

use hashbrown::HashTable;

use super::key::{HashedKey, Key};
use super::stored_value::{KEY_OVERHEAD, StoredValue};
use super::usage::Usage;
use crate::memory::prefetch;
use crate::resp::same_bytes;

#[derive(Clone)]
pub struct Entry {
    pub value: Arc<StoredValue>,
    /// The last millisecond in which the key exists.
    pub deadline: Option<NonZeroU64>,
    pub usage: Usage,
}

impl Entry {
    /// Returns what the budget is charged for this entry when it is stored under `key`.
    pub fn memory(&self, key: &[u8]) -> u64 {
        self.value.read().memory() + KEY_OVERHEAD + Key::heap_cost(key)
    }
}

/// One cache line.
#[repr(align(64))]
struct Slot(Key, Entry);

const _: () = assert!(size_of::<Slot>() == 64);

#[derive(Default)]
pub struct Table {
    slots: Vec<Slot>,
    positions: HashTable<u32>,
}

impl Table {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Entry)> + Clone {
        self.iter_from(0)
    }

    pub fn iter_from(&self, position: usize) -> impl Iterator<Item = (&Key, &Entry)> + Clone {
        let rest = self.slots.get(position..).unwrap_or_default();
        rest.iter().map(|Slot(key, entry)| (key, entry))
    }

    #[inline]
    pub fn get(&self, key: HashedKey<'_>) -> Option<(&Key, &Entry)> {
        let Slot(key, entry) = &self.slots[self.position_of(key)?];
        Some((key, entry))
    }

    pub fn get_mut(&mut self, key: HashedKey<'_>) -> Option<(&Key, &mut Entry)> {
        let position = self.position_of(key)?;
        let Slot(key, entry) = &mut self.slots[position];
        Some((key, entry))
    }

    #[inline]
    pub fn position_of(&self, key: HashedKey<'_>) -> Option<usize> {
        // `==` on slices is too slow for the request path.
        let has_key = |&position: &u32| same_bytes(key.bytes, &self.slots[position as usize].0);
        self.positions.find(key.hash, has_key).map(|&position| position as usize)
    }

    /// Starts to load what is very likely the key's entry. Comparing keys would have to wait for it.
    #[inline]
    pub fn prefetch(&self, key: HashedKey<'_>) {
        if let Some(&position) = self.positions.find(key.hash, |_| true) {
            prefetch(self.slots.as_ptr().wrapping_add(position as usize));
        }
    }

    /// Appends an entry. The key must be absent.
    pub fn push(&mut self, key: Key, entry: Entry) {
        let position = self.len().try_into().expect("no machine holds 2^32 keys in one shard");
        self.slots.push(Slot(key, entry));
        let hash_at = |position: &u32| hash_of(&self.slots[*position as usize]);
        self.positions.insert_unique(hash_at(&position), position, hash_at);
    }

    pub fn swap(&mut self, first: usize, second: usize) {
        if first != second {
            self.forget_position(first);
            self.change_position(second, first);
            self.slots.swap(first, second);
            let hash_at = |position: &u32| hash_of(&self.slots[*position as usize]);
            self.positions.insert_unique(hash_of(&self.slots[second]), second as u32, hash_at);
        }
    }

    /// Removes an entry. The last one takes its position.
    pub fn swap_remove(&mut self, position: usize) -> (Key, Entry) {
        self.forget_position(position);
        self.change_position(self.len() - 1, position);
        let Slot(key, entry) = self.slots.swap_remove(position);
        if self.len() < self.slots.capacity() / 4 {
            let capacity = self.len() + self.len() / 2;
            self.slots.shrink_to(capacity);
            self.positions.shrink_to(capacity, |&position| hash_of(&self.slots[position as usize]));
        }
        (key, entry)
    }

    fn forget_position(&mut self, position: usize) {
        let hash = hash_of(&self.slots[position]);
        if let Ok(found) = self.positions.find_entry(hash, |&other| other as usize == position) {
            found.remove();
        }
    }

    fn change_position(&mut self, from: usize, to: usize) {
        let hash = hash_of(&self.slots[from]);
        if let Some(position) = self.positions.find_mut(hash, |&other| other as usize == from) {
            *position = to as u32;
        }
    }
}

fn hash_of(Slot(key, _): &Slot) -> u64 {
    HashedKey::new(key).hash
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::bloom::BloomFilter;
    use crate::keyspace::{AccessClock, Clock};
    use crate::value::Value;

    #[test]
    fn every_key_is_found_at_its_position_while_the_table_grows_and_shrinks() {
        let entry = Entry {
            value: StoredValue::new(Value::Bloom(BloomFilter::placeholder()), &Arc::default()),
            deadline: None,
            usage: Usage::new(AccessClock::new(Clock::manual()).now()),
        };
        let mut random = fastrand::Rng::with_seed(1);
        let mut table = Table::default();
        let mut model: Vec<String> = Vec::new();
        for step in 0..3_000 {
            let is_growing = step % 1_000 < 500;
            if model.is_empty() || (random.u8(..8) > 0) == is_growing {
                model.push(format!("{step}.").repeat(step % 10 + 1));
                table.push(Key::new(model[model.len() - 1].as_bytes()), entry.clone());
            } else {
                let [first, second, third] = [(); 3].map(|()| random.usize(..model.len()));
                model.swap(first, second);
                table.swap(first, second);
                let removed = model.swap_remove(third);
                assert_eq!(*table.swap_remove(third).0, *removed.as_bytes());
                assert_eq!(table.position_of(HashedKey::new(removed.as_bytes())), None);
            }
            for (position, key) in model.iter().enumerate() {
                assert_eq!(table.position_of(HashedKey::new(key.as_bytes())), Some(position));
            }
        }
    }
}
