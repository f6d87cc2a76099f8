//! The hash table of keys.
//!
//! Entries lie in one array, because `RANDOMKEY` and key snapshots address them by position. An
//! [`Index`] finds their positions. With many small filters, the two take up to half of all memory.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::index::Index;
use super::key::{HashedKey, Key};
use super::stored_value::{StoredValue, key_memory};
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
        self.value.read().memory() + key_memory(key)
    }
}

/// One cache line.
#[repr(align(64))]
struct Slot(Key, Entry);

const _: () = assert!(size_of::<Slot>() == 64);

#[derive(Default)]
pub struct Table {
    slots: Vec<Slot>,
    index: Index,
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
        self.index.find(key.hash, |position| same_bytes(key.bytes, &self.slots[position].0))
    }

    /// The first step towards the key's entry.
    #[inline]
    pub fn prefetch_position(&self, key: HashedKey<'_>) {
        self.index.prefetch(key.hash);
    }

    /// Starts to load what is very likely the key's entry. Comparing keys would have to wait for it.
    #[inline]
    pub fn prefetch_entry(&self, key: HashedKey<'_>) {
        if let Some(position) = self.index.find(key.hash, |_| true) {
            prefetch(self.slots.as_ptr().wrapping_add(position));
        }
    }

    /// Appends an entry, and returns its copy of the key. The key must be absent.
    pub fn push(&mut self, key: HashedKey<'_>, entry: Entry) -> &Key {
        if self.len() >= self.index.capacity() {
            self.rebuild_index();
        }
        let position = self.len();
        self.index.insert(key.hash, position);
        self.slots.push(Slot(Key::new(key.bytes), entry));
        &self.slots[position].0
    }

    pub fn swap(&mut self, first: usize, second: usize) {
        if first != second {
            self.index.remove(first, |position| hash_of(&self.slots[position]));
            self.slots.swap(first, second);
            self.index.relocate(hash_of(&self.slots[first]), second, first);
            self.index.insert(hash_of(&self.slots[second]), second);
        }
    }

    /// Removes an entry. The last one takes its position.
    pub fn swap_remove(&mut self, position: usize) -> (Key, Entry) {
        self.index.remove(position, |position| hash_of(&self.slots[position]));
        let Slot(key, entry) = self.slots.swap_remove(position);
        if let Some(moved) = self.slots.get(position) {
            self.index.relocate(hash_of(moved), self.len(), position);
        }
        if self.len() < self.slots.capacity() / 4 {
            self.slots.shrink_to(self.len() + self.len() / 2);
            self.rebuild_index();
        }
        (key, entry)
    }

    #[cold]
    fn rebuild_index(&mut self) {
        self.index = Index::of(self.slots.iter().map(hash_of));
    }
}

fn hash_of(Slot(key, _): &Slot) -> u64 {
    HashedKey::new(key).hash
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keyspace::{AccessClock, Clock};
    use crate::value::Value;

    #[test]
    fn every_key_is_found_at_its_position_while_the_table_grows_and_shrinks() {
        let entry = Entry {
            value: StoredValue::new(Value::String(Default::default()), &Arc::default()),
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
                table.push(HashedKey::new(model[model.len() - 1].as_bytes()), entry.clone());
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
