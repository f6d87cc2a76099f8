//! The strings that `mayhold import` keeps while it reads Redis's files.
//!
//! They are not in the keyspace with the filters, since a key here may also stand for a string that
//! is lost, or for the expiry of a value of another type.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, ErrorKind};
use std::num::NonZeroU64;
use std::sync::Arc;

use super::changes::{Change, KeyChange};
use super::charge::ValueCharge;
use super::selection::StringSelection;
use super::string_commands::{SetExpiry, StringChange, modify};
use crate::filter::ApplyError;
use crate::keyspace::key_memory;
use crate::memory::{Budget, MemoryAccount};
use crate::rdb::Input;
use crate::value::dump::{DumpError, Payload, ValueReader, read_string};
use crate::value::{MAX_STRING_BYTES, Record, StringRecord, StringValue, Value, ValueRecord};

const ADVICE: &str = "run BGREWRITEAOF in Redis and import again, or use its RDB file";

/// Why a string that Redis has is not whole here.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Loss {
    #[error("it depends on a {} that cannot be repeated here; {ADVICE}", .0.escape_debug())]
    Command(String),
    #[error("it was renamed or copied from a key that was not chosen; {ADVICE}")]
    UnkeptSource(Vec<u8>),
    #[error("it may have kept the expiry of a key of another type; {ADVICE}")]
    UnknownExpiry,
    #[error("it is longer than 512 MiB")]
    TooLong,
}

pub struct LoadedString {
    pub db: u64,
    pub key: Vec<u8>,
    pub value: Result<StringValue, Loss>,
    pub deadline: Option<NonZeroU64>,
}

enum KeptValue {
    Whole(StringValue),
    Lost(Loss),
    /// `SET ... KEEPTTL` takes over the expiry of any type. The key may be gone again, as a list is
    /// after its last pop.
    OtherType,
}

struct KeptKey {
    value: KeptValue,
    deadline: Option<NonZeroU64>,
    charge: ValueCharge,
}

pub struct KeptStrings<'a> {
    pub selection: &'a StringSelection<'a>,
    budget: &'a Arc<Budget>,
    databases: BTreeMap<u64, HashMap<Vec<u8>, KeptKey>>,
}

impl<'a> KeptStrings<'a> {
    pub fn new(selection: &'a StringSelection<'a>, budget: &'a Arc<Budget>) -> Self {
        Self { selection, budget, databases: BTreeMap::new() }
    }

