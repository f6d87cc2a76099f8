//! The keys and the channels that a user may use.

use std::sync::Arc;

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

#[derive(Clone)]
struct Pattern {
    text: Box<[u8]>,
    matcher: Matcher,
    granted: KeyAccess,
    /// The first bytes of every name that matches, as from [`head_of`], and which of them count.
    /// They rule out most other names in one comparison.
    head: u64,
    head_mask: u64,
}

impl Pattern {
    #[inline(always)]
    fn matches(&self, name: &[u8], head: u64) -> bool {
        head & self.head_mask == self.head
            && match &self.matcher {
                Matcher::Exact => same_bytes(name, &self.text),
                Matcher::Prefix => {
                    let prefix = &self.text[..self.text.len() - 1];
                    // A name is padded with zeros, which no pattern has.
                    prefix.len() <= size_of_val(&head)
                        || name.get(..prefix.len()).is_some_and(|start| same_bytes(start, prefix))
                }
                Matcher::Glob(glob) => glob.matches(name),
            }
    }
}

/// The first eight bytes, padded with zeros.
#[inline(always)]
fn head_of(name: &[u8]) -> u64 {
    if let Some(&head) = name.first_chunk() {
        u64::from_le_bytes(head)
    } else if let Some((&first, &last)) = name.first_chunk().zip(name.last_chunk()) {
        // The two halves overlap, and agree where they do.
        let [first, last] = [first, last].map(|half| u64::from(u32::from_le_bytes(half)));
        first | last << (8 * (name.len() - size_of::<u32>()))
    } else {
        name.iter().rev().fold(0, |head, &byte| head << 8 | u64::from(byte))
    }
}

/// Glob patterns, each with what it grants. Those for channels all grant everything.
#[derive(Clone, Default)]
pub(super) struct Patterns {
    list: Vec<Pattern>,
    memory: usize,
}

impl Patterns {
    pub fn all() -> Self {
        let mut patterns = Self::default();
        patterns.add(MATCH_ALL, KeyAccess::READ_WRITE).expect("the pattern is valid");
        patterns
    }

    pub fn add(&mut self, text: &[u8], access: KeyAccess) -> Result<(), RuleError> {
        // A space would split the pattern in two when a saved user is loaded again.
        if !is_one_word(text) {
            return Err(RuleError::Syntax);
        } else if let Some(same) = self.list.iter_mut().find(|pattern| *pattern.text == *text) {
            same.granted.0 |= access.0;
            return Ok(());
        }
        let glob = Glob::new(text)?;
        let literal_bytes = text.iter().take_while(|byte| !b"*?[\\".contains(byte)).count();
        let (literal, rest) = text.split_at(literal_bytes);
        let matcher = match rest {
            b"" => Matcher::Exact,
            MATCH_ALL => Matcher::Prefix,
            _ => {
                self.memory += glob.memory();
                Matcher::Glob(glob.into())
            }
        };
        self.memory += PATTERN_OVERHEAD + text.len();
        let head_mask = head_of(&vec![u8::MAX; literal_bytes]);
        self.list.push(Pattern {
            text: text.into(),
            matcher,
            granted: access,
            head: head_of(literal),
            head_mask,
        });
        Ok(())
    }

    /// As in Redis, one pattern must grant all that is needed.
    #[inline(always)]
    pub fn allow(&self, name: &[u8], needed: KeyAccess) -> bool {
        let head = head_of(name);
        for pattern in &self.list {
            if pattern.matches(name, head) && pattern.granted.includes(needed) {
                return true;
            }
        }
        false
    }

    pub fn allow_all(&self, needed: KeyAccess) -> bool {
        self.list
            .iter()
            .any(|pattern| *pattern.text == *MATCH_ALL && pattern.granted.includes(needed))
    }

    /// Whether there is only the pattern that grants everything.
    pub fn is_all(&self) -> bool {
        self.list.len() == 1 && self.allow_all(KeyAccess::READ_WRITE)
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Returns a rule for each pattern, which starts with what `prefix_of` gives.
    pub fn rules(&self, prefix_of: fn(KeyAccess) -> &'static str) -> Vec<Vec<u8>> {
        // No pattern may follow `~*`, and none is needed beside it.
        let has_all = self.allow_all(KeyAccess::READ_WRITE);
        let needed = self.list.iter().filter(|pattern| !has_all || *pattern.text == *MATCH_ALL);
        needed
            .map(|pattern| [prefix_of(pattern.granted).as_bytes(), &pattern.text].concat())
            .collect()
    }

    pub fn memory(&self) -> usize {
        self.memory
    }
}

/// Whether `text` has none of the bytes at which Redis would end a word.
pub(super) fn is_one_word(text: &[u8]) -> bool {
    !text.iter().any(|byte| byte.is_ascii_whitespace() || b"\0\x0b".contains(byte))
}
