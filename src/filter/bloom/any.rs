//! A filter of any kind, as the server keeps it. The kind is matched once for each batch.

use super::batch::{BatchBuffers, GrowthFailure};
use super::chain::{Filter, GENERATIONS};
use super::classic::{ClassicFilter, Funnel};
use super::observer::FilterObserver;
use super::spec::FilterSpec;
use super::window::{self, WindowFilter};
use crate::filter::error::Error;

/// The box, and the allocator's share of it and of its list of layers.
const CLASSIC_OVERHEAD: u64 = size_of::<ClassicFilter>() as u64 + 32;

/// Only the commonest kind lies inline, so that the others do not make it larger.
pub enum BloomFilter {
    Native(Filter),
    Windowed(Box<WindowFilter>),
    Classic(Box<ClassicFilter>),
}

/// A Guava filter of numbers was given an item that is not one. Nothing has been done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("each item must be a decimal number that fits this filter's funnel, a Java {}", .0.name())]
pub struct NotANumber(Funnel);

/// How a batch of adds ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddOutcome {
    /// Every item is now in the filter.
    Added,
    CannotGrow(GrowthFailure),
    InvalidItem(NotANumber),
}

impl FilterSpec {
    /// What a filter is charged beside its sub-filters.
    pub fn overhead(self) -> u64 {
        match self {
            Self::Native { .. } => 0,
            Self::Windowed { .. } => window::OVERHEAD,
            Self::Classic { .. } => CLASSIC_OVERHEAD,
        }
    }

    /// What a filter is charged until it grows: with a window, once all its generations are open.
    pub fn memory(self) -> u64 {
        let chains = if self.window().is_some() { GENERATIONS as u64 } else { 1 };
        self.overhead() + chains * self.first().memory()
    }
}

impl BloomFilter {
    /// An empty filter, for whose [`memory`](Self::memory) the caller must charge.
    pub fn new(spec: FilterSpec) -> Result<Self, Error> {
        Ok(match spec {
            FilterSpec::Native { parameters, shape } => {
                Self::Native(Filter::with_shape(parameters, shape, &mut ())?)
            }
            FilterSpec::Windowed { parameters, shape, window, capacity } => {
                Self::Windowed(Box::new(WindowFilter::new(parameters, shape, window, capacity)))
            }
            FilterSpec::Classic { layout, layer } => {
                Self::Classic(Box::new(ClassicFilter::new(layout, layer)?))
            }
        })
    }

    pub fn spec(&self) -> FilterSpec {
        match self {
            Self::Native(filter) => {
                FilterSpec::Native { parameters: filter.parameters, shape: filter.chain[0].shape() }
            }
            Self::Windowed(filter) => filter.spec(),
            Self::Classic(filter) => {
                FilterSpec::Classic { layout: filter.layout, layer: filter.sub_filters[0].layer }
            }
        }
    }

    pub fn memory(&self) -> u64 {
        match self {
            Self::Native(filter) => filter.memory(),

            _ => {
                let sub_filters: u64 =
                    self.sub_filters().iter().map(|sub_filter| sub_filter.size.memory()).sum();
                self.spec().overhead() + sub_filters
            }
        }
    }

    /// Says in `found` which of `items` the filter may hold. Only a window asks for the time.
    #[inline]
    pub fn check_batch<'a>(
        &self,
        items: impl Iterator<Item = &'a [u8]> + Clone,
        found: &mut [bool],
        now: impl FnOnce() -> u64,
        buffers: &mut BatchBuffers,
    ) -> Result<(), NotANumber> {
        match self {
            Self::Native(filter) => filter.check_batch(items, found, buffers),
            Self::Windowed(filter) => filter.check_batch(items, found, now(), buffers),
            Self::Classic(filter) => {
                filter.validate_items(items.clone()).map_err(NotANumber)?;
                filter.check_batch(items, found, buffers);
            }
        }
        Ok(())
    }

    /// Adds `items` in order, and says in `new` which the filter did not hold.
    #[inline]
    pub fn add_batch<'a>(
        &mut self,
        items: impl Iterator<Item = &'a [u8]> + Clone,
        new: &mut [bool],
        now: impl FnOnce() -> u64,
        buffers: &mut BatchBuffers,
        observer: &mut impl FilterObserver,
    ) -> AddOutcome {
        let failure = match self {
            Self::Native(filter) => filter.add_batch(items, new, buffers, observer),
            Self::Windowed(filter) => filter.add_batch(items, new, now(), buffers, observer),
            Self::Classic(filter) => match filter.validate_items(items.clone()) {
                Ok(()) => filter.add_batch(items, new, buffers, observer),
                Err(funnel) => return AddOutcome::InvalidItem(NotANumber(funnel)),
            },
        };
        failure.map_or(AddOutcome::Added, AddOutcome::CannotGrow)
    }

    /// Starts to load the lines of an item that will be asked for shortly.
    #[inline]
    pub fn prefetch(&self, item: &[u8]) {
        if let Self::Native(filter) = self {
            filter.prefetch(item);
        }
    }

    /// Allocates the first generation, if the filter has a window.
    pub fn open_window(&mut self, now: u64) -> Result<(), Error> {
        if let Self::Windowed(filter) = self { filter.ensure_open(now, &mut ()) } else { Ok(()) }
    }

    /// When [`expire_generations`](Self::expire_generations) next has something to do.
    #[inline]
    pub fn window_deadline(&self) -> Option<u64> {
        if let Self::Windowed(filter) = self { filter.window_deadline() } else { None }
    }

    /// Frees the generations whose window has passed.
    pub fn expire_generations(&mut self, now: u64, observer: &mut impl FilterObserver) {
        if let Self::Windowed(filter) = self {
            filter.expire_generations(now, observer);
        }
    }
}
