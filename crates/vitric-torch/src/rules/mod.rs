//! The lowering of each operator, keyed by its ATen schema.

use std::collections::BTreeMap;

use itertools::Itertools;
use once_cell::race::OnceBox;
use vitric_ir::{Result, bail};

use crate::argument::{Argument, Outcome};
use crate::context::Context;

/// Defines a module's `RULES`. Each is `"overloads"(parameters) => result;`.
///
/// Braces in the name list alternatives, as in a shell, and the namespace is `aten` unless one is written with `::`.
/// The parameters are the schema's, in its order and with its defaults; `x` stands for the first of `self` and
/// `input`. The compiler warns of one that the rule forgets, so one without effect is declared `_name: Unused`.
/// `View` before the name says that the result shares the memory of the first tensor, or each result that of its
/// counterpart in a list. If it does so only at times, the rule gives a [`crate::storage::Sharing`] with it.
macro_rules! rules {
    ($cx:ident; $(
        $($aliasing:ident)? $names:literal ($($name:ident: $type:ty $(= $default:expr)?),*) => $body:expr;
    )+) => {
        pub const RULES: &[$crate::rules::Rule] = &[$($crate::rules::Rule {
            names: $names,
            aliasing: [$($crate::rules::Aliasing::$aliasing,)? $crate::rules::Aliasing::Fresh][0],
            parameters: &[$(stringify!($name)),*],
            lower: |$cx, arguments| {
                #[allow(unused_mut, unused_variables, reason = "an operator may have no parameters")]
                let mut arguments = $crate::rules::Binder($cx, arguments.iter());
                $(let $name: $type = arguments.next(stringify!($name), None$(.or(Some($default.into())))?)?;)*
                let results = $body;
                Ok($crate::argument::Results::outcomes(results))
            },
        }),+];
    };
}

mod activation;
mod arithmetic;
mod attention;
mod compare;
pub mod complex;
mod convolution;
mod create;
mod cumulative;
mod distance;
mod einsum;
mod experts;
mod fourier;
mod gather;
mod join;
mod linalg;
mod loss;
mod norm;
mod pad;
mod pool;
mod product;
mod python;
mod quantized;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sample;
mod scatter;
mod sizes;
mod sort;
mod special;
mod transcendental;
mod view;
mod vision;
mod vmap;
mod windows;

const REAL: &[&[Rule]] = &[
    activation::RULES,
    arithmetic::RULES,
    attention::RULES,
    compare::RULES,
    convolution::RULES,
    create::RULES,
    cumulative::RULES,
    distance::RULES,
    einsum::RULES,
    experts::RULES,
    gather::RULES,
    join::RULES,
    linalg::RULES,
    loss::RULES,
    norm::RULES,
    pad::RULES,
    pool::RULES,
    product::RULES,
    python::RULES,
    quantized::RULES,
    random::RULES,
    recurrent::RULES,
    reduce::RULES,
    resize::RULES,
    sample::RULES,
    scatter::RULES,
    sizes::RULES,
    sort::RULES,
    special::RULES,
    transcendental::RULES,
    view::RULES,
    vision::RULES,
    vmap::RULES,
    windows::RULES,
];
const COMPLEX: &[&[Rule]] = &[complex::RULES, fourier::RULES];

/// What a model that draws random numbers or updates statistics is told.
const TRAINING: &str = "training mode; call eval() on the model before exporting it";

/// How a result relates to the memory of the first argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aliasing {
    Fresh,
    View,
    InPlace,
}

/// The lowering of the overloads that share a signature.
pub struct Rule {
    names: &'static str,
    aliasing: Aliasing,
    parameters: &'static [&'static str],
    /// Takes one argument for each parameter.
    pub lower: for<'a> fn(&'a Context, &[Argument]) -> Result<Vec<Outcome<'a>>>,
}

impl Rule {
    pub fn parameter_names(&self) -> impl Iterator<Item = &'static str> {
        self.parameters.iter().map(|name| name.trim_start_matches('_'))
    }

    /// Puts arguments in the order of the parameters.
    pub fn arrange(&self, given: Vec<(Option<&str>, Argument)>) -> Result<Vec<Argument>> {
        let mut arguments = vec![Argument::None; self.parameters.len()];
        for (position, (name, argument)) in given.into_iter().enumerate() {
            let place = match name {
                Some(name @ ("self" | "input")) => {
                    let position = |wanted: &str| self.parameter_names().position(|own| own == wanted);
                    position("x").or_else(|| position(name)).or_else(|| position("a"))
                }
                Some(name) => self.parameter_names().position(|own| own.eq_ignore_ascii_case(name)),
                None => Some(position),
            };
            match place.and_then(|place| arguments.get_mut(place)) {
                Some(slot) => *slot = argument,
                None => bail!(Unsupported, "the argument {}", name.map_or(position.to_string(), String::from)),
            }
        }
        Ok(arguments)
    }
}

