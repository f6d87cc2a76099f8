//! A filter of any kind, as the server keeps it. The kind is matched once for each batch.

use super::batch::{Refusal, Scratch};
use super::chain::{Filter, GENERATIONS};
use super::classic::{Classic, Funnel};
use super::design::Design;
use super::host::Host;
use super::loading::Loading;
use super::options::Error;
use super::window::{self, Windowed};

/// The box, and the allocator's share of it and of its list of layers.
const CLASSIC_OVERHEAD: u64 = size_of::<Classic>() as u64 + 32;

/// Only the commonest kind lies inline, so that the others do not make it larger.
pub(crate) enum AnyFilter {
    Native(Filter),
    Windowed(Box<Windowed>),
    Classic(Box<Classic>),
    Loading(Box<Loading>),
}

/// Why a filter can say nothing about a command's items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unusable {
    #[error("the filter is still loading: {missing} of its {total} bytes have not arrived")]
    Loading { missing: u64, total: u64 },
    #[error("each item must be a decimal number that fits this filter's funnel, a Java {}", .0.name())]
    NotANumber(Funnel),
}

impl Design {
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

impl AnyFilter {
    /// An empty filter, for whose [`memory`](Self::memory) the caller must charge.
    pub fn new(design: Design) -> Result<Self, Error> {
        Ok(match design {
            Design::Native { parameters, shape } => {
                Self::Native(Filter::with_shape(parameters, shape, &mut ())?)
            }
            Design::Windowed { parameters, shape, window, capacity } => {
                Self::Windowed(Box::new(Windowed::new(parameters, shape, window, capacity)))
            }
            Design::Classic { scheme, layer } => {
                Self::Classic(Box::new(Classic::new(scheme, layer)?))
            }
        })
    }

    pub fn design(&self) -> Design {
        match self {
            Self::Native(filter) => {
                Design::Native { parameters: filter.parameters, shape: filter.chain[0].shape() }
            }
            Self::Windowed(filter) => filter.design(),
            Self::Classic(filter) => {
                Design::Classic { scheme: filter.scheme, layer: filter.arrays[0].layer }
            }
            Self::Loading(loading) => loading.filter.design(),
        }
    }

    pub fn memory(&self) -> u64 {
        match self {
            Self::Native(filter) => filter.memory(),
            Self::Loading(loading) => loading.overhead() + loading.filter.memory(),
            _ => {
                let sub_filters: u64 = self.parts().iter().map(|part| part.geometry.memory()).sum();
                self.design().overhead() + sub_filters
            }
        }
    }

    /// Fails while the filter is loading.
    pub fn whole(&self) -> Result<&Self, Unusable> {
        match self {
            Self::Loading(loading) => {
                Err(Unusable::Loading { missing: loading.missing, total: loading.total })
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
        scratch: &mut Scratch,
    ) -> Result<(), Unusable> {
        match self {
            Self::Native(filter) => filter.check_batch(items, found, scratch),
            Self::Windowed(filter) => filter.check_batch(items, found, now(), scratch),
            Self::Classic(filter) => {
                filter.objector(items.clone()).map(Unusable::NotANumber).map_or(Ok(()), Err)?;
                filter.check_batch(items, found, scratch);
            }
            Self::Loading(_) => _ = self.whole()?,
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
        scratch: &mut Scratch,
        host: &mut impl Host,
    ) -> Result<Option<Refusal>, Unusable> {
        match self {
            Self::Native(filter) => Ok(filter.add_batch(items, new, scratch, host)),
            Self::Windowed(filter) => Ok(filter.add_batch(items, new, now(), scratch, host)),
            Self::Classic(filter) => match filter.objector(items.clone()) {
                Some(funnel) => Err(Unusable::NotANumber(funnel)),
                None => Ok(filter.add_batch(items, new, scratch, host)),
            },
            Self::Loading(_) => self.whole().map(|_| None),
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

    /// When [`forget_ended`](Self::forget_ended) next has something to do.
    #[inline]
    pub fn next_forgetting(&self) -> Option<u64> {
        if let Self::Windowed(filter) = self { filter.next_forgetting() } else { None }
    }

    /// Frees the generations whose window has passed.
    pub fn forget_ended(&mut self, now: u64, host: &mut impl Host) {
        if let Self::Windowed(filter) = self {
            filter.forget_ended(now, host);
        }
    }
}
