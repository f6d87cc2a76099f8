//! The loop around a `Member`: learn, decide, put the duty into effect, and only then propose.

use std::collections::BTreeSet;
use std::time::Duration;

use super::environment::Environment;
use super::etcd::Call;
use super::process::Process;
use crate::topology::{Applicant, Decision, Duty, Member, Topology};

/// The agent may be held up before each of these, while the node's other tasks go on.
enum Step {
    Decide,
    EndService(Decision),
    TakeOn(Decision),
    Call(Option<Topology>),
}

pub struct Agent {
    pub member: Member,
    pub present: BTreeSet<String>,
    /// A true time, which is set by faults.
    pub stalled_until: Duration,
    step: Step,
    decides_at: Duration,
    asked_at: Duration,
    answered_at: Duration,
    is_waiting: bool,
}

impl Agent {
    pub fn new(applicant: Applicant) -> Self {
        Self {
            member: Member::new(applicant),
            present: BTreeSet::new(),
            stalled_until: Duration::ZERO,
            step: Step::Decide,
            decides_at: Duration::ZERO,
            asked_at: Duration::ZERO,
            answered_at: Duration::ZERO,
            is_waiting: false,
        }
    }
}

impl Process {
    pub fn has_lost_etcd(&self) -> bool {
        self.clock > self.agent.answered_at + self.timeout
    }

    pub fn run_agent(&mut self, environment: &mut Environment) {
        while environment.now >= self.agent.stalled_until {
            let mut is_turning_point = false;
            self.agent.step = match std::mem::replace(&mut self.agent.step, Step::Decide) {
                Step::Decide => {
                    if !self.learn(environment) && self.clock < self.agent.decides_at {
                        return;
                    }
                    self.agent.decides_at = self.clock + self.timeout / 18;
                    let observed = self.observe(environment);
                    let decision = self.agent.member.decide(self.clock, &observed).unwrap();
                    is_turning_point = differs(&self.duty, &decision.duty);
                    Step::EndService(decision)
                }
                Step::EndService(decision) => {
                    if decision.duty.part != self.duty.part {
                        self.duty.deadline = Duration::ZERO;
                        is_turning_point = true;
                    }
                    Step::TakeOn(decision)
                }
                Step::TakeOn(Decision { duty, proposal }) => {
                    is_turning_point = differs(&self.duty, &duty);
                    self.take_on(duty, environment);
                    Step::Call(proposal)
                }
                Step::Call(proposal) => return self.call_etcd(proposal, environment),
            };
            if is_turning_point {
                return environment.at_turning_point.push(self.machine);
            } else if environment.one_in(16) {
                return;
            }
        }
    }

    fn learn(&mut self, environment: &mut Environment) -> bool {
        let agent = &mut self.agent;
        while let Some(reply) = environment.etcd.next_reply(environment.now, self.machine) {
            let Call { run_id, asked_at, .. } = reply.call;
            if agent.is_waiting && run_id == self.run_id && asked_at == agent.asked_at {
                agent.member.learn(reply.topology, asked_at).unwrap();
                (agent.present, agent.answered_at) = (reply.present, self.clock);
                agent.is_waiting = false;
                return true;
            }
        }
        false
    }

    fn call_etcd(&mut self, proposal: Option<Topology>, environment: &mut Environment) {
        let (agent, patience) = (&mut self.agent, self.timeout / 2);
        let known_version = agent.member.topology().map(|topology| topology.version);
        let is_hinted = known_version != Some(environment.etcd.topology.version)
            && environment.etcd.trouble(environment.now, self.machine).is_none()
            && !environment.one_in(4);
        let interval = match () {
            _ if agent.is_waiting => patience,
            _ if proposal.is_some() || is_hinted => Duration::ZERO,
            _ => self.timeout / 6,
        };
        if self.clock <= agent.asked_at + interval {
            return;
        }
        if proposal.is_some() && !agent.is_waiting {
            environment.at_turning_point.push(self.machine);
        }
        (agent.asked_at, agent.is_waiting) = (self.clock, true);
        let call = Call {
            machine: self.machine,
            run_id: self.run_id.clone(),
            proposal,
            asked_at: self.clock,
            arrives_at: environment.arrival(),
            abandoned_at: environment.now + patience * 10 / 9,
        };
        environment.etcd.calls.push(call);
    }
}

fn differs(old: &Duty, new: &Duty) -> bool {
    old.part != new.part || old.awaited != new.awaited || old.served != new.served
}
