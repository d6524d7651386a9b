//! Sums of products over labelled axes, as batched matrix products.

use itertools::Itertools;
use vitric_ir::{Dim, Result, bail, ensure};

use super::product::matmul;
use crate::{Tensor, widened};

/// The axes under an ellipsis are labelled by their distance from its end, which is below any letter.
pub type Label = usize;

/// Tensors, each with the label of each axis.
pub type Operands<'a> = Vec<(Tensor<'a>, Vec<Label>)>;

fn labels(term: &str, ellipsis: usize) -> Vec<Label> {
    term.bytes()
        .flat_map(|letter| if letter == b'.' { (0..ellipsis).rev().collect() } else { vec![letter.into()] })
        .collect()
}

/// NumPy's `einsum`.
pub fn einsum<'a>(equation: &str, tensors: &[Tensor<'a>]) -> Result<Tensor<'a>> {
    labelled(equation, tensors).and_then(|(operands, result)| contract(operands, &result))
}

/// Each operand with the label of each axis, and the labels of the result.
pub fn labelled<'a>(equation: &str, tensors: &[Tensor<'a>]) -> Result<(Operands<'a>, Vec<Label>)> {
    let equation = &equation.replace(' ', "").replace("...", ".")[..];
    let (terms, result) = equation.split_once("->").map_or((equation, None), |(terms, result)| (terms, Some(result)));
    ensure!(terms.split(',').count() == tensors.len(), Invalid, "{equation} does not have {} operands", tensors.len());
    let hidden = |(term, x): (&str, &Tensor)| (x.rank() + usize::from(term.contains('.'))).saturating_sub(term.len());
    let operands = || terms.split(',').zip(tensors);
    let once: String =
        terms.chars().filter(|&letter| letter.is_alphabetic() && terms.matches(letter).count() == 1).sorted().collect();
    let result = labels(result.unwrap_or(&format!(".{once}")), operands().map(hidden).max().unwrap_or(0));
    Ok((operands().map(|operand| (*operand.1, labels(operand.0, hidden(operand)))).collect(), result))
}

/// The sum of products over the axes `left` of `a` and `right` of `b`.
pub fn tensordot<'a>(a: Tensor<'a>, b: Tensor<'a>, left: &[usize], right: &[usize]) -> Result<Tensor<'a>> {
    let shared = |axis: usize| right.iter().zip(left).find(|(own, _)| **own == axis).map(|(_, &label)| label);
    let labels =
        [(0..a.rank()).collect_vec(), (0..b.rank()).map(|axis| shared(axis).unwrap_or(a.rank() + axis)).collect()];
    let result = labels.concat().into_iter().filter(|label| !left.contains(label)).collect_vec();
    contract([a, b].into_iter().zip(labels).collect(), &result)
}

/// A tensor with a different label on each axis.
struct Term<'a> {
    x: Tensor<'a>,
    labels: Vec<Label>,
}

impl<'a> Term<'a> {
    /// Takes the diagonal of a repeated label, and drops axes of size 1, which broadcast.
    fn new(x: Tensor<'a>, given: &[Label]) -> Result<Self> {
        ensure!(given.len() == x.rank(), Invalid, "{} has {} labels", x.ty(), given.len());
        let axes = (0..x.rank()).filter(|&axis| x.size(axis) != 1).unique_by(|&axis| given[axis]).collect_vec();
        let (labels, shape) =
            (axes.iter().map(|&axis| given[axis]).collect_vec(), axes.iter().map(|&axis| x.size(axis)).collect_vec());
        if given.iter().all_unique() {
            return Ok(Self { x: x.reshape(shape), labels });
        }
        let place = |label| labels.iter().position(|own| own == label);
        (0..x.rank()).for_each(|axis| {
            x.cx.guard_equal(&x.size(axis), place(&given[axis]).map_or(&Dim::ONE, |place| &shape[place]))
        });
        Ok(Self {
            x: x.view(shape.clone(), |at| {
                given.iter().map(|label| place(label).map_or(Dim::ZERO, |place| at[place].clone())).collect()
            }),
            labels,
        })
    }

