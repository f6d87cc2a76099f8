//! The foreign layouts: RedisBloom's and Guava's filters, bit for bit.
//!
//! Items cannot be recovered from bits, so an imported filter keeps its own hashing. Both are
//! classic bit arrays, in which probe `i` of an item with hashes `a` and `b` is `a + i·b`.

mod layer;
mod scheme;

use bitvec::order::Lsb0;
use bitvec::view::BitView;

pub(crate) use layer::Layer;
pub(crate) use scheme::{Funnel, Scheme};

use super::batch::{Refusal, Scratch};
use super::design::Geometry;
use super::hash::ItemHash;
use super::host::Host;
use super::kernel::{self, LINE_BYTES};
use super::options::Error;
use super::step::{Address, Step};
use super::storage::Storage;

const LINE_BITS: usize = LINE_BYTES * 8;
/// How many items' bits are asked for before the first of them is probed.
const BLOCK: usize = 32;
/// Up to this size, a layer is in the cache anyway.
const CACHED_BYTES: u64 = 256 << 10;
/// Half of a full layer's bits are set, so a stranger seldom gets past this many probes.
const PROBES_OF_A_STRANGER: usize = 3;

pub(super) struct Array {
    pub layer: Layer,
    pub count: u64,
    pub storage: Storage,
}

impl Array {
    #[inline]
    fn holds(&self, scheme: Scheme, hash: ItemHash) -> bool {
        let bits = self.storage.bytes().view_bits::<Lsb0>();
        let mut probes = scheme
            .positions(self.layer, hash)
            .map(|position| !self.storage.is_unwritten(position / LINE_BITS) && bits[position]);
        // For a stranger, a branch after each of the first probes would be a toss of a coin.
        probes.by_ref().take(PROBES_OF_A_STRANGER).fold(true, |all, is_set| all & is_set)
            && probes.all(|is_set| is_set)
    }

    pub fn set(&mut self, scheme: Scheme, hash: ItemHash) {
        for position in scheme.positions(self.layer, hash) {
            self.storage.prepare_write(position / LINE_BITS);
            self.storage.bytes_mut().view_bits_mut::<Lsb0>().set(position, true);
        }
    }
}

pub(crate) struct Classic {
    pub(super) scheme: Scheme,
    /// Oldest first, and never empty.
    pub(super) arrays: Vec<Array>,
}

impl Classic {
    pub(super) fn new(scheme: Scheme, layer: Layer) -> Result<Self, Error> {
        let mut filter = Self { scheme, arrays: Vec::new() };
        filter.append(layer, &mut ())?;
        Ok(filter)
    }

    /// The funnel, if it does not take all of `items`.
    pub(super) fn objector<'a>(&self, mut items: impl Iterator<Item = &'a [u8]>) -> Option<Funnel> {
        let Scheme::Guava(funnel @ (Funnel::Long | Funnel::Int)) = self.scheme else { return None };
        items.any(|item| funnel.hash(item).is_none()).then_some(funnel)
    }

    pub(super) fn check_batch<'a>(
        &self,
        mut items: impl Iterator<Item = &'a [u8]>,
        found: &mut [bool],
        scratch: &mut Scratch,
    ) {
        for found in found.chunks_mut(BLOCK) {
            self.start_block(items.by_ref().take(found.len()), &mut scratch.hashes);
            found
                .iter_mut()
                .zip(&scratch.hashes)
                .for_each(|(found, &hash)| *found = self.holds(hash));
        }
    }

    pub(super) fn add_batch<'a>(
        &mut self,
        mut items: impl Iterator<Item = &'a [u8]>,
        new: &mut [bool],
        scratch: &mut Scratch,
        host: &mut impl Host,
    ) -> Option<Refusal> {
        let (hashes, mut refusal) = (&mut scratch.hashes, None);
        for (block, new) in new.chunks_mut(BLOCK).enumerate() {
            self.start_block(items.by_ref().take(new.len()), hashes);
            let mut reported = 0;
            for (item, &hash) in hashes.iter().enumerate() {
                new[item] = !self.holds(hash);
                if !new[item] || refusal.is_some() {
                    continue;
                }
                if self.is_full() {
                    self.report(&hashes[reported..item], &new[reported..item], host);
                    reported = item;
                    if let Err(error) = self.grow(host) {
                        refusal = Some(Refusal { from: block * BLOCK + item, error });
                        continue;
                    }
                }
                let newest = self.arrays.last_mut().expect("there is always an array");
                newest.set(self.scheme, hash);
                newest.count = newest.count.saturating_add(1);
            }
            if refusal.is_none() {
                self.report(&hashes[reported..], &new[reported..], host);
            }
        }
        refusal
    }

    pub(super) fn append(&mut self, layer: Layer, host: &mut impl Host) -> Result<(), Error> {
        let storage = Storage::allocate_for(host, layer.lines(), layer.memory())?;
        self.arrays.reserve_exact(1);
        self.arrays.push(Array { layer, count: 0, storage });
        Ok(())
    }

    fn newest(&self) -> &Array {
        &self.arrays[self.arrays.len() - 1]
    }

    fn holds(&self, hash: ItemHash) -> bool {
        self.arrays.iter().rev().any(|array| array.holds(self.scheme, hash))
    }

    /// Guava's filter neither grows nor refuses.
    fn is_full(&self) -> bool {
        let newest = self.newest();
        newest.count >= newest.layer.capacity && !matches!(self.scheme, Scheme::Guava(_))
    }

    fn grow(&mut self, host: &mut impl Host) -> Result<(), Error> {
        let index = self.arrays.len();
        let layer = self.scheme.next_layer(index, self.newest().layer)?;
        self.append(layer, host)?;
        host.changed(Step::Grow { at: Address::of(index), geometry: Geometry::Bits(layer) });
        Ok(())
    }

    fn report(&self, hashes: &[ItemHash], new: &[bool], host: &mut impl Host) {
        if new.contains(&true) {
            host.added(Address::of(self.arrays.len() - 1), self.newest().count, hashes, new);
        }
    }

    /// Hashes `items`, and starts to load the bits that they will need.
    fn start_block<'a>(&self, items: impl Iterator<Item = &'a [u8]>, hashes: &mut Vec<ItemHash>) {
        hashes.clear();
        hashes.extend(items.map(|item| self.scheme.hash(item)));
        let mut probes = usize::MAX;
        for array in self.arrays.iter().rev().take_while(|array| array.layer.bytes > CACHED_BYTES) {
            let first_byte = array.storage.bytes().as_ptr();
            for &hash in hashes.iter() {
                for position in self.scheme.positions(array.layer, hash).take(probes) {
                    kernel::prefetch_one_of_many(first_byte.wrapping_add(position / 8));
                }
            }
            probes = PROBES_OF_A_STRANGER;
        }
    }
}
