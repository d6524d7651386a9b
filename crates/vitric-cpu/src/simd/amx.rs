//! Intel's matrix registers: eight of 16 rows by 16 words, with an instruction that multiplies two into a third.
//!
//! Rust has no stable intrinsics for them. The compiler never uses these registers, so they keep their values from one
//! block of assembly to the next.

use std::arch::asm;
use std::arch::x86_64::{__cpuid_count, _xgetbv};
use std::sync::LazyLock;

use super::{MATRIX_SIDE as SIDE, Matrix, MatrixProduct, prefetch};

/// Whether the processor has them for bytes and `bf16`, and the system lets this process use them.
pub fn detected() -> bool {
    const BF16_TILE_AND_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
    const CONFIGURATION_AND_DATA: u64 = 1 << 17 | 1 << 18;
    static DETECTED: LazyLock<bool> = LazyLock::new(|| {
        is_x86_feature_detected!("avx512f")
            && __cpuid_count(7, 0).edx & BF16_TILE_AND_INT8 == BF16_TILE_AND_INT8
            // SAFETY: a processor with AVX-512 has this instruction, and its register 0.
            && unsafe { _xgetbv(0) } & CONFIGURATION_AND_DATA == CONFIGURATION_AND_DATA
            && is_granted()
    });
    *DETECTED
}

/// Linux saves the registers only for a process that has asked.
#[cfg(target_os = "linux")]
fn is_granted() -> bool {
    const REQUEST_PERMISSION: libc::c_long = 0x1023;
    const TILE_DATA: libc::c_long = 18;
    // SAFETY: this request takes two numbers, and touches no memory.
    unsafe { libc::syscall(libc::SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn is_granted() -> bool {
    cfg!(windows)
}

#[repr(C, align(64))]
struct Configuration {
    palette: [u8; 16],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

static EIGHT_FULL_TILES: Configuration = Configuration {
    palette: [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
    row_bytes: [64, 64, 64, 64, 64, 64, 64, 64, 0, 0, 0, 0, 0, 0, 0, 0],
    rows: [16, 16, 16, 16, 16, 16, 16, 16, 0, 0, 0, 0, 0, 0, 0, 0],
};

/// # Safety
/// The matrix must have a whole tile at this row and word.
#[inline(always)]
unsafe fn load<const TILE: u8>(from: Matrix, row: usize, word: usize) {
    // SAFETY: it reads that tile.
    unsafe {
        asm!(
            "tileloadd tmm{}, [{} + {}]", const TILE, in(reg) from.at(row, word), in(reg) from.stride,
            options(nostack, readonly, preserves_flags),
        );
    }
}

/// # Safety
/// As for [`load`], and no other thread may touch the tile.
#[inline(always)]
unsafe fn store<const TILE: u8>(to: Matrix, row: usize, word: usize) {
    // SAFETY: it writes that tile.
    unsafe {
        asm!(
            "tilestored [{} + {}], tmm{}", in(reg) to.at(row, word), in(reg) to.stride, const TILE,
            options(nostack, preserves_flags),
        );
    }
}

/// # Safety
/// The tiles must be configured.
#[inline(always)]
unsafe fn accumulate<const SUMS: u8, const LEFT: u8, const RIGHT: u8>(is_bf16: bool) {
    // SAFETY: they touch only tiles.
    unsafe {
        if is_bf16 {
            asm!("tdpbf16ps tmm{}, tmm{}, tmm{}", const SUMS, const LEFT, const RIGHT, options(nostack, nomem));
        } else {
            asm!("tdpbusd tmm{}, tmm{}, tmm{}", const SUMS, const LEFT, const RIGHT, options(nostack, nomem));
        }
    }
}

/// The sums of two tiles by two, in registers 0 to 3, or of as many as there are. 4 and 5 hold the left operand, and 6
/// and 7 the right.
///
/// # Safety
/// As for [`multiply`], with the first row and column of a tile. The tiles must be configured.
#[inline(always)]
unsafe fn block(product: &MatrixProduct, row: usize, column: usize, ahead: &mut *const u8, lines: usize) {
    let &MatrixProduct { is_bf16, right, right_tail, start, sums, rows, columns, depth, .. } = product;
    let (is_tall, is_wide) = (row + SIDE < rows, column + SIDE < columns);
    let left = |row: usize| if row < product.whole_rows { product.left } else { product.left_tail };
    let (upper, lower) = (left(row), left(row + SIDE));
    macro_rules! each_sum {
        ($move:ident, $matrix:expr) => {
            $move::<0>($matrix, row, column);
            is_wide.then(|| $move::<1>($matrix, row, column + SIDE));
            is_tall.then(|| $move::<2>($matrix, row + SIDE, column));
            (is_tall && is_wide).then(|| $move::<3>($matrix, row + SIDE, column + SIDE));
        };
    }
    // SAFETY: every tile starts within the rows, the columns and the depth, for which the matrices have whole tiles.
    unsafe {
        each_sum!(load, start);
        for word in (0..depth).step_by(SIDE) {
            let (right, first) = if word + SIDE <= depth { (right, word) } else { (right_tail, 0) };
            load::<4>(upper, row, word);
            load::<6>(right, first, column);
            accumulate::<0, 4, 6>(is_bf16);
            if is_wide {
                load::<7>(right, first, column + SIDE);
                accumulate::<1, 4, 7>(is_bf16);
            }
            if is_tall {
                load::<5>(lower, row + SIDE, word);
                accumulate::<2, 5, 6>(is_bf16);
                is_wide.then(|| accumulate::<3, 5, 7>(is_bf16));
            }
            for _ in 0..lines {
                prefetch(*ahead);
                *ahead = ahead.wrapping_add(64);
            }
        }
        each_sum!(store, sums);
    }
}

/// # Safety
/// [`detected`] must hold, and the product's matrices must be as it describes them.
pub unsafe fn multiply(product: &MatrixProduct) {
    let [rows, columns] = [product.rows, product.columns].map(|size| (0..size).step_by(2 * SIDE));
    // The next weights are as large as these, and are fetched at an even pace.
    let lines = product.columns.div_ceil(rows.len() * columns.len());
    let mut ahead = product.ahead;
    // SAFETY: the processor has the registers, and the blocks lie within the matrices.
    unsafe {
        asm!("ldtilecfg [{}]", in(reg) &EIGHT_FULL_TILES, options(nostack, readonly, preserves_flags));
        for row in rows {
            for column in columns.clone() {
                block(product, row, column, &mut ahead, lines);
            }
        }
        asm!("tilerelease", options(nostack, nomem, preserves_flags));
    }
}
