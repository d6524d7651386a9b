//! Loads and stores of elements. No kernel knows how a tensor is held in memory.

use itertools::Itertools;
use vitric_ir::{DType, Dim};
use vitric_plan::{Slot, Strided};

use crate::builder::{Operand, Pointer, Ty, Val, Var, int, when};
use crate::context::{Context, divisible};
use crate::math::narrow::{pack, unpack, widen_nibbles};
use crate::texture::Texture;
use crate::{Packing, Parameter};

/// The most bytes in one access.
pub const WIDEST: usize = 16;

/// An element to read or write.
#[derive(Clone)]
pub struct Place {
    pub index: Dim,
    /// If false, the index may be anything, and the element is not written, or reads as padding.
    pub valid: Val,
}

impl From<Dim> for Place {
    fn from(index: Dim) -> Self {
        Self { index, valid: true.of(Ty::Bool) }
    }
}

/// What holds an array.
#[derive(Clone, Copy)]
enum Holder<'a> {
    Buffer(Pointer),
    Image(Texture<'a>),
}

/// An array of elements in device memory.
#[derive(Clone, Copy)]
pub struct Storage<'a> {
    cx: &'a Context<'a>,
    holder: Holder<'a>,
    pub dtype: DType,
    /// The bits of an element. Only packed weights have less than a byte.
    bits: usize,
}

/// Neighbouring elements that one access has loaded.
struct Run {
    words: Val,
    count: usize,
    valid: Val,
}

/// Elements on their way from memory. Nothing waits for them until they are unpacked.
pub struct Fetched {
    dtype: DType,
    bits: usize,
    runs: Vec<Run>,
}

/// The position of the element that has these coordinates.
pub fn locate(view: &Strided, coordinates: &[Dim]) -> Dim {
    coordinates.iter().zip(&view.strides).map(|(at, stride)| at * stride).sum::<Dim>() + &view.offset
}

impl Context<'_> {
    /// The buffer in a slot.
    pub fn storage(&self, slot: Slot) -> Storage<'_> {
        self.storage_at(Parameter::Buffer(slot), self.body.slots[slot], self.body.writes(slot))
    }

    /// The halves of the bytes in a slot, as elements of their own.
    pub fn nibbles(&self, slot: Slot) -> Storage<'_> {
        let pointer = Pointer { address: self.parameter(Parameter::Buffer(slot)), writable: false };
        Storage { cx: self, holder: Holder::Buffer(pointer), dtype: DType::U8, bits: 4 }
    }

    /// What the pass before has left, or where this one leaves something for the next.
    pub fn scratch(&self, which: Parameter, dtype: DType) -> Storage<'_> {
        let writable = which == Parameter::Next;
        self.storage_at(which, dtype, writable)
    }

    fn storage_at(&self, parameter: Parameter, dtype: DType, writable: bool) -> Storage<'_> {
        let bits = if let Parameter::Packed(_, packing) = &parameter { packing.bits } else { 8 * dtype.size() };
        let holder = match self.texture(&parameter, bits, writable) {
            Some(texture) => Holder::Image(texture),
            None => Holder::Buffer(Pointer { address: self.parameter(parameter), writable }),
        };
        Storage { cx: self, holder, dtype, bits }
    }

    /// A view of `shape` that, if it is of a constant, is packed with its axes in this `order`. The last `row_axes`
    /// of those make a row, which is padded with zeros. It gives what to read, how, and the length of a padded row.
    pub fn packed(
        &self,
        view: &Strided,
        shape: &[Dim],
        order: &[usize],
        row_axes: usize,
    ) -> Option<(Storage<'_>, Strided, usize)> {
        let offset = view.offset.known().filter(|_| self.constant[view.slot])?;
        let outer = order.len() - row_axes;
        let axis = |(position, &axis): (usize, &usize)| match view.strides[axis].known()? {
            0 if position < outer => Some((1, 0)),
            stride => Some((shape[axis].size()?, stride)),
        };
        let axes: Vec<(usize, i64)> = order.iter().enumerate().map(axis).collect::<Option<_>>()?;
        let row: usize = axes[outer..].iter().map(|&(size, _)| size).product();
        let dtype = self.body.slots[view.slot];
        let bits = if dtype == DType::I4 { 4 } else { 8 * dtype.size() };
        let pitch = row.next_multiple_of(8 * WIDEST / bits);
        let mut strides = vec![Dim::ZERO; order.len()];
        let mut step = 1;
        for (position, &(size, _)) in axes.iter().enumerate().rev() {
            strides[order[position]] = if size == 1 && position < outer { Dim::ZERO } else { step.into() };
            step = if position == outer { pitch } else { step * size };
        }
        let storage = self.storage_at(
            Parameter::Packed(view.slot, Packing { offset, axes, row_axes, pitch, bits }),
            dtype,
            false,
        );
        Some((storage, Strided { slot: view.slot, offset: Dim::ZERO, strides }, pitch))
    }
}