    fn axis(&self, label: &Label) -> Option<usize> {
        self.labels.iter().position(|own| own == label)
    }

    fn sizes(&self, labels: &[Label]) -> Vec<Dim> {
        labels.iter().map(|label| self.axis(label).map_or(Dim::ONE, |axis| self.x.size(axis))).collect()
    }

    /// Sums over the axes whose labels are not needed.
    fn keep(self, needed: impl Fn(&Label) -> bool) -> Self {
        let axes = self.labels.iter().positions(|label| !needed(label)).collect_vec();
        let x = if axes.is_empty() {
            self.x
        } else {
            self.x.cast(widened(self.x.cx.result_dtype())).sum(&axes).squeeze(&axes)
        };
        Self { x, labels: self.labels.into_iter().filter(needed).collect() }
    }

    /// The tensor with an axis for each of `labels`, which include its own.
    fn arranged(&self, labels: &[Label]) -> Tensor<'a> {
        self.x.permute(labels.iter().filter_map(|label| self.axis(label)).collect()).reshape(self.sizes(labels))
    }

    /// The product, summed over the shared labels that are not needed.
    fn times(&self, other: &Self, needed: impl Fn(&Label) -> bool) -> Result<Self> {
        let (shared, rows): (Vec<_>, Vec<_>) = self.labels.iter().partition(|label| other.labels.contains(label));
        let (batch, summed): (Vec<_>, Vec<_>) = shared.into_iter().partition(needed);
        let columns = other.labels.iter().copied().filter(|label| !self.labels.contains(label)).collect_vec();
        let labels = [&batch[..], &rows, &columns].concat();
        if summed.is_empty() {
            return Ok(Self {
                x: self.arranged(&labels).cast(widened(self.x.cx.result_dtype())) * other.arranged(&labels),
                labels,
            });
        }
        let matrices = |term: &Self, first: &[Label], second: &[Label]| {
            let x = term.arranged(&[&batch, first, second].concat());
            let start = batch.len();
            x.merge(start + first.len()..x.rank()).merge(start..start + first.len())
        };
        let product = matmul(matrices(self, &rows, &summed), matrices(other, &summed, &columns))?;
        Ok(Self { x: product.reshape([self.sizes(&batch), self.sizes(&rows), other.sizes(&columns)].concat()), labels })
    }
}

/// The two terms whose product takes the fewest multiplications, among those that share a label if any do.
fn cheapest_pair(terms: &[Term]) -> Option<(usize, usize)> {
    /// Beyond so many, terms are taken from left to right, which bounds the search.
    const MOST_COMPARED: usize = 12;
    let cost = |&(a, b): &(usize, usize)| {
        let further = terms[b].labels.iter().copied().filter(|label| !terms[a].labels.contains(label)).collect_vec();
        let work = terms[b]
            .sizes(&further)
            .iter()
            .map(Dim::typical)
            .fold(terms[a].x.elements().typical(), i64::saturating_mul);
        (further.len() == terms[b].labels.len(), work)
    };
    (0..terms.len().min(MOST_COMPARED)).tuple_combinations().min_by_key(cost)
}

/// Multiplies the cheapest pair again and again, and sums over each label as soon as nothing else needs it.
pub fn contract<'a>(operands: Operands<'a>, result: &[Label]) -> Result<Tensor<'a>> {
    let mut terms: Vec<Term> = operands.iter().map(|(x, labels)| Term::new(*x, labels)).try_collect()?;
    while let Some((first, second)) = cheapest_pair(&terms) {
        let (right, left) = (terms.remove(second), terms.remove(first));
        let later = |label: &Label| result.contains(label) || terms.iter().any(|term| term.labels.contains(label));
        let left = left.keep(|label| later(label) || right.labels.contains(label));
        let right = right.keep(|label| later(label) || left.labels.contains(label));
        let product = left.times(&right, later)?;
        terms.insert(first, product);
    }
    let Some(product) = terms.pop() else { bail!(Invalid, "there is no operand") };
    Ok(product.keep(|label| result.contains(label)).arranged(result))
}
