//! Checks and adds across the whole chain, for one item or for many.
//!
//! A batch gives exactly the answers and the bits of its items taken one by one.

use super::chain::{Filter, Host};
use super::hash::ItemHash;
use super::kernel::{self, Job, Kernel};
use super::options::Error;
use super::sub_filter::{Probe, SubFilter};

/// Items hashed and probed together: enough to keep memory busy, few enough to stay in the cache.
const BLOCK: usize = 1_024;
/// How many items are tried beyond a sub-filter's room, since duplicates take none of it.
const BEYOND_ROOM: u64 = 64;

/// Working memory for batches, kept so that a batch allocates nothing.
#[derive(Default)]
pub(crate) struct Scratch {
    hashes: Vec<ItemHash>,
    /// The block's items that no sub-filter has claimed yet, in order.
    open: Vec<Probe>,
    held: Vec<Probe>,
    passed: Vec<bool>,
    slots: Vec<u64>,
}

/// The filter could not grow: from item `from` on, those marked as new were not added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub from: usize,
    pub error: Error,
}

impl Filter {
    /// Says in `found` which of `items` the filter may hold.
    pub(crate) fn check_batch<'a>(
        &self,
        mut items: impl Iterator<Item = &'a [u8]>,
        found: &mut [bool],
        scratch: &mut Scratch,
    ) {
        if let [found] = found {
            *found = items.next().is_some_and(|item| self.check_one(self.hash(item)));
            return;
        }
        for found in found.chunks_mut(BLOCK) {
            scratch.start_block(self, items.by_ref().take(found.len()));
            found.fill(false);
            kernel::run(Screen {
                sub_filters: &self.chain,
                scratch,
                answers: found,
                if_held: true,
            });
        }
    }

    /// Adds `items` in order, and says in `new` which the filter did not hold.
    pub(crate) fn add_batch<'a>(
        &mut self,
        mut items: impl Iterator<Item = &'a [u8]>,
        new: &mut [bool],
        scratch: &mut Scratch,
        host: &mut impl Host,
    ) -> Option<Refusal> {
        if let [new] = new {
            let outcome = self.add_one(self.hash(items.next()?), host);
            *new = outcome.unwrap_or(true);
            return outcome.err().map(|error| Refusal { from: 0, error });
        }
        let mut refusal = None;
        for (block, new) in new.chunks_mut(BLOCK).enumerate() {
            scratch.start_block(self, items.by_ref().take(new.len()));
            new.fill(true);
            if refusal.is_some() {
                kernel::run(Screen {
                    sub_filters: &self.chain,
                    scratch,
                    answers: new,
                    if_held: false,
                });
            } else if let Err(Refusal { from, error }) = self.add_block(new, scratch, host) {
                refusal = Some(Refusal { from: block * BLOCK + from, error });
            }
        }
        refusal
    }

    /// Starts to load the lines of an item that will be asked for shortly.
    pub(crate) fn prefetch(&self, item: &[u8]) {
        self.chain[self.chain.len() - 1].prefetch(self.hash(item));
    }

    fn add_block(
        &mut self,
        new: &mut [bool],
        scratch: &mut Scratch,
        host: &mut impl Host,
    ) -> Result<(), Refusal> {
        let mut screened = 0;
        loop {
            // Full sub-filters no longer change, so all items can be tested against them at once.
            let newest = self.chain.len() - 1;
            let room = self.chain[newest].room();
            let full = newest + usize::from(room == 0);
            let sub_filters = &self.chain[screened..full];
            kernel::run(Screen { sub_filters, scratch, answers: new, if_held: false });
            screened = full;
            let Some(&Probe { item: from, .. }) = scratch.open.first() else {
                return Ok(());
            };
            if room == 0 {
                self.grow(host).map_err(|error| Refusal { from, error })?;
                continue;
            }
            let sub_filter = &mut self.chain[newest];
            let before = sub_filter.count;
            let taken = kernel::run(Fill { sub_filter, scratch, new });
            let range = from..=scratch.open[taken - 1].item;
            if sub_filter.count > before {
                host.added(newest, sub_filter.count, &scratch.hashes[range.clone()], &new[range]);
            }
            scratch.open.drain(..taken);
        }
    }

    pub(super) fn check_one(&self, hash: ItemHash) -> bool {
        self.chain.iter().rev().any(|sub_filter| sub_filter.holds(kernel::Portable, hash))
    }

    pub(super) fn add_one(&mut self, hash: ItemHash, host: &mut impl Host) -> Result<bool, Error> {
        if self.check_one(hash) {
            return Ok(false);
        }
        if self.chain[self.chain.len() - 1].room() == 0 {
            self.grow(host)?;
        }
        let newest = self.chain.len() - 1;
        self.chain[newest].add(hash);
        host.added(newest, self.chain[newest].count, &[hash], &[true]);
        Ok(true)
    }
}

