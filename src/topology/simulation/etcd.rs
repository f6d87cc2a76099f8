//! A linearizable register behind links that lose and delay, and the leases that give presence.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::network::{MAX_MACHINES, MachineId};
use crate::topology::Topology;

const LEASE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Trouble {
    #[default]
    LosesRequests,
    DelaysRequests,
    LosesReplies,
    DelaysReplies,
}

/// A read, or with a proposal a swap. Either is answered with the state after it.
pub struct Call {
    pub machine: MachineId,
    pub run_id: String,
    pub proposal: Option<Topology>,
    /// By the sender's clock. It also tells the sender's calls apart.
    pub asked_at: Duration,
    pub arrives_at: Duration,
    pub abandoned_at: Duration,
}

pub struct Reply {
    pub call: Call,
    pub topology: Arc<Topology>,
    pub present: BTreeSet<String>,
}

#[derive(Default)]
pub struct Etcd {
    pub topology: Arc<Topology>,
    pub calls: Vec<Call>,
    pub replies: [Vec<Reply>; MAX_MACHINES],
    /// What ails each machine's link, and until when.
    pub troubles: [(Trouble, Duration); MAX_MACHINES],
    /// Until then, any run may seem present or absent.
    pub presence_is_wrong_until: Duration,
    renewed_at: BTreeMap<String, Duration>,
}

impl Etcd {
    pub fn trouble(&self, now: Duration, machine: MachineId) -> Option<Trouble> {
        let (trouble, until) = self.troubles[machine];
        (now < until).then_some(trouble)
    }

    pub fn next_call(&mut self, now: Duration) -> Option<Call> {
        loop {
            let index = self.calls.iter().position(|call| {
                call.arrives_at <= now
                    && self.trouble(now, call.machine) != Some(Trouble::DelaysRequests)
            })?;
            let call = self.calls.swap_remove(index);
            if self.trouble(now, call.machine) != Some(Trouble::LosesRequests) {
                self.renewed_at.insert(call.run_id.clone(), now);
                return Some(call);
            }
        }
    }

    pub fn next_reply(&mut self, now: Duration, machine: MachineId) -> Option<Reply> {
        match self.trouble(now, machine) {
            Some(Trouble::DelaysReplies) => None,
            Some(Trouble::LosesReplies) => self.replies[machine].pop().and(None),
            _ => self.replies[machine].pop(),
        }
    }

    pub fn present(&self, now: Duration, random: &mut fastrand::Rng) -> BTreeSet<String> {
        let is_wrong = now < self.presence_is_wrong_until;
        let runs = self.renewed_at.iter();
        runs.filter(|(_, at)| if is_wrong { random.bool() } else { now < **at + LEASE })
            .map(|(run_id, _)| run_id.clone())
            .collect()
    }
}
