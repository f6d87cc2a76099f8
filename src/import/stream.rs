//! Collecting the changes of Redis's commands in batches that end between transactions.

use std::collections::HashSet;
use std::io::{self, BufRead, ErrorKind};

use super::arguments::Arguments;
use super::changes::{Change, KeyChange, read_changes};
use super::report::explain_memory_limit;
use super::selection::StringSelection;
use super::string_commands::{MODIFYING_COMMANDS, SETTING_COMMANDS};
use crate::keyspace::{HashedKey, KeyHash, Keyspace, NoSuchDatabase, ShardSet};
use crate::rdb::malformed;

/// A place between two commands, and outside any transaction.
#[derive(Clone, Copy, Default)]
pub struct StreamPosition {
    pub offset: u64,
    /// The database that is selected there.
    pub db: u64,
}

#[derive(PartialEq, Eq)]
pub enum Progress {
    Advanced,
    /// Redis waits for an ack of all that has been read.
    AckRequested,
    Ended,
}

/// Changes that have been read, and not applied yet.
#[derive(Default)]
pub struct Batch {
    pub changes: Vec<Change>,
    /// The shards that the changes need.
    pub shards: ShardSet,
    /// What the changes take in memory.
    pub bytes: u64,
    /// The keys at which the changes may leave a filter, in any database.
    new_keys: HashSet<KeyHash>,
    swaps_databases: bool,
}

pub struct ChangeStream<'a> {
    keyspace: &'a Keyspace,
    /// The end of the batch.
    pub position: StreamPosition,
    pub batch: Batch,
    /// Without this, all strings are passed over.
    pub strings: Option<&'a StringSelection<'a>>,
    pub other_commands: u64,
    pub has_string_commands: bool,
}

impl<'a> ChangeStream<'a> {
    /// Each batch must be applied to `keyspace` before the next one is read.
    pub fn new(keyspace: &'a Keyspace, position: StreamPosition) -> Self {
        Self {
            keyspace,
            position,
            batch: Batch::default(),
            strings: None,
            other_commands: 0,
            has_string_commands: false,
        }
    }

    /// Adds one command, or one transaction, to the batch. After an error, the batch and the
    /// position are as they were. An error of the kind `InvalidData` would recur at a retry.
    pub fn read(&mut self, reader: &mut impl BufRead) -> io::Result<Progress> {
        let limit = self.keyspace.budget().limit();
        let room = limit.saturating_sub(self.batch.bytes);
        let arguments = &mut Arguments::new(reader, room);
        let changes_before = self.batch.changes.len();
        let mut db = self.position.db;
        match self.read_commands(arguments, &mut db) {
            Ok(progress) => {
                self.batch.bytes += room - arguments.room;
                self.position =
                    StreamPosition { offset: self.position.offset + arguments.bytes, db };
                Ok(progress)
            }
            Err(error) => {
                self.batch.changes.truncate(changes_before);
                if !matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::OutOfMemory) {
                    return Err(error);
                }
                let offset = self.position.offset + arguments.bytes;
                let problem = explain_memory_limit(error, limit);
                Err(malformed(format!("at offset {offset} of the commands, {problem}")))
            }
        }
    }

    fn read_commands(
        &mut self,
        arguments: &mut Arguments<'_, impl BufRead>,
        db: &mut u64,
    ) -> io::Result<Progress> {
        let mut is_in_transaction = false;
        let mut progress = Progress::Advanced;
        loop {
            let Some(command) = arguments.next_command()? else {
                return if is_in_transaction {
                    Err(ErrorKind::UnexpectedEof.into())
                } else {
                    Ok(Progress::Ended)
                };
            };
            match command.as_str() {
                "MULTI" => is_in_transaction = true,
                "EXEC" => is_in_transaction = false,
                "SELECT" => *db = arguments.integer()?,
                "REPLCONF" if arguments.rest_includes("GETACK")? => {
                    progress = Progress::AckRequested
                }
                _ => {
                    let changes_before = self.batch.changes.len();
                    let keyspace = self.keyspace;
                    let now = || keyspace.clock().now() as i64;
                    read_changes(
                        &command,
                        arguments,
                        *db,
                        self.strings,
                        now,
                        |arguments, change| {
                            self.add(change, arguments)
                                .map_err(|error| malformed(error.to_string()))
                        },
                    )?;
                    self.count(&command, changes_before);
                }
            }
            arguments.finish_command()?;
            if !is_in_transaction {
                return Ok(progress);
            }
        }
    }

    fn count(&mut self, command: &str, changes_before: usize) {
        let is_other = matches!(
            self.batch.changes[changes_before..],
            [] | [Change::Key { change: KeyChange::Unknown { .. }, .. }]
        );
        self.other_commands += u64::from(is_other);
        self.has_string_commands |=
            SETTING_COMMANDS.contains(&command) || MODIFYING_COMMANDS.contains(&command);
    }

    /// Leaves out a change that concerns no filter and no kept string, so that other keys take no
    /// memory and need no database here, however long a transaction is.
    fn add(
        &mut self,
        change: Change,
        arguments: &mut Arguments<'_, impl BufRead>,
    ) -> Result<(), NoSuchDatabase> {
        let Change::Key { db, key, change } = change else {
            self.batch.swaps_databases |= matches!(change, Change::SwapDatabases(..));
            self.batch.shards = ShardSet::ALL;
            self.batch.changes.push(change);
            return Ok(());
        };
        let to = if let KeyChange::Rename { to, .. } = &change { Some(to) } else { None };
        let keys = to.into_iter().chain([&key]);
        let stores_value = matches!(
            change,
            KeyChange::Filter { .. } | KeyChange::Restore { .. } | KeyChange::String(_)
        );
        if stores_value {
            self.keyspace.database(db)?;
        } else if !keys.clone().any(|key| self.may_be_taken(db, key)) {
            keys.for_each(|key| arguments.discard(key));
            return Ok(());
        }
        for key in keys.map(|key| HashedKey::new(key)) {
            self.batch.shards = self.batch.shards.with(key.into());
            self.batch.new_keys.insert(key.hash());
        }
        self.batch.changes.push(Change::Key { db, key, change });
        Ok(())
    }

    fn may_be_taken(&self, db: u64, key: &[u8]) -> bool {
        let Ok(db) = self.keyspace.database(db) else { return false };
        let hashed_key = HashedKey::new(key);
        self.batch.swaps_databases
            || self.strings.is_some_and(|strings| strings.keeps(key))
            || self.batch.new_keys.contains(&hashed_key.hash())
            || self.keyspace.has_key(db, hashed_key)
    }
}
