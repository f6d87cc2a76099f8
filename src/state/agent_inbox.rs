//! What commands and transfers leave for the thread that acts on the cluster's topology.

use std::collections::VecDeque;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::topology::{ExportStage, ImportStage, Request, RequestError};

/// Why an operator's request has not been stored.
pub enum SubmitError {
    Refused(RequestError),
    /// It may still take effect.
    NoAnswer,
}

pub struct Submission {
    pub request: Request,
    /// Nobody waits for the answer from then on.
    pub deadline: Instant,
    /// Takes the version of the topology that has the request.
    pub answer: mpsc::Sender<Result<u64, SubmitError>>,
}

#[derive(Default)]
pub struct AgentInbox {
    submissions: Mutex<VecDeque<Submission>>,
    // The transfers under way, each with the id of its move.
    export: Mutex<Option<(u64, ExportStage)>>,
    import: Mutex<Option<(u64, ImportStage)>>,
    has_news: Mutex<bool>,
    woken: Condvar,
}

impl AgentInbox {
    /// Blocks until the request has been stored in etcd, or has failed.
    pub fn submit(&self, request: Request, patience: Duration) -> Result<u64, SubmitError> {
        let (answer, outcome) = mpsc::channel();
        let deadline = Instant::now() + patience;
        self.submissions.lock().push_back(Submission { request, deadline, answer });
        self.wake();
        outcome.recv_timeout(patience).unwrap_or(Err(SubmitError::NoAnswer))
    }

    pub fn take_submission(&self) -> Option<Submission> {
        self.submissions.lock().pop_front()
    }

    pub fn export(&self) -> Option<(u64, ExportStage)> {
        *self.export.lock()
    }

    pub fn import(&self) -> Option<(u64, ImportStage)> {
        self.import.lock().clone()
    }

    /// Returns false, and does nothing, if another export has not ended yet.
    pub fn begin_export(&self, id: u64) -> bool {
        let mut export = self.export.lock();
        let is_free = export.is_none();
        export.get_or_insert((id, ExportStage::Copying));
        is_free
    }

    pub fn set_export(&self, export: Option<(u64, ExportStage)>) {
        if std::mem::replace(&mut *self.export.lock(), export) != export {
            self.wake();
        }
    }

    pub fn set_import(&self, id: u64, stage: ImportStage) {
        *self.import.lock() = Some((id, stage));
        self.wake();
    }

    pub fn wake(&self) {
        *self.has_news.lock() = true;
        self.woken.notify_one();
    }

    /// Waits for [`Self::wake`], unless that has been called since the last wait.
    pub fn wait(&self, limit: Duration) {
        let mut has_news = self.has_news.lock();
        self.woken.wait_while_for(&mut has_news, |has_news| !*has_news, limit);
        *has_news = false;
    }
}
