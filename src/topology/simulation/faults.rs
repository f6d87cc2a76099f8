//! What goes wrong, and what operators ask for.
//!
//! Each seed uses only some kinds of fault, so that those meet often. Most come in bursts on one
//! shard, just when one of its nodes changes course: that is where the rules could have gaps.

use std::time::Duration;

use super::etcd::Trouble;
use super::items::{Items, blocks_of};
use super::network::MachineId;
use super::world::{Disk, World};
use crate::topology::Request;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Pause,
    StallAgent,
    Crash,
    LosePower,
    LoseDisk,
    Stop,
    FailLog,
    BreakConnections,
    CutFromPeer,
    CutFromAllPeers,
    CutFromEtcd(Trouble),
    Isolate,
    /// Parts the shard in two, of which one side no longer hears from etcd.
    Split,
    Lag,
    StopEtcd(Trouble),
    ConfusePresence,
}

/// Those that are listed again are more often part of a run.
const FAULTS: [Fault; 27] = [
    Fault::Pause,
    Fault::StallAgent,
    Fault::StallAgent,
    Fault::Crash,
    Fault::LosePower,
    Fault::LoseDisk,
    Fault::Stop,
    Fault::Stop,
    Fault::FailLog,
    Fault::BreakConnections,
    Fault::CutFromPeer,
    Fault::CutFromPeer,
    Fault::CutFromAllPeers,
    Fault::CutFromEtcd(Trouble::LosesRequests),
    Fault::CutFromEtcd(Trouble::DelaysRequests),
    Fault::CutFromEtcd(Trouble::DelaysRequests),
    Fault::CutFromEtcd(Trouble::LosesReplies),
    Fault::CutFromEtcd(Trouble::DelaysReplies),
    Fault::Isolate,
    Fault::Split,
    Fault::Split,
    Fault::Split,
    Fault::Lag,
    Fault::Lag,
    Fault::StopEtcd(Trouble::LosesRequests),
    Fault::StopEtcd(Trouble::DelaysRequests),
    Fault::ConfusePresence,
];

impl World {
    /// Goes on until the last fault has ended.
    pub fn run_with_faults(&mut self, duration: Duration) {
        let random = &mut self.environment.random;
        let kind_count = random.usize(2..=10);
        let kinds = random.choose_multiple(FAULTS, kind_count);
        let ticks_per_burst = random.choice([100, 300]).unwrap();
        let turning_points_per_burst = random.choice([4, 12, 40]).unwrap();
        let ticks_per_request = random.choice([30, 200]).unwrap();
        let is_eager = random.bool();
        let end = self.now() + duration;
        let mut calm_at = end;
        while self.now() < end {
            let version = self.environment.etcd.topology.version;
            self.tick();
            // Like the tool, an operator may ask for the next thing as soon as one has ended.
            let is_prompted = self.environment.etcd.topology.version != version && is_eager;
            if self.environment.one_in(if is_prompted { 4 } else { ticks_per_request }) {
                self.make_random_request();
            }
            let mut victims = std::mem::take(&mut self.environment.at_turning_point);
            victims.retain(|_| self.environment.one_in(turning_points_per_burst));
            if self.environment.one_in(ticks_per_burst) {
                victims.push(self.environment.random.usize(..self.machines.len()));
            }
            for victim in victims {
                calm_at = calm_at.max(self.inject_burst(&kinds, victim));
            }
        }
        self.run_for(calm_at - end);
    }

    pub fn inject(&mut self, fault: Fault, id: MachineId, until: Duration) {
        let text = format!("{fault:?} on m{id} until {}", until.as_millis());
        self.environment.report.note(self.now(), text);
        match fault {
            Fault::Crash | Fault::LosePower | Fault::LoseDisk => self.crash(fault, id, until),
            Fault::CutFromPeer => {
                let peer = self.pick_neighbour(id);
                self.cut(id, peer, until);
            }
            Fault::CutFromAllPeers => {
                (0..self.machines.len()).for_each(|peer| self.cut(id, peer, until))
            }
            Fault::CutFromEtcd(trouble) => self.environment.etcd.troubles[id] = (trouble, until),
            Fault::Isolate => {
                self.inject(Fault::CutFromAllPeers, id, until);
                self.inject(Fault::CutFromEtcd(Trouble::LosesRequests), id, until);
            }
            Fault::Split => self.split(id, until),
            Fault::Lag => {
                let lag = Duration::from_millis(self.environment.random.u64(20..400));
                self.environment.network.lags[id] = (lag, until);
            }
            Fault::StopEtcd(trouble) => self.environment.etcd.troubles.fill((trouble, until)),
            Fault::ConfusePresence => self.environment.etcd.presence_is_wrong_until = until,
            _ => self.disturb_process(fault, id, until),
        }
    }

