//! The filter: its chain of sub-filters, and how that grows.

use std::fmt;

use smallvec::SmallVec;

use super::batch::BatchBuffers;
use super::observer::FilterObserver;
use super::options::Options;
use super::record::{FilterRecord, SubFilterId};
use super::sizing::{NativeSize, share_of_rate};
use super::spec::SubFilterSize;
use super::sub_filter::SubFilter;
use crate::filter::error::{Error, MAX_SUB_FILTERS};
use crate::filter::hash::{ItemHash, ToHash};
use crate::memory::{MemoryAccount, OutOfMemory, Storage};

/// What a sub-filter costs beside its bits: its place in the chain, and the allocator's share.
pub const SUB_FILTER_OVERHEAD: u64 = size_of::<SubFilter>() as u64 + 24;
/// How many generations a time window has at most. They share its error rate equally.
pub const GENERATIONS: usize = 5;
/// A generation seldom grows, so its first sub-filter gets most of its rate.
const FIRST_SHARE_IN_WINDOW: f64 = 0.8;

/// What holds for a whole chain.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ChainParameters {
    pub error_rate: f64,
    /// 0 if the filter does not grow.
    pub expansion: u32,
    pub seed: u64,
    /// Whether the chain is one generation of a time window.
    pub in_window: bool,
}

impl ChainParameters {
    /// Whether a filter can have these, for parameters that come from outside.
    pub fn is_valid(self) -> bool {
        Options::new(self.error_rate, 1).expansion(self.expansion).checked().is_ok()
            && (self.expansion > 0 || !self.in_window)
    }

    /// The error rate that the sub-filter at `index` is sized for.
    pub fn rate_of(self, index: usize) -> f64 {
        let of_generation = self.error_rate / GENERATIONS as f64;
        match index {
            0 if self.in_window => of_generation * FIRST_SHARE_IN_WINDOW,
            _ if self.in_window => {
                of_generation * (1.0 - FIRST_SHARE_IN_WINDOW) * share_of_rate(index - 1)
            }
            _ if self.expansion == 0 => self.error_rate,
            _ => self.error_rate * share_of_rate(index),
        }
    }

    /// The shape of the sub-filter at `index`, which follows one of `last` shape.
    pub fn next_shape(self, index: usize, last: NativeSize) -> Result<NativeSize, Error> {
        if self.expansion == 0 {
            return Err(Error::Full);
        }
        if index >= MAX_SUB_FILTERS {
            return Err(Error::TooManySubFilters);
        }
        // A flow that is a little above the expected one should cost only a little more.
        let capacity = if self.in_window && index == 1 {
            Some(last.capacity.div_ceil(4))
        } else {
            last.capacity.checked_mul(self.expansion.into())
        };
        capacity
            .and_then(|capacity| NativeSize::smallest(capacity, self.rate_of(index)))
            .ok_or(Error::OutOfMemory)
    }
}

/// A scalable Bloom filter: a set that may claim an item it was never given, at a chosen rate,
/// and never denies one that it was given.
pub struct Filter {
    pub(super) parameters: ChainParameters,
    /// Oldest first, and never empty. Most filters never grow, so one lies inline.
    pub(super) chain: SmallVec<[SubFilter; 1]>,
}

impl Filter {
    /// A filter that has room for `capacity` items, and doubles whenever it is full.
    pub fn new(error_rate: f64, capacity: u64) -> Result<Self, Error> {
        Self::with_options(Options::new(error_rate, capacity))
    }

    /// A filter with an expansion factor or a seed of its own.
    pub fn with_options(options: Options) -> Result<Self, Error> {
        let (parameters, shape) = options.resolve()?;
        Self::with_shape(parameters, shape, &mut ())
    }

    /// Adds an item. `true` means that it is certainly new; `false` that it was added before, or
    /// is a false positive. After an error the filter is unchanged.
    pub fn insert(&mut self, item: impl AsRef<[u8]>) -> Result<bool, Error> {
        self.add_one(self.hash(item.as_ref()), &mut ())
    }

    /// `false` means that the item was certainly never added.
    pub fn contains(&self, item: impl AsRef<[u8]>) -> bool {
        self.check_one(self.hash(item.as_ref()))
    }

