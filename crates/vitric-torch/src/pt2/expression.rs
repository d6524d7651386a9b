//! Symbolic sizes, which the file spells as sympy's `srepr`: `Add(Symbol('s0', integer=True), Integer(-1))`.

use vitric_ir::Dim;

/// Limits that keep a damaged expression from exhausting the stack, or growing without end.
const MOST_DEPTH: usize = 64;
const MOST_TERMS: usize = 256;

/// An exact fraction with a positive denominator. A bool is 0 or 1.
#[derive(Clone)]
pub struct Ratio(Dim, Dim);

/// 1 if `a >= b`, and otherwise 0.
pub fn at_least(a: &Dim, b: &Dim) -> Dim {
    (a - b + 1).greater(&Dim::ZERO).lesser(&Dim::ONE)
}

impl Ratio {
    /// The simple fraction that a float stands for. The float must be so close to it that a product with a size
    /// rounds to a whole number whenever the exact one is whole, which holds for 0.6, but not for 0.7.
    pub fn of_float(value: f64) -> Option<Self> {
        let fits = |&denominator: &f64| {
            let numerator = (value * denominator).round();
            value.mul_add(denominator, -numerator).abs() <= numerator.abs() * f64::EPSILON / 4.0
        };
        let denominator = (1..=1024).map(f64::from).find(fits).filter(|_| value.abs() < 1e12)?;
        Some(Self(((value * denominator).round() as i64).into(), (denominator as i64).into()))
    }

    pub fn times(&self, other: &Self) -> Self {
        Self(&self.0 * &other.0, &self.1 * &other.1)
    }

    pub fn floor(&self) -> Dim {
        &self.0 / &self.1
    }

    fn plus(&self, other: &Self) -> Self {
        Self(&self.0 * &other.1 + &other.0 * &self.1, &self.1 * &other.1)
    }

    fn negated(&self) -> Self {
        Self(-&self.0, self.1.clone())
    }

    /// Only for a divisor whose sign is known.
    fn over(&self, Self(a, b): &Self) -> Option<Self> {
        let sign = if a.at_most(-1) { -1 } else { Dim::ZERO.at_most(a).then_some(1)? };
        Some(self.times(&Self(b * sign, a * sign)))
    }

    /// The two numerators over a common denominator, joined by `join`.
    fn with(&self, other: &Self, join: impl Fn(&Dim, &Dim) -> Dim) -> Dim {
        join(&(&self.0 * &other.1), &(&other.0 * &self.1))
    }

    fn small(self) -> Option<Self> {
        (self.0.terms().len() + self.1.terms().len() <= MOST_TERMS).then_some(self)
    }
}

impl From<Dim> for Ratio {
    fn from(whole: Dim) -> Self {
        Self(whole, Dim::ONE)
    }
}

/// Applies one of sympy's functions.
pub fn function(head: &str, operands: &[Ratio]) -> Option<Ratio> {
    let fold = |join: &dyn Fn(&Ratio, &Ratio) -> Ratio| {
        operands.get(1..)?.iter().try_fold(operands[0].clone(), |a, b| join(&a, b).small())
    };
    let equal = |a: &Dim, b: &Dim| at_least(a, b).lesser(&at_least(b, a));
    Some(match (head, operands) {
        ("Add", _) => fold(&Ratio::plus)?,
        ("Subtract", [a, b]) => a.plus(&b.negated()).small()?,
        ("Mul", _) => fold(&Ratio::times)?,
        ("Max" | "Or", _) => fold(&|a, b| Ratio(a.with(b, Dim::greater), &a.1 * &b.1))?,
        ("Min" | "And", _) => fold(&|a, b| Ratio(a.with(b, Dim::lesser), &a.1 * &b.1))?,
        ("ToFloat" | "Identity", [a]) => a.clone(),
        ("Not", [a]) => (Dim::ONE - a.floor()).into(),
        ("Abs", [a]) => Ratio(a.0.greater(&-&a.0), a.1.clone()),
        ("floor" | "FloorToInt", [a]) => a.floor().into(),
        ("ceiling" | "CeilToInt", [a]) => (-a.negated().floor()).into(),
        ("TruncToInt" | "TruncToFloat", [a]) => {
            (a.floor().greater(&Dim::ZERO) - a.negated().floor().greater(&Dim::ZERO)).into()
        }
        ("RoundToInt", [Ratio(n, d)]) => {
            // Half-way cases go up, and then those that became odd go back down.
            let raised = n * 2 + d;
            (&raised / (d * 2) - equal(&(&raised % (d * 4)), &(d * 2))).into()
        }
        ("Rational" | "IntTrueDiv" | "FloatTrueDiv", [a, b]) => a.over(b)?,
        ("FloorDiv" | "CleanDiv", [a, b]) => a.over(b)?.floor().into(),
        ("CeilDiv", [a, b]) => (-a.over(b)?.negated().floor()).into(),
        ("Mod" | "PythonMod", [a, b]) => a.plus(&b.times(&a.over(b)?.floor().into()).negated()),
        ("Pow" | "PowByNatural", [a, b]) if b.1 == 1 => {
            let count = b.0.size().filter(|&count| count <= 8)?;
            (0..count).try_fold(Ratio::from(Dim::ONE), |power, _| power.times(a).small())?
        }
        ("GreaterThan", [a, b]) => a.with(b, at_least).into(),
        ("LessThan", [a, b]) => b.with(a, at_least).into(),
        ("StrictGreaterThan", [a, b]) => (Dim::ONE - b.with(a, at_least)).into(),
        ("StrictLessThan", [a, b]) => (Dim::ONE - a.with(b, at_least)).into(),
        ("Equality", [a, b]) => a.with(b, equal).into(),
        ("Unequality", [a, b]) => (Dim::ONE - a.with(b, equal)).into(),
        _ => return None,
    })
}

