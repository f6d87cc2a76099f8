//! Checking a data directory without serving it, and salvaging a damaged one.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::disk::Disk;
use super::files::{FileHeader, FileName, HEADER_BYTES, SegmentPosition, remove_leftovers};
use super::frame::{ReadError, UnitKind, UnitReader};
use super::log::Segment;
use super::node_file::note_repair;
use super::recover::{Gap, load_snapshot_values, recover};
use super::snapshot::SnapshotWriter;
use super::{Error, Log};
use crate::config::{Db, MAX_DATABASES};
use crate::keyspace::{
    Clock, DatabaseReader, DatabaseWriter, Keyspace, LockMode, ShardGuard, ShardSet, WriteEffects,
    begin_key_snapshot, next_snapshot_keys,
};
use crate::value::{Record, Value};

/// How many keys one line of a report lists.
const MAX_LISTED_KEYS: usize = 100;

pub struct VerifyReport {
    pub keyspace: Keyspace,
    /// Sentences for the operator.
    pub notes: Vec<String>,
    /// Whether files were replaced.
    pub repaired: bool,
}

/// Loads the directory as a server would.
pub fn verify(disk: &dyn Disk) -> Result<VerifyReport, Error> {
    if FileName::list(disk)?.is_empty() {
        return Err(disk.error("", io::Error::other("it holds no mayhold data")));
    }
    let keyspace = unlogged_keyspace();
    let recovered = recover(disk, &keyspace, None)?;
    Ok(VerifyReport {
        keyspace,
        notes: recovered
            .torn_tail_warning()
            .into_iter()
            .chain(recovered.missing_log_warning())
            .collect(),
        repaired: false,
    })
}

/// Replaces damaged files with a snapshot of what is provably good: the old snapshot's undamaged
/// values, and the changes before the first damaged one. Later changes cannot be applied, since the
/// lost change may have renamed or replaced their key. The original files are kept, with `suffix`
/// added to their names.
pub fn repair(disk: impl Disk + 'static, suffix: &str) -> Result<VerifyReport, Error> {
    let shared_disk: Arc<dyn Disk> = Arc::new(disk);
    let disk = &*shared_disk;
    match verify(disk) {
        Err(Error::Damaged { .. } | Error::Missing { .. }) => {}
        valid_or_unrepairable => return valid_or_unrepairable,
    }
    let names = FileName::list(disk)?;
    let mut keyspace = unlogged_keyspace();
    let mut gaps = Vec::new();
    let outcome = recover(disk, &keyspace, Some(&mut gaps));
    let mut notes: Vec<_> = gaps.iter().map(describe_gap).collect();
    let stopped_at = match outcome {
        Ok(_) => None,
        Err(Error::Damaged { file, offset, .. }) => Some((file, offset)),
        Err(Error::Missing { file, .. }) => Some((file, 0)),
        Err(error) => return Err(error),
    };
    let directory_error = |error| disk.error("", error);
    if let Some((file, mut offset)) = stopped_at {
        let is_within_snapshot = FileName::parse(&file) == Some(FileName::Snapshot) && offset > 0;
        // A snapshot's values may be newer than its first changes. Applying only those changes could
        // put old contents back in a cuckoo filter's slots, so load the values without any.
        if is_within_snapshot && has_overwriting_records(&keyspace) {
            keyspace = unlogged_keyspace();
            offset = load_snapshot_values(disk, &keyspace)?;
            notes.extend(drop_values_that_need_changes(&keyspace));
        }
        notes.extend(describe_loss(disk, &names, &file, offset).map_err(directory_error)?);
        if has_overwriting_records(&keyspace) {
            notes.push("A cuckoo filter may also hold items that were deleted. Rebuild it from your own records before you delete from it again.".into());
        }
    }
    replace_files(&shared_disk, &names, &keyspace, suffix).map_err(directory_error)?;
    notes.push(format!("The original files are kept, with {suffix} added to their names."));
    Ok(VerifyReport { keyspace, notes, repaired: true })
}

/// A keyspace for a tool, with every database that files can have.
pub fn unlogged_keyspace() -> Keyspace {
    Keyspace::new(Arc::new(Log::new(Clock::System)), Clock::System, MAX_DATABASES)
}

fn has_overwriting_records(keyspace: &Keyspace) -> bool {
    let mut found = false;
    keyspace.for_each_entry(|entry| found |= entry.value.read().has_overwriting_records());
    found
}

fn keys_where(keyspace: &Keyspace, test: fn(&Value) -> bool) -> Vec<(Db, Vec<u8>)> {
    let mut effects = WriteEffects::default();
    let guard = ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Read, &mut effects);
    let mut keys = Vec::new();
    for db in keyspace.databases() {
        let entries = DatabaseReader::new(&guard, db).entries();
        let chosen = entries.filter(|(_, entry)| test(&entry.value.read()));
        keys.extend(chosen.map(|(key, _)| (db, key.to_vec())));
    }
    keys
}

