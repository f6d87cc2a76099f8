//! One run of a node. Its tasks take turns in a random order.

use std::time::Duration;

use super::agent::Agent;
use super::clients::PendingAdd;
use super::environment::{Environment, Flaw};
use super::items::{Block, Data, blocks_of};
use super::network::{MachineId, Message};
use super::replication::{Stream, Upstream};
use super::transfer::{Export, Import};
use crate::topology::{Applicant, Duty, Observed, Part};

pub struct Process {
    pub machine: MachineId,
    pub run_id: String,
    pub timeout: Duration,
    /// The present reading of the machine's clock.
    pub clock: Duration,
    pub data: Data,
    pub agent: Agent,
    pub has_joined: bool,
    /// The duty that is in effect.
    pub duty: Duty,
    /// The blocks of `duty.served`.
    pub served: Vec<Block>,
    pub stream: Stream,
    pub upstream: Option<Upstream>,
    pub primary_heard_at: Duration,
    /// Whether it has completed a full sync since its start or demotion.
    pub has_synced: bool,
    pub export: Option<Export>,
    pub import: Option<Import>,
    pub pending_adds: Vec<PendingAdd>,
    // These three are true times, and are set by faults.
    pub paused_until: Duration,
    pub log_fails_until: Duration,
    pub stops_by: Option<Duration>,
}

impl Process {
    pub fn new(machine: MachineId, applicant: Applicant, data: Data) -> Self {
        Self {
            machine,
            run_id: applicant.node.run_id.clone(),
            timeout: applicant.node.timeout(),
            clock: Duration::ZERO,
            data,
            agent: Agent::new(applicant),
            has_joined: false,
            duty: Duty::default(),
            served: Vec::new(),
            stream: Stream::default(),
            upstream: None,
            primary_heard_at: Duration::ZERO,
            has_synced: false,
            export: None,
            import: None,
            pending_adds: Vec::new(),
            paused_until: Duration::ZERO,
            log_fails_until: Duration::ZERO,
            stops_by: None,
        }
    }

    pub fn run(&mut self, environment: &mut Environment) {
        let mut tasks = [
            Self::run_agent,
            Self::accept_connections,
            Self::replicate,
            Self::transfer_slots,
            Self::serve_add,
        ];
        environment.random.shuffle(&mut tasks);
        tasks.iter().for_each(|task| task(self, environment));
    }

    pub fn is_primary(&self) -> bool {
        matches!(self.duty.part, Part::Primary)
    }

    pub fn is_before_deadline(&self, environment: &Environment) -> bool {
        self.clock < self.duty.deadline || environment.flaw == Some(Flaw::IgnoredDeadlines)
    }

    pub fn observe(&self, environment: &Environment) -> Observed {
        Observed {
            replicas: self.stream.confirmations(),
            primary_heard_at: self.primary_heard_at,
            present: self.agent.present.clone(),
            export: self.export.as_ref().map(|export| export.progress(environment.now)),
            import: self.import.as_ref().map(Import::progress),
            is_log_failing: environment.now < self.log_fails_until,
            is_stopping: self.stops_by.is_some(),
        }
    }

    pub fn take_on(&mut self, duty: Duty, environment: &mut Environment) {
        if duty.part != self.duty.part {
            self.has_synced &= !self.is_primary();
            self.give_up_adds(environment);
            (self.stream, self.upstream, self.export, self.import) = Default::default();
        }
        if duty.served != self.duty.served {
            self.served = blocks_of(&duty.served);
        }
        self.has_joined |= !duty.term.is_empty();
        self.duty = duty;
    }

    fn accept_connections(&mut self, environment: &mut Environment) {
        while let Some((socket, first)) = environment.network.accept(environment.now, self.machine)
        {
            match first {
                Message::Follow { run_id, term }
                    if self.is_primary() && term == self.duty.term && !self.duty.drops_replicas =>
                {
                    self.stream.add_replica(run_id, socket, &self.data, environment)
                }
                Message::Fetch { move_id, term } if term == self.duty.term => {
                    self.begin_export(move_id, socket, environment)
                }
                _ => {}
            }
        }
    }
}
