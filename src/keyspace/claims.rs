//! Keys that a command works on in steps, with their shards unlocked in between.
//!
//! A claim only asks writers to wait. Those that name no keys, such as `FLUSHALL` or expiry, go
//! ahead, so the command must also watch its keys.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;

use super::key::{Key, KeyHasher};

/// Each claim has a busy thread, so more of them would only compete for the cores.
const MAX_CLAIMS: usize = 4;

/// A name is claimed in all databases at once.
type Names = HashSet<Key, KeyHasher>;

#[derive(Default)]
pub struct Claims {
    /// Lets writes skip the lock while there is no claim.
    any: AtomicBool,
    claimed: RwLock<Vec<Arc<Names>>>,
}

/// Ends when it is dropped.
pub struct Claim {
    claims: Arc<Claims>,
    names: Arc<Names>,
}

impl Claims {
    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.any.load(Relaxed)
    }

    /// Call with the keys' shards locked.
    pub fn include_any<'k>(&self, mut keys: impl Iterator<Item = &'k [u8]>) -> bool {
        let claimed = self.claimed.read();
        keys.any(|key| claimed.iter().any(|names| names.contains(key)))
    }

    /// Returns `None` if one of the keys is claimed, or there are too many claims. Call with the
    /// keys' shards locked.
    pub fn try_claim<'k>(self: &Arc<Self>, keys: impl Iterator<Item = &'k [u8]>) -> Option<Claim> {
        let names = Arc::new(Names::from_iter(keys.map(Key::new)));
        let mut claimed = self.claimed.write();
        if claimed.len() == MAX_CLAIMS || claimed.iter().any(|other| !other.is_disjoint(&names)) {
            return None;
        }
        claimed.push(names.clone());
        self.any.store(true, Relaxed);
        Some(Claim { claims: self.clone(), names })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut claimed = self.claims.claimed.write();
        claimed.retain(|names| !Arc::ptr_eq(names, &self.names));
        self.claims.any.store(!claimed.is_empty(), Relaxed);
    }
}
