//! Filters with a time window: an item is found for at least one window after it was added, and is
//! gone after a window and a quarter.
//!
//! Bits cannot be cleared for one item, so items expire in groups. The filter is up to five
//! *generations*, each a native filter with a fifth of the error rate. A generation takes the adds
//! of a quarter of a window (the *generation span*), and is dropped a whole window after that. A
//! check looks in every generation that has not expired.
//!
//! *Renewing* an item is adding it to the newest generation although an older one contains it. The
//! older generation counts its renewed items, so that the filter's total counts each item once.

use std::cell::Cell;

use smallvec::SmallVec;

use super::batch::{BLOCK_ITEMS, BatchBuffers, GrowthFailure};
use super::chain::Filter;
use super::observer::FilterObserver;
use super::parameters::{ChainParameters, GENERATIONS};
use super::record::FilterRecord;
use super::sizing::NativeSize;
use super::sub_filter::SubFilter;
use super::sub_filter_info::{SubFilterId, SubFilterSize};
use crate::filter::error::{ApplyError, Error, require};
use crate::filter::hash::ItemHash;
use crate::filter::options::Options;
use crate::memory::{MemoryAccount, allocated_bytes};

const SPANS_PER_WINDOW: u64 = GENERATIONS as u64 - 1;
/// The memory of a [`WindowFilter`], less its inline sub-filters, which are charged separately.
const OVERHEAD: u64 = (size_of::<WindowFilter>() - GENERATIONS * size_of::<SubFilter>()) as u64;
/// An entry in the owner's index of window deadlines, whose nodes may be half empty.
const DEADLINE_BYTES: u64 = 64;
/// Like [`OVERHEAD`], with the allocator's rounding and the deadline.
pub const CHARGED_OVERHEAD: u64 = allocated_bytes(size_of::<WindowFilter>() as u64)
    - (GENERATIONS * size_of::<SubFilter>()) as u64
    + DEADLINE_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub seconds: u32,
    /// Whether adding an item that is still present restarts its window.
    pub renews: bool,
}

impl Window {
    /// For how many milliseconds a generation takes adds.
    fn generation_span(self) -> u64 {
        u64::from(self.seconds) * 1_000 / SPANS_PER_WINDOW
    }

    /// Returns the first millisecond in which a generation that was opened at `opened` has expired.
    pub(super) fn end_of(self, opened: u64) -> u64 {
        opened.saturating_add(self.generation_span() * GENERATIONS as u64)
    }

    /// Sizes the generations of a filter whose capacity is that of a whole window.
    ///
    /// Adds never arrive quite evenly, so each generation gets up to a quarter more capacity than
    /// its share, as far as that keeps the filter within twice the memory of a plain one.
    pub(super) fn resolve(options: Options) -> Result<(ChainParameters, NativeSize), Error> {
        thread_local! {
            static LAST: Cell<Option<(Options, ChainParameters, NativeSize)>> = const { Cell::new(None) };
        }
        if let Some((_, parameters, size)) = LAST.get().filter(|last| last.0 == options) {
            return Ok((parameters, size));
        }
        let (plain, plain_size) = ChainParameters::resolve(options)?;
        let parameters = ChainParameters { in_window: true, ..plain };
        let memory = |size| SubFilterSize::Native(size).memory();
        let size_for = |capacity| NativeSize::smallest(capacity, parameters.rate_of(0));
        let share = options.capacity.div_ceil(SPANS_PER_WINDOW);
        let mut size = size_for(share).ok_or(Error::OutOfMemory)?;
        let twice_plain = (2 * memory(plain_size)).saturating_sub(OVERHEAD);
        let allowed = memory(size).max(twice_plain / GENERATIONS as u64);
        for halvings in 3..8 {
            let roomier = size_for(size.capacity + (share >> halvings));
            size = roomier.filter(|&roomier| memory(roomier) <= allowed).unwrap_or(size);
        }
        LAST.set(Some((options, parameters, size)));
        Ok((parameters, size))
    }
}

