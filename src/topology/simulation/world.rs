//! The machines, their clocks and disks, and the loop that moves time.

use std::time::Duration;

use super::environment::{Environment, Flaw};
use super::items::{Block, Data, blocks_of, slots_of};
use super::network::MachineId;
use super::process::Process;
use super::report::{Event, Violation};
use crate::topology::{Address, Applicant, Node, Request, Shard, SyncState};

const TICK: Duration = Duration::from_millis(10);
/// For this long a stopping node's tasks go on after it has left its shard.
const SHUTDOWN_TIME: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Disk {
    /// A process has the data while it runs.
    pub data: Data,
    /// The runs of which it has every write, the present one included.
    pub runs: Vec<String>,
    pub known_cluster: Option<(String, u64)>,
}

pub struct Machine {
    pub shard: String,
    pub timeout_ms: u64,
    /// The clock's microseconds in a true millisecond.
    pub clock_rate: u64,
    clock_offset: Duration,
    pub disk: Disk,
    pub process: Option<Process>,
    /// When it starts again once its process has ended. `None` is never.
    pub starts_at: Option<Duration>,
    start_count: u32,
}

pub struct World {
    pub environment: Environment,
    pub machines: Vec<Machine>,
}

impl World {
    /// Two or three shards of one to three nodes, with all sorts of clocks and timeouts.
    pub fn random(seed: u64, flaw: Option<Flaw>) -> Self {
        let mut world = Self { environment: Environment::new(seed, flaw), machines: Vec::new() };
        let shard_count = world.environment.random.usize(2..=3);
        for shard in 0..shard_count {
            let size = world.environment.random.choice([1, 2, 2, 3, 3]).unwrap();
            (0..size).for_each(|_| world.add_machine(shard, 0));
        }
        for machine in &mut world.machines {
            let random = &mut world.environment.random;
            let is_wild = flaw == Some(Flaw::WildClocks);
            let rates =
                if is_wild { [300, 1000, 1000] } else { [900, random.u64(900..1000), 1000] };
            machine.clock_rate = random.choice(rates).unwrap();
            machine.timeout_ms = random.choice([500, 500, 900, 2000]).unwrap();
        }
        world
    }

    /// Shards of these sizes, with exact clocks and one timeout.
    pub fn uniform(seed: u64, shard_sizes: &[usize], timeout_ms: u64) -> Self {
        let mut world = Self { environment: Environment::new(seed, None), machines: Vec::new() };
        for (shard, &size) in shard_sizes.iter().enumerate() {
            (0..size).for_each(|_| world.add_machine(shard, timeout_ms));
        }
        world
    }

    pub fn now(&self) -> Duration {
        self.environment.now
    }

    pub fn tick(&mut self) {
        self.environment.now += TICK;
        self.environment.at_turning_point.clear();
        let version = self.environment.etcd.topology.version;
        self.environment.run_etcd();
        if version != self.environment.etcd.topology.version || self.environment.one_in(20) {
            self.check_nodes_in_sync();
        }
        let (now, count) = (self.now(), self.machines.len());
        let first = self.environment.random.usize(..count);
        for id in (first..count).chain(0..first) {
            if self.machines[id].process.is_none()
                && self.machines[id].starts_at.is_some_and(|time| time <= now)
            {
                self.start(id);
            }
            let Machine { process, clock_offset, clock_rate, .. } = &mut self.machines[id];
            let Some(process) = process else { continue };
            process.clock =
                *clock_offset + Duration::from_micros(now.as_millis() as u64 * *clock_rate);
            if now >= process.paused_until {
                process.run(&mut self.environment);
                if let Some(time) = process.stops_by.filter(|_| has_left(process)) {
                    process.stops_by = Some(time.min(now + SHUTDOWN_TIME));
                }
                if process.stops_by.is_some_and(|time| time <= now) {
                    self.end_process(id);
                }
            }
        }
        let processes = self.machines.iter().filter_map(|machine| machine.process.as_ref());
        processes.for_each(|process| process.serve_checks(&mut self.environment));
    }

    pub fn run_for(&mut self, duration: Duration) {
        self.run_until(duration, |_| false);
    }

    /// Returns whether the condition was met in time.
    pub fn run_until(&mut self, limit: Duration, condition: impl Fn(&Self) -> bool) -> bool {
        let end = self.now() + limit;
        while !condition(self) {
            if self.now() >= end {
                return false;
            }
            self.tick();
        }
        true
    }