impl Scratch {
    pub fn memory(&self) -> usize {
        self.hashes.capacity() * size_of::<ItemHash>()
            + (self.open.capacity() + self.held.capacity()) * size_of::<Probe>()
            + self.slots.capacity() * size_of::<u64>()
    }

    /// Sets the bits of all `hashes`, whatever the sub-filter holds already.
    pub(super) fn set_all(&mut self, sub_filter: &mut SubFilter, hashes: &[ItemHash]) {
        for hashes in hashes.chunks(BLOCK) {
            kernel::run(SetAll { sub_filter, scratch: self, hashes });
        }
    }

    #[inline(always)]
    fn start_block<'a>(&mut self, filter: &Filter, items: impl Iterator<Item = &'a [u8]>) {
        self.hashes.clear();
        self.hashes.extend(items.map(|item| filter.hash(item)));
        self.open.clear();
        self.open.extend(
            self.hashes.iter().enumerate().map(|(item, hash)| Probe { word: hash.word(0), item }),
        );
    }
}

/// Answers `if_held` for each open item that one of `sub_filters` holds, and closes it.
struct Screen<'a> {
    sub_filters: &'a [SubFilter],
    scratch: &'a mut Scratch,
    answers: &'a mut [bool],
    if_held: bool,
}

impl Job for Screen<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, kernel: impl Kernel) {
        let Scratch { hashes, open, held, passed, .. } = self.scratch;
        // The newest is the largest, and the likeliest to hold an item.
        for sub_filter in self.sub_filters.iter().rev() {
            sub_filter.sieve(kernel, hashes, open, held, passed);
            for probe in held.iter() {
                self.answers[probe.item] = self.if_held;
            }
            if held.len() == open.len() {
                return open.clear();
            }
            if !held.is_empty() {
                open.retain(|probe| self.answers[probe.item] != self.if_held);
            }
        }
    }
}

/// Adds open items until the sub-filter is full, and returns how many it took.
struct Fill<'a> {
    sub_filter: &'a mut SubFilter,
    scratch: &'a mut Scratch,
    new: &'a mut [bool],
}

impl Job for Fill<'_> {
    type Output = usize;

    #[inline(always)]
    fn run(self, kernel: impl Kernel) -> usize {
        let Scratch { hashes, open, slots, .. } = self.scratch;
        let room = self.sub_filter.room();
        let tried = &open[..(room + BEYOND_ROOM).min(open.len() as u64) as usize];
        let items = tried.iter().map(|probe| (probe.item, hashes[probe.item]));
        let taken = self.sub_filter.set_bits(kernel, items, room, slots, self.new);
        self.sub_filter.count += taken.new;
        taken.items
    }
}

struct SetAll<'a> {
    sub_filter: &'a mut SubFilter,
    scratch: &'a mut Scratch,
    hashes: &'a [ItemHash],
}

impl Job for SetAll<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, kernel: impl Kernel) {
        let Scratch { passed, slots, .. } = self.scratch;
        passed.resize(self.hashes.len(), false);
        self.sub_filter.set_bits(
            kernel,
            self.hashes.iter().copied().enumerate(),
            u64::MAX,
            slots,
            passed,
        );
    }
}
