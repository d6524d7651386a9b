//! Products, convolutions, pooling and attention. Dtypes and ranks without a tuned anchor become plain reductions.

use itertools::{Itertools, izip};
use vitric_ir::{Binary, Combine, Composite, DType, Dim, Graph, Node, Numeric, Op, Product, Scalar, Value, WindowAxis};

use super::Planner;
use super::draft::Draft;
use super::projections::Projection;
use super::scaled;
use crate::{Anchor, Attention, Conv, Expr, ExprId, Image, Target};

/// Tuned kernels have a table of a window's taps, and a copy of one of its rows. A file of a few bytes can ask for any
/// window, so one with more taps, or more elements in a row, is a plain reduction.
const MOST_TAPS: usize = 1 << 18;
const MOST_IN_A_ROW: usize = 1 << 24;

/// A longer product of two vectors is a plain reduction, which packs nothing and sums more exactly.
const LONGEST_DOT: usize = 1 << 12;

pub fn is_tuned_float(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
}

/// Whether the device runs this composite whole. A scaled product must have constant weights.
pub fn has_anchor(graph: &Graph, node: &Node, target: &dyn Target) -> bool {
    let ty = |operand: usize| graph.ty(node.operands[operand]);
    let size = |operand: usize, axis: usize| ty(operand).shape[axis].size().filter(|&size| size > 0);
    match node.op {
        Op::Composite(Composite::Attention { .. }) if is_tuned_float(ty(0).dtype) && ty(1).shape[2] != 0 => {
            let sizes = size(0, 1).and(size(1, 1)).and(size(0, 3).zip(size(2, 3)));
            sizes.is_some_and(|(depth, value_depth)| target.attention(ty(0).dtype, depth, value_depth))
        }
        Op::Composite(Composite::Fourier { .. }) => ty(0).dtype == DType::F32 && target.fourier(),
        Op::Composite(Composite::Segments { .. }) => true,
        Op::Composite(Composite::ScaledMatMul) => scaled::group(graph, node, target).is_some(),
        _ => false,
    }
}

/// The type that a tuned anchor sums a product of these dtypes in, and its zero points, if one takes them.
fn tuned_dtypes([a, b]: [DType; 2], product: Product) -> Option<(DType, [i32; 2])> {
    let small = |dtype| matches!(dtype, DType::I8 | DType::I4);
    let zero_points = [i8::try_from(product.zero_points[0]).ok()?, i8::try_from(product.zero_points[1]).ok()?];
    let accumulator = product.output.register();
    let accepted = match accumulator {
        DType::F32 => is_tuned_float(a),
        DType::I32 => small(a) && small(b),
        _ => false,
    };
    accepted.then_some((accumulator, zero_points.map(i32::from)))
}

/// The products and convolutions that run as plain reductions because of their dtypes.
pub fn untuned_products(graph: &Graph) -> Vec<&Node> {
    let is_untuned = |node: &&Node| match node.op {
        Op::MatMul(product) | Op::Conv { product, .. } | Op::Composite(Composite::TransposeConv { product, .. }) => {
            tuned_dtypes([0, 1].map(|side| graph.ty(node.operands[side]).dtype), product).is_none()
        }
        _ => false,
    };
    graph.main.all_nodes().into_iter().filter(is_untuned).collect()
}

