//! Cooperative matrices of `f16` in the layout of [`super::fragment`], for a device that has none like them. It is slow,
//! and lets the kernels that rely on that layout be tested on a software driver.
//!
//! A factor is four words and sums are an array. A product passes the factors through shared memory:
//!
//! ```text
//! exchange[own] = left, right;  barrier
//! for each lane of a quad:  sums += its part of the own rows . its part of the own columns
//! barrier
//! ```

use rspirv::spirv::{BuiltIn, GlslStd450Op as Glsl, Op, StorageClass, Word};

use super::flow::{Var, barrier, for_count};
use super::fragment::{ELEMENTS, HOLDERS, QUAD};
use super::matrix::Role;
use super::memory::{Shared, builtin};
use super::module::{Module, with};
use super::value::{Ty, Val, int};

/// The numbers of `f16` in a chunk of shared memory.
const HALVES: usize = 8;

pub(super) fn is_on() -> bool {
    with(|module| module.emulation.is_some())
}

impl Module {
    /// The type that stands for a matrix, and how many parts it has.
    pub(super) fn emulated_matrix(&mut self, role: Role) -> (Word, usize) {
        if role != Role::Sum {
            return (self.ty(Shared::CHUNK), ELEMENTS / 2);
        }
        let operands = [self.ty(Ty::F32), self.word(ELEMENTS as Word)];
        (self.declare(Op::TypeArray, None, &operands), ELEMENTS)
    }
}

/// The constant matrix whose elements all have these bits.
pub(super) fn filled(ty: Ty, role: Role, bits: u32) -> Val {
    let part = if role == Role::Sum { Ty::F32.with_bits(bits.into()) } else { int(bits | bits << 16) };
    Val::new(ty, |module, ty| {
        let (_, parts) = module.emulated_matrix(role);
        module.declare(Op::ConstantComposite, Some(ty), &vec![part.id; parts])
    })
}

/// Two `F32` as the halves of a word.
pub(super) fn pack(numbers: &[Val]) -> Val {
    Val::new(Ty::I32, |module, ty| {
        let pair = number_pair(module);
        let both = module.pure(Op::CompositeConstruct, pair, &[numbers[0].id, numbers[1].id]);
        module.pure(Op::ExtInst, ty, &[module.glsl, Glsl::PackHalf2x16 as Word, both])
    })
}

fn number_pair(module: &mut Module) -> Word {
    let number = module.ty(Ty::F32);
    module.declare(Op::TypeVector, None, &[number, 2])
}

fn unpack(word: Val) -> [Val; 2] {
    let both = with(|module| {
        let pair = number_pair(module);
        module.pure(Op::ExtInst, pair, &[module.glsl, Glsl::UnpackHalf2x16 as Word, word.id])
    });
    [0, 1].map(|at| Val::pure(Op::CompositeExtract, Ty::F32, &[both, at]))
}

/// The line of one of this invocation's elements, and its place there.
fn coordinates(element: usize) -> [Val; 2] {
    let lane = builtin(BuiltIn::LocalInvocationIndex) & (HOLDERS - 1);
    [lane / QUAD + element / 4 * 8, (lane & (QUAD - 1)) * 2 + (element / 2 % 2 * 8 + element % 2)]
}

/// A pointer to one word of a chunk.
fn word(shared: Shared, chunk: Val, word: Val) -> Word {
    let chunk = shared.element(chunk);
    with(|module| module.element(StorageClass::Workgroup, Ty::I32, &[chunk, word.id]))
}

pub(super) fn load(shared: Shared, ty: Ty, start: Val, pitch: usize, by_rows: bool) -> Val {
    let half = |element: usize| {
        let [mut line, mut place] = coordinates(element);
        if matches!(ty, Ty::Matrix(Role::Right, ..)) == by_rows {
            (line, place) = (place, line);
        }
        let pointer = word(shared, start + line * pitch + place / HALVES, (place & (HALVES - 1)) / 2);
        let both = Val::new(Ty::I32, |module, ty| module.effect(Op::Load, ty, &[pointer]));
        (both >> ((place & 1) * 16)) & 0xffff
    };
    ty.with_words([0, 1, 2, 3].map(|word| half(2 * word) | (half(2 * word + 1) << 16)))
}

pub(super) fn store(shared: Shared, start: Val, pitch: usize, sums: Val) {
    for (element, sum) in sums.elements().into_iter().enumerate() {
        let [line, place] = coordinates(element);
        let operands = [word(shared, start + line * pitch + place / 4, place & 3), sum.bitcast(Ty::I32).id];
        with(|module| module.statement(Op::Store, &operands));
    }
}

/// `left * right + sum`. The whole workgroup must get here.
pub(super) fn multiply_add(left: Val, right: Val, sum: Val) -> Val {
    let (threads, known) =
        with(|module| module.emulation.as_ref().map(|it| (it.threads, it.factors))).expect("it is on");
    let exchange = known.unwrap_or_else(|| Shared::new(2 * threads));
    with(|module| module.emulation.iter_mut().for_each(|emulation| emulation.factors = Some(exchange)));
    let own = builtin(BuiltIn::LocalInvocationIndex);
    exchange.store(own, Val { ty: Shared::CHUNK, ..left });
    exchange.store(own + threads, Val { ty: Shared::CHUNK, ..right });
    barrier();
    let sums = sum.elements().map(Var::new);
    for_count(QUAD, false, |member| {
        let numbers =
            |at: Val| exchange.load(at + member).components().into_iter().flat_map(unpack).collect::<Vec<_>>();
        let rows = numbers(own & !(QUAD - 1));
        for i in 0..2 {
            let quad = (own & (QUAD - 1)) * 2 + i;
            let columns = numbers((own & !(HOLDERS - 1)) + quad * QUAD + threads);
            for (half, pair) in itertools::iproduct!(0..2, 0..2) {
                let total = sums[4 * half + 2 * pair + i];
                total.set((0..4).fold(total.get(), |sum, at| rows[4 * half + at].mul_add(columns[4 * pair + at], sum)));
            }
        }
    });
    barrier();
    sum.ty.with_elements(&sums.map(Var::get))
}
