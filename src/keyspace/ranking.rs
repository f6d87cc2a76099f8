//! The keys with the highest scores, in memory that does not depend on how many are offered.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use super::key::Key;
use crate::config::Db;

/// Keeps some details of each leader. Equal scores are in the order of databases and keys.
pub struct Ranking<T> {
    limit: usize,
    leaders: BTreeMap<(Reverse<u64>, Db, Key), T>,
    /// A walk may offer a key again, and with another score.
    members: HashSet<(Db, Key)>,
}

impl<T> Ranking<T> {
    pub fn new(limit: usize) -> Self {
        Self { limit, leaders: BTreeMap::new(), members: HashSet::new() }
    }

    /// Calls `details` only if the key is a leader so far.
    pub fn offer(&mut self, score: u64, db: Db, key: &Key, details: impl FnOnce() -> T) {
        let beats = |(last_score, last_db, last_key): &(Reverse<u64>, Db, Key)| {
            (Reverse(score), db, key) < (*last_score, *last_db, last_key)
        };
        let leads =
            self.leaders.len() < self.limit || self.leaders.keys().next_back().is_some_and(beats);
        if leads && self.members.insert((db, key.clone())) {
            self.leaders.insert((Reverse(score), db, key.clone()), details());
            if self.leaders.len() > self.limit
                && let Some(((_, db, key), _)) = self.leaders.pop_last()
            {
                self.members.remove(&(db, key));
            }
        }
    }

    /// The best comes first.
    pub fn into_leaders(self) -> Vec<(Db, Key, T)> {
        self.leaders.into_iter().map(|((_, db, key), details)| (db, key, details)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_leaders_are_those_of_a_full_sort_although_keys_come_twice() {
        let mut random = fastrand::Rng::with_seed(1);
        for limit in [0, 1, 7, 500] {
            let all = (0..200_u32).map(|key| (Reverse(random.u64(..20)), random.u8(..3), key));
            let mut all = Vec::from_iter(all);
            let mut offers = all.repeat(2);
            random.shuffle(&mut offers);
            let mut ranking = Ranking::new(limit);
            for (Reverse(score), db, key) in offers {
                ranking.offer(score, db, &Key::new(&key.to_be_bytes()), || key);
                assert!(ranking.members.len() <= limit);
            }
            all.sort();
            let leaders = ranking.into_leaders().into_iter().map(|(.., key)| key);
            assert!(leaders.eq(all.iter().take(limit).map(|&(.., key)| key)), "{limit}");
        }
    }
}
