//! A filter of any kind, as the server keeps it. The kind is matched once for each batch.

use super::batch::{BatchBuffers, GrowthFailure};
use super::chain::{Filter, GENERATIONS};
use super::classic::{ClassicFilter, Funnel};
use super::loading::Loading;
use super::observer::FilterObserver;
use super::options::Error;
use super::spec::FilterSpec;
use super::window::{self, WindowFilter};

/// The box, and the allocator's share of it and of its list of layers.
const CLASSIC_OVERHEAD: u64 = size_of::<ClassicFilter>() as u64 + 32;

/// Only the commonest kind lies inline, so that the others do not make it larger.
pub enum BloomFilter {
    Native(Filter),
    Windowed(Box<WindowFilter>),
    Classic(Box<ClassicFilter>),
    Loading(Box<Loading>),
}

/// Why a filter can say nothing about a command's items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterUnavailable {
    #[error("the filter is still loading: {missing} of its {total} bytes have not arrived")]
    Loading { missing: u64, total: u64 },
    #[error("each item must be a decimal number that fits this filter's funnel, a Java {}", .0.name())]
    NotANumber(Funnel),
}

impl FilterSpec {
    /// What a filter is charged beside its sub-filters.
    pub(super) fn overhead(self) -> u64 {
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
            Self::Loading(loading) => loading.filter.spec(),
        }
    }

    pub fn memory(&self) -> u64 {
        match self {
            Self::Native(filter) => filter.memory(),
            Self::Loading(loading) => loading.overhead() + loading.filter.memory(),
            _ => {
                let sub_filters: u64 =
                    self.sub_filters().iter().map(|sub_filter| sub_filter.size.memory()).sum();
                self.spec().overhead() + sub_filters
            }
        }
    }

    /// Fails while the filter is loading.
    pub fn complete(&self) -> Result<&Self, FilterUnavailable> {
        match self {
            Self::Loading(loading) => {
                Err(FilterUnavailable::Loading { missing: loading.missing, total: loading.total })
            }
            _ => Ok(self),
        }
    }

    pub fn missing_bytes(&self) -> u64 {
        if let Self::Loading(loading) = self { loading.missing } else { 0 }
    }

    /// Says in `found` which of `items` the filter may hold. Only a window asks for the time.
    #[inline]
    pub fn check_batch<'a>(
        &self,
        items: impl Iterator<Item = &'a [u8]> + Clone,
        found: &mut [bool],
        now: impl FnOnce() -> u64,
        buffers: &mut BatchBuffers,
    ) -> Result<(), FilterUnavailable> {
        match self {
            Self::Native(filter) => filter.check_batch(items, found, buffers),
            Self::Windowed(filter) => filter.check_batch(items, found, now(), buffers),
            Self::Classic(filter) => {
                filter
                    .objector(items.clone())
                    .map(FilterUnavailable::NotANumber)
                    .map_or(Ok(()), Err)?;
                filter.check_batch(items, found, buffers);
            }
            Self::Loading(_) => _ = self.complete()?,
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
    ) -> Result<Option<GrowthFailure>, FilterUnavailable> {
        match self {
            Self::Native(filter) => Ok(filter.add_batch(items, new, buffers, observer)),
            Self::Windowed(filter) => Ok(filter.add_batch(items, new, now(), buffers, observer)),
            Self::Classic(filter) => match filter.objector(items.clone()) {
                Some(funnel) => Err(FilterUnavailable::NotANumber(funnel)),
                None => Ok(filter.add_batch(items, new, buffers, observer)),
            },
            Self::Loading(_) => self.complete().map(|_| None),
        }
    }

    /// Starts to load the lines of an item that will be asked for shortly.
    #[inline]
    pub fn prefetch(&self, item: &[u8]) {
        if let Self::Native(filter) = self {
            filter.prefetch(item);
        }
    }

    /// Opens a new filter's first generation, so that a reserve reserves.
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
