//! Maps that are large enough to be cut at their seams.

use vitric_ir::{Binary, DType, Dim, Op, Result, Value};

use crate::support::Case;

/// A concatenation, a padding, a roll or a transposed reversal, along any axis.
fn rearranged(case: &mut Case, x: Value) -> Result<Value> {
    let (shape, axis) = (case.shape(x), case.pick(&[0, 1, 2]));
    let along = |change: fn(&Dim, &Dim) -> Dim| {
        let size = shape[axis].clone();
        move |at: &[Dim]| (0..3).map(|it| if it == axis { change(&at[it], &size) } else { at[it].clone() }).collect()
    };
    match case.pick(&[0, 1, 2, 3]) {
        0 => {
            let other = case.map_scalar(Binary::Add, x, 1)?;
            case.op(Op::Concat(axis), &[x, other])
        }
        1 => {
            let amounts = [case.pick(&[0, 1, 3]), case.pick(&[1, 2])].map(Dim::new);
            case.pad(x, (0..3).map(|it| if it == axis { amounts.clone() } else { [Dim::ZERO; 2] }).collect(), 7)
        }
        2 => case.view(x, shape.clone(), along(|at, size| (at + 5) % size)),
        _ => {
            let reversed = case.view(x, shape.clone(), along(|at, size| size - at - 1))?;
            case.move_axis(reversed, 2, 1)
        }
    }
}

#[test]
fn pieces_together_give_the_whole() -> Result<()> {
    for seed in 0..40 {
        let mut case = Case::new(seed);
        let shape = case.pick(&[[9, 40, 50], [130, 130, 1], [60, 150, 2], [1, 1, 17000]]);
        let dtype = case.pick(&[DType::F32, DType::F32, DType::I8, DType::I64]);
        let x = case.exact_input(dtype, &shape);
        let once = rearranged(&mut case, x)?;
        let twice = rearranged(&mut case, once)?;
        case.check(&[twice], 0.0)?;
    }
    Ok(())
}
