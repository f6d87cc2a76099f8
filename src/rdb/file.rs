//! Walking through the keys of an RDB file.
//!
//! A file is nine bytes that name its version, then records that each start with one byte, and then
//! a checksum. A record has no length, so an unknown one cannot be skipped.

use std::io::{self, BufRead, ErrorKind};

use super::input::{Input, malformed};
use super::layouts::Layout;
use super::module::{KEY_METADATA, MODULE_VALUE, ModuleId};

const SLOT_INFO: u8 = 244;
const FUNCTION: u8 = 245;
const MODULE_DATA: u8 = 247;
const IDLE_TIME: u8 = 248;
const FREQUENCY: u8 = 249;
const PROPERTY: u8 = 250;
const TABLE_SIZES: u8 = 251;
const EXPIRY_MILLISECONDS: u8 = 252;
const EXPIRY_SECONDS: u8 = 253;
const SELECT_DATABASE: u8 = 254;
const END_OF_FILE: u8 = 255;

const FIRST_VERSION_WITH_CHECKSUM: u32 = 5;
/// The properties that matter here are shorter.
const MAX_PROPERTY_BYTES: u64 = 32;

pub enum RdbKey {
    /// A key with a module's value. The caller must read or skip the value's fields next.
    Module { db: u64, key: Vec<u8>, deadline: Option<i64>, id: ModuleId },
    /// A key of one of Redis's own types. The caller must read or skip its name and its value next.
    Builtin { db: u64, deadline: Option<i64>, layout: Layout },
}

/// What a file says about itself.
#[derive(Clone, Copy, Default)]
pub struct RdbProperties {
    /// When the save began, in seconds since 1970.
    pub created: Option<u64>,
    /// The database in which the replication stream continues.
    pub stream_db: u64,
    /// Whether it has the keys of only one shard of a cluster. Redis notes that since 7.4.
    pub is_of_cluster: bool,
}

pub struct RdbFile<'a, R> {
    pub input: &'a mut Input<R>,
    /// Complete once the first key has been read.
    pub properties: RdbProperties,
    is_valkey: bool,
    version: u32,
    db: u64,
}

impl<'a, R: BufRead> RdbFile<'a, R> {
    pub fn open(input: &'a mut Input<R>) -> io::Result<Self> {
        let magic: [u8; 9] = input.array()?;
        let is_valkey = magic.starts_with(b"VALKEY");
        let digits = magic.strip_prefix(b"VALKEY").or(magic.strip_prefix(b"REDIS"));
        let version = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        let version = version.ok_or_else(|| malformed("it does not start as an RDB file does"))?;
        Ok(Self { input, properties: RdbProperties::default(), is_valkey, version, db: 0 })
    }

    /// Returns `None` at the end, once the checksum has been verified.
    pub fn next_key(&mut self, max_key_bytes: u64) -> io::Result<Option<RdbKey>> {
        let mut deadline = None;
        loop {
            let input = &mut *self.input;
            match input.byte()? {
                END_OF_FILE => return self.verify_checksum().map(|()| None),
                SELECT_DATABASE => self.db = input.length()?,
                EXPIRY_SECONDS => {
                    deadline = Some(i64::from(i32::from_le_bytes(input.array()?)) * 1_000)
                }
                EXPIRY_MILLISECONDS => deadline = Some(i64::from_le_bytes(input.array()?)),
                TABLE_SIZES => drop((input.length()?, input.length()?)),
                PROPERTY => self.read_property()?,
                FREQUENCY => input.skip(1)?,
                IDLE_TIME => drop(input.length()?),
                MODULE_DATA => input.length().and_then(|_id| input.skip_fields())?,
                FUNCTION => input.skip_string()?,
                SLOT_INFO => {
                    (0..3).try_for_each(|_| input.length().map(drop))?;
                    self.properties.is_of_cluster = true;
                }
                // Valkey has the slots that it is importing here.
                KEY_METADATA if self.is_valkey => {
                    input.skip_string()?;
                    (0..input.length()?)
                        .try_for_each(|_| input.length().and_then(|_| input.length()).map(drop))?;
                }
                KEY_METADATA => input.skip_key_metadata()?,
                MODULE_VALUE => {
                    let key = input.string_up_to(max_key_bytes)?.ok_or(ErrorKind::OutOfMemory)?;
                    let id = ModuleId(input.length()?);
                    return Ok(Some(RdbKey::Module { db: self.db, key, deadline, id }));
                }
                byte => {
                    let layout = Layout::of(byte, self.is_valkey).ok_or_else(|| {
                        malformed(format!(
                            "it has a record of the unknown type {byte}, so it is damaged, or its RDB version {} needs a newer mayhold",
                            self.version
                        ))
                    })?;
                    return Ok(Some(RdbKey::Builtin { db: self.db, deadline, layout }));
                }
            }
        }
    }

    fn read_property(&mut self) -> io::Result<()> {
        let name = self.input.string_up_to(MAX_PROPERTY_BYTES)?;
        let value = self.input.string_up_to(MAX_PROPERTY_BYTES)?;
        let number = value.and_then(|value| String::from_utf8(value).ok()?.parse().ok());
        match name.as_deref() {
            Some(b"ctime") => self.properties.created = number,
            Some(b"repl-stream-db") => self.properties.stream_db = number.unwrap_or(0),
            // Valkey notes its slots in this way.
            Some(b"slot-info") => self.properties.is_of_cluster = true,
            _ => {}
        }
        Ok(())
    }

    fn verify_checksum(&mut self) -> io::Result<()> {
        let computed = self.input.consume_and_checksum()?;
        if self.version < FIRST_VERSION_WITH_CHECKSUM {
            return Ok(());
        }
        let stored = u64::from_le_bytes(self.input.array()?);
        self.input.consume_and_checksum()?;
        // With `rdbchecksum no`, Redis stores 0.
        if stored == 0 || stored == computed {
            Ok(())
        } else {
            Err(malformed("its checksum is wrong, so some byte before this one is damaged"))
        }
    }
}
