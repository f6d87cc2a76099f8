//! A primary's list of its replicas, and how far each has come.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::{Replica, ReplicationPosition, Role, WriteOffset};
use crate::command::errors::{self, Result};
use crate::command::{Client, ClientState};
use crate::persist::BacklogReader;

const MOST_REPLICAS: usize = 16;

impl Role {
    /// Lists a replica. Gives the history, and a follower if the replica can resume from `wanted`.
    pub(in crate::command) fn attach(
        &self,
        replica: Replica,
        wanted: &ReplicationPosition,
    ) -> Result<(String, Option<BacklogReader>)> {
        self.change(|state| {
            if state.primary_link.is_some() {
                return Err(errors::CHAINED_REPLICA);
            }
            // Its former link may still look alive, and would count twice.
            let former = state.replicas.extract_if(.., |other| other.run_id == replica.run_id);
            former.for_each(|other| other.client.advance_to(ClientState::Closing));
            if state.replicas.len() >= MOST_REPLICAS {
                return Err(errors::TOO_MANY_REPLICAS);
            }
            state.replicas.push(replica);
            let resumed = (wanted.replication_id == state.replication_id)
                .then(|| BacklogReader::new(&self.log, wanted.offset));
            Ok((state.replication_id.clone(), resumed.flatten()))
        })
    }

    pub fn detach(&self, client: &Client) {
        self.change(|state| state.replicas.retain(|replica| replica.client.id != client.id));
    }

    pub fn record_ack(&self, client: &Client, offset: Option<u64>) {
        self.change(|state| {
            for replica in
                state.replicas.iter_mut().filter(|replica| replica.client.id == client.id)
            {
                (replica.offset, replica.last_heard) = (offset, Instant::now());
            }
        });
    }

    pub fn written_up_to(&self, offset: u64) -> WriteOffset {
        WriteOffset { demotions: self.demotions.load(Relaxed), offset }
    }

    pub fn replicas_with(&self, written: WriteOffset) -> Option<usize> {
        let state = self.state.lock();
        let replicas =
            state.replicas.iter().filter(|replica| replica.offset >= Some(written.offset));
        (written.demotions == self.demotions.load(Relaxed)).then(|| replicas.count())
    }
}
