//! Finds out whether a driver lays its matrices out as [`crate::builder::fragment`] says. Vulkan does not promise it.
//!
//! ```text
//! numbered[row, column] = 16 * row + column;   it and the identity are in shared memory
//! the sums:        load(numbered) * load(identity)      must each be `numbered`, where the layout says
//! a left factor:   elements(numbered) * load(identity)
//! a right factor:  load(identity) * elements(numbered)
//! ```

use itertools::{Itertools, iproduct};
use vitric_ir::{DType, Dim, Result};

use super::product::Unit;
use crate::builder::fragment::{ELEMENTS, HOLDERS, QUAD, SIDE};
use crate::builder::{Operand, Role, Shared, Ty, Val, barrier, multiply_add};
use crate::context::{Context, Launch};
use crate::math::narrow::pack;
use crate::{Code, Source};

impl Source<'_> {
    /// The invocations that [`Self::probe_fragments`] gives a verdict for.
    pub const PROBED: usize = HOLDERS;

    /// Code that writes an `I32` to slot 0 for each invocation of a subgroup: 1 if it holds the expected elements.
    pub fn probe_fragments(self) -> Result<Code> {
        let launch = Launch { threads: HOLDERS, groups: Dim::ONE, matrices: true, method: String::new() };
        let shader = self.shader(launch, |cx| {
            let dtypes = [DType::F16, DType::BF16].into_iter().filter(|&it| Unit::of(cx.hardware, it).has_matrices());
            let verdict = dtypes.fold(true.of(Ty::Bool), |verdict, dtype| verdict & is_as_expected(cx, dtype));
            cx.storage(0).store(&[cx.thread.clone().into()], &[verdict.convert(Ty::I32)]);
        });
        shader.map(Code::from)
    }
}

fn is_as_expected(cx: &Context, dtype: DType) -> Val {
    let unit = Unit::of(cx.hardware, dtype);
    let lane = cx.index(&cx.thread);
    let shared = Shared::new(2 * HOLDERS);
    let numbers = (0..ELEMENTS).map(|at| lane * ELEMENTS + at).collect_vec();
    let is_diagonal = |number: Val| (number / SIDE).equals(number & (SIDE - 1));
    shared.store_all(lane, &pack(dtype, &numbers.iter().map(|number| number.convert(Ty::F32)).collect_vec()));
    let ones = numbers.iter().map(|&number| is_diagonal(number).convert(Ty::F32)).collect_vec();
    shared.store_all(lane + HOLDERS, &pack(dtype, &ones));
    barrier();
    let load = |role: Role, start: usize| shared.load_matrix(unit.matrix(role), start.of(Ty::I32), 2, true);
    let own = |[of_line, of_place]: [usize; 2]| {
        let element = |(half, pair, i): (usize, usize, usize)| {
            let (line, place) = (lane / QUAD + 8 * half, (lane & (QUAD - 1)) * 2 + (8 * pair + i));
            (line * of_line + place * of_place).convert(Ty::F32)
        };
        iproduct!(0..2, 0..2, 0..2).map(element).collect_vec()
    };
    let given = |role: Role, elements: &[Val]| {
        let words = pack(dtype, elements);
        unit.matrix(role).with_words([words[0], words[1], words[2], words[3]])
    };
    let expected = own([SIDE, 1]);
    let pairs = [
        (load(Role::Left, 0), load(Role::Right, HOLDERS)),
        (given(Role::Left, &expected), load(Role::Right, HOLDERS)),
        (load(Role::Left, HOLDERS), given(Role::Right, &own([1, SIDE]))),
    ];
    let sums =
        pairs.into_iter().flat_map(|(left, right)| multiply_add(left, right, unit.matrix(Role::Sum).zero()).elements());
    sums.zip(expected.iter().cycle()).fold(true.of(Ty::Bool), |all, (sum, &expected)| all & sum.equals(expected))
}
