//! The server's commands, as far as rules can tell them apart.

use indexmap::IndexMap;

use super::category::Categories;

/// A rule for Redis's command also covers the command of ours that does the same job.
const EQUIVALENTS: [(&str, &str); 5] = [
    ("psync", "mayhold.export"),
    ("psync", "mayhold.sync"),
    ("psync", "mayhold.backup"),
    ("sync", "mayhold.backup"),
    ("cf.del", "cf.mdel"),
];

/// The commands and subcommands, each with its categories. A command's number is its position.
pub struct Catalog(IndexMap<&'static str, Categories, ahash::RandomState>);

impl Catalog {
    /// The names are in lower case, and a subcommand's has the form `client|list`.
    pub fn new(commands: impl IntoIterator<Item = (&'static str, Categories)>) -> Self {
        Self(commands.into_iter().collect())
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn number_of(&self, name: &str) -> Option<usize> {
        self.0.get_index_of(name)
    }

    /// The numbers of the commands that a rule for `name` covers.
    pub(super) fn named(&self, name: &str) -> Vec<usize> {
        self.select(|command, _| covers(name, command))
    }

    pub(super) fn in_category(&self, category: Categories) -> Vec<usize> {
        self.select(|_, categories| categories.intersects(category))
    }

    fn select(&self, is_wanted: impl Fn(&str, Categories) -> bool) -> Vec<usize> {
        let numbered = self.0.iter().enumerate();
        numbered.filter(|(_, (name, its))| is_wanted(name, **its)).map(|(at, _)| at).collect()
    }
}

/// Whether a rule that names `target` applies to `command`.
pub(super) fn covers(target: &str, command: &str) -> bool {
    is_within(command, target) || EQUIVALENTS.contains(&(target, command))
}

/// Whether `name` is `command`, or one of its subcommands.
pub(super) fn is_within(name: &str, command: &str) -> bool {
    name.strip_prefix(command).is_some_and(|rest| rest.is_empty() || rest.starts_with('|'))
}