pub struct Generation {
    /// When the generation was opened, in milliseconds since 1970. This also identifies it.
    pub opened: u64,
    /// How many of its items are counted in a later generation too.
    pub renewed: u64,
    pub filter: Filter,
}

pub struct WindowFilter {
    pub(super) parameters: ChainParameters,
    /// The size of each generation's first sub-filter.
    pub(super) first_size: NativeSize,
    pub(super) window: Window,
    /// The requested number of items in one window.
    pub(super) capacity: u64,
    /// Generations that were opened up to this time are gone.
    pub(super) expired_until: u64,
    /// Oldest first, and opened at least a generation span apart.
    pub(super) generations: SmallVec<[Generation; GENERATIONS]>,
}

impl WindowFilter {
    pub(super) fn new(
        parameters: ChainParameters,
        first_size: NativeSize,
        window: Window,
        capacity: u64,
    ) -> Self {
        Self {
            parameters,
            first_size,
            window,
            capacity,
            expired_until: 0,
            generations: SmallVec::new(),
        }
    }

    /// What the budget is charged for the generations. Each one's first sub-filter stays charged
    /// while the generation does not exist, so that other filters cannot take its memory.
    pub(super) fn charge(&self) -> u64 {
        let reserved = self.reserved_per_generation();
        let growth =
            self.generations.iter().map(|generation| generation.filter.charge() - reserved);
        GENERATIONS as u64 * reserved + growth.sum::<u64>()
    }

    fn reserved_per_generation(&self) -> u64 {
        SubFilterSize::Native(self.first_size).charge()
    }

    /// Returns when the oldest generation expires.
    pub(super) fn window_deadline(&self) -> Option<u64> {
        self.generations.first().map(|oldest| self.window.end_of(oldest.opened))
    }

    /// Returns the generations that have not expired. A check cannot drop the others, so it skips
    /// them.
    pub(super) fn live_generations(&self, now: u64) -> &[Generation] {
        let has_ended = |generation: &Generation| self.window.end_of(generation.opened) <= now;
        &self.generations[self.generations.partition_point(has_ended)..]
    }

    /// Returns the generation that takes adds at `now`, if it has been opened.
    pub(super) fn open_chain(&self, now: u64) -> Option<&Filter> {
        self.generations.get(self.closed_generations(now)).map(|generation| &generation.filter)
    }

