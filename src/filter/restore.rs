//! Rebuilding a filter from its steps. They may come from outside, so each must prove that it fits.

use super::any::BloomFilter;
use super::batch::BatchBuffers;
use super::chain::Filter;
use super::classic::ClassicFilter;
use super::loading::{self, Loading};
use super::observer::FilterObserver;
use super::options::{Error, MAX_SUB_FILTERS};
use super::record::{FilterRecord, SubFilterId};
use super::spec::{FilterSpec, SubFilterSize};
use super::window::WindowFilter;
use crate::memory::Storage;

type Result<T = ()> = std::result::Result<T, ApplyError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApplyError {
    #[error("a record does not fit its filter")]
    Mismatch,
    #[error("the system refuses the memory for a filter")]
    OutOfMemory,
}

/// Making a filter or a sub-filter of a given size can fail in no other way.
impl From<Error> for ApplyError {
    fn from(_: Error) -> Self {
        Self::OutOfMemory
    }
}

fn require(condition: bool) -> Result {
    if condition { Ok(()) } else { Err(ApplyError::Mismatch) }
}

/// A filter without its bits. Its cost is known before anything is allocated.
pub struct FilterMetadata {
    pub spec: FilterSpec,
    pub records: Vec<FilterRecord<'static>>,
}

impl FilterMetadata {
    pub fn of(filter: &BloomFilter) -> Self {
        let mut records = Vec::new();
        filter.visit_metadata(&mut |record| records.push(record));
        Self { spec: filter.spec(), records }
    }

    /// At least what the filter will be charged.
    pub fn memory(&self) -> u64 {
        let has_window = self.spec.window().is_some();
        let first = if has_window { 0 } else { self.spec.first().memory() };
        let cost = |record: &FilterRecord<'_>| match record {
            FilterRecord::Grow { size, .. } => size.memory(),
            FilterRecord::BeginLoad(_) => loading::OVERHEAD,
            _ => 0,
        };
        self.records.iter().map(cost).fold(self.spec.overhead() + first, u64::saturating_add)
    }

    pub fn build(&self) -> Result<BloomFilter> {
        let (mut filter, mut buffers) = (BloomFilter::new(self.spec)?, BatchBuffers::default());
        self.records.iter().try_for_each(|&record| filter.apply(record, &mut buffers, &mut ()))?;
        Ok(filter)
    }
}

impl BloomFilter {
    /// `observer` is asked for memory, but is not told of the change.
    pub fn apply(
        &mut self,
        record: FilterRecord<'_>,
        buffers: &mut BatchBuffers,
        observer: &mut impl FilterObserver,
    ) -> Result {
        match (&mut *self, record) {
            (Self::Loading(loading), FilterRecord::RangeLoaded { start, end }) => {
                require(start < end && end <= loading.total)?;
                if !loading.note(start, end, observer) {
                    return Err(ApplyError::OutOfMemory);
                }
                self.finish_loading(observer);
                Ok(())
            }
            (Self::Loading(loading), FilterRecord::Add { .. } | FilterRecord::Bits { .. }) => {
                loading.filter.apply(record, buffers, observer)
            }
            (Self::Loading(_), _) => Err(ApplyError::Mismatch),
            // A snapshot may have seen the filter only after its last chunk.
            (_, FilterRecord::RangeLoaded { .. }) => Ok(()),
            (_, FilterRecord::BeginLoad(origin)) => {
                if !observer.reserve(loading::OVERHEAD) {
                    return Err(ApplyError::OutOfMemory);
                }
                let filter = std::mem::replace(self, Self::placeholder());
                *self = Self::Loading(Box::new(Loading::new(filter, origin)));
                self.finish_loading(observer);
                Ok(())
            }
            (Self::Windowed(filter), _) => filter.apply(record, buffers, observer),
            (
                _,
                FilterRecord::Grow { at, .. }
                | FilterRecord::Add { at, .. }
                | FilterRecord::Bits { at, .. },
            ) if at.generation != 0 => Err(ApplyError::Mismatch),
            (Self::Native(filter), _) => filter.apply(record, buffers, observer),
            (Self::Classic(filter), _) => filter.apply(record, observer),
        }
    }

    /// Applies a step, and tells `observer` of it.
    pub fn apply_and_record(
        &mut self,
        record: FilterRecord<'_>,
        observer: &mut impl FilterObserver,
    ) -> Result {
        self.apply(record, &mut BatchBuffers::default(), observer)?;
        observer.changed(record);
        Ok(())
    }

    /// Another filter with the same bits and counts. `metadata` must be this one's.
    pub fn duplicate(&self, metadata: &FilterMetadata) -> Result<Self> {
        let (mut copy, mut outcome) = (metadata.build()?, Ok(()));
        self.visit_all_bits(|record| {
            outcome = outcome.and_then(|()| copy.apply_and_record(record, &mut ()))
        });
        outcome.map(|()| copy)
    }

