//! What an import has passed over, and which filters it could not take.

use std::collections::BTreeMap;
use std::fmt;

use tracing::{info, warn};

use crate::config::Db;
use crate::filter;
use crate::value::dump::{DumpError, Unconvertible};
use crate::value::{AccessError, STRING_TYPE_NAME};

/// How many types or filters a message names.
const MAX_NAMED: usize = 20;
const MAX_SHOWN_KEY_BYTES: usize = 200;

/// Why a filter that Redis has is not whole here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Unconvertible(Unconvertible),
    #[error("Redis has not passed on all that was loaded into it with LOADCHUNK")]
    MissingChunks,
    #[error("it does not fit into maxmemory")]
    OutOfMemory,
    #[error(
        "it is full, and may be smaller than in Redis, since its command left the size to the defaults"
    )]
    FullWithGuessedSize,
    #[error("Redis has stored another filter at its key")]
    KeyTaken,
    #[error("a command that Redis ran on it cannot be repeated here")]
    Unrepeatable,
}

impl From<filter::Error> for Cause {
    fn from(error: filter::Error) -> Self {
        if error == filter::Error::OutOfMemory { Self::OutOfMemory } else { Self::Unrepeatable }
    }
}

impl From<DumpError> for Cause {
    fn from(error: DumpError) -> Self {
        match error {
            DumpError::Unconvertible(cause) => Self::Unconvertible(cause),
            DumpError::Access(AccessError::WrongType) => Self::KeyTaken,
            DumpError::OutOfMemory => Self::OutOfMemory,
            _ => Self::Unrepeatable,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Unavailable {
    pub db: Db,
    pub key: Vec<u8>,
    pub cause: Cause,
}

impl Unavailable {
    pub fn name(&self) -> String {
        filter_name(self.db, &self.key)
    }

    pub fn warn_of_all(filters: &[Self]) {
        for filter in filters.iter().take(MAX_NAMED) {
            warn!("{} answers with an error: {}", filter.name(), filter.cause);
        }
        if filters.len() > MAX_NAMED {
            warn!("so do {} more", filters.len() - MAX_NAMED);
        }
    }
}

#[derive(Default)]
pub struct Report {
    pub filters: u64,
    /// How many keys of a snapshot had each other type.
    pub other_keys: BTreeMap<String, u64>,
    /// How many commands changed no filter.
    pub other_commands: u64,
    pub has_string_commands: bool,
    pub unavailable: Vec<Unavailable>,
    /// A snapshot has said that it is of a node of a cluster.
    pub is_of_cluster: bool,
    pub warnings: Vec<String>,
}

impl Report {
    pub fn log(&self, source: impl fmt::Display) {
        let filters = pluralize(self.filters, "filter");
        info!("took {filters} from {source}, and passed over {}", self.passed_over());
        if self.has_strings() {
            warn!(
                "Redis's strings are not taken, and GETBIT answers 0 for a missing key; bring any bitmaps with `mayhold copy` or `mayhold import` and --strings PATTERN --no-filters before their clients move here"
            );
        }
        self.warnings.iter().for_each(|warning| warn!("{warning}"));
        Unavailable::warn_of_all(&self.unavailable);
    }

    /// Whether strings were passed over, if none were chosen.
    pub fn has_strings(&self) -> bool {
        self.has_string_commands || self.other_keys.contains_key(STRING_TYPE_NAME)
    }

    /// Such as "3 keys of other types (hash: 1, string: 2)".
    pub fn passed_over(&self) -> String {
        let mut text = pluralize(self.other_keys.values().sum(), "key") + " of other types";
        let types = self.other_keys.iter().take(MAX_NAMED);
        let types = Vec::from_iter(types.map(|(name, count)| format!("{name}: {count}")));
        if !types.is_empty() {
            text += &format!(" ({})", types.join(", "));
        }
        if self.other_commands > 0 {
            text += &format!(
                " and {} that changed no filter",
                pluralize(self.other_commands, "command")
            );
        }
        text
    }
}

pub fn filter_name(db: Db, key: &[u8]) -> String {
    let key = &key[..key.len().min(MAX_SHOWN_KEY_BYTES)];
    format!("{:?} in database {db}", String::from_utf8_lossy(key))
}

/// Says which limit is in the way, since the kind of error alone does not.
pub fn explain_memory_limit(error: std::io::Error, limit: u64) -> std::io::Error {
    if error.kind() != std::io::ErrorKind::OutOfMemory {
        return error;
    }
    let text =
        format!("the keys to be taken need more than the {limit} bytes that maxmemory allows");
    std::io::Error::new(error.kind(), text)
}

pub fn pluralize(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