    pub(super) fn check_batch<'a>(
        &self,
        mut items: impl Iterator<Item = &'a [u8]>,
        found: &mut [bool],
        now: u64,
        buffers: &mut BatchBuffers,
    ) {
        let mut block = Block::default();
        for found in found.chunks_mut(BLOCK_ITEMS) {
            block.start(items.by_ref().take(found.len()), self.parameters.seed);
            block.find_in(self.live_generations(now), buffers);
            found
                .iter_mut()
                .zip(&block.found_in)
                .for_each(|(found, index)| *found = index.is_some());
        }
    }

    /// An item that could not be added is marked as new, as in a plain filter, even if it was a
    /// renewal.
    pub(super) fn add_batch<'a>(
        &mut self,
        mut items: impl Iterator<Item = &'a [u8]>,
        new: &mut [bool],
        now: u64,
        buffers: &mut BatchBuffers,
        observer: &mut impl FilterObserver,
    ) -> Option<GrowthFailure> {
        self.expire_generations(now, observer);
        let mut block = Block::default();
        let mut failure = None;
        for (block_index, new) in new.chunks_mut(BLOCK_ITEMS).enumerate() {
            block.start(items.by_ref().take(new.len()), self.parameters.seed);
            if failure.is_some() {
                let closed = self.closed_generations(now);
                block.find_in(&self.generations, buffers);
                let needs_add = |index: usize| self.window.renews && index < closed;
                for (new, index) in new.iter_mut().zip(&block.found_in) {
                    *new = index.is_none_or(|index| needs_add(index.into()));
                }
            } else if let Some(in_block) = self.add_block(&mut block, new, now, buffers, observer) {
                failure = Some(in_block.after(block_index * BLOCK_ITEMS));
            }
        }
        failure
    }

    pub(super) fn expire_generations(&mut self, now: u64, observer: &mut impl FilterObserver) {
        let ended = self.generations.len() - self.live_generations(now).len();
        if let Some(&Generation { opened: until, .. }) = self.generations[..ended].last() {
            self.expire_until(until, observer);
            observer.changed(FilterRecord::ExpireGenerations { until });
        }
    }

    /// Opens a new generation, unless the newest one still takes adds at `now`.
    pub(super) fn ensure_open(
        &mut self,
        now: u64,
        observer: &mut impl FilterObserver,
    ) -> Result<(), Error> {
        if self.closed_generations(now) == self.generations.len() {
            // If the clock has stepped back, the generation is dated later, so that it does not
            // count as expired already.
            let generation = now.max(self.expired_until.checked_add(1).ok_or(Error::CannotGrow)?);
            self.open_generation(generation)?;
            let id = SubFilterId { generation, index: 0 };
            let size = SubFilterSize::Native(self.first_size);
            observer.changed(FilterRecord::Grow { id, size });
        }
        Ok(())
    }

    pub(super) fn apply(
        &mut self,
        record: FilterRecord<'_>,
        buffers: &mut BatchBuffers,
        account: &mut impl MemoryAccount,
    ) -> Result<(), ApplyError> {
        let opened = match record {
            FilterRecord::ExpireGenerations { until } => {
                self.expire_until(until, account);
                return Ok(());
            }
            FilterRecord::Grow { id, .. }
            | FilterRecord::Add { id, .. }
            | FilterRecord::Bits { id, .. }
            | FilterRecord::SparseBits { id, .. } => id.generation,
            FilterRecord::Renewed { generation, .. } => generation,
        };
        // A snapshot may have seen the filter only after this generation was dropped.
        if opened <= self.expired_until {
            return require(opened > 0);
        }
        match (self.generations.iter_mut().find(|generation| generation.opened == opened), record) {
            (Some(generation), FilterRecord::Renewed { count, .. }) => {
                generation.renewed = generation.renewed.max(count);
                Ok(())
            }
            (Some(generation), _) => generation.filter.apply(record, buffers, account),
            (None, FilterRecord::Grow { id, size: SubFilterSize::Native(size) }) => {
                require(id.index == 0 && self.can_open(opened, size))?;
                Ok(self.open_generation(opened)?)
            }
            (None, _) => Err(ApplyError::Mismatch),
        }
    }

    fn expire_until(&mut self, until: u64, account: &mut impl MemoryAccount) {
        self.expired_until = self.expired_until.max(until);
        let ended = self.generations.partition_point(|generation| generation.opened <= until);
        let reserved = self.reserved_per_generation();
        self.generations
            .drain(..ended)
            .for_each(|expired| account.release(expired.filter.charge() - reserved));
    }

    /// Validates the time and the size of a new generation that a record asks for.
    fn can_open(&self, opened: u64, size: NativeSize) -> bool {
        size == self.first_size
            && self.generations.len() < GENERATIONS
            && self.closed_generations(opened) == self.generations.len()
    }

    fn open_generation(&mut self, opened: u64) -> Result<(), Error> {
        let filter = Filter::with_first_size(self.parameters, self.first_size, &mut ())?;
        self.generations.push(Generation { opened, renewed: 0, filter });
        Ok(())
    }

    /// How many generations take no more adds: all, or all but the newest.
    fn closed_generations(&self, now: u64) -> usize {
        let is_open =
            |newest: &Generation| now.saturating_sub(newest.opened) < self.window.generation_span();
        self.generations.len() - usize::from(self.generations.last().is_some_and(is_open))
    }

    /// Looks a block up in the closed generations, and adds to the newest generation the items that
    /// were not found or are to be renewed.
    fn add_block(
        &mut self,
        block: &mut Block,
        new: &mut [bool],
        now: u64,
        buffers: &mut BatchBuffers,
        observer: &mut impl FilterObserver,
    ) -> Option<GrowthFailure> {
        block.find_in(&self.generations[..self.closed_generations(now)], buffers);
        let Block { hashes, found_in, pending, answers } = block;
        pending.clear();
        pending.extend(
            (0..hashes.len()).filter(|&item| self.window.renews || found_in[item].is_none()),
        );
        new.fill(false);
        let &first = pending.first()?;
        if let Err(error) = self.ensure_open(now, observer) {
            pending.iter().for_each(|&item| new[item] = true);
            return Some(GrowthFailure { first_failed: first, error });
        }

        let (newest, closed) = self.generations.split_last_mut()?;
        answers.resize(pending.len(), false);
        let mut generation_observer = GenerationObserver { generation: newest.opened, observer };
        let pending_hashes = pending.iter().map(|&item| hashes[item]);
        let failure =
            newest.filter.add_batch(pending_hashes, answers, buffers, &mut generation_observer);
        let failure = failure.map(|failure| GrowthFailure {
            first_failed: pending[failure.first_failed],
            ..failure
        });

        let mut renewals = [0; GENERATIONS];
        for (&item, _) in pending.iter().zip(answers.iter()).filter(|(_, was_absent)| **was_absent)
        {
            match found_in[item]
                .filter(|_| failure.is_none_or(|failure| item < failure.first_failed))
            {
                Some(index) => renewals[usize::from(index)] += 1,
                None => new[item] = true,
            }
        }
        for (generation, renewals) in
            closed.iter_mut().zip(renewals).filter(|(_, count)| *count > 0)
        {
            generation.renewed = generation.renewed.saturating_add(renewals);
            observer.changed(FilterRecord::Renewed {
                generation: generation.opened,
                count: generation.renewed,
            });
        }
        failure
    }
}

