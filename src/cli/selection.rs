//! Which keys `copy`, `compare` and `import` take: `--match`, `--strings` and `--no-filters`.

use std::ffi::{OsStr, OsString};

use super::terminal::{pluralize, quoted};
use crate::glob::{Glob, PatternTooLong};

pub const STRINGS_HINT: &str =
    "To take strings too, such as the bitmaps of a Bloom filter library, pass --strings PATTERN.";

#[derive(clap::Args)]
pub struct SelectionOptions {
    /// Take only the filters that match
    #[arg(long = "match", value_name = "PATTERN", default_value = "*")]
    filters: OsString,
    /// Also take the strings that match, such as bitmaps; may be repeated
    #[arg(long, value_name = "PATTERN")]
    strings: Vec<OsString>,
    /// Take only those strings, as when the filters have moved already
    #[arg(long, requires = "strings", conflicts_with = "filters")]
    no_filters: bool,
}

impl SelectionOptions {
    pub fn selection(&self) -> Result<KeySelection, PatternTooLong> {
        Ok(KeySelection {
            filters: (!self.no_filters).then(|| KeyGlob::new(&self.filters)).transpose()?,
            strings: self
                .strings
                .iter()
                .map(|text| KeyGlob::new(text))
                .collect::<Result<_, _>>()?,
        })
    }
}

struct KeyGlob {
    text: Vec<u8>,
    glob: Glob,
}

impl KeyGlob {
    fn new(text: &OsStr) -> Result<Self, PatternTooLong> {
        let text = text.as_encoded_bytes();
        Ok(Self { text: text.into(), glob: Glob::new(text)? })
    }
}

pub struct KeySelection {
    filters: Option<KeyGlob>,
    strings: Vec<KeyGlob>,
}

impl KeySelection {
    pub fn takes_strings(&self) -> bool {
        !self.strings.is_empty()
    }

    pub fn takes_filter(&self, key: &[u8]) -> bool {
        self.filters.as_ref().is_some_and(|pattern| pattern.glob.matches(key))
    }

    pub fn takes_string(&self, key: &[u8]) -> bool {
        self.strings.iter().any(|pattern| pattern.glob.matches(key))
    }

    /// One pattern for `SCAN` that covers all that is taken.
    pub fn covering_pattern(&self) -> &[u8] {
        match (&self.filters, &self.strings[..]) {
            (Some(only), []) | (None, [only]) => &only.text,
            _ => b"*",
        }
    }

    /// The pattern of `--match`. `*` counts as none, so that an empty source is no error.
    pub fn filter_pattern(&self) -> Option<&[u8]> {
        self.filters.as_ref().map(|pattern| &pattern.text[..]).filter(|&text| text != b"*")
    }

    /// Returns a sentence for each pattern that matches none of the strings that were found.
    pub fn describe_unmatched<'a>(
        &self,
        found: impl Iterator<Item = &'a Vec<u8>> + Clone,
    ) -> Vec<String> {
        let unmatched =
            self.strings.iter().filter(|it| !found.clone().any(|key| it.glob.matches(key)));
        unmatched.map(|pattern| format!("No string matches {}.", quoted(&pattern.text))).collect()
    }

    /// Such as "2 filters and 1 string". It mentions only what was asked for.
    pub fn describe_counts(&self, filters: u64, strings: u64) -> String {
        let filters = self.filters.is_some().then(|| pluralize(filters, "filter"));
        let strings = self.takes_strings().then(|| pluralize(strings, "string"));
        Vec::from_iter(filters.into_iter().chain(strings)).join(" and ")
    }

    /// The word for one of the keys that are taken.
    pub fn noun(&self) -> &'static str {
        if self.takes_strings() { "key" } else { "filter" }
    }
}