/// Drops the values that may lack members without the snapshot's changes, and names each.
fn drop_values_that_need_changes(keyspace: &Keyspace) -> Vec<String> {
    let keys =
        keys_where(keyspace, |value| !value.can_be_read_in_pieces() && value.pieces().count() > 1);
    let mut effects = WriteEffects::default();
    let mut guard = ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Write, &mut effects);
    let drop_and_name = |(db, key): (Db, Vec<u8>)| {
        DatabaseWriter::new(&mut guard, db).delete(&key);
        format!(
            "Lost: the filter {}, whose entries may have moved while it was copied.",
            describe_key(db, &key)
        )
    };
    keys.into_iter().map(drop_and_name).collect()
}

fn describe_gap(gap: &Gap) -> String {
    let range = format!("bytes {} to {} of {}", gap.bytes.start, gap.bytes.end, FileName::Snapshot);
    match &gap.key {
        Some((db, key)) => {
            format!("Lost: the key {}, and any that began in {range}.", describe_key(*db, key))
        }
        None => format!("Lost: the keys that began in {range}. Their names cannot be read."),
    }
}

fn describe_key(db: Db, key: &[u8]) -> String {
    format!("\"{}\" (db {db})", key.escape_ascii())
}

/// Describes the changes after the offset where recovery stopped, as far as they can be read.
fn describe_loss(
    disk: &dyn Disk,
    names: &[FileName],
    file: &str,
    offset: u64,
) -> io::Result<Vec<String>> {
    let stopped_in = FileName::parse(file).unwrap_or(FileName::Snapshot);
    let mut changes = 0_u64;
    let mut keys = BTreeSet::new();
    // If only the snapshot's header is damaged, the rest of the snapshot has been loaded.
    let unread = names
        .iter()
        .filter(|&&name| name >= stopped_in && (name, offset) != (FileName::Snapshot, 0));
    for &name in unread {
        let start = if name == stopped_in { offset } else { 0 };
        let mut units =
            UnitReader::new(disk.open(&name.to_string(), false)?, start.max(HEADER_BYTES));
        loop {
            match units.next_unit() {
                Ok(Some((UnitKind::Changes, mut unit))) => {
                    changes += 1;
                    while let Ok(record) = Record::decode(&mut unit) {
                        if let Record::SelectKey { db, key } = record {
                            keys.insert(describe_key(db, key));
                        }
                    }
                }
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(ReadError::Io(error)) => return Err(error),
                Err(_) => units.skip_damage()?,
            }
        }
    }
    let mut notes = vec![format!(
        "Lost: every change from offset {offset} of {file} on. Items added since then are missing: add them again before you trust a 0."
    )];
    if stopped_in == FileName::Snapshot && offset > 0 {
        notes.push("The values were copied while those changes were made, so each may hold a part of them.".into());
    }
    if changes > 0 {
        let listed: Vec<_> = keys.iter().take(MAX_LISTED_KEYS).map(String::as_str).collect();
        let more = if keys.len() > MAX_LISTED_KEYS {
            format!(" and {} more", keys.len() - MAX_LISTED_KEYS)
        } else {
            String::new()
        };
        notes.push(format!("{changes} of the lost changes can be read. They touch {}{more}; the others may touch any key.", listed.join(", ")));
    }
    Ok(notes)
}

/// Writes `keyspace` as a new snapshot with an empty log. A crash before the snapshot is renamed
/// leaves the damaged files in effect, so the repair can be run again.
fn replace_files(
    shared_disk: &Arc<dyn Disk>,
    names: &[FileName],
    keyspace: &Keyspace,
    suffix: &str,
) -> io::Result<()> {
    let disk = &**shared_disk;
    let never_cancelled = AtomicBool::new(false);
    let mut writer =
        SnapshotWriter::new(disk.create(&FileName::Snapshot.temporary())?, &never_cancelled);
    let mut effects = WriteEffects::default();
    let guard = ShardGuard::lock(keyspace, ShardSet::ALL, LockMode::Read, &mut effects);
    begin_key_snapshot(&guard);
    writer.write_values(std::iter::from_fn(|| next_snapshot_keys(&guard)))?;
    keyspace.redis_origin().diverge();
    writer.write_records(keyspace.redis_origin().records())?;
    let read_header = |&name: &FileName| {
        FileHeader::read(disk, name, &disk.open(&name.to_string(), false).ok()?).ok()
    };
    let dataset_id = names
        .iter()
        .find_map(read_header)
        .map_or_else(|| fastrand::u64(..), |header| header.dataset_id);
    let segment = if let Some(FileName::Segment(last)) = names.last() {
        last + 1
    } else {
        SegmentPosition::BEGINNING.segment + 1
    };
    let header = FileHeader { dataset_id, position: SegmentPosition { segment, offset: 0 } };
    writer.finish(header)?;
    for name in names {
        disk.link(&name.to_string(), &format!("{name}{suffix}"))?;
    }
    note_repair(disk)?;
    disk.sync()?;
    FileName::Snapshot.publish(disk)?;
    Segment::create(shared_disk, header)?;
    remove_leftovers(disk, |number| number < segment)
}
