//! What a replica's link may learn and change, for as long as its epoch lasts.

use std::time::Duration;

use super::{LinkState, PrimaryLink, ReplicationPosition, Role};
use crate::config::Primary;

impl Role {
    /// Waits for an epoch after `last` in which there is a primary to follow.
    pub fn next_epoch(&self, last: u64) -> (u64, Primary) {
        let mut state = self.state.lock();
        loop {
            match &state.primary_link {
                Some(primary_link) if state.epoch > last && !state.is_stopping => {
                    return (state.epoch, primary_link.primary.clone());
                }
                _ => self.epoch_ended.wait(&mut state),
            }
        }
    }

    /// Changes what is known of the link, unless its epoch has ended.
    pub fn within<T>(
        &self,
        epoch: u64,
        change: impl FnOnce(&mut PrimaryLink, &mut Option<ReplicationPosition>) -> T,
    ) -> Option<T> {
        self.change(|state| {
            let primary_link = state.primary_link.as_mut().filter(|_| state.epoch == epoch)?;
            Some(change(primary_link, &mut state.position))
        })
    }

    /// The keys no longer match any place in the primary's records. Needs all shards.
    pub fn forget_position(&self) {
        self.change(|state| state.position = None);
    }

    /// Lets time pass, and tells whether the epoch has outlasted it.
    pub fn outlasts(&self, epoch: u64, pause: Duration) -> bool {
        let mut state = self.state.lock();
        self.epoch_ended.wait_while_for(&mut state, |state| state.epoch == epoch, pause);
        state.epoch == epoch
    }

    /// Refuses all use of the keys, whatever the role becomes, until [`Self::end_install`]. Needs
    /// all shards. Tells whether the epoch still lasts, for otherwise it does nothing.
    pub fn begin_install(&self, epoch: u64) -> bool {
        self.change(|state| {
            state.is_installing = state.epoch == epoch;
            state.is_installing
        })
    }

    /// `position` is that of the new keys, if they have taken the place of the old.
    pub fn end_install(&self, position: Option<ReplicationPosition>) {
        self.change(|state| {
            state.is_installing = false;
            if position.is_some() && state.primary_link.is_some() {
                state.position = position;
            }
        });
    }

    /// Breaks the link, and tells whether there was one. Another is made unless `for_good`.
    pub fn break_link(&self, for_good: bool) -> bool {
        self.change(|state| {
            state.is_stopping |= for_good;
            let Some(primary_link) = state.primary_link.clone() else { return false };
            state.begin_epoch(Some(primary_link.primary));
            primary_link.link != LinkState::Down
        })
    }
}
