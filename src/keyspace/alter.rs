//! Changing a value in place.

use super::database::Entry;
use super::guard::{LazyTime, ShardGuard};
use crate::config::Db;
use crate::value::{ChangeRecorder, Value};

/// A value that is locked for writing, with all that a change of it needs.
pub struct ValueAccess<'a, 'r> {
    pub entry: &'a Entry,
    pub value: &'a mut Value,
    pub now: &'a LazyTime<'a>,
    /// Every change must be reported here, or it is neither charged nor logged.
    pub recorder: &'a mut ChangeRecorder<'r>,
}

impl ShardGuard<'_> {
    /// Runs `change` on the key's value, and marks its watchers dirty. Returns `None` if there is
    /// no such key.
    #[inline]
    pub fn modify<T>(
        &mut self,
        db: Db,
        key: &[u8],
        change: impl FnOnce(ValueAccess<'_, '_>) -> T,
    ) -> Option<T> {
        let (outcome, changes) = self.modify_silently(db, key, change)?;
        self.touch(db, key, changes);
        Some(outcome)
    }

    /// Like [`Self::modify`], but a change that fails leaves the watchers alone.
    pub fn try_modify<E>(
        &mut self,
        db: Db,
        key: &[u8],
        change: impl FnOnce(ValueAccess<'_, '_>) -> Result<(), E>,
    ) -> Option<Result<(), E>> {
        let (outcome, changes) = self.modify_silently(db, key, change)?;
        Some(outcome.inspect(|()| self.touch(db, key, changes)))
    }

    /// Frees the expired generations of a window. No answer changes, so watchers are left alone.
    pub(super) fn expire_generations(&mut self, db: Db, key: &[u8]) {
        self.modify_silently(db, key, |access| {
            access.value.expire_generations(access.now.get(), access.recorder)
        });
    }

    /// Returns the outcome of `change`, and how many changes it recorded.
    #[inline(always)]
    fn modify_silently<T>(
        &mut self,
        db: Db,
        key: &[u8],
        change: impl FnOnce(ValueAccess<'_, '_>) -> T,
    ) -> Option<(T, u64)> {
        let budget = &*self.keyspace.budget;
        let is_recording = self.is_recording();
        let (entry, effects, now) = self.get_with_effects(db, key)?;
        let records = is_recording.then_some(&mut effects.records);
        let recorder = &mut ChangeRecorder::new(db, key, budget, &mut effects.garbage, records);
        let mut value = entry.value.write();
        let deadline_before = value.window_deadline();
        let outcome = change(ValueAccess { entry, value: &mut value, now, recorder });
        let deadline_after = value.window_deadline();
        let changes = recorder.changes();
        drop(value);
        if deadline_before != deadline_after {
            self.database_mut(db, key).move_window_deadline(key, deadline_before, deadline_after);
        }
        Some((outcome, changes))
    }
}
