//! The records that recreate a key.

use super::database::Entry;
use crate::config::Db;
use crate::filter::BloomFilter;
use crate::value::{Record, encode_change};

/// Records all of a filter but its bits, as the key's new value.
pub fn encode_metadata(db: Db, key: &[u8], entry: &Entry, filter: &BloomFilter, out: &mut Vec<u8>) {
    Record::SelectKey { db, key }.encode(out);
    Record::Create(filter.spec()).encode(out);
    filter.visit_metadata(&mut |record| encode_change(record, out));
    if entry.deadline.is_some() {
        Record::Expire { deadline: entry.deadline }.encode(out);
    }
}