    /// Like [`insert`](Self::insert) for each item in turn, but several times faster on a filter
    /// that is larger than the CPU's cache.
    pub fn insert_many(&mut self, items: &[impl AsRef<[u8]>]) -> Vec<Result<bool, Error>> {
        let mut new = vec![false; items.len()];
        let items = items.iter().map(AsRef::<[u8]>::as_ref);
        let failure = self.add_batch(items, &mut new, &mut BatchBuffers::default(), &mut ());
        let outcome = |(index, new)| match failure {
            Some(failure) if new && index >= failure.from => Err(failure.error),
            _ => Ok(new),
        };
        new.into_iter().enumerate().map(outcome).collect()
    }

    /// Like [`contains`](Self::contains) for each item, but several times faster on a filter that
    /// is larger than the CPU's cache.
    ///
    /// ```
    /// let mut fruit = mayhold::filter::Filter::new(0.001, 100)?;
    /// assert_eq!(fruit.insert_many(&["fig", "fig"]), [Ok(true), Ok(false)]);
    /// assert_eq!(fruit.contains_many(&["fig", "leek"]), [true, false]);
    /// # Ok::<(), mayhold::filter::Error>(())
    /// ```
    pub fn contains_many(&self, items: &[impl AsRef<[u8]>]) -> Vec<bool> {
        let mut found = vec![false; items.len()];
        let items = items.iter().map(AsRef::<[u8]>::as_ref);
        self.check_batch(items, &mut found, &mut BatchBuffers::default());
        found
    }

    /// How many adds found their item new.
    pub fn len(&self) -> u64 {
        self.chain.iter().map(SubFilter::count).fold(0, u64::saturating_add)
    }

    /// Whether nothing has been added.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many items the present sub-filters hold when they are full.
    pub fn capacity(&self) -> u64 {
        self.chain.iter().map(|sub| sub.shape().capacity).fold(0, u64::saturating_add)
    }

    /// The rate of false positives that the filter stays within, however far it grows.
    pub fn error_rate(&self) -> f64 {
        self.parameters.error_rate
    }

    /// The bytes that the sub-filters take.
    pub fn memory(&self) -> u64 {
        self.chain.iter().map(|sub| sub.shape().bytes() + SUB_FILTER_OVERHEAD).sum()
    }

    pub(crate) fn with_shape(
        parameters: ChainParameters,
        shape: NativeSize,
        account: &mut impl MemoryAccount,
    ) -> Result<Self, Error> {
        let mut filter = Self { parameters, chain: SmallVec::new() };
        filter.append(shape, account)?;
        Ok(filter)
    }

    #[cfg(test)]
    pub(super) fn chain(&self) -> &[SubFilter] {
        &self.chain
    }

    #[inline(always)]
    pub(super) fn newest(&self) -> &SubFilter {
        &self.chain[self.chain.len() - 1]
    }

    #[inline(always)]
    pub(super) fn hash(&self, item: impl ToHash) -> ItemHash {
        item.hash(self.parameters.seed)
    }

    pub(super) fn grow(&mut self, observer: &mut impl FilterObserver) -> Result<(), Error> {
        let index = self.chain.len();
        let shape = self.parameters.next_shape(index, self.newest().shape())?;
        self.append(shape, observer)?;
        observer.changed(FilterRecord::Grow {
            at: SubFilterId::of(index),
            size: SubFilterSize::Native(shape),
        });
        Ok(())
    }

    pub(super) fn append(
        &mut self,
        shape: NativeSize,
        account: &mut impl MemoryAccount,
    ) -> Result<(), Error> {
        let storage =
            Storage::allocate_for(account, shape.lines(), SubFilterSize::Native(shape).memory())
                .map_err(|OutOfMemory| Error::OutOfMemory)?;
        self.chain.reserve_exact(1);
        self.chain.push(SubFilter::new(shape, storage));
        Ok(())
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Filter")
            .field("error_rate", &self.error_rate())
            .field("len", &self.len())
            .field("capacity", &self.capacity())
            .finish_non_exhaustive()
    }
}
