//! The attributes of the operators.

/// What values an attribute takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Int,
    /// False if it is left out.
    Bool,
    /// A list, of this length if one is given.
    Ints(Option<usize>),
    /// One of `names`, which a flatbuffer numbers from 1, and which MLIR spells `#tosa.mnemonic<NAME>`.
    Choice {
        mnemonic: &'static str,
        names: &'static [&'static str],
        default: Option<&'static str>,
    },
    /// The type of the accumulator.
    Type,
    /// A value of the type of the first input.
    Element,
    Text,
    Bytes,
    /// A block of operations.
    Graph,
    /// A flag of TOSA 1.1, which must be false.
    Later,
}

/// A parameter of an operator that is fixed in the file.
#[derive(Clone, Copy, Debug)]
pub struct Attribute {
    pub name: &'static str,
    pub kind: Kind,
}

pub(super) const fn attribute(name: &'static str, kind: Kind) -> Attribute {
    Attribute { name, kind }
}

pub(super) const fn flag(name: &'static str) -> Attribute {
    attribute(name, Kind::Bool)
}

const fn ints(name: &'static str, length: usize) -> Attribute {
    attribute(name, Kind::Ints(Some(length)))
}

pub(super) const AXIS: Attribute = attribute("axis", Kind::Int);
pub(super) const LOCAL_BOUND: Attribute = flag("local_bound");
const ACC_TYPE: Attribute = attribute("acc_type", Kind::Type);

pub(super) const NAN_MODE: Attribute = attribute(
    "nan_mode",
    Kind::Choice { mnemonic: "nan_mode", names: &["PROPAGATE", "IGNORE"], default: Some("PROPAGATE") },
);
pub(super) const RESIZE_MODE: Attribute = attribute(
    "mode",
    Kind::Choice { mnemonic: "resize_mode", names: &["NEAREST_NEIGHBOR", "BILINEAR"], default: None },
);
const ROUNDING_MODE: Attribute = attribute(
    "rounding_mode",
    Kind::Choice {
        mnemonic: "rounding_mode",
        names: &["SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"],
        default: None,
    },
);

pub(super) const fn pool(last: Attribute) -> [Attribute; 4] {
    [ints("kernel", 2), ints("stride", 2), ints("pad", 4), last]
}

pub(super) const fn convolution(axes: usize) -> [Attribute; 5] {
    [ints("pad", 2 * axes), ints("stride", axes), ints("dilation", axes), LOCAL_BOUND, ACC_TYPE]
}

pub(super) const AVG_POOL: &[Attribute] = &pool(ACC_TYPE);
pub(super) const TRANSPOSE_CONV: &[Attribute] = &[ints("out_pad", 4), ints("stride", 2), LOCAL_BOUND, ACC_TYPE];
pub(super) const CLAMP: &[Attribute] =
    &[attribute("min_val", Kind::Element), attribute("max_val", Kind::Element), NAN_MODE];
pub(super) const RESCALE: &[Attribute] =
    &[flag("scale32"), ROUNDING_MODE, flag("per_channel"), flag("input_unsigned"), flag("output_unsigned")];
pub(super) const CUSTOM: &[Attribute] = &[
    attribute("operator_name", Kind::Text),
    attribute("domain_name", Kind::Text),
    attribute("implementation_attrs", Kind::Bytes),
];
pub(super) const BRANCHES: &[Attribute] = &[attribute("then_graph", Kind::Graph), attribute("else_graph", Kind::Graph)];
pub(super) const LOOP: &[Attribute] = &[attribute("cond_graph", Kind::Graph), attribute("body_graph", Kind::Graph)];
