//! The packed slots of a native table.
//!
//! Slot `i` takes the bits from `i * width` on, counted from the lowest bit of the first byte. Zero
//! means free. A bucket is four slots in a row. As many of them as fit in a 64-bit word are compared
//! at once, as lanes of that word: all four if a slot has at most 16 bits.

use std::ops::Range;

use super::sizing::{BUCKET_SLOTS, TableSize};
use crate::memory::{LINE_BYTES, MemoryAccount, OutOfMemory, Storage, prefetch};

const WORD_BYTES: usize = size_of::<u64>();

pub struct Slots {
    storage: Storage,
    lanes: Lanes,
    /// How many slots are not free. It follows from the bytes, so no file or dump can make it wrong.
    used: u64,
}

#[derive(Clone, Copy)]
struct Lanes {
    width: u32,
    count: u32,
    /// The lowest bit of each lane.
    lowest: u64,
    highest: u64,
    /// Multiplying the lanes' lowest bits by this brings them side by side.
    gatherer: u64,
}

/// What reading needs, in a form that stays in registers during a loop.
#[derive(Clone, Copy)]
pub struct SlotReader<'a> {
    bytes: &'a [u8],
    /// The storage, if it has pages that must not be read.
    partly_unwritten: Option<&'a Storage>,
    lanes: Lanes,
}

pub struct SlotWriter<'a> {
    bytes: &'a mut [u8],
    lanes: Lanes,
    used: &'a mut u64,
}

impl Lanes {
    fn new(width: u32) -> Self {
        // The lanes may start in the middle of a byte, and must end within the word.
        let count = match width {
            ..=16 => 4,
            17..=30 => 2,
            _ => 1,
        };
        let spaced_by = |step: u32| (0..count).map(|lane| 1 << (lane * step)).sum();
        let lowest: u64 = spaced_by(width);
        Self {
            width,
            count,
            lowest,
            highest: lowest << (width - 1),
            gatherer: spaced_by(width - 1),
        }
    }

    #[inline(always)]
    fn slot_mask(self) -> u64 {
        u64::MAX >> (u64::BITS - self.width)
    }

    /// Returns a word with the highest bit set in each lane that holds `value`.
    #[inline(always)]
    fn equal(self, word: u64, value: u64) -> u64 {
        let rest = self.highest - self.lowest;
        let difference = word ^ (value * self.lowest);
        // The sum carries into a lane's highest bit unless its other bits are all zero.
        !(((difference & rest) + rest) | difference) & self.highest
    }

    /// Turns the result of [`Self::equal`] into one bit for each lane, from bit 0 up.
    #[inline(always)]
    fn gather(self, equal: u64) -> u32 {
        let step = self.width - 1;
        let gathered = (equal >> step).wrapping_mul(self.gatherer) >> (step * (self.count - 1));
        gathered as u32 % (1 << self.count)
    }
}

impl Slots {
    pub fn allocate(
        size: TableSize,
        account: &mut impl MemoryAccount,
    ) -> Result<Self, OutOfMemory> {
        let storage = Storage::allocate_for(account, size.lines(), size.charge())?;
        Ok(Self { storage, lanes: Lanes::new(size.slot_bits()), used: 0 })
    }

    #[inline(always)]
    pub fn used(&self) -> u64 {
        self.used
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    #[inline(always)]
    pub fn reader(&self) -> SlotReader<'_> {
        let partly_unwritten = self.storage.has_unwritten_pages().then_some(&self.storage);
        SlotReader { bytes: self.storage.bytes(), partly_unwritten, lanes: self.lanes }
    }

