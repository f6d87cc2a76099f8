//! All that lies outside the processes.

use std::time::Duration;

use super::etcd::{Etcd, Reply};
use super::history::History;
use super::items::BLOCK_COUNT;
use super::network::{MachineId, Network};
use super::report::{Event, Report, Violation};
use crate::slot::{SLOT_COUNT, SlotSet};
use crate::topology::Topology;

/// A broken assumption, with which the simulation must find violations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    IgnoredDeadlines,
    WildClocks,
    UnawaitedReplicas,
}

pub struct Environment {
    /// The true time, which no node knows.
    pub now: Duration,
    pub random: fastrand::Rng,
    pub flaw: Option<Flaw>,
    pub network: Network,
    pub etcd: Etcd,
    pub histories: [History; BLOCK_COUNT],
    pub report: Report,
    /// The machines that have just proposed or taken on something new. Faults aim at these moments.
    pub at_turning_point: Vec<MachineId>,
}

impl Environment {
    pub fn new(seed: u64, flaw: Option<Flaw>) -> Self {
        Self {
            now: Duration::ZERO,
            random: fastrand::Rng::with_seed(seed),
            flaw,
            network: Network::default(),
            etcd: Etcd::default(),
            histories: Default::default(),
            report: Report::default(),
            at_turning_point: Vec::new(),
        }
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    /// A random time that is at most so far away.
    pub fn within(&mut self, milliseconds: u64) -> Duration {
        self.now + Duration::from_millis(self.random.u64(..=milliseconds))
    }

    /// When a message that is sent now arrives.
    pub fn arrival(&mut self) -> Duration {
        self.within(12)
    }

    pub fn run_etcd(&mut self) {
        while let Some(mut call) = self.etcd.next_call(self.now) {
            let version = self.etcd.topology.version;
            if let Some(next) = call.proposal.take().filter(|next| next.version == version + 1) {
                if self.now > call.abandoned_at {
                    self.report.count(Event::LateSwap);
                }
                self.store(&call.run_id, next);
                self.at_turning_point.push(call.machine);
            }
            let topology = self.etcd.topology.clone();
            let present = self.etcd.present(self.now, &mut self.random);
            self.etcd.replies[call.machine].push(Reply { call, topology, present });
        }
    }

    pub fn store(&mut self, author: &str, next: Topology) {
        self.report.note_change(self.now, author, &self.etcd.topology, &next);
        let slots = || next.shards.values().map(|shard| &shard.slots);
        let is_partition = slots().map(SlotSet::len).sum::<usize>() == SLOT_COUNT
            && slots().fold(SlotSet::all(), |rest, owned| rest.without(owned)).is_empty();
        if !is_partition || !next.is_consistent() {
            self.report.violate(self.now, Violation::InconsistentTopology, format!("{next:?}"));
        }
        self.etcd.topology = next.into();
    }
}
