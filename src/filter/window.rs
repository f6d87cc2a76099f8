//! Filters that forget: an item is found for at least a window, and gone after a window and a quarter.
//!
//! Such a filter is up to five generations, each a native filter with a fifth of the error rate. A
//! generation takes the adds of a quarter of a window, and is dropped a whole window after that.
//! Renewing an item is adding it to the newest generation.

use std::cell::Cell;

use smallvec::SmallVec;

use super::batch::{BLOCK, Refusal, Scratch};
use super::chain::{Filter, GENERATIONS, Parameters};
use super::design::{Design, Geometry};
use super::hash::ItemHash;
use super::host::Host;
use super::options::{Error, Options};
use super::sizing::Shape;
use super::step::{Address, Step};
use super::sub_filter::SubFilter;

const TURNS_PER_WINDOW: u64 = GENERATIONS as u64 - 1;
/// What the bookkeeping costs, beside the first sub-filters that lie within it.
pub(super) const OVERHEAD: u64 =
    (size_of::<Windowed>() - GENERATIONS * size_of::<SubFilter>()) as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub seconds: u32,
    /// Whether an add of an item that is still remembered starts its window anew.
    pub renews: bool,
}

impl Window {
    /// For how many milliseconds a generation takes adds.
    pub(super) fn turn(self) -> u64 {
        u64::from(self.seconds) * 1_000 / TURNS_PER_WINDOW
    }

    /// The first millisecond in which the generation that was `opened` then is forgotten.
    pub(super) fn end_of(self, opened: u64) -> u64 {
        opened.saturating_add(self.turn() * GENERATIONS as u64)
    }

    /// Sizes the generations of a filter whose capacity is that of a whole window.
    ///
    /// No flow is quite even, so they get up to a quarter more room than their share, as far as
    /// that keeps the filter within twice the memory of a plain one.
    pub(super) fn resolve(options: Options) -> Result<(Parameters, Shape), Error> {
        thread_local! {
            static LAST: Cell<Option<(Options, Parameters, Shape)>> = const { Cell::new(None) };
        }
        if let Some((_, parameters, shape)) = LAST.get().filter(|last| last.0 == options) {
            return Ok((parameters, shape));
        }
        let (plain, plain_shape) = options.resolve()?;
        let parameters = Parameters { in_window: true, ..plain };
        let memory = |shape| Geometry::Lines(shape).memory();
        let shape_for = |capacity| Shape::smallest(capacity, parameters.rate_of(0));
        let share = options.capacity.div_ceil(TURNS_PER_WINDOW);
        let mut shape = shape_for(share).ok_or(Error::OutOfMemory)?;
        let twice_plain = (2 * memory(plain_shape)).saturating_sub(OVERHEAD);
        let allowed = memory(shape).max(twice_plain / GENERATIONS as u64);
        for halvings in 3..8 {
            let roomier = shape_for(shape.capacity + (share >> halvings));
            shape = roomier.filter(|&roomier| memory(roomier) <= allowed).unwrap_or(shape);
        }
        LAST.set(Some((options, parameters, shape)));
        Ok((parameters, shape))
    }
}

pub(super) struct Generation {
    /// Milliseconds since 1970.
    pub opened: u64,
    /// How many of its items are counted in a later generation too.
    pub renewed: u64,
    pub filter: Filter,
}

pub(crate) struct Windowed {
    pub(super) parameters: Parameters,
    shape: Shape,
    pub(super) window: Window,
    capacity: u64,
    /// Generations that were opened up to this time are gone.
    pub(super) forgotten: u64,
    /// Oldest first, and opened at least a turn apart.
    pub(super) generations: SmallVec<[Generation; GENERATIONS]>,
}

impl Windowed {
    pub(super) fn new(parameters: Parameters, shape: Shape, window: Window, capacity: u64) -> Self {
        Self { parameters, shape, window, capacity, forgotten: 0, generations: SmallVec::new() }
    }

    pub(super) fn design(&self) -> Design {
        let Self { parameters, shape, window, capacity, .. } = *self;
        Design::Windowed { parameters, shape, window, capacity }
    }

