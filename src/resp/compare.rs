//! Fast comparison of short byte strings, such as command names and keys.

/// Equivalent to `left == right`, but avoids its call to `memcmp`, which costs more than the rest
/// of a short command.
#[inline(always)]
pub fn same_bytes(left: &[u8], right: &[u8]) -> bool {
    /// Compares the first `N` and the last `N` bytes, which together cover any length from `N` to
    /// `2 * N`.
    #[inline(always)]
    fn same_ends<const N: usize>(left: &[u8], right: &[u8]) -> bool {
        left.first_chunk::<N>() == right.first_chunk()
            && left.last_chunk::<N>() == right.last_chunk()
    }
    left.len() == right.len()
        && match left.len() {
            0..4 => left.iter().eq(right),
            4..8 => same_ends::<4>(left, right),
            8..16 => same_ends::<8>(left, right),
            16..32 => same_ends::<16>(left, right),
            32..=64 => same_ends::<32>(left, right),
            _ => left == right,
        }
}

#[cfg(test)]
mod tests {
    use super::same_bytes;

    #[test]
    fn a_difference_is_detected_at_every_index_and_length() {
        for length in 0..80 {
            let bytes = vec![7; length];
            assert!(
                same_bytes(&bytes, &bytes.clone()) && !same_bytes(&bytes, &vec![7; length + 1])
            );
            for index in 0..length {
                let mut other = bytes.clone();
                other[index] = 6;
                assert!(!same_bytes(&bytes, &other), "{index} of {length}");
            }
        }
    }
}
