//! `--strings` and `--no-filters`

use std::ffi::OsString;

use crate::cli::terminal::{pluralize, quoted};
use crate::glob::{Glob, PatternTooLong};

pub const STRINGS_HINT: &str =
    "To take strings too, such as the bitmaps of a Bloom filter library, pass --strings PATTERN.";

#[derive(clap::Args)]
pub struct StringOptions {
    /// Also take the strings that match, such as bitmaps; may be repeated, and --match narrows it
    #[arg(long, value_name = "PATTERN")]
    strings: Vec<OsString>,
    /// Take only those strings, as when the filters have moved already
    #[arg(long, requires = "strings")]
    no_filters: bool,
}

impl StringOptions {
    pub fn patterns(&self) -> Result<StringPatterns, PatternTooLong> {
        let texts = self.strings.iter().map(|text| text.as_encoded_bytes());
        let patterns = texts.map(|text| Ok((quoted(text), Glob::new(text)?)));
        Ok(StringPatterns {
            patterns: patterns.collect::<Result<_, _>>()?,
            takes_filters: !self.no_filters,
        })
    }
}

pub struct StringPatterns {
    /// Each with its text in quotes.
    patterns: Vec<(String, Glob)>,
    pub takes_filters: bool,
}

impl StringPatterns {
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub fn matches(&self, key: &[u8]) -> bool {
        self.patterns.iter().any(|(_, glob)| glob.matches(key))
    }

    /// Returns a sentence for each pattern that matches none of the strings that were found.
    pub fn describe_unmatched<'a>(
        &self,
        found: impl Iterator<Item = &'a Vec<u8>> + Clone,
        is_narrowed: bool,
    ) -> Vec<String> {
        let within = if is_narrowed { " as well as --match" } else { "" };
        let unmatched =
            self.patterns.iter().filter(|(_, glob)| !found.clone().any(|key| glob.matches(key)));
        unmatched.map(|(text, _)| format!("No string matches {text}{within}.")).collect()
    }

    /// Such as "2 filters and 1 string". It mentions only what was asked for.
    pub fn describe_counts(&self, filters: u64, strings: u64) -> String {
        let filters = self.takes_filters.then(|| pluralize(filters, "filter"));
        let strings = (!self.is_empty()).then(|| pluralize(strings, "string"));
        Vec::from_iter(filters.into_iter().chain(strings)).join(" and ")
    }

    /// The word for one of the keys that are taken.
    pub fn noun(&self) -> &'static str {
        if self.is_empty() { "filter" } else { "key" }
    }
}