    pub fn make_random_request(&mut self) {
        let id = self.environment.random.usize(..self.machines.len());
        let name = self.machines[id].shard.clone();
        let Some(shard) = self.shard(&name).cloned() else { return };
        let random = &mut self.environment.random;
        let is_granted = if random.u8(..4) == 0 {
            let node = random.choice(shard.nodes.keys()).filter(|_| random.bool()).cloned();
            self.request(&Request::Failover { shard: name, node })
        } else {
            let count = random.choice([1, 1, 2, 8]).unwrap();
            let blocks = random.choose_multiple(blocks_of(&shard.slots), count);
            let to = random.choice(&self.machines).unwrap().shard.clone();
            self.request_move(&blocks, &to)
        };
        self.environment.at_turning_point.extend(is_granted.then_some(id));
        // An operator accepts a loss only when the old nodes have stopped.
        if self.whole_machines(&shard).next().is_none() {
            self.accept_loss(id);
        }
    }

    /// Returns whether the machine's node has become the primary.
    pub fn accept_loss(&mut self, id: MachineId) -> bool {
        let (machine, topology) = (&self.machines[id], &self.environment.etcd.topology);
        let run_id = machine.process.as_ref().map_or("", |process| &process.run_id);
        let Some(node) = topology.node_with_run(&machine.shard, run_id) else { return false };
        self.request(&Request::AcceptLoss { shard: machine.shard.clone(), node: node.clone() })
    }

    /// Returns the time at which the burst ends.
    fn inject_burst(&mut self, kinds: &[Fault], mut victim: MachineId) -> Duration {
        let mut end = self.now();
        for _ in 0..self.environment.random.usize(1..=3) {
            let random = &mut self.environment.random;
            let fault = *random.choice(kinds).unwrap();
            let longest = random.choice([300, 1500, 5000]).unwrap();
            let until = self.environment.within(longest);
            self.inject(fault, victim, until);
            end = end.max(until);
            if self.environment.random.bool() {
                victim = self.pick_neighbour(victim);
            }
        }
        end
    }

    /// Another machine of the same shard, or of the other end of its move.
    fn pick_neighbour(&mut self, id: MachineId) -> MachineId {
        let shard = &self.machines[id].shard;
        let current = self.environment.etcd.topology.move_of(shard);
        let shards = current.map_or([shard, shard], |it| [&it.from, &it.to]);
        let is_neighbour =
            |&peer: &MachineId| peer != id && shards.contains(&&self.machines[peer].shard);
        let neighbours: Vec<_> = (0..self.machines.len()).filter(is_neighbour).collect();
        self.environment.random.choice(neighbours).unwrap_or(id)
    }

    fn split(&mut self, id: MachineId, until: Duration) {
        let is_member = |&peer: &MachineId| self.machines[peer].shard == self.machines[id].shard;
        let members: Vec<_> = (0..self.machines.len()).filter(is_member).collect();
        let (near, far): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|_| self.environment.random.bool());
        for one in far {
            self.inject(Fault::CutFromEtcd(Trouble::LosesReplies), one, until);
            near.iter().for_each(|&other| self.cut(one, other, until));
        }
    }

    /// Cuts one direction, the other, or both.
    fn cut(&mut self, one: MachineId, other: MachineId, until: Duration) {
        let spared = self.environment.random.usize(..5);
        for (index, (from, to)) in [(one, other), (other, one)].into_iter().enumerate() {
            if index != spared {
                self.environment.network.cut_until[from][to] = until;
            }
        }
    }

    fn crash(&mut self, fault: Fault, id: MachineId, until: Duration) {
        self.end_process(id);
        let machine = &mut self.machines[id];
        machine.starts_at = Some(until);
        match fault {
            Fault::LoseDisk => machine.disk = Disk::default(),
            Fault::LosePower => {
                machine.disk.runs.clear();
                machine.disk.data.iter_mut().for_each(Items::lose_latest);
            }
            _ => {}
        }
    }

    fn disturb_process(&mut self, fault: Fault, id: MachineId, until: Duration) {
        let (now, machine) = (self.now(), &mut self.machines[id]);
        let Some(process) = &mut machine.process else { return };
        match fault {
            Fault::Pause => process.paused_until = until,
            Fault::StallAgent => process.agent.stalled_until = until,
            Fault::FailLog => process.log_fails_until = until,
            Fault::Stop => {
                process.stops_by.get_or_insert(until.min(now + process.timeout * 2));
                machine.starts_at = Some(until);
            }
            Fault::BreakConnections => {
                process.stream.break_links();
                (process.upstream, process.export) = (None, None);
            }
            _ => unreachable!("{fault:?} is not a fault of a process"),
        }
    }
}
