//! A fast path for pipelines, whose requests often have arguments of the same lengths.
//!
//! Such requests differ only within their arguments. Comparing the bytes around those is quicker
//! than parsing them, and lets the CPU run ahead without waiting for each length.

use super::request::Span;

const MAX_ARGUMENTS: usize = 6;
const WORD_BYTES: usize = size_of::<u64>();

/// Up to eight bytes that must be at an offset of a request.
#[derive(Clone, Copy, Default)]
struct Expected {
    offset: usize,
    mask: u64,
    bytes: u64,
}

/// All bytes of a request but its arguments.
pub struct Framing {
    /// The array's header, the separator before each argument, and the last CRLF.
    parts: [Expected; MAX_ARGUMENTS + 2],
    /// The arguments' places within the request.
    spans: [Span; MAX_ARGUMENTS],
    argument_count: usize,
    pub length: usize,
}

impl Framing {
    /// Takes the framing of the well-formed array request that begins at `start`, and has these
    /// arguments. Returns `None` if they are too many or too long.
    #[inline]
    pub fn of(input: &[u8], start: usize, arguments: &[Span]) -> Option<Self> {
        let mut framing = Self {
            parts: Default::default(),
            spans: [Span::new(0..0); MAX_ARGUMENTS],
            argument_count: Some(arguments.len()).filter(|&count| count <= MAX_ARGUMENTS)?,
            length: arguments.last()?.end as usize + 2 - start,
        };
        let expected = |from: usize, to: usize| {
            let mask = u64::MAX >> (8 * WORD_BYTES.checked_sub(to - from)?);
            Some(Expected { offset: from - start, mask, bytes: word_at(input, from)? & mask })
        };
        // The count has one digit.
        let mut from = start + 2;
        framing.parts[0] = expected(start, from)?;
        for (index, argument) in arguments.iter().enumerate() {
            framing.parts[index + 1] = expected(from, argument.start as usize)?;
            framing.spans[index] =
                Span::new(argument.start as usize - start..argument.end as usize - start);
            from = argument.end as usize;
        }
        framing.parts[arguments.len() + 1] = expected(from, from + 2)?;
        Some(framing)
    }

    /// Whether `input` begins with a whole request of this framing. It may fail to see one at the
    /// very end of the input.
    #[inline(always)]
    pub fn matches(&self, input: &[u8]) -> bool {
        let differences = self.parts[..self.argument_count + 2].iter().map(|part| {
            word_at(input, part.offset).map_or(1, |word| (word & part.mask) ^ part.bytes)
        });
        differences.fold(0, |all, difference| all | difference) == 0
    }

    /// The arguments of a matching request that begins at `start`.
    #[inline(always)]
    pub fn spans_at(&self, start: usize) -> impl Iterator<Item = Span> {
        let start = start as u32;
        let spans = self.spans[..self.argument_count].iter();
        spans.map(move |span| Span { start: span.start + start, end: span.end + start })
    }
}

#[inline(always)]
fn word_at(input: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*input.get(offset..)?.first_chunk()?))
}
