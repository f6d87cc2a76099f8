//! Lists the filters of a database, and accounts for its other keys.

use std::collections::{BTreeMap, BTreeSet};

use redis::cmd;

use super::node::{Filter, MAX_BATCH_KEYS, Node};
use crate::cli::remote::RemoteError;
use crate::cli::staging;
use crate::cli::terminal::pluralize;
use crate::value::FilterType;
use crate::value::dump::VALKEY_BLOOM;

/// Why a key that is a filter, or may be one, cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error(
        "it is a filter of valkey-bloom, whose hashing differs; build it anew from its items with `mayhold add`"
    )]
    ValkeyBloom,
    #[error("it may be a filter, but {0}; --match leaves keys out")]
    UnknownType(RemoteError),
    #[error(transparent)]
    Unreadable(RemoteError),
}

/// The filters of one database on one node.
pub struct Group {
    /// An index into the source's nodes.
    pub node: usize,
    pub db: i64,
    pub filters: Vec<Filter>,
    pub obstacles: BTreeMap<Vec<u8>, Obstacle>,
}

#[derive(Default)]
pub struct Inventory {
    pub groups: Vec<Group>,
    /// How many keys there are of each type that is not a filter.
    other_types: BTreeMap<String, u64>,
}

impl Inventory {
    /// Adds the matching keys of the database that `node` has selected.
    pub fn scan(
        &mut self,
        index: usize,
        node: &mut Node,
        pattern: &[u8],
    ) -> Result<(), RemoteError> {
        let db = node.remote.endpoint.db();
        let mut group = Group { node: index, db, filters: Vec::new(), obstacles: BTreeMap::new() };
        // `SCAN` may return a key more than once. Only filters are remembered, since the other keys
        // may be far more.
        let mut seen = BTreeSet::new();
        let mut cursor = 0_u64;
        loop {
            let mut keys: Vec<Vec<u8>>;
            (cursor, keys) = node
                .remote
                .query(cmd("SCAN").arg(cursor).arg(("MATCH", pattern)).arg(("COUNT", 1_000)))?;
            keys.retain(|key| !staging::is_temporary(key));
            for keys in keys.chunks(MAX_BATCH_KEYS) {
                let mut filters = self.sort_by_type(node, keys, &mut group)?;
                filters.retain(|filter| seen.insert(filter.key.clone()));
                group.add(node, filters)?;
            }
            if cursor == 0 {
                break;
            }
        }
        group.filters.sort_unstable_by(|first, second| first.key.cmp(&second.key));
        if !(group.filters.is_empty() && group.obstacles.is_empty()) {
            self.groups.push(group);
        }
        Ok(())
    }

    /// Returns the filters among `keys`, without their sizes.
    fn sort_by_type(
        &mut self,
        node: &mut Node,
        keys: &[Vec<u8>],
        group: &mut Group,
    ) -> Result<Vec<Filter>, RemoteError> {
        let mut filters = Vec::new();
        for (key, name) in keys.iter().cloned().zip(node.remote.query_keys::<String>("TYPE", keys)?)
        {
            match name {
                Err(error) => _ = group.obstacles.insert(key, Obstacle::UnknownType(error)),
                Ok(name) if name == VALKEY_BLOOM => {
                    group.obstacles.insert(key, Obstacle::ValkeyBloom);
                }
                Ok(name) if name == "none" => {}
                Ok(name) => match FilterType::ALL.into_iter().find(|kind| kind.name() == name) {
                    Some(kind) => filters.push(Filter { key, kind, bytes: 0 }),
                    None => *self.other_types.entry(name).or_default() += 1,
                },
            }
        }
        Ok(filters)
    }

    pub fn bytes(&self) -> u64 {
        self.groups.iter().flat_map(|group| &group.filters).map(|filter| filter.bytes).sum()
    }

    /// Such as "3 keys of other types (1 hash, 2 string)".
    pub fn describe_other_keys(&self) -> String {
        let total = pluralize(self.other_types.values().sum(), "key");
        let types = self.other_types.iter();
        let types = types.map(|(name, count)| format!("{count} {}", name.escape_debug()));
        match &*Vec::from_iter(types).join(", ") {
            "" => format!("{total} of other types"),
            types => format!("{total} of other types ({types})"),
        }
    }
}

impl Group {
    fn add(&mut self, node: &mut Node, filters: Vec<Filter>) -> Result<(), RemoteError> {
        let statuses = node.statuses(&Vec::from_iter(&filters))?;
        for (filter, status) in filters.into_iter().zip(statuses) {
            match status {
                Ok(Some(status)) => self.filters.push(Filter { bytes: status.bytes, ..filter }),
                Ok(None) => {}
                Err(error) => _ = self.obstacles.insert(filter.key, Obstacle::Unreadable(error)),
            }
        }
        Ok(())
    }
}
