//! What a replica's link may learn and change, for as long as its epoch lasts.

use std::time::Duration;

use super::{LinkState, Position, Role, Upstream};
use crate::config::Primary;

impl Role {
    /// Waits for an epoch after `last` in which there is a primary to follow.
    pub fn next_epoch(&self, last: u64) -> (u64, Primary) {
        let mut standing = self.standing.lock();
        loop {
            match &standing.upstream {
                Some(upstream) if standing.epoch > last && !standing.is_stopping => {
                    return (standing.epoch, upstream.primary.clone());
                }
                _ => self.epoch_ended.wait(&mut standing),
            }
        }
    }

    /// Changes what is known of the link, unless its epoch has ended.
    pub fn within<T>(
        &self,
        epoch: u64,
        change: impl FnOnce(&mut Upstream, &mut Option<Position>) -> T,
    ) -> Option<T> {
        self.change(|standing| {
            let upstream = standing.upstream.as_mut().filter(|_| standing.epoch == epoch)?;
            Some(change(upstream, &mut standing.position))
        })
    }

    /// The keys no longer match any place in the primary's records. Needs all shards.
    pub fn forget_position(&self) {
        self.change(|standing| standing.position = None);
    }

    /// Lets time pass, and tells whether the epoch has outlasted it.
    pub fn outlasts(&self, epoch: u64, pause: Duration) -> bool {
        let mut standing = self.standing.lock();
        self.epoch_ended.wait_while_for(&mut standing, |standing| standing.epoch == epoch, pause);
        standing.epoch == epoch
    }

    /// Refuses all use of the keys, whatever the role becomes, until [`Self::end_install`]. Needs
    /// all shards. Tells whether the epoch still lasts, for otherwise it does nothing.
    pub fn begin_install(&self, epoch: u64) -> bool {
        self.change(|standing| {
            standing.is_installing = standing.epoch == epoch;
            standing.is_installing
        })
    }

    /// `position` is that of the new keys, if they have taken the place of the old.
    pub fn end_install(&self, position: Option<Position>) {
        self.change(|standing| {
            standing.is_installing = false;
            if position.is_some() && standing.upstream.is_some() {
                standing.position = position;
            }
        });
    }

    /// Breaks the link, and tells whether there was one. Another is made unless `for_good`.
    pub fn break_link(&self, for_good: bool) -> bool {
        self.change(|standing| {
            standing.is_stopping |= for_good;
            let Some(upstream) = standing.upstream.clone() else { return false };
            standing.begin_epoch(Some(upstream.primary));
            upstream.link != LinkState::Down
        })
    }
}
