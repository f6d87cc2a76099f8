//! Tells what a filter lacks from what has merely not arrived yet.
//!
//! Under constant writes, a follower lacks something in every round. So a filter passes once all
//! that it lacked in one round is no longer lacking in a later one: it has arrived, or has been
//! deleted from the first filter too.

#[derive(Default)]
pub struct LagTracker {
    /// What was lacking in an earlier round, sorted.
    earlier: Option<Sample>,
    current: Sample,
    /// Whether something in `earlier` is still lacking.
    persists: bool,
    limit: usize,
}

#[derive(Default)]
struct Sample {
    ids: Vec<u64>,
    /// Whether more was lacking than the limit allows to remember.
    is_partial: bool,
}

impl LagTracker {
    /// Starts a round, which remembers up to `limit` missing bits or entries.
    pub fn begin(&mut self, limit: usize) {
        (self.current, self.persists, self.limit) = (Sample::default(), false, limit);
    }

    /// How many ids are remembered for the next round.
    pub fn remembered(&self) -> usize {
        self.earlier.as_ref().map_or(0, |earlier| earlier.ids.len())
    }

    /// Whether further calls of [`Self::note`] could change the outcome of this round.
    pub fn wants_more(&self) -> bool {
        !self.persists && (self.earlier.is_some() || !self.current.is_partial)
    }

    /// Notes a bit or an entry that is lacking. Two that share an id can only delay a pass.
    pub fn note(&mut self, id: u64) {
        self.persists |= self.earlier.as_ref().is_some_and(|it| it.ids.binary_search(&id).is_ok());
        if self.current.ids.len() < self.limit {
            self.current.ids.push(id);
        } else {
            self.current.is_partial = true;
        }
    }

    /// Ends a round that has covered the whole filter, and returns whether the filter passes.
    pub fn end(&mut self) -> bool {
        let mut current = std::mem::take(&mut self.current);
        if self.persists {
            return false;
        }
        if current.ids.is_empty() || self.earlier.take().is_some_and(|it| !it.is_partial) {
            self.earlier = None;
            return true;
        }
        current.ids.sort_unstable();
        self.earlier = Some(current);
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(rounds: &[&[u64]]) -> Vec<bool> {
        let mut lag = LagTracker::default();
        let round = |lacking: &&[u64]| {
            lag.begin(2);
            for &id in *lacking {
                if lag.wants_more() {
                    lag.note(id);
                }
            }
            lag.end()
        };
        rounds.iter().map(round).collect()
    }

    #[test]
    fn a_follower_that_is_always_a_little_behind_passes() {
        assert_eq!(passes(&[&[]]), [true]);
        assert_eq!(passes(&[&[2, 1], &[3, 4, 5]]), [false, true]);
    }

    #[test]
    fn what_stays_away_never_passes_even_if_it_was_beyond_the_limit() {
        assert_eq!(passes(&[&[9, 1], &[2, 3, 4, 9], &[9]]), [false; 3]);
        assert_eq!(passes(&[&[1, 2, 9], &[3, 9], &[9], &[4]]), [false, false, false, true]);
    }
}
