//! Picking the records of some slots out of a stream that has others too.

use std::io;

use crate::slot::{SlotSet, key_slot};
use crate::value::Record;

pub struct SlotFilter<'a> {
    slots: &'a SlotSet,
    /// The latest `SelectKey` record if its key is wanted, and otherwise nothing.
    selection: Vec<u8>,
}

impl<'a> SlotFilter<'a> {
    pub fn new(slots: &'a SlotSet) -> Self {
        Self { slots, selection: Vec::new() }
    }

    /// Appends the wanted records of `unit` to `out`. A large value comes in several units, so an
    /// empty `out` gets its key again.
    pub fn pick(&mut self, mut unit: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let is_wanted = |key| self.slots.contains(key_slot(key));
        let mut is_selected_in_out = !out.is_empty();
        while !unit.is_empty() {
            let start = unit;
            let record = Record::decode(&mut unit).map_err(io::Error::other)?;
            let bytes = &start[..start.len() - unit.len()];
            match record {
                Record::SelectKey { key, .. } => {
                    self.selection.clear();
                    if is_wanted(key) {
                        self.selection.extend_from_slice(bytes);
                        out.extend_from_slice(bytes);
                        is_selected_in_out = true;
                    }
                }
                Record::Rename { to } if is_wanted(to) == self.selection.is_empty() => {
                    return Err(io::Error::other("a key has been renamed to another slot"));
                }
                Record::Flush { .. } | Record::SwapDatabases(..) | Record::Move { .. } => {
                    return Err(io::Error::other("a whole database has been changed"));
                }
                Record::RedisPosition(_) | Record::OwnWrite => {}
                _ if self.selection.is_empty() => {}
                Record::Create(_)
                | Record::Change(_)
                | Record::Expire { .. }
                | Record::Rename { .. }
                | Record::Delete => {
                    if !std::mem::replace(&mut is_selected_in_out, true) {
                        out.extend_from_slice(&self.selection);
                    }
                    out.extend_from_slice(bytes);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(records: &[Record<'_>]) -> Vec<u8> {
        let mut bytes = Vec::new();
        records.iter().for_each(|record| record.encode(&mut bytes));
        bytes
    }

    #[test]
    fn only_the_records_of_wanted_keys_pass() {
        let slots = SlotSet::from_iter([key_slot(b"a")]);
        let mut filter = SlotFilter::new(&slots);
        let mut pick = |records: &[Record<'_>]| {
            let mut out = Vec::new();
            filter.pick(&encode(records), &mut out).map(|()| out).ok()
        };
        let [wanted, other] = [b"a", b"b"].map(|key| Record::SelectKey { db: 0, key });
        let rename = Record::Rename { to: b"{a}2" };
        assert_eq!(
            pick(&[other, Record::Delete, Record::OwnWrite, wanted, rename]),
            Some(encode(&[wanted, rename]))
        );
        assert_eq!(pick(&[Record::Delete, other]), Some(encode(&[wanted, Record::Delete])));
        assert_eq!(pick(&[Record::Delete]), Some(vec![]));
        assert_eq!(pick(&[other, rename]), None);
        assert_eq!(pick(&[wanted, Record::Rename { to: b"b" }]), None);
        assert_eq!(pick(&[Record::Flush { db: 0 }]), None);
    }
}
