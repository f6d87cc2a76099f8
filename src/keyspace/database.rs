//! One database's keys within one shard.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::sync::Arc;

use indexmap::IndexMap;

use super::key::Key;
use super::stored::{KEY_OVERHEAD, Stored};

/// Entries have positions, and a removal moves only the last one. `SCAN` and `RANDOMKEY` rest on that.
pub type Table = IndexMap<Key, Entry, ahash::RandomState>;

#[derive(Clone)]
pub struct Entry {
    pub filter: Arc<Stored>,
    /// The last millisecond in which the key exists.
    pub deadline: Option<NonZeroU64>,
}

impl Entry {
    /// What the budget is charged for this entry under the name `key`.
    pub fn memory(&self, key: &[u8]) -> u64 {
        self.filter.read().memory() + KEY_OVERHEAD + Key::heap_cost(key)
    }
}

#[derive(Default)]
pub struct Database {
    /// Copied on write, so that a snapshot takes all keys without visiting them.
    table: Arc<Table>,
    deadlines: BTreeSet<(u64, Key)>,
    deadline_sum: u128,
    key_heap_cost: u64,
}

impl Database {
    #[inline]
    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// How many keys expire, and the sum of their deadlines.
    pub fn deadlines(&self) -> (usize, u128) {
        (self.deadlines.len(), self.deadline_sum)
    }

    pub fn key_heap_cost(&self) -> u64 {
        self.key_heap_cost
    }

    pub fn first_expired(&self, now: u64) -> Option<&Key> {
        self.deadlines.first().filter(|(deadline, _)| *deadline < now).map(|(_, key)| key)
    }

    /// The key must be absent.
    pub fn insert(&mut self, name: &[u8], entry: Entry) {
        let key = Key::new(name);
        self.index_deadline(&key, entry.deadline);
        self.key_heap_cost += Key::heap_cost(name);
        Arc::make_mut(&mut self.table).insert(key, entry);
    }

    pub fn remove(&mut self, name: &[u8]) -> Option<Entry> {
        let index = self.table.get_index_of(name)?;
        let table = Arc::make_mut(&mut self.table);
        let (key, entry) = table.swap_remove_index(index)?;
        if table.len() < table.capacity() / 8 {
            table.shrink_to(table.len() * 2);
        }
        self.unindex_deadline(&key, entry.deadline);
        self.key_heap_cost -= Key::heap_cost(name);
        Some(entry)
    }

    /// Tells whether the key exists. It keeps its position.
    pub fn set_deadline(&mut self, name: &[u8], deadline: Option<NonZeroU64>) -> bool {
        let Some((_, key, entry)) = Arc::make_mut(&mut self.table).get_full_mut(name) else {
            return false;
        };
        let (key, former) = (key.clone(), std::mem::replace(&mut entry.deadline, deadline));
        self.unindex_deadline(&key, former);
        self.index_deadline(&key, deadline);
        true
    }

    fn index_deadline(&mut self, key: &Key, deadline: Option<NonZeroU64>) {
        if let Some(deadline) = deadline {
            self.deadlines.insert((deadline.get(), key.clone()));
            self.deadline_sum += u128::from(deadline.get());
        }
    }

    fn unindex_deadline(&mut self, key: &Key, deadline: Option<NonZeroU64>) {
        if let Some(deadline) = deadline {
            self.deadlines.remove(&(deadline.get(), key.clone()));
            self.deadline_sum -= u128::from(deadline.get());
        }
    }
}
