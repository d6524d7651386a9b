//! The fragments of a cooperative matrix: the elements that each invocation holds, where that is known.
//!
//! The layout is that of NVIDIA's matrix units, for 16 x 16 matrices in subgroups of 32. Lanes make 8 *quads* of 4. An
//! invocation holds two *lines*, which are rows, or columns of a right factor. Of each it holds two pairs:
//!
//! ```text
//! element 4 * half + 2 * pair + i   is in line   quad + 8 * half,   at   8 * pair + 2 * (lane % 4) + i
//! ```

use rspirv::spirv::{Op, Word};

use super::emulated;
use super::module::with;
use super::value::{Ty, Val};

/// The rows and the columns of such a matrix.
pub const SIDE: usize = 16;
/// The invocations that hold it.
pub const HOLDERS: usize = 32;
/// Those that share a line.
pub const QUAD: usize = 4;
/// The elements that each of them holds.
pub const ELEMENTS: usize = SIDE * SIDE / HOLDERS;

impl Ty {
    /// The factor whose elements are the halves of four words.
    pub fn with_words(self, words: [Val; 4]) -> Val {
        let Self::Matrix(role, factor, _) = self else { unreachable!("{self:?} is no matrix") };
        if emulated::is_on() {
            return Val { ty: self, ..Val::vector(&words) };
        }
        let halves = with(|module| {
            let element = module.matrix_element(role, factor);
            let pair = module.declare(Op::TypeVector, None, &[element, 2]);
            words.map(|word| {
                let both = module.pure(Op::Bitcast, pair, &[word.id]);
                [0, 1].map(|at| module.pure(Op::CompositeExtract, element, &[both, at]))
            })
        });
        self.with_ids(halves.as_flattened())
    }

    /// The factor whose elements are these `F32`, rounded.
    pub fn with_numbers(self, numbers: &[Val]) -> Val {
        let Self::Matrix(role, factor, _) = self else { unreachable!("{self:?} is no matrix") };
        if emulated::is_on() {
            return self.with_words([0, 1, 2, 3].map(|word| emulated::pack(&numbers[2 * word..][..2])));
        }
        let rounded: Vec<Word> = with(|module| {
            let element = module.matrix_element(role, factor);
            numbers.iter().map(|number| module.pure(Op::FConvert, element, &[number.id])).collect()
        });
        self.with_ids(&rounded)
    }

    /// The sums that have these elements.
    pub fn with_elements(self, elements: &[Val]) -> Val {
        self.with_ids(&elements.iter().map(|element| element.id).collect::<Vec<_>>())
    }

    fn with_ids(self, elements: &[Word]) -> Val {
        let insert = |matrix: Val, (&element, at): (&Word, Word)| {
            Val::pure(Op::CompositeInsert, self, &[element, matrix.id, at])
        };
        elements.iter().zip(0..).fold(self.zero(), insert)
    }
}

impl Val {
    /// The elements that this invocation holds of a matrix of `f32` sums.
    pub fn elements(self) -> [Val; ELEMENTS] {
        std::array::from_fn(|at| Self::pure(Op::CompositeExtract, Ty::F32, &[self.id, at as Word]))
    }
}
