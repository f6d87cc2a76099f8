//! Redis's quoting, for inline commands and configuration files.

use std::ops::Range;

#[derive(Debug, PartialEq, Eq)]
pub struct UnbalancedQuotes;

/// Like [`split_args`], for a line of a file, whose words are copied.
pub fn split_line(line: &[u8]) -> Result<Vec<Vec<u8>>, UnbalancedQuotes> {
    let mut bytes = line.to_vec();
    let mut ranges = Vec::new();
    split_args(&mut bytes, |range| ranges.push(range))?;
    Ok(ranges.into_iter().map(|range| bytes[range].to_vec()).collect())
}

/// Splits `line` into arguments, as Redis's `sdssplitargs` does, and calls `on_argument` with the
/// range of each. Quotes and escapes are decoded in place, which is possible because the decoded
/// text is never longer.
pub fn split_args(
    line: &mut [u8],
    mut on_argument: impl FnMut(Range<usize>),
) -> Result<(), UnbalancedQuotes> {
    let mut cursor = 0;
    loop {
        while line.get(cursor).is_some_and(u8::is_ascii_whitespace) {
            cursor += 1;
        }
        if cursor == line.len() {
            return Ok(());
        }
        let start = cursor;
        let mut end = cursor;
        let mut quote = None;
        loop {
            let (byte, width) = match (quote, &line[cursor..]) {
                (Some(_), []) => return Err(UnbalancedQuotes),
                (None, []) => break,
                (None, [space, ..]) if space.is_ascii_whitespace() => break,
                (None, [opening @ (b'"' | b'\''), ..]) => {
                    quote = Some(*opening);
                    cursor += 1;
                    continue;
                }
                (Some(b'"'), [b'\\', escaped, rest @ ..]) => unescape(*escaped, rest),
                (Some(b'\''), [b'\\', b'\'', ..]) => (b'\'', 2),
                (Some(quote), [closing, rest @ ..]) if *closing == quote => {
                    if rest.first().is_some_and(|next| !next.is_ascii_whitespace()) {
                        return Err(UnbalancedQuotes);
                    }
                    cursor += 1;
                    break;
                }
                (_, [byte, ..]) => (*byte, 1),
            };
            line[end] = byte;
            end += 1;
            cursor += width;
        }
        on_argument(start..end);
    }
}

/// Returns the byte that a backslash followed by `escaped` stands for, and the length of the escape
/// sequence.
fn unescape(escaped: u8, rest: &[u8]) -> (u8, usize) {
    let hex = |at: usize| char::from(*rest.get(at)?).to_digit(16);
    match (escaped, hex(0), hex(1)) {
        (b'x', Some(high), Some(low)) => ((high * 16 + low) as u8, 4),
        (b'n', ..) => (b'\n', 2),
        (b'r', ..) => (b'\r', 2),
        (b't', ..) => (b'\t', 2),
        (b'b', ..) => (0x08, 2),
        (b'a', ..) => (0x07, 2),
        _ => (escaped, 2),
    }
}
