//! Checks a call's arguments against the model's signature, and works out its dynamic sizes. Every call passes
//! through here, and none that succeeds allocates.

use std::sync::Arc;

use vitric_ir::{Atom, DType, Dim, Graph, Op, Result, Scalar, bail, ensure};

use crate::signature::names;
use crate::{Argument, Signature, TensorInfo, TensorView};

/// A number that an argument supplies, and the expression that it must equal.
struct Given {
    input: usize,
    /// The axis whose size it is. Without one it is the argument's value.
    axis: Option<usize>,
    expected: Dim,
    /// The symbol that this number decides, if it is the first to, and what that is multiplied by in `expected`.
    decides: Option<(usize, i64)>,
}

pub struct Binder {
    pub signature: Arc<Signature>,
    /// In an order in which each needs at most one symbol that those before it have not decided.
    givens: Vec<Given>,
}

/// The first symbol in `dim` that is not `decided`.
fn undecided(dim: &Dim, decided: &[bool]) -> Option<usize> {
    let mut found = None;
    dim.any(&mut |atom| {
        found = if let Atom::Symbol { id, .. } = atom { Some(*id as usize).filter(|&id| !decided[id]) } else { None };
        found.is_some()
    });
    found
}

impl Binder {
    pub fn new(graph: &Graph, signature: Arc<Signature>) -> Result<Self> {
        let given = |input, axis, expected: &Dim| Given { input, axis, expected: expected.clone(), decides: None };
        let values =
            graph.inputs.iter().enumerate().filter_map(|(input, about)| Some(given(input, None, about.size.as_ref()?)));
        let mut pending: Vec<Given> = values.collect();
        for (input, info) in signature.inputs.iter().enumerate() {
            pending.extend(info.ty.shape.iter().enumerate().map(|(axis, size)| given(input, Some(axis), size)));
        }

        let (mut givens, mut decided) = (Vec::new(), vec![false; graph.symbols.len()]);
        loop {
            let before = givens.len();
            for mut given in std::mem::take(&mut pending) {
                let Some(id) = undecided(&given.expected, &decided) else {
                    givens.push(given);
                    continue;
                };
                let symbol = graph.symbol(id as u32);
                let term = given.expected.terms().iter().find(|term| term.factors.iter().eq(symbol.as_atom()));
                let factor = term.map(|term| term.coefficient);
                match factor.filter(|&factor| undecided(&(&given.expected - &symbol * factor), &decided).is_none()) {
                    Some(factor) => {
                        (given.decides, decided[id]) = (Some((id, factor)), true);
                        givens.push(given);
                    }
                    None => pending.push(given),
                }
            }
            if givens.len() == before {
                break;
            }
        }

        for node in graph.main.all_nodes() {
            if let Op::ReadSize(id) = node.op {
                decided[id as usize] = true;
            }
        }
        let in_use = signature.results.iter().flat_map(|info| &info.ty.shape);
        if let Some(size) = pending
            .iter()
            .map(|given| &given.expected)
            .next()
            .or_else(|| in_use.into_iter().find(|size| undecided(size, &decided).is_some()))
        {
            bail!(Unsupported, "the size {size} cannot be worked out from the model's inputs");
        }
        Ok(Self { signature, givens })
    }

    /// Checks the arguments, and sets the sizes that they decide.
    pub fn bind(&self, arguments: &[Argument<'_>], sizes: &mut [i64]) -> Result<()> {
        let inputs = &self.signature.inputs;
        let (wanted, got) = (inputs.len(), arguments.len());
        ensure!(wanted == got, Argument, "expected {wanted} inputs ({}), got {got}", names(inputs));
        inputs.iter().zip(arguments).try_for_each(|(input, argument)| check_kind(input, argument))?;
        self.givens.iter().try_for_each(|given| {
            let (input, argument) = (&inputs[given.input], &arguments[given.input]);
            self.bind_one(given, argument, sizes).map_err(|error| error.at(mismatch(input, argument)))
        })
    }

    fn bind_one(&self, given: &Given, argument: &Argument<'_>, sizes: &mut [i64]) -> Result<()> {
        let (got, expected) = (argument.number(given.axis), &given.expected);
        let what = || given.axis.map_or("the value".into(), |axis| format!("the size of axis {axis}"));
        let Some((id, factor)) = given.decides else {
            let value = expected.evaluate(sizes);
            let formula = || if expected.known().is_some() { String::new() } else { format!("{expected} = ") };
            ensure!(got == value, Argument, "{} must be {}{value}, but is {got}", what(), formula());
            return Ok(());
        };
        sizes[id] = 0;
        let multiple = got.saturating_sub(expected.evaluate(sizes));
        ensure!(
            multiple.checked_rem(factor) == Some(0),
            Argument,
            "{} is {got}, which is not {expected} for any whole s{id}",
            what()
        );
        let (value, range) = (multiple / factor, &self.signature.sizes[id].symbol);
        let fits = (range.min..=range.max).contains(&value);
        ensure!(fits, Argument, "{} makes s{id} {value}, but the model was exported for s{id} {range}", what());
        sizes[id] = value;
        Ok(())
    }
}

fn mismatch(input: &TensorInfo, argument: &Argument<'_>) -> String {
    let got = match argument {
        Argument::Tensor(tensor) => format!("{}{:?}", tensor.dtype, tensor.shape),
        Argument::Int(value) => format!("the integer {value}"),
        Argument::Float(value) => format!("the float {value:?}"),
        Argument::Bool(value) => format!("the bool {value}"),
    };
    format!("input `{}`: expected {}, got {got}", input.name(), input.ty)
}

fn check_kind(input: &TensorInfo, argument: &Argument<'_>) -> Result<()> {
    let dtype = input.dtype();
    let (dtype_fits, rank) = match *argument {
        Argument::Tensor(tensor) => (tensor.dtype == dtype, tensor.shape.len()),
        Argument::Int(value) => {
            (dtype.is_float() || (dtype.is_integer() && Scalar::Int(value).to(dtype).int() == value), 0)
        }
        Argument::Float(_) => (dtype.is_float(), 0),
        Argument::Bool(_) => (dtype == DType::Bool, 0),
    };
    ensure!(dtype_fits, Argument, "{}: the dtype differs", mismatch(input, argument));
    ensure!(
        rank == input.ty.rank(),
        Argument,
        "{}: the rank is {rank}, not {}",
        mismatch(input, argument),
        input.ty.rank()
    );
    // These two are stored in wider integers, so their bytes can hold what is no value of theirs.
    if let (Argument::Tensor(tensor), DType::I4 | DType::I48) = (argument, dtype) {
        let stored = TensorView { dtype: if dtype == DType::I4 { DType::I8 } else { DType::I64 }, ..*tensor };
        if let Some(value) = (0..stored.len()).map(|at| stored.get(at)).find(|&value| value.to(dtype) != value) {
            bail!(Argument, "input `{}`: {value} is not a value of {dtype}", input.name());
        }
    }
    Ok(())
}

impl Argument<'_> {
    /// The value of an argument of rank 0.
    pub(crate) fn scalar(&self) -> Scalar {
        match *self {
            Self::Tensor(tensor) => tensor.get(0),
            Self::Int(value) => value.into(),
            Self::Float(value) => value.into(),
            Self::Bool(value) => value.into(),
        }
    }

    /// The size of an axis or, without one, the value.
    fn number(&self, axis: Option<usize>) -> i64 {
        match (self, axis) {
            (Self::Tensor(tensor), Some(axis)) => tensor.shape[axis].try_into().unwrap_or(i64::MAX),
            _ => self.scalar().int(),
        }
    }
}
