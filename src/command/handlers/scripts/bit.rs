//! The library `bit`: Lua BitOp's operations on signed 32-bit integers, as Redis has them.

use super::stack::builtin::{Builtin, BuiltinResult, Frame};

/// Shifts and rotations use only the low five bits of their count, in Rust as in BitOp.
pub const LIBRARY: &[Builtin] = &[
    Builtin { name: c"tobit", run: |frame| unary(frame, |bits| bits) },
    Builtin { name: c"bnot", run: |frame| unary(frame, |bits| !bits) },
    Builtin { name: c"bswap", run: |frame| unary(frame, u32::swap_bytes) },
    Builtin { name: c"band", run: |frame| fold(frame, |left, right| left & right) },
    Builtin { name: c"bor", run: |frame| fold(frame, |left, right| left | right) },
    Builtin { name: c"bxor", run: |frame| fold(frame, |left, right| left ^ right) },
    Builtin { name: c"lshift", run: |frame| shift(frame, u32::wrapping_shl) },
    Builtin { name: c"rshift", run: |frame| shift(frame, u32::wrapping_shr) },
    Builtin { name: c"arshift", run: |frame| shift(frame, shift_right_with_sign) },
    Builtin { name: c"rol", run: |frame| shift(frame, u32::rotate_left) },
    Builtin { name: c"ror", run: |frame| shift(frame, u32::rotate_right) },
    Builtin { name: c"tohex", run: to_hex },
];

/// Adding 2^52 + 2^51 rounds a number to the nearest integer, ties to even, and leaves its two's
/// complement in the low bits of the sum. Beyond ±2^51 those are other bits of the number. BitOp
/// calls that undefined, but the stored offsets of a hash function that overflows depend on it.
fn bits_argument(frame: &mut Frame, index: i32) -> BuiltinResult<u32> {
    const BIAS: f64 = (3_u64 << 51) as f64;
    Ok((frame.number_argument(index)? + BIAS).to_bits() as u32)
}

fn push_signed(frame: &mut Frame, bits: u32) -> BuiltinResult {
    frame.push_number(bits.cast_signed().into());
    Ok(())
}

fn unary(frame: &mut Frame, operation: impl Fn(u32) -> u32) -> BuiltinResult {
    let bits = bits_argument(frame, 1)?;
    push_signed(frame, operation(bits))
}

fn fold(frame: &mut Frame, operation: impl Fn(u32, u32) -> u32) -> BuiltinResult {
    let mut bits = bits_argument(frame, 1)?;
    for index in 2..=frame.len() {
        bits = operation(bits, bits_argument(frame, index)?);
    }
    push_signed(frame, bits)
}

fn shift(frame: &mut Frame, operation: impl Fn(u32, u32) -> u32) -> BuiltinResult {
    let (bits, count) = (bits_argument(frame, 1)?, bits_argument(frame, 2)?);
    push_signed(frame, operation(bits, count))
}

fn shift_right_with_sign(bits: u32, count: u32) -> u32 {
    bits.cast_signed().wrapping_shr(count).cast_unsigned()
}

/// The second argument is the number of digits. A negative one asks for capitals.
fn to_hex(frame: &mut Frame) -> BuiltinResult {
    let bits = bits_argument(frame, 1)?;
    let digits = if frame.len() < 2 { 8 } else { bits_argument(frame, 2)?.cast_signed() };
    let text = if digits < 0 { format!("{bits:08X}") } else { format!("{bits:08x}") };
    let skipped = text.len().saturating_sub(digits.unsigned_abs() as usize);
    frame.push_string(&text.as_bytes()[skipped..]);
    Ok(())
}
