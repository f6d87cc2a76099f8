//! The commands that a user may run.

use bitvec::vec::BitVec;
use indexmap::IndexMap;

use super::catalog::{Catalog, covers, is_within};
use super::category::Categories;
use super::error::RuleError;
use super::patterns::is_one_word;
use super::redis_commands;

const MAX_RULE_BYTES: usize = 256;

#[derive(Clone)]
pub(super) struct CommandRules {
    pub catalog: &'static Catalog,
    /// Whether the rules start from `+@all`, and not from `-@all`.
    starts_with_all: bool,
    /// What each later rule names, and whether it allows that.
    rules: IndexMap<String, bool>,
    /// By the number of the command.
    allowed: BitVec,
    /// Commands that are allowed only with this first argument, as by `+select|0`.
    first_arguments: Vec<(usize, String)>,
}

impl CommandRules {
    pub fn new(catalog: &'static Catalog, allows_all: bool) -> Self {
        Self {
            catalog,
            starts_with_all: allows_all,
            rules: IndexMap::new(),
            allowed: BitVec::repeat(allows_all, catalog.len()),
            first_arguments: Vec::new(),
        }
    }

    /// Applies a rule. `target` is what follows its `+` or `-`.
    pub fn apply(&mut self, target: &[u8], is_allowed: bool) -> Result<(), RuleError> {
        let is_plain = target.len() <= MAX_RULE_BYTES && is_one_word(target);
        let target = str::from_utf8(target).ok().filter(|_| is_plain);
        let target = target.ok_or(RuleError::UnknownCommand)?.to_ascii_lowercase();
        match (target.strip_prefix('@'), target.rsplit_once('|')) {
            (Some("all"), _) => {
                *self = Self::new(self.catalog, is_allowed);
                return Ok(());
            }
            (Some(name), _) => {
                let category = Categories::find(name.as_bytes());
                let category = category.ok_or(RuleError::UnknownCommand)?;
                self.set(&self.catalog.in_category(category), is_allowed);
            }
            (None, Some((command, argument)))
                if is_allowed && self.catalog.number_of(&target).is_none() =>
            {
                self.allow_first_argument(&target, command, argument)?
            }
            _ if self.is_known(&target) => self.set(&self.catalog.named(&target), is_allowed),
            _ => return Err(RuleError::UnknownCommand),
        }
        // An earlier rule for the same commands no longer has any effect.
        self.rules.retain(|earlier, _| !is_within(earlier, &target));
        self.rules.insert(target, is_allowed);
        Ok(())
    }

    #[inline]
    pub fn allow(&self, name: &str, first_argument: Option<&[u8]>) -> bool {
        let Some(number) = self.catalog.number_of(name) else { return false };
        let is_given = |allowed: &str| {
            first_argument.is_some_and(|given| given.eq_ignore_ascii_case(allowed.as_bytes()))
        };
        self.allowed[number]
            || self.first_arguments.iter().any(|(of, allowed)| *of == number && is_given(allowed))
    }

    #[inline]
    pub fn allow_number(&self, number: usize) -> bool {
        self.allowed[number]
    }

    pub fn allow_by_name(&self, name: &str) -> bool {
        self.rules.iter().any(|(target, &is_allowed)| is_allowed && covers(target, name))
            && self.allow(name, None)
    }

    pub fn allow_all(&self) -> bool {
        self.allowed.all()
    }

    pub fn rules(&self) -> impl Iterator<Item = String> {
        let later = self.rules.iter().map(|(target, &is_allowed)| (target.as_str(), is_allowed));
        std::iter::once(("@all", self.starts_with_all))
            .chain(later)
            .map(|(target, is_allowed)| format!("{}{target}", if is_allowed { '+' } else { '-' }))
    }

    pub fn memory(&self) -> usize {
        self.rules.len() * MAX_RULE_BYTES
    }

    fn is_known(&self, name: &str) -> bool {
        self.catalog.number_of(name).is_some() || redis_commands::contains(name)
    }

    fn set(&mut self, numbers: &[usize], is_allowed: bool) {
        numbers.iter().for_each(|&number| self.allowed.set(number, is_allowed));
        self.first_arguments.retain(|(number, _)| !numbers.contains(number));
    }

    /// `target` is `command|argument`. It may also name a subcommand that only Redis has.
    fn allow_first_argument(
        &mut self,
        target: &str,
        command: &str,
        argument: &str,
    ) -> Result<(), RuleError> {
        if !self.is_known(command) {
            return Err(RuleError::UnknownCommand);
        } else if command.contains('|') {
            return Err(RuleError::ArgumentOfSubcommand);
        } else if argument.is_empty() {
            return Err(RuleError::Syntax);
        } else if redis_commands::has_subcommands(command) && !self.is_known(target) {
            return Err(RuleError::UnknownCommand);
        }
        if let Some(number) = self.catalog.number_of(command) {
            self.first_arguments.retain(|(of, earlier)| *of != number || earlier != argument);
            self.first_arguments.push((number, argument.into()));
        }
        Ok(())
    }
}
