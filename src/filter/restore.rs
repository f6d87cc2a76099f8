//! Rebuilding a filter from what was recorded of it.
//!
//! Nothing here tests a bit or decides anything, so a step may be applied to a filter that already
//! has some or all of its effect. That is what lets a snapshot copy a filter that is changing.

use super::batch::Scratch;
use super::chain::{Filter, Host};
use super::hash::ItemHash;
use super::options::MAX_SUB_FILTERS;
use super::sizing::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RestoreError {
    #[error("a record does not fit its filter")]
    Mismatch,
    #[error("the system refuses the memory for a filter")]
    OutOfMemory,
}

impl Filter {
    pub(crate) fn restore_sub_filter(
        &mut self,
        index: usize,
        shape: Shape,
        host: &mut impl Host,
    ) -> Result<(), RestoreError> {
        match self.chain.get(index) {
            Some(present) if present.shape() == shape => Ok(()),
            None if index == self.chain.len() && index < MAX_SUB_FILTERS => {
                self.append(shape, host).map_err(|_| RestoreError::OutOfMemory)
            }
            _ => Err(RestoreError::Mismatch),
        }
    }

    pub(crate) fn restore_adds(
        &mut self,
        index: usize,
        count: u64,
        hashes: &[ItemHash],
        scratch: &mut Scratch,
    ) -> Result<(), RestoreError> {
        let sub_filter =
            self.chain.get_mut(index).filter(|sub_filter| count <= sub_filter.shape().capacity);
        let sub_filter = sub_filter.ok_or(RestoreError::Mismatch)?;
        scratch.set_all(sub_filter, hashes);
        sub_filter.count = sub_filter.count.max(count);
        Ok(())
    }

    pub(crate) fn restore_bits(
        &mut self,
        index: usize,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), RestoreError> {
        let sub_filter = self.chain.get_mut(index).ok_or(RestoreError::Mismatch)?;
        if offset.saturating_add(bytes.len() as u64) > sub_filter.shape().bytes() {
            return Err(RestoreError::Mismatch);
        }
        sub_filter.storage.write_bytes(offset as usize, bytes);
        Ok(())
    }
}
