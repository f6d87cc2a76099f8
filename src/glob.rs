//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a-z]`, and `\` to escape.
//!
//! Stars split a pattern into segments. It is always safe to match a segment between two stars at
//! its leftmost occurrence, which one pass finds, so nothing backtracks. Matching takes time linear
//! in the text, whatever the pattern.

use bitvec::BitArr;

const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_STARS: usize = 1_024;
const MAX_BETWEEN_STARS: usize = u128::BITS as usize;

/// The bytes that one position of a pattern accepts.
type ByteSet = BitArr!(for 256, in u64);

#[derive(Debug, thiserror::Error)]
#[error(
    "a pattern may have {MAX_PATTERN_BYTES} bytes, {MAX_STARS} stars, and {MAX_BETWEEN_STARS} characters between two"
)]
pub struct PatternTooLong;

pub struct Glob {
    /// The segment before the first star, or the whole pattern if it has no star.
    prefix: Vec<ByteSet>,
    /// `None` if the pattern has no star.
    rest: Option<AfterFirstStar>,
}

struct AfterFirstStar {
    /// The segments between stars.
    needles: Vec<Needle>,
    /// The segment after the last star.
    suffix: Vec<ByteSet>,
}

impl Glob {
    pub fn new(mut pattern: &[u8]) -> Result<Self, PatternTooLong> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(PatternTooLong);
        }
        let mut prefix = None;
        let mut needles = Vec::new();
        let mut segment = Vec::new();
        while let Some(&byte) = pattern.split_off_first() {
            match byte {
                b'*' if prefix.is_none() => prefix = Some(std::mem::take(&mut segment)),
                b'*' if segment.is_empty() => {}
                b'*' if segment.len() > MAX_BETWEEN_STARS || needles.len() + 1 == MAX_STARS => {
                    return Err(PatternTooLong);
                }
                b'*' => needles.push(Needle::new(&std::mem::take(&mut segment))),
                b'?' => segment.push(!ByteSet::ZERO),
                b'[' => segment.push(parse_class(&mut pattern)),
                b'\\' => segment.push(single_byte(*pattern.split_off_first().unwrap_or(&b'\\'))),
                _ => segment.push(single_byte(byte)),
            }
        }
        Ok(match prefix {
            Some(prefix) => {
                Self { prefix, rest: Some(AfterFirstStar { needles, suffix: segment }) }
            }
            None => Self { prefix: segment, rest: None },
        })
    }

    pub fn memory(&self) -> usize {
        let rest = self.rest.as_ref().map_or(0, |AfterFirstStar { needles, suffix }| {
            needles.capacity() * size_of::<Needle>() + suffix.capacity() * size_of::<ByteSet>()
        });
        size_of::<Self>() + self.prefix.capacity() * size_of::<ByteSet>() + rest
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        let Some(AfterFirstStar { needles, suffix }) = &self.rest else {
            return matches_exactly(&self.prefix, text);
        };
        let Some(suffix_start) =
            text.len().checked_sub(suffix.len()).filter(|&at| at >= self.prefix.len())
        else {
            return false;
        };
        matches_exactly(&self.prefix, &text[..self.prefix.len()])
            && matches_exactly(suffix, &text[suffix_start..])
            && needles
                .iter()
                .try_fold(&text[self.prefix.len()..suffix_start], |text, needle| {
                    needle.skip_past(text)
                })
                .is_some()
    }
}

/// A segment between two stars, prepared for the shift-and search.
struct Needle {
    /// For each byte, a bit mask of the positions that accept it.
    masks: [u128; 256],
    last_position_mask: u128,
}

impl Needle {
    fn new(segment: &[ByteSet]) -> Self {
        let mut masks = [0; 256];
        for (position, set) in segment.iter().enumerate() {
            set.iter_ones().for_each(|byte| masks[byte] |= 1 << position);
        }
        Self { masks, last_position_mask: 1 << (segment.len() - 1) }
    }

    /// Returns the text after the segment's first occurrence.
    fn skip_past<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let mut matched_up_to = 0;
        let last = text.iter().position(|&byte| {
            matched_up_to = (matched_up_to << 1 | 1) & self.masks[usize::from(byte)];
            matched_up_to & self.last_position_mask != 0
        });
        Some(&text[last? + 1..])
    }
}

fn matches_exactly(segment: &[ByteSet], text: &[u8]) -> bool {
    segment.len() == text.len()
        && segment.iter().zip(text).all(|(set, &byte)| set[usize::from(byte)])
}

fn single_byte(byte: u8) -> ByteSet {
    let mut set = ByteSet::ZERO;
    set.set(byte.into(), true);
    set
}

/// Consumes a character class up to its `]`. As in Redis, an unclosed class runs to the end of the
/// pattern.
fn parse_class(pattern: &mut &[u8]) -> ByteSet {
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
        assert!(!matches(&("a*".repeat(MAX_STARS - 1) + "b*"), &"a".repeat(100_000)));
        assert!(matches(&format!("*{}", "a".repeat(5_000)), &"a".repeat(9_000)));
        assert!(Glob::new(format!("*{}*", "a".repeat(MAX_BETWEEN_STARS + 1)).as_bytes()).is_err());
        assert!(matches(
            &format!("*{}b*", "a".repeat(MAX_BETWEEN_STARS - 1)),
            &("a".repeat(1 << 20) + "b")
        ));
        assert!(Glob::new("a*".repeat(MAX_STARS + 1).as_bytes()).is_err());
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