    pub fn end_process(&mut self, id: MachineId) {
        let machine = &mut self.machines[id];
        let Some(process) = machine.process.take() else { return };
        self.environment.network.backlogs[id] = None;
        if let Some(topology) = process.agent.member.topology().filter(|_| process.has_joined) {
            machine.disk.known_cluster = Some((topology.id.clone(), topology.version));
        }
        machine.disk.data = process.data;
    }

    /// Returns whether the request was granted.
    pub fn request(&mut self, request: &Request) -> bool {
        let environment = &mut self.environment;
        let present = environment.etcd.present(environment.now, &mut environment.random);
        let Ok(next) = environment.etcd.topology.with_request(request, &present) else {
            return false;
        };
        if let Request::AcceptLoss { shard, .. } = request {
            environment.report.count(Event::AcceptedLoss);
            for block in blocks_of(&next.shards[shard].slots) {
                environment.histories[block].accept_loss();
            }
        }
        environment.store("the operator", next);
        true
    }

    pub fn request_move(&mut self, blocks: &[Block], to: &str) -> bool {
        self.request(&Request::Move { slots: slots_of(blocks), to: to.into() })
    }

    pub fn shard(&self, name: &str) -> Option<&Shard> {
        self.environment.etcd.topology.shards.get(name)
    }

    /// The machines that still have all the data of one of the shard's nodes in sync.
    pub fn whole_machines<'a>(&'a self, shard: &'a Shard) -> impl Iterator<Item = &'a Machine> {
        shard.nodes.values().filter(|node| node.is_in_sync()).filter_map(|node| {
            let machine = &self.machines[usize::from(node.address.port)];
            machine.disk.runs.contains(&node.run_id).then_some(machine)
        })
    }

    fn check_nodes_in_sync(&mut self) {
        for shard in self.environment.etcd.topology.clone().shards.values() {
            let blocks = blocks_of(&shard.slots);
            let gap = self.whole_machines(shard).find_map(|machine| {
                let data = machine.process.as_ref().map_or(&machine.disk.data, |it| &it.data);
                blocks.iter().find_map(|&block| {
                    let acknowledged = &self.environment.histories[block].acknowledged;
                    let item = acknowledged.first_missing_from(&data[block])?;
                    Some(format!("item {item} of block {block}, on {:?}", machine.disk.runs))
                })
            });
            if let Some(gap) = gap {
                self.environment.report.violate(self.now(), Violation::InSyncWithoutItem, gap);
            }
        }
    }

    fn add_machine(&mut self, shard: usize, timeout_ms: u64) {
        let clock_offset = self.environment.random.choice([0, 1, 100_000]).unwrap();
        self.machines.push(Machine {
            shard: format!("s{shard}"),
            timeout_ms,
            clock_rate: 1000,
            clock_offset: self.environment.within(clock_offset * 1000),
            disk: Disk::default(),
            process: None,
            starts_at: Some(self.environment.within(100)),
            start_count: 0,
        });
    }

    fn start(&mut self, id: MachineId) {
        let Machine { shard, timeout_ms, disk, process, start_count, .. } = &mut self.machines[id];
        *start_count += 1;
        let run_id = format!("m{id}.{start_count}");
        let address = Address { port: id as u16, ..Address::default() };
        let sync = SyncState::OutOfSync;
        let applicant = Applicant {
            shard: shard.clone(),
            node: Node { run_id: run_id.clone(), address, timeout_ms: *timeout_ms, sync },
            former_runs: disk.runs.clone(),
            known_cluster: disk.known_cluster.clone(),
            has_keys: disk.data.iter().any(|items| !items.is_empty()),
        };
        self.environment
            .report
            .note(self.environment.now, format!("{run_id} starts, T={timeout_ms}"));
        disk.runs.push(run_id);
        *process = Some(Process::new(id, applicant, std::mem::take(&mut disk.data)));
        self.environment.network.backlogs[id] = Some(Vec::new());
    }
}

/// Whether a stopping node knows that nobody counts on it any more.
fn has_left(process: &Process) -> bool {
    process.agent.member.topology().is_some_and(|topology| {
        let mut nodes = topology.shards.values().flat_map(|shard| shard.nodes.values());
        nodes.all(|node| node.run_id != process.run_id || node.sync == SyncState::OutOfSync)
    })
}