impl Storage<'_> {
    /// The array's address. To ask for it keeps the array out of an image.
    pub fn pointer(&self) -> Pointer {
        match self.holder {
            Holder::Buffer(pointer) => pointer,
            Holder::Image(texture) => Pointer { address: self.cx.parameter(texture.parameter()), writable: true },
        }
    }

    /// Splits places into the longest runs that one access can take: aligned, neighbouring, and valid together.
    fn runs<'p>(&self, mut places: &'p [Place]) -> Vec<&'p [Place]> {
        let mut runs = Vec::new();
        while let Some(first) = places.first() {
            let follows =
                |(lane, place): &(usize, &Place)| place.valid == first.valid && place.index == &first.index + *lane;
            let neighbours = places.iter().take(8 * WIDEST / self.bits).enumerate().take_while(follows).count();
            let mut count = 1 << neighbours.ilog2();
            while !divisible(&first.index, count) {
                count /= 2;
            }
            let (run, rest) = places.split_at(count);
            runs.push(run);
            places = rest;
        }
        runs
    }

    /// The type that moves a run of this many bytes, unless that is less than a word and the device has none.
    fn carrier(&self, bytes: usize) -> Option<Ty> {
        match bytes {
            0 => None,
            4.. => Some(Ty::words(bytes / 4)),
            _ => self.cx.hardware.narrow_storage.then_some(if bytes == 1 { Ty::I8 } else { Ty::I16 }),
        }
    }

    /// The word that holds the run of less than a word at `position`, and the run's first bit in it.
    fn within_word(position: Val, bits: usize) -> (Val, Val) {
        (position / (32 / bits), (position & (32 / bits - 1)) * bits)
    }

    fn fetch_run(&self, run: &[Place]) -> Run {
        let count = run.len();
        let valid = run[0].valid;
        let bytes = run.len() * self.bits / 8;
        if let Holder::Image(texture) = self.holder
            && let Some(words) = texture.load(&run[0].index, count, valid)
        {
            return Run { words, count, valid };
        }
        let position = valid.select(self.cx.index(&(&run[0].index / count)), 0);
        let words = match self.carrier(bytes) {
            Some(ty) if bytes >= 4 => self.pointer().load(ty, position),
            Some(ty) => self.pointer().load(ty, position).convert_unsigned(Ty::I32),
            None => {
                let (word, shift) = Self::within_word(position, count * self.bits);
                self.pointer().load(Ty::I32, word) >> shift
            }
        };
        Run { words, count, valid }
    }

    /// Starts to load elements.
    pub fn fetch(&self, places: &[Place]) -> Fetched {
        Fetched {
            dtype: self.dtype,
            bits: self.bits,
            runs: self.runs(places).into_iter().map(|run| self.fetch_run(run)).collect(),
        }
    }

    /// As [`Self::fetch`], but a wide load is skipped if it is not valid, and gives zeros that count as valid. Nothing is
    /// then chosen after the load, which a compiler might wait for too early.
    pub fn fetch_or_zeros(&self, places: &[Place]) -> Fetched {
        let fetch = |run: &[Place]| {
            if run[0].valid.known.is_some() || run.len() * self.bits < 64 {
                return self.fetch_run(run);
            }
            let words = Var::new(Ty::words(run.len() * self.bits / 32).zero());
            let sure = Place::from(run[0].index.clone());
            when(run[0].valid, || words.set(self.fetch_run(&vec![sure; run.len()]).words));
            Run { words: words.get(), count: run.len(), valid: true.of(Ty::Bool) }
        };
        Fetched { dtype: self.dtype, bits: self.bits, runs: self.runs(places).into_iter().map(fetch).collect() }
    }

    /// Elements that are all in range, in their register type.
    pub fn load(&self, indices: impl IntoIterator<Item = Dim>) -> Vec<Val> {
        let places = indices.into_iter().map(Place::from).collect_vec();
        self.fetch(&places).unpack().map(|(value, _)| value).collect()
    }

    /// Combines an `I32` with an element, or adds an `I64` to one, while other invocations may be doing so too.
    pub fn combine_atomically(&self, place: &Place, combine: vitric_ir::Combine, value: Val) {
        when(place.valid, || {
            let (pointer, index) = (self.pointer(), self.cx.index(&place.index));
            let [low, high] = value.to_words()[..] else {
                pointer.combine(index, combine, value);
                return;
            };
            // Whichever sum makes the low word wrap carries, so the total is right in any order.
            let after = pointer.combine(index * 2, combine, low) + low;
            let high = high + after.within(low).convert(Ty::I32);
            when(!high.equals(0), || _ = pointer.combine(index * 2 + 1, combine, high));
        });
    }

    /// Narrows values and stores them.
    pub fn store(&self, places: &[Place], mut values: &[Val]) {
        for run in self.runs(places) {
            let (these, rest) = values.split_at(run.len());
            values = rest;
            when(run[0].valid, || {
                let words = Val::vector(&pack(self.dtype, these));
                let bytes = run.len() * self.dtype.size();
                if let Holder::Image(texture) = self.holder
                    && texture.stores(run.len())
                {
                    return texture.store(&run[0].index, &words.components());
                }
                let position = self.cx.index(&(&run[0].index / run.len()));
                match self.carrier(bytes) {
                    Some(_) if bytes >= 4 => self.pointer().store(position, words),
                    Some(ty) => self.pointer().store(position, words.convert_unsigned(ty)),
                    None => {
                        let (word, shift) = Self::within_word(position, 8 * bytes);
                        self.pointer().store_masked(word, int((1 << (8 * bytes)) - 1) << shift, words << shift);
                    }
                }
            });
        }
    }
}

