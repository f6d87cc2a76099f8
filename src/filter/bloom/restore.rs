//! Rebuilding a filter from its steps. They may come from outside, so each must prove that it fits.

use super::any::BloomFilter;
use super::batch::BatchBuffers;
use super::chain::Filter;
use super::classic::ClassicFilter;
use super::observer::FilterObserver;
use super::record::{FilterRecord, SubFilterId};
use super::spec::SubFilterSize;
use super::window::WindowFilter;
use crate::filter::error::{Error, MAX_SUB_FILTERS};
use crate::memory::{MemoryAccount, Storage};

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

impl BloomFilter {
    /// `account` is asked for memory, but is not told of the change.
    pub fn apply(
        &mut self,
        record: FilterRecord<'_>,
        buffers: &mut BatchBuffers,
        account: &mut impl MemoryAccount,
    ) -> Result {
        match (self, record) {
            (Self::Windowed(filter), _) => filter.apply(record, buffers, account),
            (
                _,
                FilterRecord::Grow { at, .. }
                | FilterRecord::Add { at, .. }
                | FilterRecord::Bits { at, .. },
            ) if at.generation != 0 => Err(ApplyError::Mismatch),
            (Self::Native(filter), _) => filter.apply(record, buffers, account),
            (Self::Classic(filter), _) => filter.apply(record, account),
        }
    }

    /// Holds a filter's place for an instant, while it moves into or out of its box.
    pub fn placeholder() -> Self {
        Self::Native(Filter { parameters: Default::default(), chain: Default::default() })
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
}

impl Filter {
    fn apply(
        &mut self,
        record: FilterRecord<'_>,
        buffers: &mut BatchBuffers,
        account: &mut impl MemoryAccount,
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
                Ok(self.append(shape, account)?)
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
        account: &mut impl MemoryAccount,
    ) -> Result {
        let opened = match record {
            FilterRecord::ExpireGenerations { until } => {
                self.expire_until(until, account);
                return Ok(());
            }
            FilterRecord::Grow { at, .. }
            | FilterRecord::Add { at, .. }
            | FilterRecord::Bits { at, .. } => at.generation,
            FilterRecord::Renewed { generation, .. } => generation,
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
            (Some(generation), _) => generation.filter.apply(record, buffers, account),
            (None, FilterRecord::Grow { at, size: SubFilterSize::Native(shape) }) => {
                require(at.index == 0 && self.can_open(opened, shape))?;
                Ok(self.open(opened, account)?)
            }
            (None, _) => Err(ApplyError::Mismatch),
        }
    }
}

impl ClassicFilter {
    fn apply(&mut self, record: FilterRecord<'_>, account: &mut impl MemoryAccount) -> Result {
        match record {
            FilterRecord::Grow {
                at: SubFilterId { index, .. },
                size: SubFilterSize::Classic(layer),
            } => {
                if let Some(present) = self.sub_filters.get(index) {
                    return require(present.layer == layer);
                }
                require(index == self.sub_filters.len() && self.layout.allows(index, layer))?;
                Ok(self.append(layer, account)?)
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
