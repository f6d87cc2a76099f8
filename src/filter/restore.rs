//! Rebuilding a filter from its steps. They may come from outside, so each must prove that it fits.

use super::any::AnyFilter;
use super::batch::Scratch;
use super::chain::Filter;
use super::classic::Classic;
use super::design::{Design, Geometry};
use super::host::Host;
use super::loading::{self, Loading};
use super::options::{Error, MAX_SUB_FILTERS};
use super::step::{Address, Step};
use super::storage::Storage;
use super::window::Windowed;

type Result<T = ()> = std::result::Result<T, RestoreError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RestoreError {
    #[error("a record does not fit its filter")]
    Mismatch,
    #[error("the system refuses the memory for a filter")]
    OutOfMemory,
}

/// Making a filter or a sub-filter of a given size can fail in no other way.
impl From<Error> for RestoreError {
    fn from(_: Error) -> Self {
        Self::OutOfMemory
    }
}

fn require(condition: bool) -> Result {
    if condition { Ok(()) } else { Err(RestoreError::Mismatch) }
}

/// A filter without its bits. Its cost is known before anything is allocated.
pub(crate) struct Outline {
    pub design: Design,
    pub steps: Vec<Step<'static>>,
}

impl Outline {
    pub fn of(filter: &AnyFilter) -> Self {
        let mut steps = Vec::new();
        filter.visit_outline(&mut |step| steps.push(step));
        Self { design: filter.design(), steps }
    }

    /// At least what the filter will be charged.
    pub fn memory(&self) -> u64 {
        let has_window = self.design.window().is_some();
        let first = if has_window { 0 } else { self.design.first().memory() };
        let cost = |step: &Step<'_>| match step {
            Step::Grow { geometry, .. } => geometry.memory(),
            Step::Await(_) => loading::OVERHEAD,
            _ => 0,
        };
        self.steps.iter().map(cost).fold(self.design.overhead() + first, u64::saturating_add)
    }

    pub fn build(&self) -> Result<AnyFilter> {
        let (mut filter, mut scratch) = (AnyFilter::new(self.design)?, Scratch::default());
        self.steps.iter().try_for_each(|&step| filter.apply(step, &mut scratch, &mut ()))?;
        Ok(filter)
    }
}

impl AnyFilter {
    /// `host` is asked for memory, but is not told of the change.
    pub fn apply(&mut self, step: Step<'_>, scratch: &mut Scratch, host: &mut impl Host) -> Result {
        match (&mut *self, step) {
            (Self::Loading(loading), Step::Arrived { start, end }) => {
                require(start < end && end <= loading.total)?;
                if !loading.note(start, end, host) {
                    return Err(RestoreError::OutOfMemory);
                }
                self.finish_loading(host);
                Ok(())
            }
            (Self::Loading(loading), Step::Add { .. } | Step::Bits { .. }) => {
                loading.filter.apply(step, scratch, host)
            }
            (Self::Loading(_), _) => Err(RestoreError::Mismatch),
            // A snapshot may have seen the filter only after its last chunk.
            (_, Step::Arrived { .. }) => Ok(()),
            (_, Step::Await(origin)) => {
                if !host.reserve(loading::OVERHEAD) {
                    return Err(RestoreError::OutOfMemory);
                }
                let filter = std::mem::replace(self, Self::placeholder());
                *self = Self::Loading(Box::new(Loading::new(filter, origin)));
                self.finish_loading(host);
                Ok(())
            }
            (Self::Windowed(filter), _) => filter.apply(step, scratch, host),
            (_, Step::Grow { at, .. } | Step::Add { at, .. } | Step::Bits { at, .. })
                if at.generation != 0 =>
            {
                Err(RestoreError::Mismatch)
            }
            (Self::Native(filter), _) => filter.apply(step, scratch, host),
            (Self::Classic(filter), _) => filter.apply(step, host),
        }
    }

    /// Applies a step, and tells `host` of it.
    pub fn take_step(&mut self, step: Step<'_>, host: &mut impl Host) -> Result {
        self.apply(step, &mut Scratch::default(), host)?;
        host.changed(step);
        Ok(())
    }

    /// Another filter with the same bits and counts. `outline` must be this one's.
    pub fn duplicate(&self, outline: &Outline) -> Result<Self> {
        let (mut copy, mut outcome) = (outline.build()?, Ok(()));
        self.visit_all_bits(|step| outcome = outcome.and_then(|()| copy.take_step(step, &mut ())));
        outcome.map(|()| copy)
    }

