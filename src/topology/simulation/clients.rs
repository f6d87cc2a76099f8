//! Adds and checks. Clients go to every node that would serve them, whatever the topology says.

use std::time::Duration;

use super::environment::{Environment, Flaw};
use super::items::{Block, Item};
use super::network::Change;
use super::process::Process;
use super::report::{Event, Violation};

pub struct PendingAdd {
    block: Block,
    item: Item,
    is_new: bool,
    /// The end of the stream after the add.
    offset: u64,
    began_at: Duration,
}

impl Process {
    pub fn serve_add(&mut self, environment: &mut Environment) {
        if !self.is_primary() || !self.is_before_deadline(environment) || !environment.one_in(2) {
            return;
        }
        let Some(&block) = environment.random.choice(&self.served) else { return };
        let item = environment.histories[block].pick_item(&mut environment.random);
        let is_new = self.data[block].insert(item);
        if is_new {
            self.write(Change::Add(block, item), environment);
            self.export.iter().for_each(|export| export.forward(block, item, environment));
        }
        let (offset, began_at) = (self.stream.offset, environment.now);
        self.pending_adds.push(PendingAdd { block, item, is_new, offset, began_at });
        self.acknowledge_adds(environment);
    }

    pub fn acknowledge_adds(&mut self, environment: &mut Environment) {
        if !self.is_before_deadline(environment) {
            return self.give_up_adds(environment);
        }
        let is_confirmed = |add: &&PendingAdd| {
            environment.flaw == Some(Flaw::UnawaitedReplicas)
                || self.duty.awaited.iter().all(|it| self.stream.has_acked(it, add.offset))
        };
        let count = self.pending_adds.iter().take_while(is_confirmed).count();
        let has_lost_etcd = self.has_lost_etcd();
        let Environment { now, histories, report, .. } = environment;
        for PendingAdd { block, item, is_new, began_at, .. } in self.pending_adds.drain(..count) {
            report.count(if has_lost_etcd {
                Event::AddWithoutEtcd
            } else {
                Event::AcknowledgedAdd
            });
            if !histories[block].acknowledge(item, is_new, began_at) {
                let details = format!("item {item} of block {block}, by {}", self.run_id);
                report.violate(*now, Violation::NewTwice, details);
            }
        }
    }

    pub fn give_up_adds(&mut self, environment: &mut Environment) {
        self.pending_adds.drain(..).for_each(|_| environment.report.count(Event::UnconfirmedAdd));
    }

    /// Checks every acknowledged item that this node would answer for. A paused node counts too,
    /// since it could wake now and answer before it does anything else.
    pub fn serve_checks(&self, environment: &mut Environment) {
        if !self.is_before_deadline(environment) || !(self.is_primary() || self.has_synced) {
            return;
        }
        let Environment { now, histories, report, .. } = environment;
        for &block in &self.served {
            if let Some(item) = histories[block].acknowledged.first_missing_from(&self.data[block])
            {
                let details = format_args!("item {item} of block {block}, by {}", self.run_id);
                report.violate(*now, Violation::Denied, details);
            }
        }
        if !self.is_primary() && !self.served.is_empty() {
            report.count(Event::CheckOnReplica);
        }
    }
}