    /// When the oldest generation ends.
    pub(super) fn next_forgetting(&self) -> Option<u64> {
        self.generations.first().map(|oldest| self.window.end_of(oldest.opened))
    }

    /// A check cannot drop the generations that have ended, so it passes over them.
    pub(super) fn live(&self, now: u64) -> &[Generation] {
        let has_ended = |generation: &Generation| self.window.end_of(generation.opened) <= now;
        &self.generations[self.generations.partition_point(has_ended)..]
    }

    pub(super) fn check_batch<'a>(
        &self,
        mut items: impl Iterator<Item = &'a [u8]>,
        found: &mut [bool],
        now: u64,
        scratch: &mut Scratch,
    ) {
        let mut block = Block::default();
        for found in found.chunks_mut(BLOCK) {
            block.start(items.by_ref().take(found.len()), self.parameters.seed);
            block.find_holders(self.live(now), scratch);
            found
                .iter_mut()
                .zip(&block.holders)
                .for_each(|(found, holder)| *found = holder.is_some());
        }
    }

    /// As with a plain filter, an item that was refused is marked as new, even if it was a renewal.
    pub(super) fn add_batch<'a>(
        &mut self,
        mut items: impl Iterator<Item = &'a [u8]>,
        new: &mut [bool],
        now: u64,
        scratch: &mut Scratch,
        host: &mut impl Host,
    ) -> Option<Refusal> {
        self.forget_ended(now, host);
        let (mut block, mut refusal) = (Block::default(), None);
        for (number, new) in new.chunks_mut(BLOCK).enumerate() {
            block.start(items.by_ref().take(new.len()), self.parameters.seed);
            if refusal.is_some() {
                let older = self.older_generations(now);
                block.find_holders(&self.generations, scratch);
                let needs_add = |holder: usize| self.window.renews && holder < older;
                for (new, holder) in new.iter_mut().zip(&block.holders) {
                    *new = holder.is_none_or(|holder| needs_add(holder.into()));
                }
            } else if let Some(Refusal { from, error }) =
                self.add_block(&mut block, new, now, scratch, host)
            {
                refusal = Some(Refusal { from: number * BLOCK + from, error });
            }
        }
        refusal
    }

    pub(super) fn forget_ended(&mut self, now: u64, host: &mut impl Host) {
        let ended = self.generations.len() - self.live(now).len();
        if let Some(&Generation { opened: until, .. }) = self.generations[..ended].last() {
            self.forget(until, host);
            host.changed(Step::Forget { until });
        }
    }

    pub(super) fn forget(&mut self, until: u64, host: &mut impl Host) {
        self.forgotten = self.forgotten.max(until);
        let ended = self.generations.partition_point(|generation| generation.opened <= until);
        self.generations.drain(..ended).for_each(|gone| host.release(gone.filter.memory()));
    }

    /// Whether a generation can follow the present ones, for times that come from outside.
    pub(super) fn can_open(&self, opened: u64, shape: Shape) -> bool {
        shape == self.shape
            && self.generations.len() < GENERATIONS
            && self.older_generations(opened) == self.generations.len()
    }

    pub(super) fn open(&mut self, opened: u64, host: &mut impl Host) -> Result<(), Error> {
        let filter = Filter::with_shape(self.parameters, self.shape, host)?;
        self.generations.push(Generation { opened, renewed: 0, filter });
        Ok(())
    }

    /// Opens a generation for the adds of this moment, unless there is one.
    pub(super) fn ensure_open(&mut self, now: u64, host: &mut impl Host) -> Result<(), Error> {
        if self.older_generations(now) == self.generations.len() {
            // If the clock has stepped back, the generation lives longer. It must not count as gone.
            let generation = now.max(self.forgotten.checked_add(1).ok_or(Error::CannotGrow)?);
            self.open(generation, host)?;
            let (at, geometry) = (Address { generation, index: 0 }, Geometry::Lines(self.shape));
            host.changed(Step::Grow { at, geometry });
        }
        Ok(())
    }

    /// How many generations take no more adds: all, or all but the newest.
    fn older_generations(&self, now: u64) -> usize {
        let is_open = |newest: &Generation| now.saturating_sub(newest.opened) < self.window.turn();
        self.generations.len() - usize::from(self.generations.last().is_some_and(is_open))
    }

    fn add_block(
        &mut self,
        block: &mut Block,
        new: &mut [bool],
        now: u64,
        scratch: &mut Scratch,
        host: &mut impl Host,
    ) -> Option<Refusal> {
        block.find_holders(&self.generations[..self.older_generations(now)], scratch);
        let Block { hashes, holders, open, answers } = block;
        open.clear();
        open.extend(
            (0..hashes.len()).filter(|&item| self.window.renews || holders[item].is_none()),
        );
        new.fill(false);
        let &first = open.first()?;
        if let Err(error) = self.ensure_open(now, host) {
            open.iter().for_each(|&item| new[item] = true);
            return Some(Refusal { from: first, error });
        }

        let (newest, older) = self.generations.split_last_mut()?;
        answers.resize(open.len(), false);
        let mut within = Within { generation: newest.opened, host };
        let chosen = open.iter().map(|&item| hashes[item]);
        let refusal = newest.filter.add_batch(chosen, answers, scratch, &mut within);
        let refusal = refusal.map(|refusal| Refusal { from: open[refusal.from], ..refusal });

        let mut renewals = [0; GENERATIONS];
        for (&item, _) in open.iter().zip(answers.iter()).filter(|(_, was_absent)| **was_absent) {
            match holders[item].filter(|_| refusal.is_none_or(|refusal| item < refusal.from)) {
                Some(holder) => renewals[usize::from(holder)] += 1,
                None => new[item] = true,
            }
        }
        for (holder, renewals) in older.iter_mut().zip(renewals).filter(|(_, count)| *count > 0) {
            holder.renewed = holder.renewed.saturating_add(renewals);
            host.changed(Step::Renewed { generation: holder.opened, count: holder.renewed });
        }
        refusal
    }
}

