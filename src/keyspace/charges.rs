//! Charging for the records and the working memory of what is done under a guard.

use super::guard::ShardGuard;
use crate::filter::Error;
use crate::memory::{Shortage, TemporaryCharge};
use crate::value::dump::CHUNK_BYTES;

/// Fewer records than this need no charge, because the log bounds how much it has not written.
const MIN_CHARGED_RECORD_BYTES: u64 = 1 << 20;

/// What an `OOM` error calls the memory for records.
const LOGGING: &str = "logging the change";

/// Reserves memory and disk room for work under a guard, and keeps the reason if there is none.
pub struct Charges<'g, 'k> {
    guard: &'g mut ShardGuard<'k>,
}

impl<'g, 'k> Charges<'g, 'k> {
    #[inline]
    pub fn new(guard: &'g mut ShardGuard<'k>) -> Self {
        Self { guard }
    }

    /// Charges for `bytes` of records, which stay in memory until the log has written them. Call
    /// before recording them.
    #[inline]
    pub fn charge_for_records(&mut self, bytes: u64) -> Result<(), Error> {
        self.require_log_or_snapshot_room(bytes)?;
        if self.guard.recording && bytes >= MIN_CHARGED_RECORD_BYTES {
            let prepaid = bytes.min(self.guard.prepaid_bytes);
            self.charge_until_commit(bytes - prepaid)?;
            self.guard.prepaid_bytes -= prepaid;
        }
        Ok(())
    }

    /// Like [`Self::charge_for_records`], for work that can be left out. It leaves what a
    /// transaction has prepaid to the commands that need it.
    pub fn try_charge_for_optional_records(&mut self, bytes: u64) -> bool {
        let prepaid = std::mem::take(&mut self.guard.prepaid_bytes);
        let fits = self.charge_for_records(bytes).is_ok();
        self.guard.prepaid_bytes = prepaid;
        fits
    }

    /// Like [`Self::charge_for_records`], but one chunk of a dump needs no room in `maxmemory`, so
    /// that a filter which fits can always be loaded.
    pub fn charge_for_chunk(&mut self, bytes: u64) -> Result<(), Error> {
        self.require_log_or_snapshot_room(bytes)?;
        if self.guard.recording {
            self.require_machine_memory(LOGGING, bytes)?;
        }
        self.charge_for_records(bytes.saturating_sub(CHUNK_BYTES as u64))
    }

    /// Fails if `bytes` more of records would fit neither in the log nor in a snapshot. Such a
    /// change could not be undone, and would keep even deletes out of the log.
    #[inline]
    fn require_log_or_snapshot_room(&mut self, bytes: u64) -> Result<(), Error> {
        let total = bytes + self.guard.effects.records.bytes.len() as u64;
        if total < MIN_CHARGED_RECORD_BYTES {
            return Ok(());
        }
        // A filter may grow for the new items, but seldom by half of their records.
        let snapshot_bytes = self.guard.keyspace.budget.used() + bytes / 2;
        self.require_disk_room(total.min(snapshot_bytes))
    }

    fn require_disk_room(&mut self, bytes: u64) -> Result<(), Error> {
        let room = self.guard.keyspace.log.disk_room();
        if self.guard.recording && bytes > room {
            self.guard.effects.shortage = Some(Shortage::Disk { bytes, room });
            return Err(Error::OutOfMemory);
        }
        Ok(())
    }

    /// Charges for all records of a transaction, so that it does not fail halfway.
    pub fn prepay_records(&mut self, bytes: u64) -> Result<(), Error> {
        // It may reserve filters of any size, so it cannot count on a snapshot to fit.
        self.require_disk_room(bytes)?;
        self.charge_for_records(bytes)?;
        self.guard.prepaid_bytes = bytes;
        Ok(())
    }

    /// Charges for `bytes` more of a script's changes. The machine must also have room for the
    /// `uncharged_bytes` that the script was allowed at its start.
    pub fn charge_for_script(&mut self, bytes: u64, uncharged_bytes: u64) -> Result<(), Error> {
        self.require_machine_memory(LOGGING, bytes + uncharged_bytes)?;
        self.charge_until_commit(bytes)
    }

    /// Charges `bytes` of working memory until the log has written the guard's records.
    fn charge_until_commit(&mut self, bytes: u64) -> Result<(), Error> {
        if bytes > 0 {
            let charge = self.charge_temporarily(LOGGING, bytes)?;
            self.guard.effects.temporary_charges.push(charge);
        }
        Ok(())
    }

    /// Charges `bytes` of working memory, for `what`, until the result is dropped.
    pub fn charge_temporarily(
        &mut self,
        what: &'static str,
        bytes: u64,
    ) -> Result<TemporaryCharge, Error> {
        self.require_machine_memory(what, bytes)?;
        TemporaryCharge::take(&self.guard.keyspace.budget, bytes)
            .ok_or_else(|| self.refuse(what, bytes))
    }

    /// Fails if the machine has no room for `bytes` of working memory, whatever the limits allow.
    fn require_machine_memory(&mut self, what: &'static str, bytes: u64) -> Result<(), Error> {
        if bytes > self.guard.keyspace.budget.machine_free() {
            self.guard.effects.shortage = Some(Shortage::Machine { what, bytes });
            return Err(Error::OutOfMemory);
        }
        Ok(())
    }

    /// Returns the cause of the last `Error::OutOfMemory`, if the budget or the disk was its cause.
    pub fn take_shortage(&mut self) -> Option<Shortage> {
        self.guard.effects.shortage.take()
    }

    /// Whether the last `Error::OutOfMemory` stands for a lack of room on the disk.
    pub fn is_short_of_disk(&self) -> bool {
        matches!(self.guard.effects.shortage, Some(Shortage::Disk { .. }))
    }

    /// Notes that `bytes` for `what` do not fit, and returns the error.
    pub(super) fn refuse(&mut self, what: &'static str, bytes: u64) -> Error {
        self.guard.effects.shortage = Some(Shortage::Memory { what, bytes });
        Error::OutOfMemory
    }
}
