//! Testing and setting an item's four bits in one cache line.
//!
//! A line is four sectors of 128 bits. Bits `7s..7s+7` of a word give the position `p` in sector
//! `s`, which is bit `p % 8` of byte `16s + p / 8` of the line.
#![allow(unsafe_code)]

use crate::memory::Line;

pub const SECTORS: u32 = 4;
pub const SECTOR_BITS: u32 = 128;
/// How many low bits of a word choose positions. The others choose the line.
pub const POSITION_BITS: u32 = SECTORS * SECTOR_BITS.ilog2();

/// An implementation of the bit operations for one instruction set. All kernels set the same bits.
pub trait Kernel: Copy {
    /// Whether all four bits are set.
    fn contains(self, line: &Line, word: u64) -> bool;
    /// Sets all four bits, and returns whether any was clear.
    fn set(self, line: &mut Line, word: u64) -> bool;
}

/// A loop that is generic over the kernel. `run` must be `#[inline(always)]`, so that it is
/// compiled with each kernel's CPU features.
pub trait KernelJob {
    type Output;
    fn run(self, kernel: impl Kernel) -> Self::Output;
}

/// Runs `job` with the fastest kernel that this CPU has.
#[inline]
pub fn run<J: KernelJob>(job: J) -> J::Output {
    #[cfg(target_arch = "x86_64")]
    if let Some(kernel) = avx2::Avx2::detect() {
        return kernel.run(job);
    }
    job.run(Portable)
}

#[derive(Clone, Copy)]
pub struct Portable;

impl Portable {
    /// The byte and the bit within it that `word` picks in `sector`.
    #[inline(always)]
    fn locate(word: u64, sector: u32) -> (usize, u32) {
        let position = (word >> (7 * sector)) as u32 % SECTOR_BITS;
        ((16 * sector + position / 8) as usize, position % 8)
    }
}

impl Kernel for Portable {
    #[inline(always)]
    fn contains(self, line: &Line, word: u64) -> bool {
        let mut all = 1;
        for sector in 0..SECTORS {
            let (byte, bit) = Self::locate(word, sector);
            all &= line.0[byte] >> bit;
        }
        all != 0
    }

    #[inline(always)]
    fn set(self, line: &mut Line, word: u64) -> bool {
        let was_present = self.contains(line, word);
        for sector in 0..SECTORS {
            let (byte, bit) = Self::locate(word, sector);
            line.0[byte] |= 1 << bit;
        }
        !was_present
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::{Kernel, KernelJob, Line};

    /// Proof that the CPU has AVX2 and BMI2: only `detect` makes one.
    #[derive(Clone, Copy)]
    pub struct Avx2(());

    impl Avx2 {
        #[inline]
        pub fn detect() -> Option<Self> {
            (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2"))
                .then_some(Self(()))
        }

        #[inline]
        pub fn run<J: KernelJob>(self, job: J) -> J::Output {
            #[target_feature(enable = "avx2,bmi2")]
            fn compiled_for_avx2<J: KernelJob>(job: J, kernel: Avx2) -> J::Output {
                job.run(kernel)
            }
            // SAFETY: `self` proves that the CPU has both features.
            unsafe { compiled_for_avx2(job, self) }
        }

        /// Returns a line in which only the word's four bits are set, as two 256-bit halves.
        #[inline(always)]
        fn masks(self, word: u64) -> [__m256i; 2] {
            // SAFETY: `self` proves AVX2, and these intrinsics touch no memory.
            unsafe {
                // A sector is two 64-bit lanes. Both get its position, the upper one with bit 6
                // flipped; a shift by 64 or more gives 0, so exactly one lane keeps a bit.
                let word = _mm256_set1_epi64x(word as i64);
                let one = _mm256_set1_epi64x(1);
                let position = _mm256_set1_epi64x(127);
                let flip = _mm256_setr_epi64x(0, 64, 0, 64);
                let front = _mm256_srlv_epi64(word, _mm256_setr_epi64x(0, 0, 7, 7));
                let back = _mm256_srlv_epi64(word, _mm256_setr_epi64x(14, 14, 21, 21));
                [
                    _mm256_sllv_epi64(
                        one,
                        _mm256_xor_si256(_mm256_and_si256(front, position), flip),
                    ),
                    _mm256_sllv_epi64(
                        one,
                        _mm256_xor_si256(_mm256_and_si256(back, position), flip),
                    ),
                ]
            }
        }
    }

    impl Kernel for Avx2 {
        #[inline(always)]
        fn contains(self, line: &Line, word: u64) -> bool {
            let [front, back]: [__m256i; 2] = bytemuck::cast(*line);
            let masks = self.masks(word);
            // SAFETY: `self` proves AVX2, and these intrinsics touch no memory.
            unsafe {
                let missing = _mm256_or_si256(
                    _mm256_andnot_si256(front, masks[0]),
                    _mm256_andnot_si256(back, masks[1]),
                );
                _mm256_testz_si256(missing, missing) != 0
            }
        }

        #[inline(always)]
        fn set(self, line: &mut Line, word: u64) -> bool {
            let was_present = self.contains(line, word);
            let [front, back]: &mut [__m256i; 2] = bytemuck::cast_mut(line);
            let masks = self.masks(word);
            // SAFETY: `self` proves AVX2, and these intrinsics touch no memory.
            unsafe {
                *front = _mm256_or_si256(*front, masks[0]);
                *back = _mm256_or_si256(*back, masks[1]);
            }
            !was_present
        }
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    struct Fill<'a>(&'a [u64]);

    impl KernelJob for Fill<'_> {
        type Output = (Line, Vec<[bool; 3]>);

        fn run(self, kernel: impl Kernel) -> Self::Output {
            let mut line = Line::zeroed();
            let probe = |&word: &u64| {
                [
                    kernel.contains(&line, word),
                    kernel.set(&mut line, word),
                    kernel.contains(&line, word),
                ]
            };
            let answers = self.0.iter().map(probe).collect();
            (line, answers)
        }
    }

    #[test]
    fn a_word_picks_one_bit_in_each_sector() {
        let word = (0xabc << POSITION_BITS) | (127 << 21) | (64 << 14) | (9 << 7);
        let mut expected = Line::zeroed();
        for (index, byte) in [(0, 1), (17, 2), (40, 1), (63, 128)] {
            expected.0[index] = byte;
        }
        assert_eq!(Fill(&[word]).run(Portable), (expected, vec![[false, true, true]]));
    }

    #[test]
    fn the_fastest_kernel_agrees_with_the_portable_one() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..500 {
            let words: Vec<u64> = (0..length).map(|_| random.u64(..)).collect();
            assert_eq!(run(Fill(&words)), Fill(&words).run(Portable));
        }
    }
}
