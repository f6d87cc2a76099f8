//! The latest denials of commands and logins, for `ACL LOG`, and how many there have been.

use std::collections::VecDeque;

use parking_lot::Mutex;

/// As in Redis, a repeated denial raises the count of its entry, if that is among this many of the
/// latest, and has been updated within this time.
const GROUPED_ENTRIES: usize = 10;
const GROUPED_MILLISECONDS: u64 = 60_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DenialReason {
    Auth,
    Command,
    Key,
    Channel,
}

impl DenialReason {
    pub const ALL: [Self; 4] = [Self::Auth, Self::Command, Self::Key, Self::Channel];

    pub fn name(self) -> &'static str {
        ["auth", "command", "key", "channel"][self as usize]
    }
}

/// What was denied, and to whom.
#[derive(Clone, PartialEq, Eq)]
pub struct AclEvent {
    pub reason: DenialReason,
    /// `toplevel`, `multi` or `lua`.
    pub context: &'static str,
    /// The command, the key or the channel.
    pub object: Vec<u8>,
    pub username: Vec<u8>,
}

#[derive(Clone)]
pub struct AclLogEntry {
    pub id: u64,
    pub event: AclEvent,
    pub count: u64,
    /// Of the client that was denied last.
    pub client_info: String,
    /// In Unix milliseconds.
    pub created: u64,
    pub updated: u64,
}

#[derive(Default)]
struct Denials {
    /// The latest is first.
    latest: VecDeque<AclLogEntry>,
    max_length: usize,
    next_id: u64,
    totals: [u64; DenialReason::ALL.len()],
}

#[derive(Default)]
pub struct AclLog(Mutex<Denials>);

impl AclLog {
    pub fn set_max_length(&self, max_length: usize) {
        let mut entries = self.0.lock();
        entries.max_length = max_length;
        entries.latest.truncate(max_length);
    }

    pub fn record(&self, event: AclEvent, client_info: String, now: u64) {
        let Denials { latest, max_length, next_id, totals } = &mut *self.0.lock();
        totals[event.reason as usize] += 1;
        let is_same = |entry: &AclLogEntry| {
            entry.event == event && now.abs_diff(entry.updated) <= GROUPED_MILLISECONDS
        };
        let position = latest.iter().take(GROUPED_ENTRIES).position(is_same);
        let (id, count, created) = match position.and_then(|index| latest.remove(index)) {
            Some(earlier) => (earlier.id, earlier.count + 1, earlier.created),
            None => (std::mem::replace(next_id, *next_id + 1), 1, now),
        };
        latest.push_front(AclLogEntry { id, event, count, client_info, created, updated: now });
        latest.truncate(*max_length);
    }

    pub fn latest(&self, count: usize) -> Vec<AclLogEntry> {
        self.0.lock().latest.iter().take(count).cloned().collect()
    }

    pub fn clear(&self) {
        self.0.lock().latest.clear();
    }

    pub fn total(&self, reason: DenialReason) -> u64 {
        self.0.lock().totals[reason as usize]
    }

    pub fn reset_totals(&self) {
        self.0.lock().totals = Default::default();
    }
}
