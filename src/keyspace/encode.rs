//! The records that recreate a key.

use super::table::Entry;
use crate::config::Db;
use crate::value::{Record, Value};

/// Encodes the records that create `value` under `key`, with its metadata and deadline but without
/// its contents (a filter's bits).
pub fn encode_metadata(db: Db, key: &[u8], entry: &Entry, value: &Value, out: &mut Vec<u8>) {
    Record::SelectKey { db, key }.encode(out);
    Record::Create(value.spec()).encode(out);
    value.visit_metadata(&mut |record| record.encode(out));
    if entry.deadline.is_some() {
        Record::Expire { deadline: entry.deadline }.encode(out);
    }
}
