//! Which replicas a primary's replies wait for, and how it knows that they still follow it.
//!
//! An ack may have lain in a buffer while the primary was paused and replaced, so its arrival proves
//! nothing. The primary therefore puts *probes* into its stream, and notes the time before each. A
//! replica that acks a probe still followed it after that time, and has all writes from before.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

/// Enough for a replica that lags by minutes.
const MAX_PROBES: usize = 4_096;

#[derive(Clone, Default)]
pub struct Quorum {
    /// The run ids of the replicas that must all have a write. `None` without a cluster on etcd.
    pub awaited: Option<BTreeSet<String>>,
    /// The options `min-replicas-to-ack`, `min-replicas-to-read` and `min-replicas-timeout`.
    pub min_to_ack: usize,
    pub min_to_read: usize,
    pub timeout: Duration,
}

impl Quorum {
    pub fn delays_replies(&self) -> bool {
        self.awaited.is_some() || self.min_to_ack > 0
    }

    pub fn needs_probes(&self) -> bool {
        self.awaited.is_some() || self.min_to_read > 0
    }

    /// The offset up to which writes may be acknowledged, given each replica's run id and offset.
    pub fn confirmed_offset<'a>(
        &self,
        acks: impl Iterator<Item = (&'a str, u64)> + Clone,
    ) -> Option<u64> {
        let by_count = match self.min_to_ack {
            0 => u64::MAX,
            count => nth_largest(acks.clone().map(|(_, offset)| offset), count)?,
        };
        self.awaited.iter().flatten().try_fold(by_count, |lowest, awaited| {
            acks.clone().find(|(run_id, _)| run_id == awaited).map(|(_, offset)| lowest.min(offset))
        })
    }

    /// Until when enough replicas count as in touch, given the time of each one's latest probe.
    pub fn in_touch_until(&self, probe_times: impl Iterator<Item = Duration>) -> Duration {
        nth_largest(probe_times, self.min_to_read).map_or(Duration::ZERO, |it| it + self.timeout)
    }
}

/// Counts from 1.
fn nth_largest<T: Ord>(values: impl Iterator<Item = T>, rank: usize) -> Option<T> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values.into_iter().nth_back(rank.checked_sub(1)?)
}

/// The latest probes, each as the offset of its end and the time before it was sent.
#[derive(Default)]
pub struct Probes(VecDeque<(u64, Duration)>);

impl Probes {
    pub fn push(&mut self, end: u64, time: Duration) {
        if self.0.len() == MAX_PROBES {
            self.0.pop_front();
        }
        self.0.push_back((end, time));
    }

    /// The time of the last probe that an ack of `offset` covers.
    pub fn time_at(&self, offset: u64) -> Option<Duration> {
        let covered = self.0.partition_point(|&(end, _)| end <= offset);
        Some(self.0[covered.checked_sub(1)?].1)
    }
}
