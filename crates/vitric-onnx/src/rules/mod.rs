//! A rule for each operator.

use std::collections::HashMap;
use std::sync::LazyLock;

use itertools::Itertools;
use vitric_build::Tensor;
use vitric_ir::{DType, Result, bail, ensure};

use crate::call::{Call, Item};

/// Each rule has the names of its operators, then its inputs in order and, after a semicolon, its attributes. A node
/// with any other is refused. A flag that is left out is false and a list is empty, unless there is a default.
macro_rules! rules {
    ($call:ident; $(
        $names:literal ($($input:ident: $input_type:ty),* $(; $($attribute:ident: $type:ty $(= $default:expr)?),+)?) => $body:expr;
    )+) => {
        #[allow(non_snake_case, unused_mut, unused_variables, reason = "attributes have ONNX's names, and some operators no inputs")]
        pub const RULES: &[$crate::rules::Rule] = &[$($crate::rules::Rule {
            names: $names,
            inputs: &[$(stringify!($input)),*],
            is_variadic: false $(|| <$input_type as $crate::call::FromInput>::IS_VARIADIC)*,
            attributes: &[$($(stringify!($attribute)),+)?],
            lower: |$call| {
                let mut positions = 0usize..;
                $(
                    #[warn(unused_variables)]
                    let $input: $input_type = $call.input(positions.next().unwrap_or(0), stringify!($input))?;
                )*
                $($(
                    #[warn(unused_variables)]
                    let $attribute: $type = $call.attribute(stringify!($attribute), None$(.or(Some($default)))?)?;
                )+)?
                let outputs = $body;
                Ok($crate::call::Outputs::items(outputs))
            },
        }),+];
    };
}

mod activation;
mod arithmetic;
mod attention;
mod boxes;
mod control;
mod convolution;
mod create;
mod fused_attention;
mod index;
mod integer_products;
mod linear_attention;
mod loss;
mod norm;
mod pool;
mod product;
mod quantise;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sequence;
mod shape;
mod signal;
mod slice;

pub use random::is_random;

/// An input that may be left out.
type Maybe<'a> = Option<Tensor<'a>>;

pub struct Rule {
    /// With spaces between them. `ms:` stands for Microsoft's domain.
    names: &'static str,
    inputs: &'static [&'static str],
    is_variadic: bool,
    /// One that has no effect starts with an underscore.
    attributes: &'static [&'static str],
    lower: for<'a, 'c, 'r> fn(&'r Call<'a, 'c>) -> Result<Vec<Item<'a>>>,
}

static RULES: LazyLock<HashMap<String, &Rule>> = LazyLock::new(|| {
    let all = [
        activation::RULES,
        arithmetic::RULES,
        attention::RULES,
        boxes::RULES,
        control::RULES,
        convolution::RULES,
        create::RULES,
        fused_attention::RULES,
        index::RULES,
        integer_products::RULES,
        linear_attention::RULES,
        loss::RULES,
        norm::RULES,
        pool::RULES,
        product::RULES,
        quantise::RULES,
        random::RULES,
        recurrent::RULES,
        reduce::RULES,
        resize::RULES,
        sequence::RULES,
        shape::RULES,
        signal::RULES,
        slice::RULES,
    ];
    let named = |rule: &'static Rule| {
        rule.names.split_whitespace().map(move |name| (name.replace("ms:", "com.microsoft."), rule))
    };
    all.into_iter().flatten().flat_map(named).collect()
});

pub fn find(operator: &str) -> Option<&'static Rule> {
    RULES.get(operator).copied()
}

/// The operators that have a rule, after their domain if that is not the default one.
pub fn operators() -> Vec<&'static str> {
    RULES.keys().map(String::as_str).sorted().collect()
}

impl Rule {
    pub fn apply<'a>(&self, call: &Call<'a, '_>) -> Result<Vec<Item<'a>>> {
        let is_declared =
            |name: &str| self.attributes.iter().chain(self.inputs).any(|own| own.trim_start_matches('_') == name);
        if let Some((name, _)) = call.attributes.iter().find(|(name, _)| !is_declared(name)) {
            bail!(Unsupported, "the attribute `{name}`");
        }
        let given = call.inputs.iter().rposition(|input| !matches!(input, Item::Absent)).map_or(0, |last| last + 1);
        ensure!(
            self.is_variadic || given <= self.inputs.len(),
            Unsupported,
            "{given} inputs, where vitric has {}",
            self.inputs.len()
        );
        let has_nibbles = call.inputs.iter().any(|input| matches!(input, Item::Tensor(x) if x.dtype() == DType::I4));
        ensure!(!has_nibbles || quantise::takes_nibbles(call.operator()), Unsupported, "an operand of 4 bits");
        (self.lower)(call)
    }
}

/// Applies a formula for floats in at least `f32`, and rounds its result once.
fn on<'a>(x: Tensor<'a>, formula: impl FnOnce(Tensor<'a>) -> Tensor<'a>) -> Tensor<'a> {
    formula(x.float()).cast(x.dtype())
}

/// The value that goes with the text of an attribute.
fn choice<T: Copy>(attribute: &str, text: &str, choices: &[(&str, T)]) -> Result<T> {
    match choices.iter().find(|(name, _)| *name == text) {
        Some((_, value)) => Ok(*value),
        None => bail!(Unsupported, "{attribute} = `{text}`"),
    }
}

/// Fails unless a list has so many entries.
fn expect_length<T>(name: &str, list: &[T], length: usize) -> Result<()> {
    ensure!(list.len() == length, Invalid, "`{name}` has {} entries, and needs {length}", list.len());
    Ok(())
}
