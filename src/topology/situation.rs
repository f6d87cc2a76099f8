//! All that one decision is made from.

use std::collections::BTreeMap;
use std::time::Duration;

use super::duty::Observed;
use super::map::Topology;
use super::shard::{Node, NodeId, Shard};

pub struct Situation<'a> {
    pub now: Duration,
    pub topology: &'a Topology,
    /// The topology was current at some moment after this.
    pub read_at: Duration,
    pub observed: &'a Observed,
    /// Nobody counts as silent before this: the term began then, or this node woke from a pause.
    pub listening_since: Duration,
    pub shard_name: &'a str,
    pub shard: &'a Shard,
    pub id: &'a NodeId,
    pub node: &'a Node,
}

impl Situation<'_> {
    pub fn timeout(&self) -> Duration {
        self.node.timeout()
    }

    pub fn silence_since(&self, heard_at: Duration) -> Duration {
        self.now.saturating_sub(heard_at.max(self.listening_since))
    }

    /// Whether this replica has confirmed every write from before `time`.
    pub fn has_confirmed(&self, run_id: &str, time: Duration) -> bool {
        self.observed.replicas.get(run_id).is_some_and(|&confirmed_at| confirmed_at > time)
    }

    pub fn propose(&self, change: impl FnOnce(&mut Topology)) -> Option<Topology> {
        let mut next = self.topology.next();
        change(&mut next);
        Some(next)
    }

    pub fn propose_for_shard(&self, change: impl FnOnce(&mut Shard)) -> Option<Topology> {
        self.propose(|next| change(next.shard_mut(self.shard_name)))
    }
}

/// Remembers since when each of some conditions has held without a break.
///
/// A timer starts at the decision after the one that first asks for it. By then that decision's
/// duty is in effect, however long it took to get there.
pub struct Timers<K>(BTreeMap<K, Timer>);

struct Timer {
    started_at: Option<Duration>,
    is_wanted: bool,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord> Timers<K> {
    /// Call before each decision. Timers that the last one did not ask for end.
    pub fn advance(&mut self, now: Duration) {
        self.0.retain(|_, timer| {
            timer.started_at.get_or_insert(now);
            std::mem::take(&mut timer.is_wanted)
        });
    }

    pub fn started_at(&mut self, key: K) -> Option<Duration> {
        let timer = self.0.entry(key).or_insert(Timer { started_at: None, is_wanted: true });
        timer.is_wanted = true;
        timer.started_at
    }

    pub fn elapsed(&mut self, key: K, now: Duration) -> Duration {
        self.started_at(key).map_or(Duration::ZERO, |started_at| now - started_at)
    }
}