    /// Returns a writer unless some pages are unwritten. It spares a loop the tests for those.
    #[inline(always)]
    pub fn writer(&mut self) -> Option<SlotWriter<'_>> {
        let Self { storage, lanes, used } = self;
        (!storage.has_unwritten_pages()).then(|| SlotWriter {
            bytes: storage.bytes_mut(),
            lanes: *lanes,
            used,
        })
    }

    /// `value` must fit in a slot.
    #[inline(always)]
    pub fn set(&mut self, slot: u64, value: u64) {
        let Self { storage, lanes, used } = self;
        if storage.has_unwritten_pages() {
            let offset = (slot * u64::from(lanes.width) / 8) as usize;
            storage.prepare_write(offset / LINE_BYTES);
            storage.prepare_write((offset + WORD_BYTES - 1) / LINE_BYTES);
        }
        SlotWriter { bytes: storage.bytes_mut(), lanes: *lanes, used }.set(slot, value);
    }

    /// Overwrites bytes that lie within a table of `size`.
    pub fn write_bytes(&mut self, size: TableSize, offset: u64, bytes: &[u8]) {
        let bucket_bits = BUCKET_SLOTS * u64::from(self.lanes.width);
        let end = ((offset + bytes.len() as u64) * 8).div_ceil(bucket_bits);
        let buckets = offset * 8 / bucket_bits..end.min(size.buckets);
        let mut was_empty = true;
        let start = (buckets.start * bucket_bits / 8) as usize;
        self.storage
            .visit_nonzero(start..size.byte_of(buckets.end) as usize, |_, _| was_empty = false);
        self.used -= if was_empty { 0 } else { self.reader().used_in(buckets.clone()) };
        self.storage.write_bytes(offset as usize, bytes);
        self.used += self.reader().used_in(buckets);
    }
}

impl SlotWriter<'_> {
    /// Like [`SlotReader::specialized`].
    #[inline(always)]
    pub fn specialized(self, work: impl FnOnce(Self)) {
        match self.lanes.count {
            4 => work(Self { lanes: Lanes { count: 4, ..self.lanes }, ..self }),
            2 => work(Self { lanes: Lanes { count: 2, ..self.lanes }, ..self }),
            _ => work(self),
        }
    }

    #[inline(always)]
    pub fn reader(&self) -> SlotReader<'_> {
        SlotReader { bytes: self.bytes, partly_unwritten: None, lanes: self.lanes }
    }

    #[inline(always)]
    pub fn set(&mut self, slot: u64, value: u64) {
        let bit = slot * u64::from(self.lanes.width);
        let bytes = self.bytes[(bit / 8) as usize..].first_chunk_mut().expect("it is padded");
        let word = u64::from_le_bytes(*bytes);
        let old = word >> (bit % 8) & self.lanes.slot_mask();
        *bytes = (word ^ (old ^ value) << (bit % 8)).to_le_bytes();
        *self.used = *self.used + u64::from(value != 0) - u64::from(old != 0);
    }
}

impl SlotReader<'_> {
    /// Calls `work`, which must be inlined. The compiler then makes a copy of it for each common
    /// number of lanes, with no loop over a bucket's words and no test for unwritten pages.
    #[inline(always)]
    pub fn specialized<T>(self, work: impl FnOnce(Self) -> T) -> T {
        let with_lanes =
            |count| Self { lanes: Lanes { count, ..self.lanes }, partly_unwritten: None, ..self };
        match (self.lanes.count, self.partly_unwritten) {
            (4, None) => work(with_lanes(4)),
            (2, None) => work(with_lanes(2)),
            _ => work(self),
        }
    }

    #[inline(always)]
    pub fn get(self, slot: u64) -> u64 {
        self.word_from(slot) & self.lanes.slot_mask()
    }

    #[inline(always)]
    pub fn contains(self, bucket: u64, value: u64) -> bool {
        let mut equal = 0;
        self.for_each_word(bucket, |_, word| equal |= self.lanes.equal(word, value));
        equal != 0
    }

    /// Returns a bit for each of the bucket's slots that holds `value`, from bit 0 up.
    #[inline(always)]
    pub fn matches(self, bucket: u64, value: u64) -> u32 {
        let mut matches = 0;
        self.for_each_word(bucket, |first, word| {
            matches |= self.lanes.gather(self.lanes.equal(word, value)) << first
        });
        matches
    }

    #[inline(always)]
    pub fn prefetch(self, bucket: u64) {
        let bucket_bits = BUCKET_SLOTS * u64::from(self.lanes.width);
        let first = self.bytes.as_ptr().wrapping_add((bucket * bucket_bits / 8) as usize);
        prefetch(first);
        // The bucket may reach into the next line.
        prefetch(first.wrapping_add((bucket_bits as usize / 8).max(WORD_BYTES - 1)));
    }

    fn used_in(self, buckets: Range<u64>) -> u64 {
        buckets.map(|bucket| BUCKET_SLOTS - u64::from(count_slots(self.matches(bucket, 0)))).sum()
    }

    /// Visits the words of a bucket, each with the index of its first slot.
    #[inline(always)]
    fn for_each_word(self, bucket: u64, mut visit: impl FnMut(u32, u64)) {
        let mut first = 0;
        while u64::from(first) < BUCKET_SLOTS {
            visit(first, self.word_from(bucket * BUCKET_SLOTS + u64::from(first)));
            first += self.lanes.count;
        }
    }

    /// Returns a word whose lanes are the slots from `slot` on.
    #[inline(always)]
    fn word_from(self, slot: u64) -> u64 {
        let bit = slot * u64::from(self.lanes.width);
        let offset = (bit / 8) as usize;
        if self.partly_unwritten.is_some_and(|storage| is_unwritten(storage, offset)) {
            return 0;
        }
        u64::from_le_bytes(*self.bytes[offset..].first_chunk().expect("it is padded")) >> (bit % 8)
    }
}

