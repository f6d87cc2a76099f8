//! Hints that load a cache line before it is needed.
#![allow(unsafe_code)]

/// Starts to load the line at `address` into the cache. Any address is harmless.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that never faults, and every x86-64 CPU has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is a hint that never faults and changes no register.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Starts to load a value that lies in one or two lines.
#[inline(always)]
pub fn prefetch_all<T>(address: *const T) {
    prefetch(address);
    prefetch(address.wrapping_add(1).wrapping_byte_sub(1));
}

/// Like [`prefetch`], but only into the L2 cache, which can have more misses outstanding than L1.
/// That suits the loops over a batch.
#[inline(always)]
pub fn prefetch_one_of_many<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `prefetch`.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    // The gain has been measured on x86-64 only.
    #[cfg(not(target_arch = "x86_64"))]
    prefetch(address);
}
