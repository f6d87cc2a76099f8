//! One node's decisions, from its start to its end.

use std::sync::Arc;
use std::time::Duration;

use super::duty::{Duty, Observed};
use super::follower::Follower;
use super::leader::Leader;
use super::map::{Applicant, JoinError, TOPOLOGY_FORMAT, Topology};
use super::situation::Situation;

#[derive(Debug, Default)]
pub struct Decision {
    pub duty: Duty,
    /// To be stored if etcd still has the version before it. That may happen at any later time, or
    /// never.
    pub proposal: Option<Topology>,
}

pub struct Member {
    applicant: Applicant,
    /// The latest topology, with a time after which it was current.
    latest: Option<(Arc<Topology>, Duration)>,
    term: String,
    leader: Leader,
    follower: Follower,
    decided_at: Duration,
    listening_since: Duration,
}

impl Member {
    pub fn new(applicant: Applicant) -> Self {
        Self {
            applicant,
            latest: None,
            term: String::new(),
            leader: Leader::default(),
            follower: Follower::default(),
            decided_at: Duration::ZERO,
            listening_since: Duration::ZERO,
        }
    }

    pub fn topology(&self) -> Option<&Arc<Topology>> {
        self.latest.as_ref().map(|(topology, _)| topology)
    }

    /// Takes the result of a linearizable read or write that was sent at `asked_at`. Results must
    /// come in the order of their requests. After an error, nothing has changed.
    pub fn learn(&mut self, topology: Arc<Topology>, asked_at: Duration) -> Result<(), JoinError> {
        let Applicant { shard, node, known_cluster, .. } = &mut self.applicant;
        match known_cluster {
            _ if topology.format > TOPOLOGY_FORMAT => return Err(JoinError::NewerFormat),
            Some((id, _)) if *id != topology.id => return Err(JoinError::OtherCluster),
            Some((_, version)) if *version > topology.version => {
                return Err(JoinError::OlderTopology);
            }
            _ => {}
        }
        if known_cluster.is_some() || topology.node_with_run(shard, &node.run_id).is_some() {
            *known_cluster = Some((topology.id.clone(), topology.version));
        }
        self.latest = Some((topology, asked_at));
        Ok(())
    }

    /// Call several times within a sixth of the node's timeout, and after [`Self::learn`]. `now` must
    /// be read after the last decision's duty has taken effect.
    pub fn decide(&mut self, now: Duration, observed: &Observed) -> Result<Decision, JoinError> {
        let Some((topology, read_at)) = &self.latest else { return Ok(Decision::default()) };
        let Applicant { shard: shard_name, node, .. } = &self.applicant;
        let Some(id) = topology.node_with_run(shard_name, &node.run_id) else {
            let next = topology.with_applicant(&self.applicant)?;
            let proposal = (!observed.is_stopping).then_some(next);
            return Ok(Decision { duty: Duty::default(), proposal });
        };
        let shard = &topology.shards[shard_name];
        if now > std::mem::replace(&mut self.decided_at, now) + node.timeout() / 3 {
            self.listening_since = now;
        }
        if self.term != shard.term() {
            (self.term, self.listening_since) = (shard.term(), now);
            (self.leader, self.follower) = Default::default();
        }
        let situation = Situation {
            now,
            topology,
            read_at: *read_at,
            observed,
            listening_since: self.listening_since,
            shard_name,
            shard,
            id,
            node: &shard.nodes[id],
        };
        let (duty, proposal) = if shard.primary == *id {
            self.leader.decide(&situation)
        } else {
            self.follower.decide(&situation)
        };
        Ok(Decision { duty: Duty { owned: shard.slots.clone(), ..duty }, proposal })
    }
}
