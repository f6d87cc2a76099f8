//! Integers as Redis reads them.

/// Accepts only the canonical form of a number: no `+`, no leading zero, no `-0`, no spaces.
#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    match text {
        &[digit @ b'0'..=b'9'] => Some((digit - b'0').into()),
        // Such as each offset of `SETBIT`. It cannot overflow, and needs no test for UTF-8.
        [b'1'..=b'9', ..] if text.len() <= 18 => text.iter().try_fold(0, |number, byte| {
            byte.is_ascii_digit().then(|| number * 10 + i64::from(byte - b'0'))
        }),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] if text.len() <= 20 => {
            str::from_utf8(text).ok()?.parse().ok()
        }
        _ => None,
    }
}
