//! The host of a filter in the keyspace: it charges growth to the budget, and records changes.

use super::WriteEffects;
use crate::filter::{FilterObserver, FilterRecord, ItemHash, SubFilterId};
use crate::memory::{Budget, MemoryAccount};
use crate::value::{Record, encode_change};

pub(super) struct ChangeRecorder<'a> {
    pub budget: &'a Budget,
    pub effects: &'a mut WriteEffects,
    pub recording: bool,
    /// Written before the first change, so that duplicates cost nothing.
    pub target: Option<Record<'a>>,
    /// What counts towards a save point.
    pub changes: u64,
}

impl ChangeRecorder<'_> {
    /// Where to record a change, if changes are recorded.
    #[inline]
    fn log_buffers(&mut self) -> Option<&mut WriteEffects> {
        if let Some(target) = self.target.take_if(|_| self.recording) {
            target.encode(&mut self.effects.records);
        }
        self.recording.then_some(self.effects)
    }
}

impl WriteEffects {
    pub(super) fn charge(&mut self, budget: &Budget, bytes: u64) -> bool {
        budget.try_charge(bytes) || {
            // Stalling others is better than failing to replace what this transaction has removed.
            self.garbage.clear();
            budget.try_charge(bytes)
        }
    }
}

impl MemoryAccount for ChangeRecorder<'_> {
    fn reserve(&mut self, bytes: u64) -> bool {
        self.effects.charge(self.budget, bytes)
    }

    fn release(&mut self, bytes: u64) {
        self.budget.release(bytes);
    }
}

impl FilterObserver for ChangeRecorder<'_> {
    fn changed(&mut self, record: FilterRecord<'_>) {
        // The others come with an add or a piece, or only free what has been forgotten.
        self.changes +=
            u64::from(matches!(record, FilterRecord::Bits { .. } | FilterRecord::Add { .. }));
        if let Some(effects) = self.log_buffers() {
            encode_change(record, &mut effects.records);
        }
    }

    #[inline]
    fn added(&mut self, at: SubFilterId, count: u64, hashes: &[ItemHash], new: &[bool]) {
        let added = new.iter().filter(|&&new| new).count();
        self.changes += added as u64;
        if let Some(WriteEffects { records, new_hashes, .. }) = self.log_buffers() {
            if added < hashes.len() {
                new_hashes.clear();
                new_hashes
                    .extend(hashes.iter().zip(new).filter(|(_, new)| **new).map(|(hash, _)| hash));
            }
            let hashes = if added < hashes.len() { new_hashes } else { hashes };
            encode_change(FilterRecord::Add { at, count, hashes }, records);
        }
    }
}
