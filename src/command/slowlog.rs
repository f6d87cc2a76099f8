//! The latest commands that took long.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::Client;
use super::arguments::without_secrets;
use super::errors::quote;
use super::spec::{Command, Handler};
use crate::config::Config;
use crate::resp::{Args, Replies, Requests};

// As in Redis.
const MOST_ARGUMENTS: usize = 32;
const ARGUMENT_BYTES: usize = 128;

struct Entry {
    id: u64,
    time: u64,
    microseconds: u64,
    arguments: Vec<Vec<u8>>,
    address: String,
    name: String,
}

#[derive(Default)]
struct Entries {
    /// Newest first.
    list: VecDeque<Entry>,
    next_id: u64,
    most: usize,
}

#[derive(Default)]
pub struct SlowLog {
    /// In microseconds.
    threshold: AtomicU64,
    entries: Mutex<Entries>,
}

impl SlowLog {
    pub fn configure(&self, config: &Config) {
        self.threshold
            .store(config.slowlog_log_slower_than.try_into().unwrap_or(u64::MAX), Relaxed);
        let entries = &mut *self.entries.lock();
        entries.most = config.slowlog_max_len;
        entries.list.truncate(entries.most);
    }

    /// Requests that ran together share their time by their numbers of arguments.
    pub fn consider(
        &self,
        client: &Client,
        command: &Command,
        requests: Requests<'_>,
        took: Duration,
    ) {
        let (threshold, took) = (u128::from(self.threshold.load(Relaxed)), took.as_micros());
        if took < threshold || matches!(command.handler, Handler::Exec) {
            return;
        }
        let words: usize = requests.iter().map(Args::len).sum();
        for args in requests.iter() {
            let share = took * args.len() as u128 / words as u128;
            if share >= threshold {
                self.add(client, abridged(command, args), share as u64);
            }
        }
    }

    fn add(&self, client: &Client, arguments: Vec<Vec<u8>>, microseconds: u64) {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let address = client.peer.remote.to_string();
        let name = quote(client.labels.lock().name.as_bytes()).into();
        let Entries { list, next_id, most } = &mut *self.entries.lock();
        list.push_front(Entry { id: *next_id, time, microseconds, arguments, address, name });
        list.truncate(*most);
        *next_id += 1;
    }

    pub fn len(&self) -> usize {
        self.entries.lock().list.len()
    }

    pub fn clear(&self) {
        self.entries.lock().list.clear();
    }

    pub fn write(&self, most: usize, replies: &mut Replies) {
        let list = &self.entries.lock().list;
        replies.array(list.len().min(most));
        for entry in list.iter().take(most) {
            replies.array(6);
            [entry.id, entry.time, entry.microseconds]
                .into_iter()
                .for_each(|number| replies.integer(number));
            replies.bulks(&entry.arguments);
            replies.bulk(&entry.address);
            replies.bulk(&entry.name);
        }
    }
}

fn abridged(command: &Command, args: Args<'_>) -> Vec<Vec<u8>> {
    let shorten = |argument: &[u8]| match argument.split_at_checked(ARGUMENT_BYTES) {
        Some((start, rest @ [_, ..])) => {
            [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
        }
        _ => argument.to_vec(),
    };
    let mut arguments =
        Vec::from_iter(without_secrets(command, args).take(MOST_ARGUMENTS).map(shorten));
    if let Some(rest @ 1..) = args.len().checked_sub(MOST_ARGUMENTS) {
        arguments[MOST_ARGUMENTS - 1] = format!("... ({} more arguments)", rest + 1).into();
    }
    arguments
}
