//! The keys and the channels that a user may use.

use std::sync::Arc;

use indexmap::IndexMap;

use super::error::RuleError;
use crate::glob::Glob;
use crate::resp::same_bytes;

/// What a command needs of a key, or what a pattern grants.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KeyAccess(u8);

impl KeyAccess {
    /// Asks only whether the key exists or how it is stored, which every matching pattern allows.
    pub const METADATA: Self = Self(0);
    pub const READ: Self = Self(1);
    pub const WRITE: Self = Self(2);
    pub const READ_WRITE: Self = Self(3);

    /// Parses the letters between `%` and `~`.
    pub(super) fn parse(letters: &[u8]) -> Result<Self, RuleError> {
        match &letters.to_ascii_uppercase()[..] {
            b"R" => Ok(Self::READ),
            b"W" => Ok(Self::WRITE),
            b"RW" | b"WR" => Ok(Self::READ_WRITE),
            _ => Err(RuleError::Syntax),
        }
    }

    /// The start of the rule that grants this.
    pub(super) fn rule_prefix(self) -> &'static str {
        match self {
            Self::READ => "%R~",
            Self::WRITE => "%W~",
            _ => "~",
        }
    }

    #[inline]
    fn includes(self, needed: Self) -> bool {
        self.0 & needed.0 == needed.0
    }
}

const MATCH_ALL: &[u8] = b"*";
/// What a pattern takes beside its text and its glob.
const PATTERN_OVERHEAD: usize = 96;

/// Nearly all patterns are a name, or a name and a star. Those are matched without a glob, which
/// takes longer and is larger.
#[derive(Clone)]
enum Matcher {
    Exact,
    Prefix,
    Glob(Arc<Glob>),
}

/// Glob patterns, each with what it grants. Those for channels all grant everything.
#[derive(Clone, Default)]
pub(super) struct Patterns {
    by_text: IndexMap<Box<[u8]>, (Matcher, KeyAccess)>,
    memory: usize,
}

impl Patterns {
    pub fn all() -> Self {
        let mut patterns = Self::default();
        patterns.add(MATCH_ALL, KeyAccess::READ_WRITE).expect("the pattern is valid");
        patterns
    }

    pub fn add(&mut self, text: &[u8], access: KeyAccess) -> Result<(), RuleError> {
        // The line that describes the user could not be read again.
        if !is_one_word(text) {
            return Err(RuleError::Syntax);
        } else if let Some((_, granted)) = self.by_text.get_mut(text) {
            granted.0 |= access.0;
            return Ok(());
        }
        let glob = Glob::new(text)?;
        let matcher = match text.iter().position(|byte| b"*?[\\".contains(byte)) {
            None => Matcher::Exact,
            Some(first) if text[first..] == *MATCH_ALL => Matcher::Prefix,
            Some(_) => {
                self.memory += glob.memory();
                Matcher::Glob(glob.into())
            }
        };
        self.memory += PATTERN_OVERHEAD + text.len();
        self.by_text.insert(text.into(), (matcher, access));
        Ok(())
    }

    /// As in Redis, one pattern must grant all that is needed.
    #[inline]
    pub fn allow(&self, name: &[u8], needed: KeyAccess) -> bool {
        self.by_text.iter().any(|(text, (matcher, granted))| {
            granted.includes(needed)
                && match matcher {
                    Matcher::Exact => same_bytes(name, text),
                    Matcher::Prefix => {
                        let prefix = &text[..text.len() - 1];
                        name.get(..prefix.len()).is_some_and(|start| same_bytes(start, prefix))
                    }
                    Matcher::Glob(glob) => glob.matches(name),
                }
        })
    }

    pub fn allow_all(&self, needed: KeyAccess) -> bool {
        self.by_text.get(MATCH_ALL).is_some_and(|(_, granted)| granted.includes(needed))
    }

    /// Whether there is only the pattern that grants everything.
    pub fn is_all(&self) -> bool {
        self.by_text.len() == 1 && self.allow_all(KeyAccess::READ_WRITE)
    }

    pub fn is_empty(&self) -> bool {
        self.by_text.is_empty()
    }

    /// Returns a rule for each pattern, which starts with what `prefix_of` gives.
    pub fn rules(&self, prefix_of: fn(KeyAccess) -> &'static str) -> Vec<Vec<u8>> {
        // No pattern may follow `~*`, and none is needed beside it.
        let has_all = self.allow_all(KeyAccess::READ_WRITE);
        let needed = self.by_text.iter().filter(|(text, _)| !has_all || ***text == *MATCH_ALL);
        needed.map(|(text, (_, access))| [prefix_of(*access).as_bytes(), text].concat()).collect()
    }

    pub fn memory(&self) -> usize {
        self.memory
    }
}

/// Whether `text` has none of the bytes at which Redis would end a word.
pub(super) fn is_one_word(text: &[u8]) -> bool {
    !text.iter().any(|byte| byte.is_ascii_whitespace() || b"\0\x0b".contains(byte))
}
