//! What must happen once the faults have ended, and within what time.

use std::time::Duration;

use super::items::{BLOCK_COUNT, blocks_of};
use super::report::Violation;
use super::world::{Machine, World};
use crate::topology::Shard;

impl World {
    /// Waits until all have joined, and gives every shard some slots.
    pub fn form_cluster(&mut self) {
        self.expect("the cluster forms", 10, Self::is_settled);
        let topology = self.environment.etcd.topology.clone();
        let newcomers = topology.shards.iter().filter(|(_, shard)| shard.slots.is_empty());
        for (index, (name, _)) in newcomers.enumerate() {
            assert!(self.request_move(&[index * 2, index * 2 + 1], name));
            self.expect("a move ends", 5, Self::is_settled);
        }
    }

    /// Stops a machine for good.
    pub fn retire(&mut self, id: usize) {
        self.environment.report.note(self.now(), format_args!("m{id} is retired"));
        self.end_process(id);
        self.machines[id].starts_at = None;
    }

    pub fn expect_recovery(&mut self) {
        let healed_at = self.now();
        // At worst a move is given up, a node is promoted, and its predecessor is waited out.
        self.expect("shards with a whole node in sync take writes", 5, |world| {
            let mut shards = world.environment.etcd.topology.shards.values();
            shards.all(|shard| {
                !world.whole_machines(shard).any(is_in_service)
                    || blocks_of(&shard.slots).iter().all(|&it| world.is_written(it, healed_at))
            })
        });
        self.revive_dead_shards();
        self.expect("every running node is in sync, and nothing lingers", 25, Self::is_settled);
        let (settled_at, version) = (self.now(), self.environment.etcd.topology.version);
        self.run_for(self.longest_timeout() * 2);
        self.expect("proposals stop", 0, |world| {
            world.environment.etcd.topology.version == version
        });
        // Clients pick blocks at random, so one may have had no add yet.
        self.expect("every slot takes writes", 2, |world| {
            (0..BLOCK_COUNT).all(|block| world.is_written(block, settled_at))
        });
    }

    pub fn is_written(&self, block: usize, since: Duration) -> bool {
        self.environment.histories[block].written_at > since
    }

    /// Whether the topology has just the running nodes, all in sync, and nothing is under way.
    pub fn is_settled(&self) -> bool {
        let topology = &self.environment.etcd.topology;
        let nodes = || topology.shards.values().flat_map(|shard| shard.nodes.values());
        let machines = || self.machines.iter().filter(|machine| is_in_service(machine));
        topology.moves.is_empty()
            && topology.shards.values().all(|shard| shard.successor.is_none())
            && nodes().all(|node| node.is_in_sync())
            && topology.shards.values().all(|shard| self.is_linked(shard))
            && nodes().count() == machines().count()
            && machines().all(|machine| {
                let run_id = machine.process.as_ref().map_or("", |process| &process.run_id);
                topology.node_with_run(&machine.shard, run_id).is_some()
            })
    }

    fn is_linked(&self, shard: &Shard) -> bool {
        let primary = &self.machines[usize::from(shard.primary().address.port)];
        primary.process.as_ref().is_some_and(|process| {
            let confirmations = process.stream.confirmations();
            shard.replicas().all(|(_, node)| confirmations.contains_key(&node.run_id))
        })
    }

    /// A shard without slots needs no operator.
    fn revive_dead_shards(&mut self) {
        // Leases must run out first, and a move to or from a dead shard must end.
        for _ in 0..50 {
            let is_dead = |world: &Self, id: usize| {
                world.shard(&world.machines[id].shard).is_some_and(|shard| {
                    !shard.slots.is_empty() && !world.whole_machines(shard).any(is_in_service)
                })
            };
            let Some(id) = (0..self.machines.len()).find(|&id| is_dead(self, id)) else { return };
            self.machines[id].starts_at = Some(self.now());
            if self.machines[id].process.is_none() || !self.accept_loss(id) {
                self.run_for(Duration::from_millis(200));
            }
        }
        self.expect("accepting the loss revives a shard", 0, |_| false);
    }

    fn expect(&mut self, what: &str, timeouts: u32, condition: impl Fn(&Self) -> bool) {
        if !self.run_until(self.longest_timeout() * timeouts, condition) {
            self.environment.report.violate(self.now(), Violation::NoRecovery, what);
        }
    }

    /// In true time, on the slowest clock.
    fn longest_timeout(&self) -> Duration {
        let timeouts = self.machines.iter().map(|machine| machine.timeout_ms);
        Duration::from_millis(timeouts.max().unwrap()) * 10 / 9
    }
}

fn is_in_service(machine: &Machine) -> bool {
    machine.starts_at.is_some()
}
