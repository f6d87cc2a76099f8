//! What became of each filter, and the last check that nothing has been left behind since.

use std::collections::HashMap;

use super::copier::Outcome;
use super::error::CopyError;
use crate::cli::failures::Failures;
use crate::cli::remote::{Remote, RemoteError};
use crate::cli::survey::{Filter, FilterStatus, Node};

pub struct Ledger {
    pub copied: u64,
    pub not_copied: Failures,
    pub outdated: Failures,
    /// By database and key: the status with which a filter was copied, or `None` if it failed.
    entries: HashMap<(i64, Vec<u8>), Option<FilterStatus>>,
}

impl Ledger {
    pub fn new() -> Self {
        Self {
            copied: 0,
            not_copied: Failures::new("not copied"),
            outdated: Failures::new("copied, but out of date"),
            entries: HashMap::new(),
        }
    }

    /// Only a lost connection ends the whole copy.
    pub fn record(&mut self, db: i64, key: &[u8], outcome: Outcome) -> Result<(), RemoteError> {
        match outcome {
            Ok(status) => {
                self.copied += 1;
                self.entries.insert((db, key.into()), Some(status));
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

    /// Checks filters that the source has after the copy against what was copied.
    pub fn recheck(
        &mut self,
        from: &mut Node,
        to: &mut Remote,
        filters: &[Filter],
    ) -> Result<(), RemoteError> {
        let db = from.remote.endpoint.db();
        // The destination comes first, so that a key that expires in between is not missed there.
        let present = to.query_keys::<bool>("EXISTS", filters.iter().map(|filter| &filter.key))?;
        let statuses = from.statuses(&Vec::from_iter(filters))?;
        for ((Filter { key, .. }, is_present), now) in filters.iter().zip(present).zip(statuses) {
            match (self.entries.get(&(db, key.clone())).copied(), now, is_present) {
                (Some(None), ..) | (_, Ok(None), _) => {}
                (None, ..) => self.record_failure(db, key, "it was created during the copy"),
                (_, Err(error), _) | (.., Err(error)) => {
                    self.outdated.record(db, key, format!("it may be, since {error}"));
                }
                (Some(Some(then)), Ok(Some(now)), _)
                    if now.info_hash != then.info_hash || !now.expires_with(then) =>
                {
                    self.outdated.record(db, key, "it was written to during the copy; pause its writers and copy it with --replace, or follow the source with REPLICAOF");
                }
                (.., Ok(false)) => {
                    self.copied -= 1;
                    self.record_failure(db, key, "the destination took it, but no longer has it; look at its eviction policy and its clock");
                }
                (.., Ok(true)) => {}
            }
        }
        Ok(())
    }
}
