//! Telling a filter that is being dumped from one that has taken its place.
//!
//! Few filters are ever dumped, so their identities are kept here instead of in every filter.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::database::Entry;
use super::stored_value::StoredValue;
use crate::value::DumpOrigin;

#[derive(Default)]
pub struct DumpRegistry(Mutex<Identities>);

#[derive(Default)]
struct Identities {
    /// By address, which the weak handle keeps from being used again.
    identities: HashMap<usize, Identity>,
    dumps_begun: u64,
}

struct Identity {
    value: Weak<StoredValue>,
    id: u64,
}

impl DumpRegistry {
    /// The origin of what is read from this filter now.
    pub fn origin(&self, entry: &Entry, begins_dump: bool) -> DumpOrigin {
        let Identities { identities, dumps_begun } = &mut *self.0.lock();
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
        DumpOrigin { filter: identity.id, dump: *dumps_begun }
    }
}
