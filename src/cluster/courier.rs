//! Takes the agent's requests to etcd, one at a time, so that their answers come in order.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use super::etcd::{Etcd, EtcdError, Stored};
use crate::keyspace::Clock;
use crate::topology::Topology;

pub struct Answer {
    /// The clock's uptime before the request was sent.
    pub asked_at: Duration,
    /// Whether a proposal has been stored, and the topology that etcd has now.
    pub outcome: Result<(bool, Arc<Topology>), EtcdError>,
}

pub struct Courier {
    /// A proposal, or `None` for a read.
    requests: mpsc::Sender<Option<Topology>>,
    answers: mpsc::Receiver<Answer>,
    is_busy: bool,
}

impl Courier {
    pub fn start(
        etcd: Arc<Etcd>,
        clock: Clock,
        on_answer: impl Fn() + Send + 'static,
    ) -> io::Result<Self> {
        let (requests, inbox) = mpsc::channel::<Option<Topology>>();
        let (outbox, answers) = mpsc::channel();
        let mut known = Stored::default();
        let serve = move || {
            for proposal in inbox {
                let asked_at = clock.uptime();
                // A proposal is made from the version before it, which the agent may have
                // kept although etcd has told of another.
                let outcome = match proposal.filter(|next| follows(next, &known.topology)) {
                    Some(next) => etcd.swap(&known, &next),
                    None => etcd.read(&known).map(|stored| (false, stored)),
                };
                let outcome = outcome.map(|(is_stored, stored)| {
                    known = stored;
                    (is_stored, known.topology.clone())
                });
                let _ = outbox.send(Answer { asked_at, outcome });
                on_answer();
            }
        };
        thread::Builder::new().name("mayhold-etcd".into()).spawn(serve)?;
        Ok(Self { requests, answers, is_busy: false })
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Sends a proposal, or with `None` a read. The courier must not be busy.
    pub fn send(&mut self, proposal: Option<Topology>) {
        self.is_busy = true;
        self.requests.send(proposal).expect("the courier runs until the process ends");
    }

    pub fn take_answer(&mut self) -> Option<Answer> {
        self.answers.try_recv().ok().inspect(|_| self.is_busy = false)
    }
}

fn follows(next: &Topology, current: &Topology) -> bool {
    next.version == current.version + 1 && (next.id == current.id || current.is_absent())
}
