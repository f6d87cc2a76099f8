//! What jemalloc, the binary's allocator, does with memory: how it rounds a request, what it loses
//! between the blocks in use, and when it gives pages back.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr::null_mut;

use tikv_jemalloc_sys::mallctl;

/// The size of the block that a request for `bytes` gets.
pub const fn allocated_bytes(bytes: u64) -> u64 {
    match bytes {
        0..=128 => bytes.next_multiple_of(16),
        // There are four sizes between one power of two and the next.
        129..=16_384 => bytes.next_multiple_of(bytes.next_power_of_two() / 8),
        _ => bytes.div_ceil(4_096).saturating_mul(4_096),
    }
}

/// The free bytes in pages that also hold a block in use. Only blocks of the same size can use
/// them.
pub fn fragmented_bytes() -> u64 {
    let mut epoch = 1_u64;
    // SAFETY: `epoch` takes a `u64`. Writing it refreshes the statistics.
    unsafe {
        mallctl(
            c"epoch".as_ptr(),
            null_mut(),
            null_mut(),
            (&raw mut epoch).cast(),
            size_of::<u64>(),
        )
    };
    statistic(c"stats.active").saturating_sub(statistic(c"stats.allocated")) as u64
}

/// Gives all pages that hold no block back to the system.
pub fn release_free_pages() {
    // SAFETY: a purge reads and writes no value. The index 4096 stands for all arenas.
    unsafe { mallctl(c"arena.4096.purge".as_ptr(), null_mut(), null_mut(), null_mut(), 0) };
}

fn statistic(name: &CStr) -> usize {
    let mut value = 0_usize;
    let mut length = size_of::<usize>();
    // SAFETY: jemalloc writes at most `length` bytes to `value`, and any bytes are a valid `usize`.
    unsafe { mallctl(name.as_ptr(), (&raw mut value).cast(), &raw mut length, null_mut(), 0) };
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_rounded_as_jemalloc_rounds_them() {
        for bytes in (16..100_000).chain([1 << 20, (1 << 20) + 1, 2_000_000]) {
            // SAFETY: the size is not zero, and nothing is allocated.
            let real = unsafe { tikv_jemalloc_sys::nallocx(bytes, 0) };
            assert_eq!(allocated_bytes(bytes as u64), real as u64, "{bytes}");
        }
    }
}