/// Hands a rule its arguments, one by one.
struct Binder<'a, 'b>(&'a Context, std::slice::Iter<'b, Argument>);

impl<'a> Binder<'a, '_> {
    fn next<T: crate::argument::Parameter<'a>>(&mut self, name: &str, default: Option<Argument>) -> Result<T> {
        let given = self.1.next().filter(|argument| !matches!(argument, Argument::None));
        let argument = given.or(default.as_ref()).unwrap_or(&Argument::None);
        T::bind(self.0, argument).map_err(|error| error.at(format_args!("argument {name}")))
    }
}

/// One overload of an operator.
#[derive(Clone, Copy)]
pub struct Overload {
    /// The name without namespace or overload.
    pub operator: &'static str,
    pub rule: &'static Rule,
    pub aliasing: Aliasing,
}

/// All texts that a pattern with braces stands for.
pub fn alternatives(pattern: &str) -> Vec<String> {
    let Some((before, (inside, after))) = pattern.split_once('{').and_then(|(a, b)| Some((a, b.split_once('}')?)))
    else {
        return vec![pattern.into()];
    };
    inside.split(',').flat_map(|choice| alternatives(&format!("{before}{choice}{after}"))).collect()
}

/// Whether an ATen operator's name says that it changes its first argument.
pub fn is_in_place(operator: &str) -> bool {
    if let Some(name) = operator.strip_prefix("__") {
        ["iand__", "ior__", "ixor__", "ilshift__", "irshift__"].contains(&name)
    } else {
        operator.ends_with('_')
    }
}

fn overload(rule: &'static Rule, name: &'static str) -> (String, Overload) {
    let (namespace, name) = name.split_once("::").unwrap_or(("aten", name));
    let (operator, variant) = name.split_once('.').unwrap_or((name, "default"));
    let aliasing = match rule.aliasing {
        Aliasing::Fresh if is_in_place(operator) && namespace == "aten" => Aliasing::InPlace,
        _ if operator.ends_with("_copy") => Aliasing::Fresh,
        aliasing => aliasing,
    };
    let python = ["_operator", "math", "torch", "builtins", "torch._functorch.predispatch"].contains(&namespace);
    let name = if python { format!("{namespace}.{operator}") } else { format!("{namespace}.{operator}.{variant}") };
    (name, Overload { operator, rule, aliasing })
}

type Table = BTreeMap<String, Overload>;

fn table(modules: &[&'static [Rule]]) -> Table {
    let mut table = Table::new();
    for rule in modules.iter().copied().flatten() {
        for spelling in rule.names.split(' ').flat_map(alternatives) {
            let (name, overload) = overload(rule, spelling.leak());
            debug_assert!(!table.contains_key(&name), "{name} has two rules");
            table.insert(name, overload);
        }
    }
    table
}

fn tables() -> &'static [Table; 2] {
    // This takes no lock, which a fork could leave held.
    static TABLES: OnceBox<[Table; 2]> = OnceBox::new();
    TABLES.get_or_init(|| Box::new([REAL, COMPLEX].map(table)))
}

/// The overload with a name such as `aten.add.Tensor`.
pub fn find(name: &str) -> Option<Overload> {
    tables()[0].get(name).copied()
}

/// The overload that computes what one such as `aten.add.out` or `aten.pow.Tensor_Scalar_out` writes to `out`.
pub fn without_out(name: &str) -> Option<String> {
    let (operator, overload) = name.rsplit_once('.')?;
    let stem = overload.strip_suffix("out")?.trim_end_matches('_');
    let spellings = match stem {
        "" => vec!["default".into(), "Tensor".into(), "dim".into()],
        _ => vec![stem.into(), format!("dim_{stem}")],
    };
    // `mean.out` is that of `mean.dim`, though `mean.default` exists too.
    let spellings = spellings.into_iter().filter(|own: &String| (own.as_str(), operator) != ("default", "aten.mean"));
    spellings.map(|overload| format!("{operator}.{overload}")).find(|name| find(name).is_some())
}

/// The same for a call with a complex argument or result.
pub fn find_complex(name: &str) -> Option<Overload> {
    tables()[1].get(name).copied()
}

/// The supported overloads, sorted.
pub fn operators() -> Vec<String> {
    tables()
        .iter()
        .flat_map(Table::keys)
        .cloned()
        .chain(crate::pt2::HIGHER_ORDER.map(String::from))
        .sorted()
        .dedup()
        .collect()
}
