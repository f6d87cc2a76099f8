//! A primary's stream of changes, and a replica's link to it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::environment::Environment;
use super::items::Data;
use super::network::{Change, Message, Socket};
use super::process::Process;
use crate::topology::Part;

const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_SYNC_MILLISECONDS: u64 = 400;

/// The primary's end of a link.
struct Feed {
    socket: Socket,
    acked_offset: Option<u64>,
    confirmed_at: Option<Duration>,
}

#[derive(Default)]
pub struct Stream {
    pub offset: u64,
    /// By run id.
    feeds: BTreeMap<String, Feed>,
    probed_at: Duration,
}

/// The replica's end of a link.
pub struct Upstream {
    socket: Socket,
    offset: u64,
    probed_at: Option<Duration>,
}

impl Stream {
    pub fn add_replica(
        &mut self,
        run_id: String,
        socket: Socket,
        data: &Data,
        environment: &mut Environment,
    ) {
        let snapshot = Message::Snapshot { data: data.clone().into(), offset: self.offset };
        socket.send(environment.within(LONGEST_SYNC_MILLISECONDS), snapshot);
        self.feeds.insert(run_id, Feed { socket, acked_offset: None, confirmed_at: None });
    }

    pub fn confirmations(&self) -> BTreeMap<String, Duration> {
        let feeds = self.feeds.iter();
        feeds.filter_map(|(run_id, feed)| Some((run_id.clone(), feed.confirmed_at?))).collect()
    }

    pub fn has_acked(&self, run_id: &str, offset: u64) -> bool {
        self.feeds.get(run_id).is_some_and(|feed| feed.acked_offset >= Some(offset))
    }

    pub fn break_links(&mut self) {
        self.feeds.clear();
    }
}

impl Process {
    /// Makes a change on a primary.
    pub fn write(&mut self, change: Change, environment: &mut Environment) {
        self.stream.offset += 1;
        for feed in self.stream.feeds.values() {
            feed.socket.send(environment.arrival(), Message::Change(change.clone()));
        }
        apply(change, &mut self.data);
    }

    pub fn replicate(&mut self, environment: &mut Environment) {
        match &self.duty.part {
            Part::Primary => self.lead(environment),
            // Its primary would otherwise admit it again.
            _ if self.stops_by.is_some() => self.upstream = None,
            Part::ReplicaOf(address) if self.upstream.is_none() && environment.one_in(5) => {
                let socket = environment.network.connect(self.machine, address.port.into());
                let (run_id, term) = (self.run_id.clone(), self.duty.term.clone());
                socket.send(environment.arrival(), Message::Follow { run_id, term });
                self.upstream = Some(Upstream { socket, offset: 0, probed_at: None });
            }
            Part::ReplicaOf(_) | Part::Idle => self.follow(environment),
        }
    }

    fn lead(&mut self, environment: &mut Environment) {
        let Environment { now, network, .. } = environment;
        self.stream.feeds.retain(|_, feed| {
            while let Some(Message::Ack { offset, probed_at }) = network.receive(*now, &feed.socket)
            {
                (feed.acked_offset, feed.confirmed_at) = (Some(offset), probed_at);
            }
            !network.is_closed(*now, &feed.socket) && !self.duty.drops_replicas
        });
        self.acknowledge_adds(environment);
        let may_hold = self.served.is_empty() || self.import.is_some();
        let interval = if may_hold { PROBE_INTERVAL / 4 } else { PROBE_INTERVAL };
        if self.clock >= self.stream.probed_at + interval {
            self.stream.probed_at = self.clock;
            self.write(Change::Probe(self.clock), environment);
        }
    }

    fn follow(&mut self, environment: &mut Environment) {
        let Some(link) = &mut self.upstream else { return };
        while let Some(message) = environment.network.receive(environment.now, &link.socket) {
            match message {
                Message::Snapshot { data, offset } => {
                    (self.data, link.offset, self.has_synced) = (*data, offset, true)
                }
                Message::Change(change) => {
                    if let Change::Probe(time) = change {
                        link.probed_at = Some(time);
                    }
                    apply(change, &mut self.data);
                    link.offset += 1;
                }
                _ => unreachable!("a primary sends nothing else"),
            }
            self.primary_heard_at = self.clock;
            let ack = Message::Ack { offset: link.offset, probed_at: link.probed_at };
            link.socket.send(environment.arrival(), ack);
        }
        self.upstream.take_if(|link| environment.network.is_closed(environment.now, &link.socket));
    }
}

fn apply(change: Change, data: &mut Data) {
    match change {
        Change::Add(block, item) => _ = data[block].insert(item),
        Change::Replace(block, items) => data[block] = items,
        Change::Probe(_) => {}
    }
}
