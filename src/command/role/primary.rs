//! A primary's list of its replicas, and how far each has come.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::{Position, Replica, Role, Written};
use crate::command::errors::{self, Result};
use crate::command::{Client, Order};
use crate::persist::BacklogReader;

const MOST_REPLICAS: usize = 16;

impl Role {
    /// Lists a replica. Gives the history, and a follower if the replica can resume from `wanted`.
    pub(in crate::command) fn attach(
        &self,
        replica: Replica,
        wanted: &Position,
    ) -> Result<(String, Option<BacklogReader>)> {
        self.change(|standing| {
            if standing.upstream.is_some() {
                return Err(errors::CHAINED_REPLICA);
            }
            // Its former link may still look alive, and would count twice.
            let former = standing.replicas.extract_if(.., |other| other.run_id == replica.run_id);
            former.for_each(|other| other.client.give(Order::Close));
            if standing.replicas.len() >= MOST_REPLICAS {
                return Err(errors::TOO_MANY_REPLICAS);
            }
            standing.replicas.push(replica);
            let resumed = (wanted.history == standing.history)
                .then(|| BacklogReader::new(&self.log, wanted.offset));
            Ok((standing.history.clone(), resumed.flatten()))
        })
    }

    pub fn detach(&self, client: &Client) {
        self.change(|standing| standing.replicas.retain(|replica| replica.client.id != client.id));
    }

    pub fn note_report(&self, client: &Client, offset: Option<u64>) {
        self.change(|standing| {
            for replica in
                standing.replicas.iter_mut().filter(|replica| replica.client.id == client.id)
            {
                (replica.offset, replica.last_heard) = (offset, Instant::now());
            }
        });
    }

    pub fn written_up_to(&self, offset: u64) -> Written {
        Written { demotions: self.demotions.load(Relaxed), offset }
    }

    pub fn replicas_with(&self, written: Written) -> Option<usize> {
        let standing = self.standing.lock();
        let replicas =
            standing.replicas.iter().filter(|replica| replica.offset >= Some(written.offset));
        (written.demotions == self.demotions.load(Relaxed)).then(|| replicas.count())
    }
}
