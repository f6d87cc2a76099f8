//! The records that recreate a key.

use super::database::Entry;
use crate::config::Db;
use crate::value::{Record, Value};

/// Records all of a filter but its bits, as the key's new value.
pub fn encode_metadata(db: Db, key: &[u8], entry: &Entry, value: &Value, out: &mut Vec<u8>) {
    Record::SelectKey { db, key }.encode(out);
    Record::Create(value.spec()).encode(out);
    value.visit_metadata(&mut |record| record.encode(out));
    if entry.deadline.is_some() {
        Record::Expire { deadline: entry.deadline }.encode(out);
    }
}
