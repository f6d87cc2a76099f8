//! Sums up the errors of many keys, so that one cause does not fill the terminal.

use std::fmt::{self, Display};

use indexmap::IndexMap;

use super::terminal::{pluralize, quoted};

const MAX_NAMED_KEYS: usize = 10;
/// A server's error may name its key, and then no two causes are alike.
const MAX_CAUSES: usize = 20;

/// The keys that failed, by cause. It is displayed as whole lines, or as nothing if it is empty.
pub struct Failures {
    outcome: &'static str,
    by_cause: IndexMap<String, Keys>,
}

#[derive(Default)]
struct Keys {
    count: u64,
    names: Vec<String>,
}

impl Failures {
    /// `outcome` follows a number of keys, as "not copied" does.
    pub fn new(outcome: &'static str) -> Self {
        Self { outcome, by_cause: IndexMap::new() }
    }

    /// `cause` should not name the key, so that it reads the same for all keys that share it.
    pub fn record(&mut self, db: i64, key: &[u8], cause: impl Display) {
        let mut cause = cause.to_string();
        if self.by_cause.len() >= MAX_CAUSES && !self.by_cause.contains_key(&cause) {
            cause = "other causes".into();
        }
        let keys = self.by_cause.entry(cause).or_default();
        keys.count += 1;
        if keys.names.len() < MAX_NAMED_KEYS {
            keys.names.push(key_name(db, key));
        }
    }

    pub fn count(&self) -> u64 {
        self.by_cause.values().map(|keys| keys.count).sum()
    }
}

pub fn key_name(db: i64, key: &[u8]) -> String {
    if db == 0 { quoted(key) } else { format!("{} in database {db}", quoted(key)) }
}

impl Display for Failures {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (cause, Keys { count, names }) in &self.by_cause {
            writeln!(out, "{} {}: {cause}", pluralize(*count, "key"), self.outcome)?;
            match count - names.len() as u64 {
                0 => writeln!(out, "  {}", names.join(", "))?,
                more => writeln!(out, "  {} and {more} more", names.join(", "))?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_cause_is_given_once_with_its_first_keys() {
        let mut failures = Failures::new("not copied");
        failures.record(3, b"a\n", "it is odd");
        (0..12).for_each(|number| failures.record(0, &[b'a' + number], "no room"));
        let expected = r#"1 key not copied: it is odd
  "a\n" in database 3
12 keys not copied: no room
  "a", "b", "c", "d", "e", "f", "g", "h", "i", "j" and 2 more
"#;
        assert_eq!((failures.count(), &*failures.to_string()), (13, expected));
    }

    #[test]
    fn causes_that_all_differ_are_cut_short_but_counted() {
        let mut failures = Failures::new("not copied");
        (0..1000).for_each(|number| failures.record(0, b"k", number));
        assert_eq!(failures.count(), 1000);
        assert!(failures.to_string().contains("980 keys not copied: other causes"));
    }
}