/// The first of the slots in a result of [`SlotReader::matches`].
#[inline(always)]
pub fn slot_of(bucket: u64, matches: u32) -> u64 {
    bucket * BUCKET_SLOTS + u64::from(matches.trailing_zeros())
}

/// Counts the bits in a result of [`SlotReader::matches`]. Plain x86-64 has no instruction for it.
#[inline(always)]
pub fn count_slots(matches: u32) -> u32 {
    const COUNTS: u64 = 0x4332_3221_3221_2110;
    (COUNTS >> (4 * matches)) as u32 % 16
}

#[inline(never)]
fn is_unwritten(storage: &Storage, offset: usize) -> bool {
    [offset, offset + WORD_BYTES - 1].iter().all(|byte| storage.is_unwritten(byte / LINE_BYTES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_of_every_width_behave_as_an_array() {
        let mut random = fastrand::Rng::with_seed(1);
        for fingerprint_bits in 4..64 {
            let size = TableSize { capacity: 1, buckets: 7, fingerprint_bits, prefix_bits: 4 };
            let mut slots = Slots::allocate(size, &mut ()).unwrap();
            let mask = slots.lanes.slot_mask();
            let values = [0, 1, mask, mask - 1, mask / 2 + 1, random.u64(..) & mask];
            let mut array = [0; 28];
            for _ in 0..300 {
                let (slot, value) = (random.usize(..28), random.choice(values).unwrap());
                array[slot] = value;
                slots.set(slot as u64, value);
                assert!((0..28).map(|slot| slots.reader().get(slot)).eq(array));
                let (bucket, value) = (random.usize(..7), random.choice(values).unwrap());
                let equal = (0..4).filter(|slot| array[4 * bucket + slot] == value);
                let expected: u32 = equal.map(|slot| 1 << slot).sum();
                assert_eq!(slots.reader().matches(bucket as u64, value), expected);
                assert_eq!(slots.reader().contains(bucket as u64, value), expected != 0);
                assert_eq!(count_slots(expected), expected.count_ones());
            }
            // Pieces that begin and end in the middle of a slot.
            let mut copy = Slots::allocate(size, &mut ()).unwrap();
            copy.write_bytes(size, 0, &vec![0xff; size.bytes() as usize]);
            let pieces = slots.storage.bytes()[..size.bytes() as usize].chunks(3);
            (0..).step_by(3).zip(pieces).for_each(|(at, bytes)| copy.write_bytes(size, at, bytes));
            let used = array.iter().filter(|&&value| value != 0).count() as u64;
            assert_eq!([slots.used, copy.used], [used; 2], "{fingerprint_bits} bits");
        }
    }
}
