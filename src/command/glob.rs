//! Redis's patterns: `*`, `?`, `[a-z]`, `[^a-z]`, and `\` to escape.
//!
//! The text between two stars can be matched at its leftmost place, so nothing backtracks. With
//! the limit on such a stretch, time is linear in the text.

use bitvec::BitArr;

use super::errors::{Error, Result};

const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_BETWEEN_STARS: usize = 1_024;

/// The bytes that one place of a pattern accepts.
type ByteSet = BitArr!(for 256, in u64);

pub struct Glob {
    /// What the stars separate. Never empty.
    parts: Vec<Vec<ByteSet>>,
}

impl Glob {
    pub fn new(mut pattern: &[u8]) -> Result<Self> {
        let too_long = || {
            Error::new(format!(
                "ERR a pattern may have {MAX_PATTERN_BYTES} bytes, and {MAX_BETWEEN_STARS} between two stars"
            ))
        };
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(too_long());
        }
        let (mut parts, mut part) = (Vec::new(), Vec::new());
        while let Some(&byte) = pattern.split_off_first() {
            match byte {
                b'*' if parts.is_empty() => parts.push(std::mem::take(&mut part)),
                b'*' if part.len() > MAX_BETWEEN_STARS => return Err(too_long()),
                b'*' if part.is_empty() => {}
                b'*' => parts.push(std::mem::take(&mut part)),
                b'?' => part.push(!ByteSet::ZERO),
                b'[' => part.push(class(&mut pattern)),
                b'\\' => part.push(only(*pattern.split_off_first().unwrap_or(&b'\\'))),
                _ => part.push(only(byte)),
            }
        }
        parts.push(part);
        Ok(Self { parts })
    }

    pub fn matches(&self, mut text: &[u8]) -> bool {
        let [first, middle @ .., last] = &self.parts[..] else {
            return fits(&self.parts[0], text);
        };
        let Some(last_start) =
            text.len().checked_sub(last.len()).filter(|&start| start >= first.len())
        else {
            return false;
        };
        if !fits(first, &text[..first.len()]) || !fits(last, &text[last_start..]) {
            return false;
        }
        text = &text[first.len()..last_start];
        middle.iter().all(|part| {
            let found = text.windows(part.len()).position(|window| fits(part, window));
            found.inspect(|at| text = &text[at + part.len()..]).is_some()
        })
    }
}

fn fits(part: &[ByteSet], text: &[u8]) -> bool {
    part.len() == text.len() && part.iter().zip(text).all(|(set, &byte)| set[usize::from(byte)])
}

fn only(byte: u8) -> ByteSet {
    let mut set = ByteSet::ZERO;
    set.set(byte.into(), true);
    set
}

/// Reads a class up to its `]`, or as Redis does, up to the end of the pattern.
fn class(pattern: &mut &[u8]) -> ByteSet {
    let negated = pattern.strip_prefix(b"^").map(|rest| *pattern = rest).is_some();
    let mut set = ByteSet::ZERO;
    loop {
        let (from, to, rest) = match **pattern {
            [b'\\', byte, ref rest @ ..] => (byte, byte, rest),
            [] | [b']', ..] => break,
            [from, b'-', to, ref rest @ ..] => (from.min(to), from.max(to), rest),
            [byte, ref rest @ ..] => (byte, byte, rest),
        };
        set[usize::from(from)..=usize::from(to)].fill(true);
        *pattern = rest;
    }
    pattern.split_off_first();
    if negated { !set } else { set }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn matches(pattern: &str, text: &str) -> bool {
        Glob::new(pattern.as_bytes()).unwrap().matches(text.as_bytes())
    }

    #[test]
    fn classes_and_escapes() {
        for (pattern, yes, no) in [
            ("h[ae]y", "hey", "hiy"),
            ("h[^e]y", "hay", "hey"),
            ("[z-a]", "m", "A"),
            ("[\\]]", "]", "\\"),
            ("a[bc", "ab", "a["),
            ("\\*\\", "*\\", "a\\"),
            ("", "", "a"),
        ] {
            assert!(matches(pattern, yes) && !matches(pattern, no), "{pattern}");
        }
    }

    #[test]
    fn many_stars_do_not_backtrack_and_long_patterns_are_refused() {
        assert!(!matches(&("a*".repeat(20_000) + "b*"), &"a".repeat(100_000)));
        assert!(matches(&format!("*{}", "a".repeat(5_000)), &"a".repeat(9_000)));
        assert!(Glob::new(format!("*{}*", "a".repeat(MAX_BETWEEN_STARS + 1)).as_bytes()).is_err());
        assert!(Glob::new(&[b'a'; MAX_PATTERN_BYTES + 1]).is_err());
    }

    fn by_backtracking(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([b'*', rest @ ..], _) => {
                (0..=text.len()).any(|skipped| by_backtracking(rest, &text[skipped..]))
            }
            ([wanted, rest @ ..], [byte, text @ ..]) => {
                [b'?', *byte].contains(wanted) && by_backtracking(rest, text)
            }
            _ => pattern.is_empty() && text.is_empty(),
        }
    }

    proptest! {
        #![proptest_config(seeded(2_000))]

        #[test]
        fn it_agrees_with_backtracking(pattern in "[ab*?]{0,7}", text in "[ab]{0,8}") {
            prop_assert_eq!(matches(&pattern, &text), by_backtracking(pattern.as_bytes(), text.as_bytes()));
        }
    }
}
