//! One table in RedisBloom's layout, which calls it a layer: buckets of one-byte slots.

use std::ops::Range;

use super::record::SlotWrite;
use crate::filter::error::{ApplyError, Error, require};
use crate::memory::{LINE_BYTES, MemoryAccount, Storage, allocated_bytes, prefetch_one_of_many};

/// RedisBloom is thought to cut offsets in a larger layer to 32 bits, so its members might be
/// missed here.
const MAX_LAYER_BYTES: u64 = 4 << 30;
/// A layer's own fields, and its share of spare room in the list of layers.
const LAYER_OVERHEAD: u64 = 96;

/// All that RedisBloom's layout fixes when a filter is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClassicSpec {
    /// The first layer's buckets, which are a power of two.
    pub buckets: u64,
    pub bucket_size: u8,
    pub max_iterations: u16,
    /// A power of two, or 0 for a filter that does not grow.
    pub expansion: u16,
}

impl ClassicSpec {
    pub fn is_valid(self) -> bool {
        self.buckets.is_power_of_two()
            && self.bucket_size > 0
            && self.max_iterations > 0
            && self.expansion.count_ones() <= 1
            && self.layer_bytes(0).is_ok()
    }

    /// The number of slots in the layer at `index`.
    pub fn layer_bytes(self, index: usize) -> Result<u64, Error> {
        if index > 0 && self.expansion == 0 {
            return Err(Error::Full);
        }
        let factor = u64::from(self.expansion).saturating_pow(index as u32);
        let bytes = self.buckets.saturating_mul(factor).saturating_mul(self.bucket_size.into());
        if bytes <= MAX_LAYER_BYTES { Ok(bytes) } else { Err(Error::CannotGrow) }
    }
}

/// The memory that a layer of this many bytes is charged.
pub fn layer_charge(bytes: u64) -> u64 {
    allocated_bytes(bytes.next_multiple_of(LINE_BYTES as u64)) + LAYER_OVERHEAD
}

/// A fingerprint, and a number whose low bits are one of its two buckets in any layer.
#[derive(Clone, Copy)]
pub struct ClassicHash {
    pub bucket: u64,
    pub fingerprint: u8,
}

impl ClassicHash {
    #[inline]
    pub fn of(item: &[u8]) -> Self {
        let hash = murmur2::murmur64a(item, 0);
        Self { bucket: hash, fingerprint: (hash % 255 + 1) as u8 }
    }

    #[inline]
    pub fn alternate(self) -> Self {
        Self { bucket: self.bucket ^ (u64::from(self.fingerprint) * 0x5bd1_e995), ..self }
    }
}

pub struct Layer {
    pub storage: Storage,
    pub buckets: u64,
    bucket_size: usize,
    /// How many slots are not free.
    used: u64,
}

impl Layer {
    pub fn allocate(
        spec: ClassicSpec,
        index: usize,
        account: &mut impl MemoryAccount,
    ) -> Result<Self, Error> {
        let bytes = spec.layer_bytes(index)?;
        let lines = bytes.div_ceil(LINE_BYTES as u64);
        let storage = Storage::allocate_for(account, lines, layer_charge(bytes))?;
        let buckets = bytes / u64::from(spec.bucket_size);
        Ok(Self { storage, buckets, bucket_size: spec.bucket_size.into(), used: 0 })
    }

    pub fn bytes(&self) -> u64 {
        self.buckets * self.bucket_size as u64
    }

    pub fn used(&self) -> u64 {
        self.used
    }

    /// The number of the first slot in the hash's bucket.
    #[inline]
    pub fn first_slot(&self, hash: ClassicHash) -> usize {
        (hash.bucket & (self.buckets - 1)) as usize * self.bucket_size
    }

    /// Returns the slots of the bucket that begins at `first_slot`.
    #[inline]
    pub fn bucket(&self, first_slot: usize) -> &[u8] {
        let is_unwritten = |slot: usize| self.storage.is_unwritten(slot / LINE_BYTES);
        if self.storage.has_unwritten_pages()
            && is_unwritten(first_slot)
            && is_unwritten(first_slot + self.bucket_size - 1)
        {
            return &[0; u8::MAX as usize][..self.bucket_size];
        }
        &self.storage.bytes()[first_slot..][..self.bucket_size]
    }

    /// Returns the first slot of the hash's bucket that holds `value`.
    #[inline]
    pub fn find_in_bucket(&self, hash: ClassicHash, value: u8) -> Option<usize> {
        let first = self.first_slot(hash);
        Some(first + self.bucket(first).iter().position(|&slot| slot == value)?)
    }

    /// Like [`Self::find_in_bucket`], in both of the hash's buckets.
    #[inline]
    pub fn find(&self, hash: ClassicHash, value: u8) -> Option<usize> {
        self.find_in_bucket(hash, value).or_else(|| self.find_in_bucket(hash.alternate(), value))
    }

    /// As in RedisBloom, a slot counts twice if the two buckets are the same.
    pub fn count(&self, hash: ClassicHash) -> u64 {
        let slots = [hash, hash.alternate()].map(|hash| self.bucket(self.first_slot(hash)));
        slots.into_iter().flatten().filter(|&&slot| slot == hash.fingerprint).count() as u64
    }

    #[inline]
    pub fn prefetch(&self, hash: ClassicHash) {
        for hash in [hash, hash.alternate()] {
            prefetch_one_of_many(self.storage.bytes().as_ptr().wrapping_add(self.first_slot(hash)));
        }
    }

    /// Returns the slot's old value.
    #[inline]
    pub fn replace(&mut self, slot: usize, value: u8) -> u8 {
        if self.storage.has_unwritten_pages() {
            self.storage.prepare_write(slot / LINE_BYTES);
        }
        let old = std::mem::replace(&mut self.storage.bytes_mut()[slot], value);
        self.used = self.used + u64::from(value != 0) - u64::from(old != 0);
        old
    }

    /// Returns the slot's old value.
    pub fn apply_write(&mut self, write: SlotWrite) -> Result<u8, ApplyError> {
        require(write.slot() < self.bytes() && write.value() <= u8::MAX.into())?;
        Ok(self.replace(write.slot() as usize, write.value() as u8))
    }

    pub fn apply_bytes(&mut self, offset: u64, bytes: &[u8]) -> Result<(), ApplyError> {
        require(offset.saturating_add(bytes.len() as u64) <= self.bytes())?;
        let used_in = |bytes: &[u8]| bytes.iter().filter(|&&slot| slot != 0).count() as u64;
        let range = offset as usize..offset as usize + bytes.len();
        self.storage.visit_nonzero(range, |_, old| self.used -= used_in(old));
        self.storage.write_bytes(offset as usize, bytes);
        self.used += used_in(bytes);
        Ok(())
    }

    /// Appends a range of the layer's bytes to `out`.
    pub fn copy_bytes(&self, range: Range<usize>, out: &mut Vec<u8>) {
        let start = out.len();
        self.storage.visit_nonzero(range.clone(), |offset, bytes| {
            out.resize(start + offset - range.start, 0);
            out.extend_from_slice(bytes);
        });
        out.resize(start + range.len(), 0);
    }
}
