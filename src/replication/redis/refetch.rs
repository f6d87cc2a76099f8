//! When to ask for a new snapshot, because the stream has left filters incomplete.

use std::time::{Duration, Instant};

/// Redis may still be loading the filter, or it may never fit here, and each attempt makes Redis
/// fork. So the pause doubles from the first to the last of these.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(600);
/// The pause starts over once no snapshot has been needed for this long.
const BACKOFF_RESET_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Refetch {
    /// How many filters were incomplete at the last count.
    pub unfetched: usize,
    /// Whether there may be more since.
    pub is_count_outdated: bool,
    /// How many filters no snapshot can bring.
    pub unconvertible: usize,
    /// Whether filters may have been created with other defaults than Redis's.
    pub defaults_changed: bool,
    pause: Duration,
    due: Option<Instant>,
    last_needed: Option<Instant>,
}

impl Refetch {
    /// Returns true once for each attempt.
    pub fn is_due(&mut self, now: Instant) -> bool {
        self.unconvertible = self.unconvertible.min(self.unfetched);
        if self.unfetched == self.unconvertible && !self.defaults_changed {
            self.due = None;
            self.pause = self
                .last_needed
                .filter(|&time| now < time + BACKOFF_RESET_AFTER)
                .map_or(Duration::ZERO, |_| self.pause);
            return false;
        }
        self.last_needed = Some(now);
        let due = *self.due.get_or_insert_with(|| {
            self.pause = (self.pause * 2).clamp(FIRST_PAUSE, MAX_PAUSE);
            now + self.pause
        });
        self.due.take_if(|_| due <= now).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_grows_until_no_snapshot_has_been_needed_for_a_while() {
        let start = Instant::now();
        let mut refetch = Refetch { unconvertible: 1, ..Refetch::default() };
        let mut attempts = Vec::new();
        for second in 0..200 {
            // Each snapshot brings the filter, and Redis soon loads another.
            refetch.unfetched |= usize::from([5, 10, 15, 100].contains(&second));
            if refetch.is_due(start + Duration::from_secs(second)) {
                refetch.unfetched = 0;
                attempts.push(second);
            }
        }
        assert_eq!(attempts, [6, 12, 19, 101]);
    }
}
