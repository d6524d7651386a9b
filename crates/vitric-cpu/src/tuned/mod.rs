//! The anchors that are built on register-blocked microkernels.

mod attention;
mod bands;
mod blocking;
mod blocks;
mod decode;
mod depthwise;
mod doubles;
mod epilogue;
mod finish;
mod input;
mod microkernel;
mod narrow;
mod pack;
mod product;
mod requantise;
mod scaling;
mod scoring;
mod slide;
mod softmax;
mod stepper;
mod steps;
mod stored;
mod streams;
mod tile;
mod unpacked;
mod weights;
mod window;
mod winograd;

pub use attention::Attention;
pub use bands::{Bands, Stage, chains};
pub use decode::Decode;
use depthwise::Depthwise;
use input::{Element, Input};
use once_cell::race::OnceBox;
use pack::{Form, Matrices};
use product::{Operands, Product};
use tile::{Operation, Word};
use vitric_ir::{Combine, DType};
use vitric_plan::{Anchor, Conv, Image, MatMul, Strided};
pub use weights::{Packer, Weights, packed_slots};
use window::{Axis, Rows};
use winograd::{line, square};

use crate::frame::{Binder, Launch, extent};
use crate::grid::Walk;
use crate::simd::{MAX_LANES, second_level_cache};

/// The bytes that one operand can count on keeping in a core's second-level cache: half of it.
fn cache() -> usize {
    const USUAL: usize = 1 << 20;
    // This takes no lock, which a fork could leave held.
    static BYTES: OnceBox<usize> = OnceBox::new();
    *BYTES.get_or_init(|| Box::new(second_level_cache().unwrap_or(USUAL).clamp(USUAL / 2, 2 * USUAL) / 2))
}

fn image_extents(space: &[usize], image: &Image) -> [usize; 4] {
    [space[0], extent(&image.size[0]), extent(&image.size[1]), image.channels]
}

fn right_operand(binder: &mut Binder, packed: Option<&Weights>) -> Weights {
    packed.cloned().unwrap_or_else(|| {
        let (slot, matrices) = weights::describe(binder.isa, binder.body).expect("the sizes are bound");
        Weights::each_call(binder, slot, matrices)
    })
}

/// What the left operand must be turned into to meet these weights, and a word of it that adds nothing.
fn left_element(binder: &Binder, left: &Strided, matrices: &Matrices) -> (Element, u32) {
    let (zero, bias) = (matrices.zero_points[0], binder.isa.byte_bias());
    let is_ready = matrices.has_whole_quads() && binder.bias(left.slot) == bias;
    let bytes = |level: i32| u32::from_ne_bytes([level as u8; 4]);
    match (matrices.form, matrices.word()) {
        (Form::Levels, _) => (Element::SameByte, bytes(zero)),
        (Form::Triples { .. }, _) | (_, Word::Quad) => {
            (if is_ready { Element::SameByte } else { Element::Byte(bias) }, bytes(zero + bias))
        }
        (_, Word::Float) => (Element::Float, 0),
        (_, Word::Pair) => (Element::Short(zero), 0),
        (_, Word::Brain) => (Element::Brain, 0),
    }
}

fn matmul(binder: &mut Binder, product: &MatMul, packed: Option<&Weights>) -> Operands {
    let space = binder.space();
    let weights = right_operand(binder, packed);
    let (last, depth, (element, _)) =
        (space.len() - 1, extent(&product.depth), left_element(binder, &product.a, &weights.matrices));
    let extents = [&space[..last], &[depth]].concat();
    let input = Input::bind(binder, &product.a, &extents, element);
    // The last batch axes, as far as they share their weights, are only more rows.
    let distinct = |axis: usize| product.b.strides[axis] != 0;
    let outer = (0..last - 1).rposition(distinct).map_or(0, |axis| axis + 1);
    let along = |axes: std::ops::Range<usize>| Walk::new(axes.map(|axis| (space[axis], input.strides[axis])));
    let matrices_after = |axis: usize| (axis + 1..outer).filter(|&a| distinct(a)).map(|a| space[a]).product::<usize>();
    let numbers = (0..outer).map(|axis| (space[axis], if distinct(axis) { matrices_after(axis) as isize } else { 0 }));
    let rows = along(outer..last);
    Operands {
        operation: Operation::Product(weights.matrices.word()),
        shape: [rows.count(), space[last]],
        batches: [along(0..outer), Walk::new(numbers)],
        batch_step: [rows.count(), 0],
        row_bytes: depth * element.size(),
        rows: Rows::matrix(rows),
        weights: Some(weights),
        stream: input.stream(&extents, element, 0),
        input,
    }
}

