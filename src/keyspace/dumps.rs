//! Gives each dumped value an id, so that its chunks can be told from those of a value that has
//! replaced it under the same key.
//!
//! Few values are ever dumped, so the ids are kept here instead of in every value.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::stored_value::StoredValue;
use super::table::Entry;
use crate::value::DumpSource;

#[derive(Default)]
pub struct DumpRegistry(Mutex<Identities>);

#[derive(Default)]
struct Identities {
    /// Keyed by the value's address. The weak handle keeps that address from being reused.
    identities: HashMap<usize, Identity>,
    dumps_begun: u64,
}

struct Identity {
    value: Weak<StoredValue>,
    id: u64,
}

impl DumpRegistry {
    /// Returns the source of a chunk that is read from this entry now. `begins_dump` is true if
    /// the chunk must count as newer than all that were read before it.
    pub fn source(&self, entry: &Entry, begins_dump: bool) -> DumpSource {
        let Identities { identities, dumps_begun } = &mut *self.0.lock();
        // Before the map has to grow, remove the values that have been dropped.
        if identities.len() == identities.capacity() {
            identities.retain(|_, identity| identity.value.strong_count() > 0);
            identities.reserve(identities.len() + 1);
        }
        *dumps_begun += u64::from(begins_dump);
        let slot = identities.entry(Arc::as_ptr(&entry.value).addr());
        let identity = slot.or_insert_with(|| Identity {
            value: Arc::downgrade(&entry.value),
            id: fastrand::u64(..),
        });
        DumpSource { value_id: identity.id, dumps_begun: *dumps_begun }
    }
}
