//! Changing a filter in place, which only ever sets bits or drops whole generations.

use super::guard::LazyTime;
use super::recorder::ChangeRecorder;
use super::{Entry, ShardGuard};
use crate::config::Db;
use crate::filter::{
    ApplyError, BatchBuffers, BloomFilter, FilterUnavailable, GrowthFailure, Union,
};
use crate::value::Record;
use crate::value::dump::DumpError;

/// Each gives `None`, and does nothing, without the key.
impl ShardGuard<'_> {
    /// Adds `items`, and says in `new` which were.
    #[inline]
    pub fn add<'i>(
        &mut self,
        db: Db,
        key: &[u8],
        items: impl Iterator<Item = &'i [u8]> + Clone,
        new: &mut [bool],
        buffers: &mut BatchBuffers,
    ) -> Option<Result<Option<GrowthFailure>, FilterUnavailable>> {
        let (outcome, changes) = self.alter(db, key, |entry, filter, now, recorder| {
            let outcome = filter.add_batch(items, new, || now.get(), buffers, recorder);
            outcome.inspect(|_| entry.adds.raise(new.len()))
        })?;
        self.touch(db, key, changes);
        Some(outcome)
    }

    pub fn load_chunk(
        &mut self,
        db: Db,
        key: &[u8],
        iterator: i64,
        data: &[u8],
    ) -> Option<Result<(), DumpError>> {
        let (outcome, changes) = self
            .alter(db, key, |_, filter, _, recorder| filter.load_chunk(iterator, data, recorder))?;
        Some(outcome.inspect(|()| self.touch(db, key, changes)))
    }

    /// `sources` must not include the key's own filter, and the union's records must have their loan.
    pub fn merge(
        &mut self,
        db: Db,
        key: &[u8],
        sources: &[&BloomFilter],
        union: Union,
    ) -> Option<Result<(), ApplyError>> {
        let (outcome, changes) =
            self.alter(db, key, |_, filter, _, recorder| filter.merge(sources, union, recorder))?;
        self.touch(db, key, changes);
        Some(outcome)
    }

    /// No answer changes, so watchers are not tripped.
    pub(super) fn expire_generations(&mut self, db: Db, key: &[u8]) {
        self.alter(db, key, |_, filter, now, recorder| {
            filter.expire_generations(now.get(), recorder)
        });
    }

    /// Gives the outcome, and the number of changes.
    #[inline(always)]
    fn alter<T>(
        &mut self,
        db: Db,
        key: &[u8],
        change: impl FnOnce(&Entry, &mut BloomFilter, &LazyTime<'_>, &mut ChangeRecorder<'_>) -> T,
    ) -> Option<(T, u64)> {
        let (budget, recording) = (&*self.keyspace.budget, self.recording);
        let (entry, effects, now) = self.get_with_effects(db, key)?;
        let target = Some(Record::SelectKey { db, key });
        let mut recorder = ChangeRecorder { budget, effects, recording, target, changes: 0 };
        let mut filter = entry.filter.write();
        let before = filter.window_deadline();
        let outcome = change(entry, &mut filter, now, &mut recorder);
        let (after, changes) = (filter.window_deadline(), recorder.changes);
        drop(filter);
        if before != after {
            self.database_mut(db, key).move_window_deadline(key, before, after);
        }
        Some((outcome, changes))
    }
}