/// The operands of a single batch that slides over an image. `padding` is one segment's worth.
fn sliding(
    binder: &mut Binder,
    image: &Image,
    operation: Operation,
    element: Element,
    merged: bool,
    padding: Vec<u32>,
) -> Operands {
    let space = binder.space();
    let extents = image_extents(&space, image);
    let down = &image.window[0];
    let input = Input::bind(binder, &image.pixels, &extents, element);
    let lead = ((down.taps - 1) * down.dilation).saturating_sub(down.before) * input.strides[1] as usize;
    let axes = Axis::pair(image, &input.strides);
    binder.lend_padding(&padding);
    Operands {
        stream: input.stream(&extents, element, lead).filter(|_| down.taps >= down.stride),
        operation,
        rows: Rows::windows((space[0], input.strides[0]), axes, merged, padding),
        input,
        weights: None,
        shape: [space[..3].iter().product(), space[3]],
        batches: Default::default(),
        batch_step: [0; 2],
        row_bytes: image.channels
            * element.size()
            * image.window.iter().map(|axis| axis.stride.min(axis.taps)).product::<usize>(),
    }
}

fn convolution(binder: &mut Binder, conv: &Conv, packed: Option<&Weights>) -> Operands {
    let weights = right_operand(binder, packed);
    let image = &conv.image;
    let matrices = &weights.matrices;
    let mut operands = if let Anchor::Depthwise(_) = binder.body.anchor {
        // A whole `i32` meets a pair whose upper half is 0.
        let (element, nothing) = left_element(binder, &image.pixels, matrices);
        let element = if let Element::Short(zero) = element { Element::Long(zero) } else { element };
        let padding = vec![nothing; image.channels + MAX_LANES];
        sliding(binder, image, Operation::Depthwise(matrices.word()), element, false, padding)
    } else {
        let (element, nothing) = left_element(binder, &image.pixels, matrices);
        let merged = matrices.segments < image.window[0].taps * image.window[1].taps;
        let whole =
            sliding(binder, image, Operation::Product(matrices.word()), element, merged, vec![nothing; matrices.run()]);
        let group_bytes = image.channels / conv.groups * element.size();
        Operands {
            shape: [whole.shape[0], matrices.columns],
            batches: [group_bytes as isize, 1].map(|stride| Walk::new([(conv.groups, stride)])),
            batch_step: [0, matrices.columns],
            row_bytes: whole.row_bytes / conv.groups,
            ..whole
        }
    };
    operands.weights = Some(weights);
    operands
}

fn pool(binder: &mut Binder, image: &Image, combine: Combine) -> Operands {
    let padding = vec![combine.identity(DType::F32).encode(DType::F32) as u32; image.channels];
    sliding(binder, image, Operation::Pool(combine), Element::Float, false, padding)
}

fn product(binder: &mut Binder, packed: Option<&Weights>) -> Product {
    let operands = match &binder.body.anchor {
        Anchor::MatMul(product) => matmul(binder, product, packed),
        Anchor::Conv(conv) | Anchor::Depthwise(conv) => convolution(binder, conv, packed),
        Anchor::Pool { image, combine } => pool(binder, image, *combine),
        other => unreachable!("{} has no microkernel", other.name()),
    };
    Product::bind(binder, operands)
}

/// The kernel of its own that a depthwise convolution with a usual window has.
fn depthwise(binder: &mut Binder, packed: Option<&Weights>) -> Option<Depthwise> {
    let Anchor::Depthwise(conv) = &binder.body.anchor else { return None };
    Depthwise::suits(binder.isa, conv, binder.dtype(conv.weights.slot)).then(|| {
        let weights = right_operand(binder, packed);
        Depthwise::bind(binder, conv, weights)
    })
}

/// Binds a product, a convolution or a pool. `packed` is its right operand, if that is constant.
pub fn bind(binder: &mut Binder, packed: Option<&Weights>) -> Box<dyn Launch> {
    match (&binder.body.anchor, packed.map(|weights| (weights, weights.matrices.form))) {
        (Anchor::Conv(conv), Some((weights, Form::Winograd(variant)))) => {
            Box::new(square::Winograd::bind(binder, conv, weights.clone(), variant))
        }
        (Anchor::Conv(conv), Some((weights, Form::WinogradLine))) => {
            Box::new(line::Winograd::bind(binder, conv, weights.clone()))
        }
        (Anchor::MatMul(product), Some((weights, Form::Blocks(scaling, dot)))) => {
            Box::new(blocks::Blocks::bind(binder, product, weights.clone(), scaling, dot))
        }
        (Anchor::MatMul(product), _) if binder.dtype(product.a.slot) == DType::F64 => {
            Box::new(doubles::Doubles::bind(binder, product))
        }
        _ => match depthwise(binder, packed) {
            Some(kernel) => Box::new(kernel),
            None => Box::new(product(binder, packed)),
        },
    }
}
