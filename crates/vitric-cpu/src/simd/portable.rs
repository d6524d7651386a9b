//! Four lanes in plain Rust, which the compiler maps onto whatever vectors every processor of the target has.

use std::array::from_fn;

use half::{bf16, f16};

use super::{Routine, Vector};

#[derive(Clone, Copy)]
pub struct Portable([f32; 4]);

/// # Safety
/// The contract of the routine must hold.
#[inline(never)]
pub unsafe fn run(routine: &impl Routine) {
    // SAFETY: the routine's own contract holds, and these vectors need no special instructions.
    unsafe { routine.run::<Portable>() }
}

/// `[value; 4]`, with `lane` set to each position in turn. Closures would compile several times slower.
macro_rules! lanes {
    ($lane:ident => $value:expr) => {
        [
            {
                let $lane = 0;
                $value
            },
            {
                let $lane = 1;
                $value
            },
            {
                let $lane = 2;
                $value
            },
            {
                let $lane = 3;
                $value
            },
        ]
    };
}

/// Defines methods lane by lane.
macro_rules! lanewise {
    ($($name:ident($($parameters:tt)*) = $lane:ident => $value:expr;)+) => {$(
        #[inline]
        fn $name($($parameters)*) -> Self {
            Self(lanes!($lane => $value))
        }
    )+};
}

/// Defines loads lane by lane.
macro_rules! loads {
    ($($name:ident($type:ty) = $widen:expr;)+) => {$(
        #[inline]
        unsafe fn $name(from: *const $type) -> Self {
            // SAFETY: this reads one vector of elements, at any alignment.
            Self(unsafe { from.cast::<[$type; 4]>().read_unaligned() }.map($widen))
        }
    )+};
}

macro_rules! operators {
    ($($operator:ident $method:ident |$a:ident, $b:ident| $value:expr),+) => {$(
        impl std::ops::$operator for Portable {
            type Output = Self;
            lanewise! { $method(self, other: Self) = i => { let ($a, $b) = (self.0[i], other.0[i]); $value }; }
        }
    )+};
}

#[inline(always)]
fn int(lane: f32) -> i32 {
    lane.to_bits() as i32
}

#[inline(always)]
fn lane(int: i32) -> f32 {
    f32::from_bits(int as u32)
}

#[inline(always)]
fn dot(a: i32, b: i32) -> i32 {
    (i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16))
}

operators!(Add add |a, b| a + b, Sub sub |a, b| a - b, Mul mul |a, b| a * b, Div div |a, b| a / b);
operators!(BitAnd bitand |a, b| lane(int(a) & int(b)), BitOr bitor |a, b| lane(int(a) | int(b)));
operators!(BitXor bitxor |a, b| lane(int(a) ^ int(b)));

impl Vector for Portable {
    const LANES: usize = 4;
    const WIDE: usize = 2;
    const IS_FUSED: bool = false;
    type Mask = [bool; 4];

    loads! {
        load(f32) = |value| value;
        load_f16(u16) = |bits| f16::from_bits(bits).to_f32();
        load_bf16(u16) = |bits| bf16::from_bits(bits).to_f32();
        load_i8(i8) = |byte| lane(byte.into());
    }

    #[inline]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: this writes one vector of elements, at any alignment.
        unsafe { to.cast::<[f32; 4]>().write_unaligned(self.0) }
    }

    #[inline]
    unsafe fn load_first(from: *const f32, count: usize) -> Self {
        #[cold]
        unsafe fn part(from: *const f32, count: usize) -> Portable {
            // SAFETY: only the first `count` elements are read.
            Portable(from_fn(|i| if i < count { unsafe { from.add(i).read() } } else { 0.0 }))
        }
        // SAFETY: a whole vector is read only if `count` is that many.
        unsafe { if count == 4 { Self::load(from) } else { part(from, count) } }
    }

    #[inline]
    unsafe fn store_first(self, to: *mut f32, count: usize) {
        let lanes = self.0;
        // SAFETY: `count` elements are written, from a local copy that cannot overlap them.
        unsafe { if count == 4 { self.store(to) } else { to.copy_from_nonoverlapping(lanes.as_ptr(), count) } }
    }

    #[inline]
    unsafe fn store_f16(self, to: *mut u16) {
        // SAFETY: this writes one vector of elements, at any alignment.
        unsafe { to.cast::<[f16; 4]>().write_unaligned(self.0.map(f16::from_f32)) }
    }

    #[inline]
    unsafe fn load_bytes(from: *const u8, _count: usize) -> Self {
        // SAFETY: this reads one vector of bytes.
        let bytes = unsafe { from.cast::<[u8; 4]>().read() };
        Self(lanes!(i => lane(bytes[i].into())))
    }

    #[inline]
    unsafe fn store_bytes(self, to: *mut u8, _count: usize) {
        // SAFETY: this writes one vector of bytes.
        unsafe { to.cast::<[u8; 4]>().write(lanes!(i => int(self.0[i]) as u8)) }
    }

    #[inline]
    fn splat(value: f32) -> Self {
        Self([value; 4])
    }

    lanewise! {
        // A fused operation could be a slow library call.
        mul_add(self, b: Self, c: Self) = i => self.0[i] * b.0[i] + c.0[i];
        sqrt(self) = i => self.0[i].sqrt();
        max(self, other: Self) = i => if self.0[i] > other.0[i] { self.0[i] } else { other.0[i] };
        min(self, other: Self) = i => if self.0[i] < other.0[i] { self.0[i] } else { other.0[i] };
        round(self) = i => self.0[i].round_ties_even();
        floor(self) = i => self.0[i].floor();
        select(mask: [bool; 4], if_true: Self, if_false: Self) = i => if mask[i] { if_true.0[i] } else { if_false.0[i] };
        to_int(self) = i => lane(self.0[i] as i32);
        to_float(self) = i => int(self.0[i]) as f32;
        add_int(self, other: Self) = i => lane(int(self.0[i]).wrapping_add(int(other.0[i])));
        mul_int(self, other: Self) = i => lane(int(self.0[i]).wrapping_mul(int(other.0[i])));
        shift_left(self, bits: i32) = i => lane(int(self.0[i]) << bits);
        shift_right(self, bits: i32) = i => lane(int(self.0[i]) >> bits);
        dot_pairs(self, a: Self, b: Self) = i => lane(int(self.0[i]).wrapping_add(dot(int(a.0[i]), int(b.0[i]))));
    }

    #[inline]
    fn interleave(self, other: Self) -> [Self; 2] {
        let (a, b) = (self.0, other.0);
        [Self([a[0], b[0], a[1], b[1]]), Self([a[2], b[2], a[3], b[3]])]
    }

    #[inline]
    fn less(self, other: Self) -> [bool; 4] {
        lanes!(i => self.0[i] < other.0[i])
    }

    #[inline]
    fn at_most(self, other: Self) -> [bool; 4] {
        lanes!(i => self.0[i] <= other.0[i])
    }

    #[inline]
    fn equals(self, other: Self) -> [bool; 4] {
        lanes!(i => self.0[i] == other.0[i])
    }

    #[inline]
    fn all(mask: [bool; 4]) -> bool {
        mask == [true; 4]
    }
}
