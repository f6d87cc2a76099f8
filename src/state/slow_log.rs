//! The slow log: the latest commands that took longer than `slowlog-log-slower-than`.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::Client;
use crate::config::Config;
use crate::resp::Replies;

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
    max_entries: usize,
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
        entries.max_entries = config.slowlog_max_len;
        entries.list.truncate(entries.max_entries);
    }

    /// In microseconds.
    #[inline]
    pub fn threshold(&self) -> u64 {
        self.threshold.load(Relaxed)
    }

    pub fn add(&self, client: &Client, name: String, arguments: Vec<Vec<u8>>, microseconds: u64) {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let address = client.peer.remote.to_string();

        let Entries { list, next_id, max_entries } = &mut *self.entries.lock();
        list.push_front(Entry { id: *next_id, time, microseconds, arguments, address, name });
        list.truncate(*max_entries);
        *next_id += 1;
    }

    pub fn len(&self) -> usize {
        self.entries.lock().list.len()
    }

    pub fn clear(&self) {
        self.entries.lock().list.clear();
    }

    pub fn write(&self, max_entries: usize, replies: &mut Replies) {
        let list = &self.entries.lock().list;
        replies.array(list.len().min(max_entries));
        for entry in list.iter().take(max_entries) {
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
