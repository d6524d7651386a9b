//! The left operand of an anchor. `F32` is read in place; anything else is first converted, keeping its strides.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use half::f16;
use vitric_ir::DType;
use vitric_plan::Strided;

use super::streams::Stream;
use crate::checked::{Check, Footprint};
use crate::frame::{Address, Binder, Frame};
use crate::grid::Walk;
use crate::simd::{MAX_LANES, Routine, Vector};

/// What an operand's elements are turned into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Element {
    Float,
    /// It stays `bf16`.
    Brain,
    /// It stays the byte that it is.
    SameByte,
    /// A byte, so much above the `i8`.
    Byte(i32),
    /// `i16`, less this zero point.
    Short(i32),
    /// `i32`, less this zero point.
    Long(i32),
}

impl Element {
    pub fn size(self) -> usize {
        match self {
            Self::Byte(_) | Self::SameByte => 1,
            Self::Short(_) | Self::Brain => 2,
            Self::Float | Self::Long(_) => 4,
        }
    }
}

struct Conversion {
    dtype: DType,
    element: Element,
    from: Address,
    to: Address,
    count: usize,
}

pub struct Input {
    /// The element whose coordinates are all 0.
    pub origin: Address,
    /// In bytes.
    pub strides: Vec<isize>,
    conversion: Option<Conversion>,
}

impl Input {
    pub fn bind(binder: &mut Binder, operand: &Strided, extents: &[usize], element: Element) -> Self {
        let dtype = binder.dtype(operand.slot);
        let size = element.size() as isize;
        let offset = operand.offset.offset() as isize;
        let strides = operand.strides.iter().map(|stride| stride.offset() as isize);
        let bytes = strides.clone().map(|stride| stride * size).collect();
        if dtype == DType::F32 || matches!(element, Element::Brain | Element::SameByte) || extents.contains(&0) {
            return Self { origin: binder.address(operand.slot, offset), strides: bytes, conversion: None };
        }
        let reaches = strides.zip(extents).map(|(stride, &extent)| stride * (extent as isize - 1));
        let (low, high) = reaches.fold((0, 0), |(low, high), reach| (low + reach.min(0), high + reach.max(0)));
        let count = (high - low + 1) as usize;
        // A segment's last word or vector may reach past its elements, to meet weights that are 0.
        let to = binder.share::<u8>(count * element.size() + MAX_LANES);
        let conversion = Conversion { dtype, element, from: binder.address(operand.slot, offset + low), to, count };
        Self { origin: Address { offset: to.offset - low * size, ..to }, strides: bytes, conversion: Some(conversion) }
    }

    /// The operand as a stream, if it is dense and has these extents.
    pub fn stream(&self, extents: &[usize], element: Element, lead: usize) -> Option<Stream> {
        let walk = Walk::new(extents.iter().copied().zip(self.strides.iter().copied()));
        let bytes = walk.count() * element.size();
        (walk.stride() == Some(element.size() as isize)).then_some(Stream { start: self.origin, bytes, lead })
    }

    /// # Safety
    /// As for [`crate::frame::Launch::launch`].
    pub unsafe fn prepare(&self, frame: &Frame) {
        let Some(&Conversion { dtype, element, from, to, count }) = self.conversion.as_ref() else { return };
        // SAFETY: each task converts its own part of what `bind` measured and reserved.
        unsafe {
            frame.ranges(count, 1, &|frame, part| {
                let from = frame.at::<u8>(from).add(part.start * dtype.size());
                let to = frame.at::<u8>(to).add(part.start * element.size());
                frame.run(&Convert { dtype, element, from, to, count: part.len() });
            });
        }
    }
}

/// To be safe, both pointers must cover `count` elements, and must not overlap.
pub struct Convert {
    pub dtype: DType,
    pub element: Element,
    pub from: *const u8,
    pub to: *mut u8,
    pub count: usize,
}

impl Convert {
    /// # Safety
    /// As for the routine, with elements of `A` and of `R`.
    #[inline(always)]
    unsafe fn from<A: Copy, R>(&self, first: usize, convert: impl Fn(A) -> R) {
        // SAFETY: both have `count` elements of these types, and the copy is in other memory than its source.
        let (from, to) =
            unsafe { (from_raw_parts(self.from.cast(), self.count), from_raw_parts_mut(self.to.cast(), self.count)) };
        to[first..].iter_mut().zip(&from[first..]).for_each(|(to, &from)| *to = convert(from));
    }
}

impl Footprint for Convert {
    fn footprint(&self, check: &Check) {
        check.reads("an operand that is converted", self.from, self.count * self.dtype.size());
        check.writes("its converted copy", self.to, self.count * self.element.size());
    }
}

impl Routine for Convert {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: each arm uses the types of `dtype` and `element`, and whole vectors end at or before `count`.
        unsafe {
            match self.element {
                Element::Float if self.dtype == DType::BF16 => self.from(0, |bits: u16| u32::from(bits) << 16),
                Element::Float if self.dtype == DType::I8 => self.from(0, |x: i8| f32::from(x)),
                Element::Float => {
                    let whole = self.count - self.count % V::LANES;
                    for at in (0..whole).step_by(V::LANES) {
                        V::load_f16(self.from.cast::<u16>().add(at)).store(self.to.cast::<f32>().add(at));
                    }
                    self.from(whole, f16::to_f32);
                }
                Element::Brain | Element::SameByte => unreachable!("it is read in place"),
                Element::Byte(bias) => self.from(0, |x: u8| x.wrapping_add(bias as u8)),
                Element::Short(zero) => self.from(0, |x: i8| i16::from(x) - zero as i16),
                Element::Long(zero) => self.from(0, |x: i8| i32::from(x) - zero),
            }
        }
    }
}
