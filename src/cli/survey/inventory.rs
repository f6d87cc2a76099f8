//! Lists the filters and chosen strings of a database, and accounts for its other keys.

use std::collections::{BTreeMap, BTreeSet};

use redis::cmd;

use super::cluster::Share;
use super::node::{Filter, MAX_BATCH_KEYS, Node};
use super::strings::FoundString;
use crate::cli::remote::RemoteError;
use crate::cli::routing::Setback;
use crate::cli::selection::KeySelection;
use crate::cli::staging;
use crate::cli::terminal::pluralize;
use crate::value::dump::VALKEY_BLOOM;
use crate::value::{FilterType, STRING_TYPE_NAME};

/// Why a key that is to be taken, or may be, cannot be read.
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
    #[error(transparent)]
    UnreadableString(RemoteError),
}

impl Obstacle {
    fn error(&self) -> Option<&RemoteError> {
        match self {
            Self::ValkeyBloom => None,
            Self::UnknownType(error) | Self::Unreadable(error) | Self::UnreadableString(error) => {
                Some(error)
            }
        }
    }
}

/// The filters and chosen strings of one database on one node.
pub struct Group {
    pub db: i64,
    pub filters: Vec<Filter>,
    pub strings: Vec<FoundString>,
    pub obstacles: BTreeMap<Vec<u8>, Obstacle>,
}

#[derive(Default)]
pub struct Inventory {
    pub groups: Vec<Group>,
    /// How many keys there are of each type that is passed over.
    other_types: BTreeMap<String, u64>,
}

impl Inventory {
    /// Adds the matching keys of the database that `node` has selected. In a cluster, it takes
    /// only those of `share`.
    pub fn scan(
        &mut self,
        node: &mut Node,
        share: Option<&Share>,
        selection: &KeySelection,
    ) -> Result<(), RemoteError> {
        let db = node.remote.endpoint.db();
        let mut group =
            Group { db, filters: Vec::new(), strings: Vec::new(), obstacles: BTreeMap::new() };
        // `SCAN` may return a key more than once. Only those that are taken are remembered, since
        // the others may be far more.
        let mut seen = BTreeSet::new();
        let (mut cursor, pattern) = (0_u64, selection.covering_pattern());
        loop {
            let mut keys: Vec<Vec<u8>>;
            (cursor, keys) = node
                .remote
                .query(cmd("SCAN").arg(cursor).arg(("MATCH", pattern)).arg(("COUNT", 1_000)))?;
            let may_be_taken =
                |key: &[u8]| selection.takes_filter(key) || selection.takes_string(key);
            keys.retain(|key| may_be_taken(key) && !staging::is_temporary(key));
            keys.retain(|key| share.is_none_or(|share| share.has(key)));
            for keys in keys.chunks(MAX_BATCH_KEYS) {
                let (mut filters, mut chosen) =
                    self.sort_by_type(node, keys, selection, &mut group)?;
                filters.retain(|filter| seen.insert(filter.key.clone()));
                chosen.retain(|key| seen.insert(key.clone()));
                group.add_filters(node, filters)?;
                group.add_strings(node, chosen)?;
            }
            if cursor == 0 {
                break;
            }
            share.map(|share| share.verify(&mut node.remote)).transpose()?;
        }
        // The node is visited again, so such a key is no obstacle.
        let mut errors = group.obstacles.values().filter_map(Obstacle::error);
        if let Some(error) = errors.find(|error| share.is_some() && Setback::of(error).is_some()) {
            return Err(error.clone());
        }
        group.filters.sort_unstable_by(|first, second| first.key.cmp(&second.key));
        group.strings.sort_unstable_by(|first, second| first.key.cmp(&second.key));
        if !(group.filters.is_empty() && group.strings.is_empty() && group.obstacles.is_empty()) {
            self.groups.push(group);
        }
        Ok(())
    }

    /// Returns the filters among `keys`, without their sizes, and the keys of the chosen strings.
    fn sort_by_type(
        &mut self,
        node: &mut Node,
        keys: &[Vec<u8>],
        selection: &KeySelection,
        group: &mut Group,
    ) -> Result<(Vec<Filter>, Vec<Vec<u8>>), RemoteError> {
        let (mut filters, mut chosen) = (Vec::new(), Vec::new());
        for (key, name) in keys.iter().cloned().zip(node.remote.query_keys::<String>("TYPE", keys)?)
        {
            match name {
                Err(error) => _ = group.obstacles.insert(key, Obstacle::UnknownType(error)),
                Ok(name) if name == VALKEY_BLOOM && selection.takes_filter(&key) => {
                    group.obstacles.insert(key, Obstacle::ValkeyBloom);
                }
                Ok(name) if name == "none" => {}
                Ok(name) if name == STRING_TYPE_NAME && selection.takes_string(&key) => {
                    chosen.push(key)
                }
                Ok(name) => match FilterType::ALL.into_iter().find(|kind| kind.name() == name) {
                    Some(kind) if selection.takes_filter(&key) => {
                        filters.push(Filter { key, kind, bytes: 0 })
                    }
                    _ => *self.other_types.entry(name).or_default() += 1,
                },
            }
        }
        Ok((filters, chosen))
    }

    pub fn extend(&mut self, other: Self) {
        self.groups.extend(other.groups);
        for (name, count) in other.other_types {
            *self.other_types.entry(name).or_default() += count;
        }
    }

    pub fn bytes(&self) -> u64 {
        let filters = self.groups.iter().flat_map(|group| &group.filters);
        let strings = self.groups.iter().flat_map(|group| &group.strings);
        filters.map(|filter| filter.bytes).chain(strings.map(|string| string.bytes)).sum()
    }

    pub fn passes_over_strings(&self) -> bool {
        self.other_types.contains_key(STRING_TYPE_NAME)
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
    pub fn may_have_filters(&self) -> bool {
        let mut obstacles = self.obstacles.values();
        !self.filters.is_empty() || obstacles.any(|it| !matches!(it, Obstacle::UnreadableString(_)))
    }

    /// The keys of the chosen strings, whether they can be read or not.
    pub fn string_keys(&self) -> impl Iterator<Item = &Vec<u8>> + Clone {
        let obstacles = self.obstacles.iter();
        let unreadable = obstacles.filter(|(_, it)| matches!(it, Obstacle::UnreadableString(_)));
        self.strings.iter().map(|string| &string.key).chain(unreadable.map(|(key, _)| key))
    }

    fn add_strings(&mut self, node: &mut Node, keys: Vec<Vec<u8>>) -> Result<(), RemoteError> {
        let lengths = node.remote.query_keys("STRLEN", &keys)?;
        for (key, length) in keys.into_iter().zip(lengths) {
            match length {
                Ok(bytes) => self.strings.push(FoundString { key, bytes }),
                Err(error) => _ = self.obstacles.insert(key, Obstacle::UnreadableString(error)),
            }
        }
        Ok(())
    }

    fn add_filters(&mut self, node: &mut Node, filters: Vec<Filter>) -> Result<(), RemoteError> {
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
