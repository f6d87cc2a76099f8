//! Turns operators' requests into proposals, one at a time.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::state::{AgentInbox, Submission, SubmitError};
use crate::topology::Topology;

struct Pending {
    submission: Submission,
    /// It is judged only on a topology that was read after this.
    taken_at: Duration,
    is_sent: bool,
}

#[derive(Default)]
pub struct OperatorRequests {
    pending: Option<Pending>,
}

impl OperatorRequests {
    /// Returns whether a request waits.
    pub fn refill(&mut self, inbox: &AgentInbox, now: Duration) -> bool {
        self.pending.take_if(|it| !it.is_sent && it.submission.deadline < Instant::now());
        if self.pending.is_none() {
            let begin = |submission| Pending { submission, taken_at: now, is_sent: false };
            self.pending = inbox.take_submission().map(begin);
        }
        self.pending.is_some()
    }

    /// The proposal must be sent, and its outcome passed to [`Self::settle`].
    pub fn propose(
        &mut self,
        topology: &Topology,
        read_at: Duration,
        present: &BTreeSet<String>,
    ) -> Option<Topology> {
        let pending = self.pending.as_mut().filter(|pending| read_at >= pending.taken_at)?;
        let outcome = topology.with_request(&pending.submission.request, present);
        pending.is_sent = outcome.is_ok();
        outcome.map_err(|error| self.answer(Err(SubmitError::Refused(error)))).ok()
    }

    /// Call for every answer from etcd: `None` for an error, and otherwise whether a proposal was
    /// stored, and the version now.
    pub fn settle(&mut self, outcome: Option<(bool, u64)>) {
        let Some(pending) = self.pending.as_mut().filter(|pending| pending.is_sent) else { return };
        match outcome {
            Some((true, version)) => self.answer(Ok(version)),
            Some((false, _)) => pending.is_sent = false,
            None => self.answer(Err(SubmitError::NoAnswer)),
        }
    }

    fn answer(&mut self, outcome: Result<u64, SubmitError>) {
        if let Some(pending) = self.pending.take() {
            // The client may have stopped waiting.
            let _ = pending.submission.answer.send(outcome);
        }
    }
}