/// The quoted first argument of an atom, and what follows the atom.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let (inside, rest) = text.strip_prefix('\'')?.split_once('\'')?;
    Some((inside, rest.split_once(')')?.1))
}

fn term<'t>(text: &'t str, symbol: &mut dyn FnMut(&str) -> Option<Dim>, depth: usize) -> Option<(Ratio, &'t str)> {
    let (head, rest) = text.split_at(text.find(['(', ')', ',']).unwrap_or(text.len()));
    let Some(mut rest) = rest.strip_prefix('(').filter(|_| depth < MOST_DEPTH) else {
        let number = head.parse().ok().or(head.to_lowercase().parse::<bool>().ok().map(i64::from))?;
        return Some((Dim::new(number).into(), rest));
    };
    match head {
        "Symbol" => return quoted(rest).and_then(|(name, rest)| Some((symbol(name)?.into(), rest))),
        "Float" => return quoted(rest).and_then(|(digits, rest)| Some((Ratio::of_float(digits.parse().ok()?)?, rest))),
        "Integer" => {
            return term(rest, symbol, depth + 1).and_then(|(value, rest)| Some((value, rest.strip_prefix(')')?)));
        }
        _ => {}
    }
    let mut operands = Vec::new();
    loop {
        let (operand, after) = term(rest, symbol, depth + 1)?;
        operands.push(operand);
        match after.strip_prefix(')') {
            Some(after) => return Some((function(head, &operands)?.small()?, after)),
            None => rest = after.strip_prefix(',')?.trim_start(),
        }
    }
}

/// The value of an integer or bool expression, unless it has a function or symbol that is not known.
pub fn evaluate(text: &str, symbol: &mut dyn FnMut(&str) -> Option<Dim>) -> Option<Dim> {
    term(text, symbol, 0).filter(|(_, rest)| rest.is_empty()).map(|(value, _)| value.floor())
}

/// The name of the symbol, if the expression is nothing more.
pub fn symbol_name(text: &str) -> Option<&str> {
    quoted(text.strip_prefix("Symbol(")?).map(|(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str, size: i64) -> Option<i64> {
        evaluate(&text.replace("SIZE", "Symbol('s0', positive=True, integer=True)"), &mut |_| Some(size.into()))?
            .known()
    }

    #[test]
    fn scaled_sizes_are_pythons_or_are_refused() {
        let mut accepted = 0;
        for factor in (1..400).map(|hundredths| f64::from(hundredths) / 100.0) {
            let Some(ratio) = Ratio::of_float(factor) else { continue };
            accepted += 1;
            for size in 0..600 {
                let (exact, float) = (ratio.times(&Dim::new(size).into()), size as f64 * factor);
                assert_eq!(
                    [exact.floor(), -exact.negated().floor()],
                    [float.floor() as i64, float.ceil() as i64],
                    "{size} * {factor}"
                );
            }
        }
        assert!(accepted > 250, "{accepted}");
    }

    #[test]
    fn functions_follow_python() {
        assert_eq!(at("Add(FloorDiv(Add(SIZE, Integer(-9)), Integer(4)), Integer(1))", 2), Some(-1));
        assert_eq!(at("PythonMod(Mul(Integer(-1), SIZE), Integer(4))", 7), Some(1));
        assert_eq!(at("TruncToInt(Mul(Float('-1.5', precision=53), ToFloat(SIZE)))", 3), Some(-4));
        assert_eq!(
            [1, 3, 5, 6].map(|size| at("RoundToInt(IntTrueDiv(SIZE, Integer(2)))", size)),
            [0, 2, 2, 3].map(Some)
        );
        assert_eq!(at("And(GreaterThan(SIZE, Integer(3)), Unequality(SIZE, Integer(4)), true)", 3), Some(1));
    }

    #[test]
    fn damaged_expressions_have_no_value() {
        for text in
            ["", "Add(", "Add()", "Integer(1))", "Gamma(SIZE)", "Pow(SIZE, Integer(999))", &"Add(".repeat(100_000)]
        {
            assert_eq!(at(text, 2), None);
        }
    }
}
