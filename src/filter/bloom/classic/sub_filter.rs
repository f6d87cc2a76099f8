//! One classic bit array, and the loops that probe it.
//!
//! Each of an item's probes is a cache miss of its own, so the loops prefetch well ahead.

use bitvec::order::Lsb0;
use bitvec::view::BitView;

use super::layout::ClassicLayout;
use super::size::ClassicSize;
use crate::filter::bloom::pass::{self, PREFETCH_DISTANCE, Probe};
use crate::filter::bloom::sub_filter::FillCount;
use crate::filter::hash::ItemHash;
use crate::memory::{LINE_BYTES, Storage, prefetch_one_of_many};

const LINE_BITS: usize = LINE_BYTES * 8;
/// Half of a full sub-filter's bits are set, so a non-member seldom passes this many probes.
const PROBES_OF_A_NON_MEMBER: usize = 3;
/// For fewer items, making one pass for each probe costs more than it saves.
const MIN_ITEMS_FOR_PASSES: usize = 4;

pub struct ClassicSubFilter {
    pub size: ClassicSize,
    pub count: u64,
    pub storage: Storage,
}

impl ClassicSubFilter {
    pub(super) fn prefetch(&self, layout: ClassicLayout, hash: ItemHash) {
        let first_byte = self.storage.bytes().as_ptr();
        for position in layout.positions(self.size, hash) {
            prefetch_one_of_many(first_byte.wrapping_add(position / 8));
        }
    }

    #[inline]
    pub(super) fn contains(&self, layout: ClassicLayout, hash: ItemHash) -> bool {
        let bits = self.storage.bytes().view_bits::<Lsb0>();
        let mut probes = layout
            .positions(self.size, hash)
            .map(|position| !self.storage.is_unwritten(position / LINE_BITS) && bits[position]);
        // The first probes do not branch, because for a non-member each outcome is unpredictable.
        probes.by_ref().take(PROBES_OF_A_NON_MEMBER).fold(true, |all, is_set| all & is_set)
            && probes.all(|is_set| is_set)
    }

    pub(super) fn set(&mut self, layout: ClassicLayout, hash: ItemHash) {
        for position in layout.positions(self.size, hash) {
            self.storage.prepare_write(position / LINE_BITS);
            self.storage.bytes_mut().view_bits_mut::<Lsb0>().set(position, true);
        }
    }

    /// Returns those of `probes` that this sub-filter contains, using `matches` as the buffer.
    ///
    /// The search goes probe by probe, because each one rules out half of the non-members.
    pub(super) fn find_present<'a>(
        &self,
        layout: ClassicLayout,
        hashes: &[ItemHash],
        probes: &[Probe],
        matches: &'a mut Vec<Probe>,
    ) -> &'a [Probe] {
        matches.clear();
        if self.storage.has_unwritten_pages() || probes.len() < MIN_ITEMS_FOR_PASSES {
            matches.extend(probes.iter().filter(|probe| self.contains(layout, hashes[probe.item])));
            return matches;
        }
        matches.extend_from_slice(probes);
        let addressing = layout.addressing(self.size);
        let bytes = self.storage.bytes();
        for number in 0..self.size.probes {
            let prepare = |probe: &mut Probe| {
                probe.word = addressing.position(hashes[probe.item], number);
                prefetch_one_of_many(bytes.as_ptr().wrapping_add(probe.word as usize / 8));
            };
            let is_set =
                |probe: &Probe| (bytes[probe.word as usize / 8] >> (probe.word % 8)) & 1 == 1;
            let count = pass::retain(matches, prepare, is_set);
            matches.truncate(count);
        }
        matches
    }

    /// Sets the bits of `probes`, and marks in `new` each item that had a clear bit. Stops after
    /// `room` new items. All probes share one array, so this must go item by item. The caller must
    /// update `count`.
    pub(super) fn set_bits(
        &mut self,
        layout: ClassicLayout,
        hashes: &[ItemHash],
        probes: &[Probe],
        room: u64,
        new: &mut [bool],
        positions: &mut Vec<u64>,
    ) -> FillCount {
        if self.storage.has_unwritten_pages() {
            let hashes = probes.iter().map(|probe| hashes[probe.item]);
            for position in hashes.flat_map(|hash| layout.positions(self.size, hash)) {
                self.storage.prepare_write(position / LINE_BITS);
            }
        }
        let addressing = layout.addressing(self.size);
        let per_item = self.size.probes as usize;
        let items_ahead = PREFETCH_DISTANCE.div_ceil(per_item).next_power_of_two();
        // A ring, with the positions of the items that have been prefetched.
        positions.resize(items_ahead * per_item, 0);
        let bytes = self.storage.bytes_mut();
        let first_byte = bytes.as_ptr();
        let prepare = |probe: &Probe, positions: &mut [u64]| {
            for (number, position) in (0..).zip(positions) {
                *position = addressing.position(hashes[probe.item], number);
                prefetch_one_of_many(first_byte.wrapping_add(*position as usize / 8));
            }
        };
        for (probe, positions) in probes.iter().zip(positions.chunks_exact_mut(per_item)) {
            prepare(probe, positions);
        }
        let mut filled = FillCount { processed: 0, added: 0 };
        while filled.processed < probes.len() && filled.added < room {
            let index = filled.processed;
            let positions = &mut positions[(index & (items_ahead - 1)) * per_item..][..per_item];
            let mut newly_set = 0;
            for position in positions.iter() {
                let (byte, bit) = (&mut bytes[*position as usize / 8], 1 << (position % 8));
                newly_set |= bit & !*byte;
                *byte |= bit;
            }
            if let Some(upcoming) = probes.get(index + items_ahead) {
                prepare(upcoming, positions);
            }
            new[probes[index].item] = newly_set != 0;
            filled.added += u64::from(newly_set != 0);
            filled.processed += 1;
        }
        filled
    }
}