impl Fetched {
    /// Each element in its register type, and whether it is valid.
    pub fn unpack(&self) -> impl Iterator<Item = (Val, Val)> {
        self.runs.iter().flat_map(|run| {
            unpack(self.dtype, self.bits, &run.words.components(), run.count)
                .into_iter()
                .map(|value| (value, run.valid))
        })
    }

    /// Unsigned elements of 4 bits, less `zero`, as `F32`, and whether each is valid.
    ///
    /// GPUs convert integers slowly. So each element is left where it is in half a word, which becomes the fraction of
    /// the float 2^23, and one exact multiply-add takes it out.
    pub fn nibbles_as_floats(&self, zero: i32) -> Option<Vec<(Val, Val)>> {
        const BASE: f32 = (1 << 23) as f32;
        let element = move |run: &Run, position: usize| {
            let (half, shift) = (run.words.components()[position / 8] >> (position % 8 / 4 * 16), position % 4 * 4);
            let placed = ((half & (0xfu32 << shift)) | BASE.to_bits()).bitcast(Ty::F32);
            let unit = 1.0 / f64::from(1 << shift);
            (placed.mul_add(unit.of(Ty::F32), (-f64::from(BASE) * unit - f64::from(zero)).of(Ty::F32)), run.valid)
        };
        let all = self.runs.iter().flat_map(|run| (0..run.count).map(move |position| element(run, position)));
        (self.dtype == DType::U8 && self.bits == 4).then(|| all.collect())
    }

    /// The words that were loaded, whether or not they are valid.
    pub fn words(&self) -> Vec<Val> {
        self.runs.iter().flat_map(|run| run.words.components()).collect()
    }

    /// Elements of `I4` as signed bytes, side by side in a vector of words, with 0 for those that are not valid.
    pub fn widened_nibbles(&self) -> Val {
        if self.bits != 4 || self.runs.iter().any(|run| run.count < 8) {
            let values = self.unpack().map(|(value, valid)| valid.select(value, 0)).collect_vec();
            return Val::vector(&pack(DType::I8, &values));
        }
        let words =
            self.runs.iter().flat_map(|run| run.words.components().into_iter().map(|it| run.valid.select(it, 0)));
        Val::vector(&words.flat_map(|word| [word & 0xffff, word >> 16]).map(widen_nibbles).collect_vec())
    }

    /// The elements as they are stored, side by side in a vector of words, with the bytes of `fill` for those that are not valid.
    pub fn raw(&self, fill: u32) -> Val {
        let mut words = Vec::<Val>::new();
        let mut filled = 0;
        for run in &self.runs {
            let bytes = run.count * self.dtype.size();
            for word in run.words.components() {
                let piece = run.valid.select(word, fill) & (u32::MAX >> (32 - 8 * bytes.min(4)));
                let shift = filled % 4 * 8;
                match words.last_mut() {
                    Some(last) if shift > 0 => {
                        *last = *last | (piece << shift);
                        if shift + 8 * bytes.min(4) > 32 {
                            words.push(piece >> (32 - shift));
                        }
                    }
                    _ => words.push(piece),
                }
                filled += bytes.min(4);
            }
        }
        Val::vector(&words)
    }
}
