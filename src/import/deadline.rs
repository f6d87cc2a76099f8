//! The expiry times in Redis's snapshots and commands.

use std::num::NonZeroU64;

/// Converts milliseconds since 1970. A time before that has passed as well.
pub fn deadline_at(time: i64) -> Option<NonZeroU64> {
    NonZeroU64::new(time.max(1) as u64)
}

/// Converts the `time` that follows a command or an option, such as `EXPIRE` or `PXAT`. Redis names
/// them all by one rule.
pub fn deadline_of(name: &str, time: i64, now: impl Fn() -> i64) -> Option<NonZeroU64> {
    let unit = if name.starts_with('P') { 1 } else { 1_000 };
    let base = if name.ends_with("AT") { 0 } else { now() };
    deadline_at(time.saturating_mul(unit).saturating_add(base))
}
