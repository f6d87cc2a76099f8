//! A limit on how many clients do something at once.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The number of permits that are free.
pub struct Permits(Arc<AtomicUsize>);

/// Dropping it frees the permit.
pub struct Permit(Arc<AtomicUsize>);

impl Permits {
    pub fn new(count: usize) -> Self {
        Self(Arc::new(count.into()))
    }

    pub fn try_take(&self) -> Option<Permit> {
        self.0.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(1)).ok()?;
        Some(Permit(self.0.clone()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}
