//! What became of each key, and the last check that nothing has been left behind since.

use std::collections::HashMap;

use super::error::{CopyError, Outcome};
use crate::cli::failures::Failures;
use crate::cli::remote::{Remote, RemoteError};
use crate::cli::survey::{DEADLINE_TOLERANCE_MS, KeyStatus, Replies};
use crate::keyspace::Clock;

pub struct Ledger {
    pub not_copied: Failures,
    pub outdated: Failures,
    /// By database and key, and `None` for a key that failed.
    entries: HashMap<(i64, Vec<u8>), Option<Copied>>,
}

#[derive(Clone, Copy)]
struct Copied {
    status: KeyStatus,
    /// Whether the last check has found it at the source.
    is_rechecked: bool,
}

impl Ledger {
    pub fn new() -> Self {
        Self {
            not_copied: Failures::new("not copied"),
            outdated: Failures::new("copied, but out of date"),
            entries: HashMap::new(),
        }
    }

    /// How many filters and how many strings have been copied.
    pub fn copied(&self) -> (u64, u64) {
        let all = self.entries.values().flatten();
        let strings = all.clone().filter(|copied| copied.status.is_string).count();
        ((all.count() - strings) as u64, strings as u64)
    }

    /// Only a lost connection ends the whole copy.
    pub fn record(&mut self, db: i64, key: &[u8], outcome: Outcome) -> Result<(), RemoteError> {
        match outcome {
            Ok(status) => {
                self.entries.insert((db, key.into()), Some(Copied { status, is_rechecked: false }));
            }
            Err(CopyError::Gone) => {}
            Err(CopyError::Server(error @ RemoteError::Unusable { .. })) => return Err(error),
            Err(error) => self.record_failure(db, key, error),
        }
        Ok(())
    }

    /// A key counts once, however often it fails.
    pub fn record_failure(&mut self, db: i64, key: &[u8], cause: impl std::fmt::Display) {
        if !matches!(self.entries.insert((db, key.into()), None), Some(None)) {
            self.not_copied.record(db, key, cause);
        }
    }

    /// Checks keys that the source has after the copy against what was copied.
    pub fn recheck(
        &mut self,
        db: i64,
        keys: &[&Vec<u8>],
        to: &mut Remote,
        read_statuses: impl FnOnce() -> Result<Replies<KeyStatus>, RemoteError>,
    ) -> Result<(), RemoteError> {
        // The destination comes first, so that a key that expires in between is not missed there.
        let present = to.query_keys::<bool>("EXISTS", keys.iter().copied())?;
        for ((&key, is_present), now) in keys.iter().zip(present).zip(read_statuses()?) {
            let then = self.entries.get_mut(&(db, key.clone())).map(|entry| {
                let copied = entry.as_mut()?;
                copied.is_rechecked = !matches!(now, Ok(None));
                Some(copied.status)
            });
            match (then, now, is_present) {
                (Some(None), ..) | (_, Ok(None), _) => {}
                (None, ..) => self.record_failure(db, key, "it was created during the copy"),
                (_, Err(error), _) | (.., Err(error)) => {
                    self.outdated.record(db, key, format!("it may be, since {error}"));
                }
                (Some(Some(then)), Ok(Some(now)), _)
                    if now.hash != then.hash || !now.expires_with(then) =>
                {
                    // A follower takes no strings.
                    let or_follow =
                        if now.is_string { "" } else { ", or follow the source with REPLICAOF" };
                    self.outdated.record(db, key, format!("it was written to during the copy; pause its writers and copy it with --replace{or_follow}"));
                }
                (.., Ok(false)) => {
                    self.record_failure(db, key, "the destination took it, but no longer has it; look at its eviction policy and its clock");
                }
                (.., Ok(true)) => {}
            }
        }
        Ok(())
    }

    /// Call after all rechecks. A string may be a lock or a marker, which must not outlive its
    /// deletion unnoticed.
    pub fn record_deleted_strings(&mut self) {
        let now = (Clock::System.now() + DEADLINE_TOLERANCE_MS) as i64;
        for ((db, key), entry) in &self.entries {
            if let Some(Copied { status, is_rechecked: false }) = entry
                && status.is_string
                && status.deadline.is_none_or(|deadline| deadline > now)
            {
                let cause = "it was deleted during the copy; delete it at the destination too";
                self.outdated.record(*db, key, cause);
            }
        }
    }
}
