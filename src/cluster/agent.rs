//! The loop in which a node observes, decides and acts.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tracing::{info, warn};

use super::courier::{Answer, Courier};
use super::effects::Effects;
use super::presence::Presence;
use super::requests::OperatorRequests;
use crate::replication::ReplicaHub;
use crate::state::{ClusterState, ClusterView, ServerState};
use crate::topology::{Decision, ImportStage, JoinError, Member, Observed, Shard, Topology};

const MAX_TICK: Duration = Duration::from_millis(100);
/// While commands are held, every step counts.
const TICK_DURING_HOLD: Duration = Duration::from_millis(2);
const REPEAT_WARNING_AFTER: Duration = Duration::from_secs(10);
const READS_PER_TIMEOUT: u32 = 6;

/// What the agent shares with the thread that stops the server.
#[derive(Default)]
pub struct Departure {
    pub has_begun: AtomicBool,
    /// The node has handed over what it can.
    pub is_ready: AtomicBool,
}

pub struct Agent<'a> {
    pub state: &'a ServerState,
    pub cluster: &'a ClusterState,
    pub hub: &'a ReplicaHub,
    pub member: Member,
    pub courier: Courier,
    pub presence: Arc<Presence>,
    pub effects: Effects,
    pub departure: &'a Departure,
    /// Another thread writes that file, since a busy disk must not hold up decisions.
    pub to_node_file: mpsc::Sender<Arc<Topology>>,
    pub progress: Progress,
}

#[derive(Default)]
pub struct Progress {
    requests: OperatorRequests,
    /// When the last request that got a usable answer was sent.
    read_at: Duration,
    next_read_at: Duration,
    /// Why the last request got none.
    problem: Option<String>,
    /// When each recent problem was logged. An outage can have several, as when etcd returns empty.
    logged: BTreeMap<String, Duration>,
    /// Whether their end has yet to be logged.
    owes_all_clear: bool,
    /// The LSN at which the log waits for the disk, and since when.
    awaiting_disk: (Option<u64>, Duration),
    /// This node's shard, in the topology that the node file has last noted.
    remembered: Option<Shard>,
}

