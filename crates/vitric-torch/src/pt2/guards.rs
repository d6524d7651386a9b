//! Conditions on the inputs' sizes that held while the model was traced, such as the outcome of an `if` on a size.
//! The file has them as Python source: `(L['x'].size()[0] % 2) == 0`.

use std::iter::Peekable;
use std::vec::IntoIter;

use itertools::Itertools;
use vitric_ir::Dim;

use super::expression::{Ratio, function};

/// Python's binary operators, from the loosest to the tightest, each with the function that sympy has for it.
const LEVELS: [&[(&str, &str)]; 6] = [
    &[("or", "Or")],
    &[("and", "And")],
    &[
        ("==", "Equality"),
        ("!=", "Unequality"),
        (">=", "GreaterThan"),
        ("<=", "LessThan"),
        (">", "StrictGreaterThan"),
        ("<", "StrictLessThan"),
    ],
    &[("+", "Add"), ("-", "Subtract")],
    &[("*", "Mul"), ("//", "FloorDiv"), ("/", "IntTrueDiv"), ("%", "PythonMod")],
    &[("**", "Pow")],
];

/// A longer condition could nest deeply enough to exhaust the stack.
const MOST_TOKENS: usize = 512;

/// The size of an input along an axis, or the value of an integer input.
type Lookup<'l> = &'l dyn Fn(&str, Option<usize>) -> Option<Dim>;

struct Parser<'l> {
    tokens: Peekable<IntoIter<String>>,
    lookup: Lookup<'l>,
}

/// Runs of word characters, runs of operator characters, and single brackets.
fn tokens(text: &str) -> Vec<String> {
    let class = |(position, letter): &(usize, char)| match letter {
        _ if letter.is_alphanumeric() || "_.'".contains(*letter) => 0,
        '=' | '!' | '<' | '>' | '*' | '/' => 1,
        _ => 2 + position,
    };
    let runs = text.char_indices().chunk_by(class);
    runs.into_iter().map(|(_, run)| run.map(|(_, letter)| letter).collect()).filter(|token| token != " ").collect()
}

impl Parser<'_> {
    fn take(&mut self, token: &str) -> Option<String> {
        self.tokens.next_if(|next| next == token)
    }

    fn binary(&mut self, level: usize) -> Option<Ratio> {
        let Some(operators) = LEVELS.get(level) else { return self.operand() };
        let mut value = self.binary(level + 1)?;
        while let Some((_, head)) = operators.iter().find(|(token, _)| self.take(token).is_some()) {
            value = function(head, &[value, self.binary(level + 1)?])?;
        }
        Some(value)
    }

    /// The list after an opening parenthesis.
    fn arguments(&mut self) -> Option<Vec<Ratio>> {
        let mut values = vec![self.binary(0)?];
        while self.take(",").is_some() {
            values.push(self.binary(0)?);
        }
        self.take(")").map(|_| values)
    }

    fn subscript(&mut self) -> Option<String> {
        let key = self.take("[").and_then(|_| self.tokens.next())?;
        self.take("]").map(|_| key.trim_matches('\'').into())
    }

    fn operand(&mut self) -> Option<Ratio> {
        let token = self.tokens.next()?;
        let head = match token.as_str() {
            "(" => return function("Identity", &self.arguments()?),
            "-" => return function("Subtract", &[Dim::ZERO.into(), self.binary(LEVELS.len() - 1)?]),
            "not" => return function("Not", &[self.binary(2)?]),
            "L" => return self.input().map(Ratio::from),
            "max" => "Max",
            "min" => "Min",
            "abs" => "Abs",
            "math.floor" => "floor",
            "math.ceil" => "ceiling",
            "math.trunc" => "TruncToInt",
            "float" | "torch.sym_float" => "ToFloat",
            number => return Ratio::of_float(number.parse().ok()?),
        };
        self.take("(").and_then(|_| function(head, &self.arguments()?))
    }

    /// An input is named after its path among the arguments, less the name of a `**kwargs`.
    fn input(&mut self) -> Option<Dim> {
        let path = std::iter::from_fn(|| self.subscript()).collect_vec();
        let axis = match self.take(".size") {
            Some(_) => Some(self.take("(").and(self.take(")")).and(self.subscript())?.parse().ok()?),
            None => None,
        };
        (0..2).find_map(|skipped| (self.lookup)(&path.iter().skip(skipped).join("_").to_lowercase(), axis))
    }
}

/// 1 where the condition holds, and otherwise 0. Nothing for a condition that is not about sizes, or that PyTorch
/// records only to settle strides: that a size is not 1.
pub fn condition(text: &str, lookup: Lookup) -> Option<Dim> {
    let tokens = tokens(text);
    let about_strides = text.ends_with(" != 1") && !text.contains('%');
    if about_strides || tokens.len() > MOST_TOKENS {
        return None;
    }
    let mut parser = Parser { tokens: tokens.into_iter().peekable(), lookup };
    parser.binary(0).filter(|_| parser.tokens.next().is_none()).map(|value| value.floor())
}

/// Whether a condition says that `value` is 0, or that it is not.
pub fn is_whether_zero(condition: &Dim, value: &Dim) -> bool {
    let operands = [value.clone().into(), Dim::ZERO.into()];
    ["Equality", "Unequality"].iter().filter_map(|head| function(head, &operands)).any(|own| own.floor() == *condition)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(text: &str) -> Option<i64> {
        let lookup = |name: &str, axis| {
            [("x", Some(1), 6), ("pair_0", Some(0), 7), ("n", None, 2)]
                .iter()
                .find(|own| (own.0, own.1) == (name, axis))
                .map(|own| own.2.into())
        };
        condition(text, &lookup)?.known()
    }

    #[test]
    fn conditions_follow_python() {
        assert_eq!(holds("(-1) + 2*L['x'].size()[1] // 5 == max(1, L['kwargs']['n'] - 1)"), Some(1));
        assert_eq!(holds("L['pair'][0].size()[0] % 2 == 0 or not L['n']**2 <= 4"), Some(0));
        assert_eq!(holds("L['unknown'] > 3"), None);
    }

    #[test]
    fn conditions_on_strides_are_left_out() {
        assert_eq!(holds("L['x'].size()[1] // 4 != 1"), None);
    }

    #[test]
    fn a_pools_remainder_is_told_from_others() {
        let size = Dim::atom(vitric_ir::Atom::Symbol { id: 0, min: 64, max: 1024 });
        let pooled =
            |text| is_whether_zero(&condition(text, &|_, _| Some(size.clone())).unwrap(), &((&size - 1) / 2 % 2));
        assert!(pooled("((((-1) + L['x'].size()[2]) // 2) % 2) != 0"));
        assert!(!pooled("(L['x'].size()[2] % 2) != 0") && !pooled("(L['x'].size()[2] % 3) == 0"));
    }
}