    fn finish_loading(&mut self, observer: &mut impl FilterObserver) {
        if let Self::Loading(loading) = self
            && loading.missing == 0
        {
            observer.release(loading.overhead());
            *self = std::mem::replace(&mut loading.filter, Self::placeholder());
        }
    }

    /// Holds a filter's place for an instant, while it moves into or out of its box.
    fn placeholder() -> Self {
        Self::Native(Filter { parameters: Default::default(), chain: Default::default() })
    }
}

impl Filter {
    fn apply(
        &mut self,
        record: FilterRecord<'_>,
        buffers: &mut BatchBuffers,
        observer: &mut impl FilterObserver,
    ) -> Result {
        match record {
            FilterRecord::Grow {
                at: SubFilterId { index, .. },
                size: SubFilterSize::Native(shape),
            } => {
                if let Some(present) = self.chain.get(index) {
                    return require(present.shape() == shape);
                }
                let may_grow = self.parameters.expansion > 0 && index < MAX_SUB_FILTERS;
                require(may_grow && index == self.chain.len())?;
                Ok(self.append(shape, observer)?)
            }
            FilterRecord::Add { at, count, hashes } => {
                let sub_filter = self.chain.get_mut(at.index).ok_or(ApplyError::Mismatch)?;
                require(count <= sub_filter.shape().capacity)?;
                buffers.set_all(sub_filter, hashes);
                sub_filter.count = sub_filter.count.max(count);
                Ok(())
            }
            FilterRecord::Bits { at, offset, bytes } => {
                let sub_filter = self.chain.get_mut(at.index).ok_or(ApplyError::Mismatch)?;
                let length = sub_filter.shape().bytes();
                write_within(&mut sub_filter.storage, length, offset, bytes)
            }
            _ => Err(ApplyError::Mismatch),
        }
    }
}

impl WindowFilter {
    fn apply(
        &mut self,
        record: FilterRecord<'_>,
        buffers: &mut BatchBuffers,
        observer: &mut impl FilterObserver,
    ) -> Result {
        let opened = match record {
            FilterRecord::ExpireGenerations { until } => {
                self.expire_until(until, observer);
                return Ok(());
            }
            FilterRecord::Grow { at, .. }
            | FilterRecord::Add { at, .. }
            | FilterRecord::Bits { at, .. } => at.generation,
            FilterRecord::Renewed { generation, .. } => generation,
            FilterRecord::BeginLoad(_) | FilterRecord::RangeLoaded { .. } => {
                return Err(ApplyError::Mismatch);
            }
        };
        // A snapshot may have seen the filter only after this generation was dropped.
        if opened <= self.expired_until {
            return require(opened > 0);
        }
        match (self.generations.iter_mut().find(|one| one.opened == opened), record) {
            (Some(generation), FilterRecord::Renewed { count, .. }) => {
                generation.renewed = generation.renewed.max(count);
                Ok(())
            }
            (Some(generation), _) => generation.filter.apply(record, buffers, observer),
            (None, FilterRecord::Grow { at, size: SubFilterSize::Native(shape) }) => {
                require(at.index == 0 && self.can_open(opened, shape))?;
                Ok(self.open(opened, observer)?)
            }
            (None, _) => Err(ApplyError::Mismatch),
        }
    }
}

impl ClassicFilter {
    fn apply(&mut self, record: FilterRecord<'_>, observer: &mut impl FilterObserver) -> Result {
        match record {
            FilterRecord::Grow {
                at: SubFilterId { index, .. },
                size: SubFilterSize::Classic(layer),
            } => {
                if let Some(present) = self.sub_filters.get(index) {
                    return require(present.layer == layer);
                }
                require(index == self.sub_filters.len() && self.layout.allows(index, layer))?;
                Ok(self.append(layer, observer)?)
            }
            FilterRecord::Add { at, count, hashes } => {
                let sub_filter = self.sub_filters.get_mut(at.index).ok_or(ApplyError::Mismatch)?;
                hashes.iter().for_each(|&hash| sub_filter.set(self.layout, hash));
                sub_filter.count = sub_filter.count.max(count);
                Ok(())
            }
            FilterRecord::Bits { at, offset, bytes } => {
                let sub_filter = self.sub_filters.get_mut(at.index).ok_or(ApplyError::Mismatch)?;
                write_within(&mut sub_filter.storage, sub_filter.layer.bytes, offset, bytes)
            }
            _ => Err(ApplyError::Mismatch),
        }
    }
}

fn write_within(storage: &mut Storage, size: u64, offset: u64, bytes: &[u8]) -> Result {
    require(offset.saturating_add(bytes.len() as u64) <= size)?;
    storage.write_bytes(offset as usize, bytes);
    Ok(())
}