    /// Reads a string of a snapshot, and returns the memory that it takes.
    pub fn read(
        &mut self,
        input: &mut Input<impl BufRead>,
        db: u64,
        key: &[u8],
        deadline: Option<NonZeroU64>,
    ) -> io::Result<u64> {
        let header = input.string_header()?;
        if header.len() > MAX_STRING_BYTES as u64 {
            input.skip_contents(header)?;
            return self
                .put(db, key, KeptValue::Lost(Loss::TooLong), deadline)
                .map(|_| key_memory(key));
        }
        let mut memory = key_memory(key);
        self.build(db, key, deadline, |string, charge| {
            let mut apply = |record: Record<'_>| match record {
                Record::Change(ValueRecord::String(record)) => {
                    string.apply(record, charge).map_err(out_of_memory)
                }
                _ => Ok(()),
            };
            read_string(
                header,
                &mut ValueReader { input, sink: Some(&mut apply), room: u64::MAX },
            )?;
            memory += string.memory();
            Ok(())
        })?;
        Ok(memory)
    }

    /// Sets the expiry of a key of any type.
    pub fn expire(&mut self, db: u64, key: &[u8], deadline: Option<NonZeroU64>) -> io::Result<()> {
        match self.keys(db).get_mut(key) {
            Some(kept) => kept.deadline = deadline,
            None if deadline.is_some() => _ = self.put(db, key, KeptValue::OtherType, deadline)?,
            None => {}
        }
        Ok(())
    }

    /// This fails only for lack of memory.
    pub fn apply(&mut self, change: &Change) -> io::Result<()> {
        match *change {
            Change::Flush(db) => self.keys(db).clear(),
            Change::FlushAll => self.databases.clear(),
            Change::SwapDatabases(first, second) => {
                let keys = std::mem::take(self.keys(first));
                let keys = std::mem::replace(self.keys(second), keys);
                self.keys(first).extend(keys);
            }
            Change::Key { db, ref key, ref change } => self.change_key(db, key, change)?,
        }
        Ok(())
    }

    /// The chosen strings that have not expired, sorted by database and key.
    pub fn finish(self, now: u64) -> Vec<LoadedString> {
        let mut strings = Vec::new();
        for (db, keys) in self.databases {
            for (key, KeptKey { value, deadline, .. }) in keys {
                let value = match value {
                    KeptValue::Whole(string) => Ok(string),
                    KeptValue::Lost(loss) => Err(loss),
                    KeptValue::OtherType => continue,
                };
                if (self.selection.is_chosen)(&key) && deadline.is_none_or(|it| it.get() >= now) {
                    strings.push(LoadedString { db, key, value, deadline });
                }
            }
        }
        strings.sort_unstable_by(|one, other| (one.db, &one.key).cmp(&(other.db, &other.key)));
        strings
    }

    fn change_key(&mut self, db: u64, key: &[u8], change: &KeyChange) -> io::Result<()> {
        match change {
            KeyChange::Rename { to, .. } => return self.rename((db, key), (db, to)),
            KeyChange::Move { to } => return self.rename((db, key), (*to, key)),
            _ if !self.selection.keeps(key) => {}
            KeyChange::Delete => _ = self.keys(db).remove(key),
            KeyChange::Expire(deadline) => self.expire(db, key, *deadline)?,
            KeyChange::Restore { deadline, .. } => self.put_other_type(db, key, *deadline)?,
            KeyChange::Filter { .. } => {}
            KeyChange::String(change) => self.change_string(db, key, change)?,
            // Redis would have refused a command for another type. The expiry may have changed too.
            KeyChange::Unknown { command } => {
                if let Some(KeptKey { value: KeptValue::Whole(_), .. }) = self.keys(db).get(key) {
                    self.lose(db, key, Loss::Command(command.clone()))?;
                }
            }
        }
        Ok(())
    }

    fn change_string(&mut self, db: u64, key: &[u8], change: &StringChange) -> io::Result<()> {
        match change {
            StringChange::Set { bytes, expiry } => {
                let deadline = match (*expiry, self.keys(db).get(key)) {
                    (SetExpiry::Replace(deadline), _) => deadline,
                    (SetExpiry::Keep, None) => None,
                    (SetExpiry::Keep, Some(old)) => match (&old.value, old.deadline) {
                        // Its expiry may be lost with it.
                        (KeptValue::Lost(_), _) => return Ok(()),
                        (KeptValue::OtherType, Some(_)) => {
                            return self.lose(db, key, Loss::UnknownExpiry);
                        }
                        (_, deadline) => deadline,
                    },
                };
                if bytes.len() > MAX_STRING_BYTES {
                    return self.put(db, key, KeptValue::Lost(Loss::TooLong), deadline).map(drop);
                }
                self.build(db, key, deadline, |string, charge| {
                    string.write(0, bytes, charge).map_err(out_of_memory)
                })
            }
            StringChange::Restore { payload: None, deadline } => {
                self.put_other_type(db, key, *deadline)
            }
            StringChange::Restore { payload: Some(payload), deadline } => {
                let kept = self.put(db, key, KeptValue::OtherType, *deadline)?;
                kept.value = match restore(payload, &mut kept.charge) {
                    Ok(Value::String(string)) => KeptValue::Whole(string),
                    Err(DumpError::OutOfMemory) => return Err(ErrorKind::OutOfMemory.into()),
                    _ => KeptValue::Lost(Loss::Command("RESTORE".into())),
                };
                Ok(())
            }
            StringChange::Copy { from_db, from } => self.copy((*from_db, from), (db, key)),
            StringChange::Bitop => self.lose(db, key, Loss::Command("BITOP".into())),
            StringChange::Modify { command, arguments } => {
                let kept = match self.keys(db).get_mut(key) {
                    Some(kept) if !matches!(kept.value, KeptValue::OtherType) => kept,
                    _ => self.put(db, key, KeptValue::Whole(StringValue::default()), None)?,
                };
                let KeptValue::Whole(string) = &mut kept.value else { return Ok(()) };
                match modify(string, command, arguments, &mut kept.charge) {
                    Ok(()) => {}
                    Err(ApplyError::Mismatch) => {
                        kept.value = KeptValue::Lost(Loss::Command(command.clone()))
                    }
                    Err(ApplyError::OutOfMemory) => return Err(ErrorKind::OutOfMemory.into()),
                }
                Ok(())
            }
        }
    }

    fn rename(&mut self, (from_db, from): (u64, &[u8]), (db, key): (u64, &[u8])) -> io::Result<()> {
        match self.keys(from_db).remove(from) {
            _ if !self.selection.keeps(key) => {}
            Some(kept) => _ = self.keys(db).insert(key.into(), kept),
            None => self.put_from_missing(db, key, from)?,
        }
        Ok(())
    }

    fn copy(&mut self, (from_db, from): (u64, &[u8]), (db, key): (u64, &[u8])) -> io::Result<()> {
        let Some(source) = self.keys(from_db).remove(from) else {
            return self.put_from_missing(db, key, from);
        };
        match &source.value {
            KeptValue::Whole(original) => {
                self.build(db, key, source.deadline, |string, charge| {
                    let length = original.len();
                    string
                        .apply(StringRecord::Extend { length: length as u32 }, charge)
                        .map_err(out_of_memory)?;
                    original.slices(0..length).try_for_each(|(part, bytes)| {
                        string
                            .write(part.start, bytes.unwrap_or_default(), charge)
                            .map_err(out_of_memory)
                    })
                })?
            }
            KeptValue::Lost(loss) => {
                _ = self.put(db, key, KeptValue::Lost(loss.clone()), source.deadline)?
            }
            KeptValue::OtherType => self.put_other_type(db, key, source.deadline)?,
        }
        self.keys(from_db).insert(from.into(), source);
        Ok(())
    }

    /// The key gets the value of `from`, which is not here.
    fn put_from_missing(&mut self, db: u64, key: &[u8], from: &[u8]) -> io::Result<()> {
        if self.selection.keeps(from) {
            self.put_other_type(db, key, None)
        } else {
            self.lose(db, key, Loss::UnkeptSource(from.into()))
        }
    }

    fn put_other_type(
        &mut self,
        db: u64,
        key: &[u8],
        deadline: Option<NonZeroU64>,
    ) -> io::Result<()> {
        self.keys(db).remove(key);
        self.expire(db, key, deadline)
    }

    fn lose(&mut self, db: u64, key: &[u8], loss: Loss) -> io::Result<()> {
        self.put(db, key, KeptValue::Lost(loss), None).map(drop)
    }

    /// Replaces the key's value with what `fill` makes of an empty string.
    fn build(
        &mut self,
        db: u64,
        key: &[u8],
        deadline: Option<NonZeroU64>,
        fill: impl FnOnce(&mut StringValue, &mut ValueCharge) -> io::Result<()>,
    ) -> io::Result<()> {
        let kept = self.put(db, key, KeptValue::OtherType, deadline)?;
        let mut string = StringValue::default();
        fill(&mut string, &mut kept.charge)?;
        kept.value = KeptValue::Whole(string);
        Ok(())
    }

    fn put(
        &mut self,
        db: u64,
        key: &[u8],
        value: KeptValue,
        deadline: Option<NonZeroU64>,
    ) -> io::Result<&mut KeptKey> {
        let bytes = key_memory(key) + size_of::<KeptKey>() as u64;
        let charge = ValueCharge::take(self.budget, bytes).ok_or(ErrorKind::OutOfMemory)?;
        let entry = self.keys(db).entry(key.into());
        Ok(entry.insert_entry(KeptKey { value, deadline, charge }).into_mut())
    }

    fn keys(&mut self, db: u64) -> &mut HashMap<Vec<u8>, KeptKey> {
        self.databases.entry(db).or_default()
    }
}

fn restore(payload: &[u8], charge: &mut ValueCharge) -> Result<Value, DumpError> {
    let payload = Payload::read(payload)?;
    if charge.try_charge(payload.metadata.memory()) {
        payload.build()
    } else {
        Err(DumpError::OutOfMemory)
    }
}

/// For a write that is within the longest string, and so can only lack memory.
fn out_of_memory<E>(_: E) -> io::Error {
    ErrorKind::OutOfMemory.into()
}