/// Working memory for items that are probed together. A few items need no allocation.
#[derive(Default)]
struct Block {
    hashes: SmallVec<[ItemHash; 4]>,
    /// For each item, the index of the newest generation that contains it.
    found_in: SmallVec<[Option<u8>; 4]>,
    /// The indexes of the items that are still to be looked up or added.
    pending: SmallVec<[usize; 4]>,
    /// One generation's answer for each pending item.
    answers: SmallVec<[bool; 4]>,
}

impl Block {
    fn start<'a>(&mut self, items: impl Iterator<Item = &'a [u8]>, seed: u64) {
        self.hashes.clear();
        self.hashes.extend(items.map(|item| ItemHash::of(item, seed)));
    }

    /// Fills `found_in`, searching `generations` from the newest to the oldest.
    fn find_in(&mut self, generations: &[Generation], buffers: &mut BatchBuffers) {
        let Self { hashes, found_in, pending, answers } = self;
        found_in.clear();
        found_in.resize(hashes.len(), None);
        pending.clear();
        pending.extend(0..hashes.len());
        for (index, generation) in generations.iter().enumerate().rev() {
            answers.resize(pending.len(), false);
            generation.filter.check_batch(
                pending.iter().map(|&item| hashes[item]),
                answers,
                buffers,
            );
            for (&item, _) in pending.iter().zip(answers.iter()).filter(|(_, found)| **found) {
                found_in[item] = Some(index as u8);
            }
            pending.retain(|item| found_in[*item].is_none());
        }
    }
}

/// Forwards a generation's changes, with the generation filled into each sub-filter id.
struct GenerationObserver<'a, O> {
    generation: u64,
    observer: &'a mut O,
}

impl<O: FilterObserver> MemoryAccount for GenerationObserver<'_, O> {
    fn try_charge(&mut self, bytes: u64) -> bool {
        self.observer.try_charge(bytes)
    }

    fn release(&mut self, bytes: u64) {
        self.observer.release(bytes);
    }
}

impl<O: FilterObserver> FilterObserver for GenerationObserver<'_, O> {
    fn changed(&mut self, mut record: FilterRecord<'_>) {
        if let FilterRecord::Grow { id, .. } = &mut record {
            id.generation = self.generation;
        }
        self.observer.changed(record);
    }

    fn added(&mut self, id: SubFilterId, count: u64, hashes: &[ItemHash], new: &[bool]) {
        self.observer.added(SubFilterId { generation: self.generation, ..id }, count, hashes, new);
    }
}
