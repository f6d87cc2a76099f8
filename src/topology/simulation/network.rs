//! Connections between nodes. As with TCP, a partition delays messages and keeps their order.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::items::{Block, Data, Item, Items};

pub const MAX_MACHINES: usize = 9;

/// An index of the world's machines, and also the port in a node's address.
pub type MachineId = usize;

#[derive(Clone)]
pub enum Change {
    Add(Block, Item),
    Replace(Block, Items),
    /// Has the primary's clock reading.
    Probe(Duration),
}

pub enum Message {
    Follow { run_id: String, term: String },
    Snapshot { data: Box<Data>, offset: u64 },
    Change(Change),
    Ack { offset: u64, probed_at: Option<Duration> },
    Fetch { move_id: u64, term: String },
    EndOfExport,
}

type Pipe = Rc<RefCell<VecDeque<(Duration, Message)>>>;

/// One end of a connection. Dropping it closes the connection.
pub struct Socket {
    local: MachineId,
    peer: MachineId,
    incoming: Pipe,
    outgoing: Pipe,
}

impl Socket {
    pub fn send(&self, arrives_at: Duration, message: Message) {
        self.outgoing.borrow_mut().push_back((arrives_at, message));
    }
}

#[derive(Default)]
pub struct Network {
    /// By sender, and then by receiver.
    pub cut_until: [[Duration; MAX_MACHINES]; MAX_MACHINES],
    /// How much longer the messages from and to each machine take, and until when.
    pub lags: [(Duration, Duration); MAX_MACHINES],
    /// The connections that wait to be accepted. It is `None` where no process listens.
    pub backlogs: [Option<Vec<Socket>>; MAX_MACHINES],
}

impl Network {
    pub fn connect(&mut self, local: MachineId, peer: MachineId) -> Socket {
        let (incoming, outgoing) = (Pipe::default(), Pipe::default());
        if let Some(backlog) = &mut self.backlogs[peer] {
            let (incoming, outgoing) = (outgoing.clone(), incoming.clone());
            backlog.push(Socket { local: peer, peer: local, incoming, outgoing });
        }
        Socket { local, peer, incoming, outgoing }
    }

    /// Returns a connection with its first message.
    pub fn accept(&mut self, now: Duration, machine: MachineId) -> Option<(Socket, Message)> {
        let mut backlog = self.backlogs[machine].as_ref()?.iter().enumerate();
        let (index, first) = backlog.find_map(|(at, it)| Some((at, self.receive(now, it)?)))?;
        Some((self.backlogs[machine].as_mut()?.remove(index), first))
    }

    pub fn receive(&self, now: Duration, socket: &Socket) -> Option<Message> {
        let mut pipe = socket.incoming.borrow_mut();
        let arrives_at = pipe.front()?.0 + self.lag(now, socket.peer) + self.lag(now, socket.local);
        let has_arrived = arrives_at <= now && self.hears_peer(now, socket);
        has_arrived.then(|| pipe.pop_front().unwrap().1)
    }

    pub fn is_closed(&self, now: Duration, socket: &Socket) -> bool {
        Rc::strong_count(&socket.incoming) == 1
            && socket.incoming.borrow().is_empty()
            && self.hears_peer(now, socket)
    }

    fn lag(&self, now: Duration, machine: MachineId) -> Duration {
        let (lag, until) = self.lags[machine];
        if now < until { lag } else { Duration::ZERO }
    }

    fn hears_peer(&self, now: Duration, socket: &Socket) -> bool {
        self.cut_until[socket.peer][socket.local] <= now
    }
}