impl Agent<'_> {
    /// Returns only if the node cannot join.
    pub fn run(mut self) -> JoinError {
        let timeout = Duration::from_millis(self.state.config().cluster_node_timeout);
        let tick = MAX_TICK.min(timeout / 20);
        loop {
            if let Err(error) = self.step(timeout / READS_PER_TIMEOUT, tick) {
                return error;
            }
            let is_holding = !self.cluster.duty().held.is_empty();
            if is_holding {
                self.state.role.probe();
                self.hub.wake_feeders();
            }
            self.cluster.inbox.wait(if is_holding { TICK_DURING_HOLD } else { tick });
        }
    }

    fn step(&mut self, read_interval: Duration, retry_pause: Duration) -> Result<(), JoinError> {
        if let Some(answer) = self.courier.take_answer() {
            let asked_at = answer.asked_at;
            self.learn(answer)?;
            self.progress.next_read_at = match self.progress.problem {
                None => asked_at + read_interval,
                Some(_) => self.state.clock().uptime() + retry_pause,
            };
        }
        let now = self.state.clock().uptime();
        let observed = self.observe(now);
        let Decision { duty, proposal } = self.member.decide(now, &observed)?;
        let view = self.view(&observed);
        self.remember(&view);
        if observed.is_stopping && proposal.is_none() && duty.held.is_empty() {
            self.departure.is_ready.store(true, Relaxed);
        }
        self.effects.apply(self.cluster, view.clone(), duty);
        if !self.courier.is_busy() {
            self.ask_etcd(now, proposal, &view);
        }
        Ok(())
    }

    /// After a failure only a read is sent, which may work where writes do not.
    fn ask_etcd(&mut self, now: Duration, proposal: Option<Topology>, view: &ClusterView) {
        let Progress { requests, read_at, next_read_at, problem, .. } = &mut self.progress;
        let has_request = requests.refill(&self.cluster.inbox, now);
        let proposal = problem.is_none().then(|| {
            proposal.or_else(|| requests.propose(&view.topology, *read_at, &view.present))
        });
        let is_read_due = now >= *next_read_at
            || (problem.is_none() && (self.presence.take_change() || has_request));
        match proposal.flatten() {
            None if !is_read_due => {}
            proposal => self.courier.send(proposal),
        }
    }

    fn learn(&mut self, Answer { asked_at, outcome }: Answer) -> Result<(), JoinError> {
        let stored =
            outcome.as_ref().ok().map(|(is_stored, topology)| (*is_stored, topology.version));
        self.progress.requests.settle(stored);
        // If etcd has lost this node's cluster, a tombstone keeps an empty node from founding it anew.
        let is_gone = outcome.as_ref().is_ok_and(|(_, topology)| topology.is_absent());
        if is_gone && self.cluster.view().my_id.is_some() {
            self.courier.send(Some(Topology::tombstone()));
        }
        let problem = match outcome.map(|(_, topology)| self.member.learn(topology, asked_at)) {
            Ok(Ok(())) => None,
            Ok(Err(error)) if self.member.topology().is_none() => return Err(error),
            // A node that runs can go on as if etcd were unreachable.
            Ok(Err(error)) => Some(error.to_string()),
            Err(error) => Some(error.to_string()),
        };
        self.report(problem.as_ref(), asked_at);
        self.cluster.stats.reaches_etcd.store(problem.is_none(), Relaxed);
        self.cluster.stats.etcd_errors.fetch_add(problem.is_some().into(), Relaxed);
        if problem.is_none() {
            self.progress.read_at = asked_at;
        }
        self.progress.problem = problem;
        Ok(())
    }

    /// Reads that work can alternate with writes that fail many times a second.
    fn report(&mut self, problem: Option<&String>, now: Duration) {
        let Progress { logged, owes_all_clear, .. } = &mut self.progress;
        if !*owes_all_clear {
            logged.retain(|_, at| now < *at + REPEAT_WARNING_AFTER);
        }
        match problem {
            Some(problem) if !logged.contains_key(problem) => {
                warn!("cannot use etcd: {problem}");
                logged.insert(problem.clone(), now);
                *owes_all_clear = true;
            }
            None if std::mem::take(owes_all_clear) => info!("etcd answers again"),
            _ => {}
        }
    }

    /// A disk that hangs reports no error.
    fn is_disk_stuck(&mut self, now: Duration) -> bool {
        let (lsn, since) = &mut self.progress.awaiting_disk;
        let current = self.state.store.log.lsn_awaiting_disk();
        if current.is_none() || current != *lsn {
            (*lsn, *since) = (current, now);
        }
        now - *since > 2 * Duration::from_millis(self.state.config().cluster_node_timeout)
    }

    fn observe(&mut self, now: Duration) -> Observed {
        let ServerState { role, store, .. } = self.state;
        let is_stopping = self.departure.has_begun.load(Relaxed);
        let last_heard = role.state().primary_link.and_then(|link| link.last_heard);
        let import = self.cluster.inbox.import().map(|(id, stage)| {
            // The store may be closed before these slots are in it.
            (
                id,
                if is_stopping {
                    ImportStage::Failed("the target is stopping".into())
                } else {
                    stage
                },
            )
        });
        Observed {
            replicas: role.probe_times(),
            primary_heard_at: last_heard
                .map_or(Duration::ZERO, |it| now.saturating_sub(it.elapsed())),
            present: self.presence.run_ids(),
            export: self.cluster.inbox.export(),
            import,
            is_log_failing: self.is_disk_stuck(now) || store.log.failure_for_deletes().is_some(),
            is_stopping,
        }
    }

    fn view(&self, observed: &Observed) -> ClusterView {
        let topology = self.member.topology().cloned().unwrap_or_default();
        let my_shard = self.state.config().cluster_shard.clone();
        let my_id = topology.node_with_run(&my_shard, &self.state.run_id).cloned();
        ClusterView { topology, present: observed.present.clone(), my_shard, my_id }
    }

    /// After a restart, the node must not act on a topology from before a change of its shard.
    fn remember(&mut self, view: &ClusterView) {
        let Some(shard) = view.shard().filter(|_| view.my_id.is_some()) else { return };
        if self.progress.remembered.as_ref() != Some(shard) {
            self.progress.remembered = Some(shard.clone());
            let _ = self.to_node_file.send(view.topology.clone());
        }
    }
}
