//! Hash slots: which one a key belongs to, and sets of them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use bitvec::{BitArr, array::BitArray};
use crc16::{State, XMODEM};
use memchr::memchr;
use serde::{Deserialize, Serialize};

pub const SLOT_COUNT: usize = 16_384;

/// Below [`SLOT_COUNT`].
pub type Slot = u16;

/// Only a key's hash tag counts, if it has one: what lies between its first `{` and the next `}`.
#[inline]
pub fn key_slot(key: &[u8]) -> Slot {
    let after_brace = memchr(b'{', key).map(|open| &key[open + 1..]);
    let tag = after_brace.and_then(|rest| Some(&rest[..memchr(b'}', rest)?]));
    State::<XMODEM>::calculate(tag.filter(|tag| !tag.is_empty()).unwrap_or(key)) % SLOT_COUNT as u16
}

/// Its text is a list of ranges, such as `0-99,200`.
#[derive(Clone, Default, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct SlotSet(Box<BitArr!(for SLOT_COUNT, in u64)>);

impl SlotSet {
    pub fn all() -> Self {
        Self(Box::new(!BitArray::ZERO))
    }

    #[inline]
    pub fn contains(&self, slot: Slot) -> bool {
        self.0[usize::from(slot)]
    }

    pub fn len(&self) -> usize {
        self.0.count_ones()
    }

    pub fn is_empty(&self) -> bool {
        self.0.not_any()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Slot> {
        self.0.iter_ones().map(|slot| slot as Slot)
    }

    /// The longest runs of consecutive slots, in ascending order.
    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<Slot>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = end + self.0[end..].first_one()?;
            end = self.0[start..].first_zero().map_or(SLOT_COUNT, |length| start + length);
            Some(start as Slot..=(end - 1) as Slot)
        })
    }

    pub fn with(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours | theirs)
    }

    pub fn without(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours & !theirs)
    }

    fn combine(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        let words = std::array::from_fn(|index| operation(self.0.data[index], other.0.data[index]));
        Self(Box::new(BitArray::new(words)))
    }
}

/// Every decision compares sets, and bitvec's own comparison is far slower than that of the words.
impl PartialEq for SlotSet {
    fn eq(&self, other: &Self) -> bool {
        self.0.data == other.0.data
    }
}

impl FromIterator<Slot> for SlotSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut set = Self::default();
        slots.into_iter().for_each(|slot| set.0.set(slot.into(), true));
        set
    }
}

impl fmt::Display for SlotSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (first, last)) in self.ranges().map(RangeInclusive::into_inner).enumerate() {
            write!(formatter, "{}{first}", if index == 0 { "" } else { "," })?;
            if last > first {
                write!(formatter, "-{last}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for SlotSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "[{self}]")
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("slots must be a list such as 0-99,200, with numbers below {SLOT_COUNT}")]
pub struct BadSlots;

impl FromStr for SlotSet {
    type Err = BadSlots;

    fn from_str(text: &str) -> Result<Self, BadSlots> {
        let mut set = Self::default();
        for (index, range) in text.split_terminator(',').enumerate() {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (first.parse::<usize>(), last.parse()) {
                (Ok(first), Ok(last)) if first <= last && last.max(index) < SLOT_COUNT => {
                    set.0[first..=last].fill(true)
                }
                _ => return Err(BadSlots),
            }
        }
        Ok(set)
    }
}

impl TryFrom<String> for SlotSet {
    type Error = BadSlots;

    fn try_from(text: String) -> Result<Self, BadSlots> {
        text.parse()
    }
}

impl From<SlotSet> for String {
    fn from(slots: SlotSet) -> Self {
        slots.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_have_the_slots_that_redis_gives_them() {
        let keys = ["", "foo", "123456789", "b", "{b}x", "a{b}{c}", "{}b", "{{b}}", "foo{}{b}"];
        let slots = [0, 12182, 12739, 3300, 3300, 3300, 6680, 6215, 3738];
        assert_eq!(keys.map(|key| key_slot(key.as_bytes())), slots);
    }

    #[test]
    fn a_set_reads_back_from_its_text() {
        for text in ["", "0", "16383", "0-16383", "0-63,65,127-128,16000-16383"] {
            assert_eq!(text.parse::<SlotSet>().unwrap().to_string(), text);
        }
        for text in ["16384", "5-4", "-1", "1-", "a", "1,,2", "0-16384"] {
            assert_eq!(text.parse::<SlotSet>(), Err(BadSlots), "{text}");
        }
        let some = SlotSet::from_iter([1, 2, 70]);
        assert_eq!(SlotSet::all().without(&some).to_string(), "0,3-69,71-16383");
        assert_eq!(some.with(&SlotSet::from_iter([3])).to_string(), "1-3,70");
    }
}