impl Planner<'_> {
    /// The type that a tuned anchor sums this product in, and its zero points, if one takes these dtypes.
    fn tuned(&self, node: &Node, product: Product) -> Option<(DType, [i32; 2])> {
        let [a, b] = [0, 1].map(|operand| self.ty(node.operands[operand]));
        tuned_dtypes([a.dtype, b.dtype], product).filter(|_| a.elements() != 0 && b.elements() != 0)
    }

    /// One term of a product's sum.
    fn multiply(&self, draft: &mut Draft, node: &Node, product: Product, factors: [ExprId; 2]) -> ExprId {
        let dtype = if self.ty(node.operands[0]).dtype == DType::F64 { DType::F64 } else { product.output };
        let [a, b] = [0, 1].map(|side| {
            let factor = draft.convert(factors[side], dtype);
            let zero = product.zero_points[side];
            if zero == 0 { factor } else { draft.binary_number(Binary::Sub, factor, zero) }
        });
        draft.binary(Binary::Mul, a, b)
    }

    pub(super) fn mat_mul(&mut self, node: &Node, product: Product) {
        let a = node.operands[0];
        let b = node.operands[1];
        let shape = self.shape(node.results[0]);
        let batch = shape.len() - 2;
        let depth = self.shape(a)[shape.len() - 1].clone();
        let is_long_dot = shape[batch..].iter().all(|size| *size == 1) && !depth.at_most(LONGEST_DOT);
        let is_double =
            [a, node.results[0]].iter().all(|&x| self.ty(x).dtype == DType::F64 && self.ty(x).elements() != 0);
        let doubles = (is_double && self.target.doubles()).then_some((DType::F64, [0; 2]));
        let Some((accumulator, zero_points)) = self.tuned(node, product).or(doubles).filter(|_| !is_long_dot) else {
            node.operands.iter().for_each(|&operand| self.materialise_if_costly(operand));
            let mut draft = self.draft(shape, &node.origin);
            let mut left = draft.vars();
            let mut right = draft.vars();
            let over = vec![depth];
            left[batch + 1] = draft.inner_vars(&over).remove(0);
            right[batch] = left[batch + 1].clone();
            let factors = [self.broadcast_element(&mut draft, a, &left), self.broadcast_element(&mut draft, b, &right)];
            let term = self.multiply(&mut draft, node, product, factors);
            return self.add_reduction(draft, node, over, Combine::Sum, term);
        };
        // With one right-hand matrix for the whole batch, the batch is just more rows.
        let one_matrix = self.shape(b)[..batch].iter().all(|size| *size == 1);
        let kept = (0..batch).filter(|&axis| !one_matrix && shape[axis] != 1).collect_vec();
        let rows = if one_matrix { shape[..=batch].iter().product() } else { shape[batch].clone() };
        let matrices = |shape: &[Dim], rows: &Dim, columns: &Dim| {
            kept.iter().map(|&axis| &shape[axis]).chain([rows, columns]).cloned().collect_vec()
        };
        let space = &matrices(shape, &rows, &shape[batch + 1]);
        let left_shape = &matrices(self.shape(a), &rows, &depth);
        let right_shape = matrices(self.shape(b), &depth, &shape[batch + 1]);
        self.project(node, Projection { space, left: a, left_shape, zero_points, accumulator }, |planner, draft| {
            (planner.strided(draft, b, &right_shape, 2, true), None)
        });
    }

    /// A kernel over `[N, H, W, O]` and its image, if the window has one or two axes, is not huge, and has fixed
    /// channels.
    fn image(&mut self, node: &Node, window: &[WindowAxis]) -> Option<(Draft, Image)> {
        let line = WindowAxis { taps: 1, stride: 1, dilation: 1, before: 0, output: Dim::ONE };
        let window = match window {
            [across] => [line, across.clone()],
            [down, across] => [down.clone(), across.clone()],
            _ => return None,
        };
        let (input, output) = (planar(self.shape(node.operands[0])), planar(self.shape(node.results[0])));
        let channels = output[3].size().and(input[3].size())?;
        let [down, across] = window.each_ref().map(|axis| axis.taps);
        if down.saturating_mul(across) > MOST_TAPS || across.saturating_mul(channels) > MOST_IN_A_ROW {
            return None;
        }
        let mut draft = self.draft(&output, &node.origin);
        let pixels = self.strided(&mut draft, node.operands[0], &input, 1, false);
        Some((draft, Image { pixels, size: [input[1].clone(), input[2].clone()], channels, window }))
    }

    /// The input element that a window's tap meets, and the condition that it is not padding.
    fn tap(
        &mut self,
        draft: &mut Draft,
        x: Value,
        window: &[WindowAxis],
        taps: &[Dim],
        channel: Dim,
    ) -> (ExprId, Option<ExprId>) {
        self.materialise_if_costly(x);
        let at = draft.vars();
        let spatial = izip!(window, &at[1..], taps).map(|(axis, output, tap)| axis.position(output, tap));
        self.element_near(draft, x, &[at[0].clone()].into_iter().chain(spatial).chain([channel]).collect_vec())
    }

    pub(super) fn conv(&mut self, node: &Node, window: &[WindowAxis], groups: usize, product: Product) {
        let x = node.operands[0];
        let weights = node.operands[1];
        let shape = self.shape(node.results[0]);
        let filter = self.shape(weights);
        if let Some((accumulator, zero_points)) = self.tuned(node, product)
            && let Some((mut draft, image)) = self.image(node, window)
        {
            let weights = self.strided(&mut draft, weights, &planar(filter), 1, true);
            let depthwise = groups > 1 && groups == image.channels && filter[0] == groups as i64;
            let anchor = if depthwise { Anchor::Depthwise } else { Anchor::Conv };
            return self.add_plain_kernel(
                draft,
                anchor(Conv { image, weights, groups, zero_points }),
                node,
                accumulator,
            );
        }
        self.materialise_if_costly(weights);
        let mut draft = self.draft(shape, &node.origin);
        let output = draft.vars().remove(window.len() + 1);
        let inner = draft.inner_vars(&filter[1..]);
        let channel = &output / (&filter[0] / groups) * &filter[window.len() + 1] + &inner[window.len()];
        let (pixel, inside) = self.tap(&mut draft, x, window, &inner, channel);
        let weight = self.element(&mut draft, weights, &[&[output], &inner[..]].concat());
        let term = self.multiply(&mut draft, node, product, [pixel, weight]);
        let zero = draft.number(term, 0);
        let term = draft.select(inside, term, zero);
        self.add_reduction(draft, node, filter[1..].to_vec(), Combine::Sum, term);
    }

    pub(super) fn pool(&mut self, node: &Node, window: &[WindowAxis], combine: Combine) {
        let x = node.operands[0];
        let ty = self.ty(node.operands[0]);
        if is_tuned_float(ty.dtype)
            && ty.elements() != 0
            && let Some((draft, image)) = self.image(node, window)
        {
            return self.add_plain_kernel(draft, Anchor::Pool { image, combine }, node, DType::F32);
        }
        let mut draft = self.draft(self.shape(node.results[0]), &node.origin);
        let over = window.iter().map(|axis| Dim::from(axis.taps)).collect_vec();
        let taps = draft.inner_vars(&over);
        let channel = draft.vars().remove(window.len() + 1);
        let (pixel, inside) = self.tap(&mut draft, x, window, &taps, channel);
        let identity = draft.constant(ty.dtype, combine.identity(ty.dtype));
        let term = draft.select(inside, pixel, identity);
        self.add_reduction(draft, node, over, combine, term);
    }

    pub(super) fn attention(&mut self, node: &Node, scale: Scalar, causal: bool) {
        let (queries, keys) = (self.shape(node.operands[0]), self.shape(node.operands[1]));
        let mut draft = self.draft(self.shape(node.results[0]), &node.origin);
        let [query, key, value] = [0, 1, 2]
            .map(|operand| node.operands[operand])
            .map(|x| self.strided(&mut draft, x, self.shape(x), 1, false));
        let mut at = draft.vars();
        at[3] = draft.inner_vars(&keys[2..3]).remove(0);

        let safe = self.plain_attention.is_safe(node);
        let dot = draft.push(Expr::Result(1), DType::F32);
        let mut score = draft.binary_number(Binary::Mul, dot, scale);
        let hidden = draft.number(dot, f64::NEG_INFINITY);
        if let Some(&mask) = node.operands.get(3) {
            self.materialise_if_costly(mask);
            let mask = self.broadcast_element(&mut draft, mask, &at);
            score = if draft.dtype(mask) == DType::Bool {
                draft.select(mask, score, hidden)
            } else {
                let dtype = self.ty(node.operands[3]).dtype;
                let bias = draft.rounded(mask, dtype);
                let bias = draft.convert(bias, DType::F32);
                let sum = draft.binary(Binary::Add, score, bias);
                // In half precision a large bias swallows the score, which shows where it hides a whole row.
                if safe || dtype == DType::F64 { sum } else { draft.rounded(sum, dtype) }
            };
        }
        let open_score = score;
        if causal {
            let visible = draft.at_most(&at[3], &at[2]);
            score = draft.select(visible, score, hidden);
        }
        let fixed = |size: &Dim| size.size().expect("`has_anchor` wants fixed heads");
        let depth = fixed(&queries[3]);
        let sharing = fixed(&queries[1]) / fixed(&keys[1]);
        let margins = self.margins(&mut draft, node);
        let keys = keys[2].clone();
        let attention = Attention { query, key, value, depth, keys, sharing, score, open_score, causal, margins, safe };
        self.add_plain_kernel(draft, Anchor::Attention(attention), node, DType::F32);
    }
}

/// A shape with one or two spatial axes, as one with two.
fn planar(shape: &[Dim]) -> Vec<Dim> {
    [&shape[..1], &vec![Dim::ONE; 4 - shape.len()], &shape[1..]].concat()
}