/// Items that are probed together. A single one allocates nothing.
#[derive(Default)]
struct Block {
    hashes: SmallVec<[ItemHash; 4]>,
    /// For each item, the newest generation that holds it.
    holders: SmallVec<[Option<u8>; 4]>,
    open: SmallVec<[usize; 4]>,
    answers: SmallVec<[bool; 4]>,
}

impl Block {
    fn start<'a>(&mut self, items: impl Iterator<Item = &'a [u8]>, seed: u64) {
        self.hashes.clear();
        self.hashes.extend(items.map(|item| ItemHash::of(item, seed)));
    }

    fn find_holders(&mut self, generations: &[Generation], scratch: &mut Scratch) {
        let Self { hashes, holders, open, answers } = self;
        holders.clear();
        holders.resize(hashes.len(), None);
        open.clear();
        open.extend(0..hashes.len());
        for (index, generation) in generations.iter().enumerate().rev() {
            answers.resize(open.len(), false);
            generation.filter.check_batch(open.iter().map(|&item| hashes[item]), answers, scratch);
            for (&item, _) in open.iter().zip(answers.iter()).filter(|(_, held)| **held) {
                holders[item] = Some(index as u8);
            }
            open.retain(|item| holders[*item].is_none());
        }
    }
}

/// Passes on a generation's changes under its own address.
struct Within<'a, H> {
    generation: u64,
    host: &'a mut H,
}

impl<H: Host> Host for Within<'_, H> {
    fn reserve(&mut self, bytes: u64) -> bool {
        self.host.reserve(bytes)
    }

    fn release(&mut self, bytes: u64) {
        self.host.release(bytes);
    }

    fn changed(&mut self, mut step: Step<'_>) {
        if let Step::Grow { at, .. } = &mut step {
            at.generation = self.generation;
        }
        self.host.changed(step);
    }

    fn added(&mut self, at: Address, count: u64, hashes: &[ItemHash], new: &[bool]) {
        self.host.added(Address { generation: self.generation, ..at }, count, hashes, new);
    }
}