    fn finish_loading(&mut self, host: &mut impl Host) {
        if let Self::Loading(loading) = self
            && loading.missing == 0
        {
            host.release(loading.overhead());
            *self = std::mem::replace(&mut loading.filter, Self::placeholder());
        }
    }

    /// Holds a filter's place for an instant, while it moves into or out of its box.
    fn placeholder() -> Self {
        Self::Native(Filter { parameters: Default::default(), chain: Default::default() })
    }
}

impl Filter {
    fn apply(&mut self, step: Step<'_>, scratch: &mut Scratch, host: &mut impl Host) -> Result {
        match step {
            Step::Grow { at: Address { index, .. }, geometry: Geometry::Lines(shape) } => {
                if let Some(present) = self.chain.get(index) {
                    return require(present.shape() == shape);
                }
                let may_grow = self.parameters.expansion > 0 && index < MAX_SUB_FILTERS;
                require(may_grow && index == self.chain.len())?;
                Ok(self.append(shape, host)?)
            }
            Step::Add { at, count, hashes } => {
                let sub_filter = self.chain.get_mut(at.index).ok_or(RestoreError::Mismatch)?;
                require(count <= sub_filter.shape().capacity)?;
                scratch.set_all(sub_filter, hashes);
                sub_filter.count = sub_filter.count.max(count);
                Ok(())
            }
            Step::Bits { at, offset, bytes } => {
                let sub_filter = self.chain.get_mut(at.index).ok_or(RestoreError::Mismatch)?;
                let size = sub_filter.shape().bytes();
                write_within(&mut sub_filter.storage, size, offset, bytes)
            }
            _ => Err(RestoreError::Mismatch),
        }
    }
}

impl Windowed {
    fn apply(&mut self, step: Step<'_>, scratch: &mut Scratch, host: &mut impl Host) -> Result {
        let opened = match step {
            Step::Forget { until } => {
                self.forget(until, host);
                return Ok(());
            }
            Step::Grow { at, .. } | Step::Add { at, .. } | Step::Bits { at, .. } => at.generation,
            Step::Renewed { generation, .. } => generation,
            Step::Await(_) | Step::Arrived { .. } => return Err(RestoreError::Mismatch),
        };
        // A snapshot may have seen the filter only after this generation was dropped.
        if opened <= self.forgotten {
            return require(opened > 0);
        }
        match (self.generations.iter_mut().find(|one| one.opened == opened), step) {
            (Some(generation), Step::Renewed { count, .. }) => {
                generation.renewed = generation.renewed.max(count);
                Ok(())
            }
            (Some(generation), _) => generation.filter.apply(step, scratch, host),
            (None, Step::Grow { at, geometry: Geometry::Lines(shape) }) => {
                require(at.index == 0 && self.can_open(opened, shape))?;
                Ok(self.open(opened, host)?)
            }
            (None, _) => Err(RestoreError::Mismatch),
        }
    }
}

impl Classic {
    fn apply(&mut self, step: Step<'_>, host: &mut impl Host) -> Result {
        match step {
            Step::Grow { at: Address { index, .. }, geometry: Geometry::Bits(layer) } => {
                if let Some(present) = self.arrays.get(index) {
                    return require(present.layer == layer);
                }
                require(index == self.arrays.len() && self.scheme.allows(index, layer))?;
                Ok(self.append(layer, host)?)
            }
            Step::Add { at, count, hashes } => {
                let array = self.arrays.get_mut(at.index).ok_or(RestoreError::Mismatch)?;
                hashes.iter().for_each(|&hash| array.set(self.scheme, hash));
                array.count = array.count.max(count);
                Ok(())
            }
            Step::Bits { at, offset, bytes } => {
                let array = self.arrays.get_mut(at.index).ok_or(RestoreError::Mismatch)?;
                write_within(&mut array.storage, array.layer.bytes, offset, bytes)
            }
            _ => Err(RestoreError::Mismatch),
        }
    }
}

fn write_within(storage: &mut Storage, size: u64, offset: u64, bytes: &[u8]) -> Result {
    require(offset.saturating_add(bytes.len() as u64) <= size)?;
    storage.write_bytes(offset as usize, bytes);
    Ok(())
}
