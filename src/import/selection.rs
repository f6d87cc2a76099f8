//! Which strings are taken.

use std::collections::HashSet;

/// The keys whose strings are kept while Redis's files are read.
pub struct StringSelection<'a> {
    pub is_chosen: &'a dyn Fn(&[u8]) -> bool,
    /// Further keys, whose values are renamed or copied to chosen ones.
    pub sources: HashSet<Vec<u8>>,
}

impl StringSelection<'_> {
    pub fn keeps(&self, key: &[u8]) -> bool {
        (self.is_chosen)(key) || self.sources.contains(key)
    }
}
