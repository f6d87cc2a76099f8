//! Tells what a filter lacks from what has merely not arrived yet.
//!
//! Under constant writes, a follower lacks something each time that one looks. So a filter passes
//! once all that it lacked at one look is no longer lacking at a later one: it has arrived, or has
//! been deleted from the first filter too.

#[derive(Default)]
pub struct Suspects {
    /// What was lacking at an earlier look, sorted.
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

impl Suspects {
    /// Starts a look, which remembers up to `limit` suspects.
    pub fn begin(&mut self, limit: usize) {
        (self.current, self.persists, self.limit) = (Sample::default(), false, limit);
    }

    /// How many suspects are kept for the next look.
    pub fn kept(&self) -> usize {
        self.earlier.as_ref().map_or(0, |earlier| earlier.ids.len())
    }

    /// Whether further suspects could change the outcome of this look.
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

    /// Ends a look that has covered the whole filter, and returns whether the filter passes.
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

    fn passes(looks: &[&[u64]]) -> Vec<bool> {
        let mut suspects = Suspects::default();
        let look = |lacking: &&[u64]| {
            suspects.begin(2);
            for &id in *lacking {
                if suspects.wants_more() {
                    suspects.note(id);
                }
            }
            suspects.end()
        };
        looks.iter().map(look).collect()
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
