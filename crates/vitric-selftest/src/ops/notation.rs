//! The notation of a case's arguments, such as `T[n,m]~0..1, dim=-1`.

use itertools::Itertools;
use vitric_ir::{Atom, DType, Dim, Result, bail, ensure, error};

use super::DTYPES;

/// The sizes that a case may use. The first two may change from call to call, and `?` is one that is not known.
const LETTERS: [&str; 4] = ["n", "m", "k", "?"];
pub const DYNAMIC_LETTERS: usize = 2;
pub const UNKNOWN: usize = 3;

/// The values of `n`, `m` and `k`.
pub type Sizes = [i64; 3];

/// A dtype or, if absent, the test's own.
pub type Element = Option<DType>;

/// An argument of an operator.
#[derive(Clone, Debug)]
pub enum Value {
    None,
    Bool(bool),
    Int(Dim),
    Float(f64),
    Text(String),
    DType(Element),
    Cpu,
    List(Vec<Value>),
    Tensor(Operand),
    Body(Body),
}

/// How a tensor reaches its operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Real,
    /// Held as pairs along one more axis.
    Complex,
    /// A Python number that is known only at run time, held with rank 0.
    Number,
}

/// An argument that holds data, or the type of a result.
#[derive(Clone, Debug)]
pub struct Operand {
    pub element: Element,
    pub kind: Kind,
    pub shape: Vec<Dim>,
    pub contents: Contents,
}

/// What an operand holds.
#[derive(Clone, Debug)]
pub enum Contents {
    Ordinary,
    Whole,
    Odd,
    Nonzero,
    Distinct,
    Sorted,
    Permutation,
    Position,
    /// Square matrices that are well conditioned, and need pivoting.
    Regular,
    /// The same, but symmetric and positive definite.
    Definite,
    /// From the first up to the second.
    Range(Box<[Value; 2]>),
    /// These numbers, over and over.
    Cycle(Vec<Value>),
}

/// The function that a higher-order operator is given. Each result is one ATen operator of some parameters.
#[derive(Clone, Debug)]
pub struct Body {
    pub parameters: Vec<Operand>,
    pub results: Vec<(Operand, String, Vec<usize>)>,
}

/// An argument as it is written: perhaps with a name, and absent where `.` asks for the default.
pub type Written = (Option<String>, Option<Value>);

pub fn letter(id: usize) -> Dim {
    Dim::atom(Atom::Symbol { id: id as u32, min: 1, max: i64::MAX })
}

pub fn uses(size: &Dim, letter: usize) -> bool {
    size.any(&mut |atom| matches!(atom, Atom::Symbol { id, .. } if *id as usize == letter))
}

pub fn is_dynamic(size: &Dim) -> bool {
    (0..DYNAMIC_LETTERS).any(|letter| uses(size, letter))
}

impl Value {
    /// This value, or the values in it if it is a list.
    pub fn leaves(&self) -> Vec<&Value> {
        if let Self::List(items) = self { items.iter().flat_map(Self::leaves).collect() } else { vec![self] }
    }

    /// Every size that it mentions.
    pub fn sizes(&self) -> Vec<&Dim> {
        match self {
            Self::Int(size) => vec![size],
            Self::List(items) => items.iter().flat_map(Self::sizes).collect(),
            Self::Tensor(operand) => operand.sizes(),
            _ => Vec::new(),
        }
    }
}

impl Operand {
    /// The sizes that its shape and its contents mention.
    pub fn sizes(&self) -> Vec<&Dim> {
        let numbers = match &self.contents {
            Contents::Range(bounds) => &bounds[..],
            Contents::Cycle(numbers) => numbers,
            _ => &[],
        };
        self.shape.iter().chain(numbers.iter().flat_map(Value::sizes)).collect()
    }

    /// The shape of the real tensor that holds it.
    pub fn stored_shape(&self) -> Vec<Dim> {
        self.shape.iter().cloned().chain((self.kind == Kind::Complex).then(|| 2.into())).collect()
    }
}

/// The arguments of a case.
pub fn arguments(text: &str) -> Result<Vec<Written>> {
    Parser(text).until("", Parser::argument)
}

/// The types of a call's results, which are written as operands are.
pub fn operands(text: &str) -> Result<Vec<Operand>> {
    Parser(text).until("", Parser::operand)
}

/// One value.
pub fn value(text: &str) -> Result<Value> {
    Parser(text).value()
}

pub fn dtype(name: &str) -> Option<DType> {
    DTYPES.into_iter().find(|dtype| dtype.to_string() == name)
}

fn element(word: &str) -> Option<Element> {
    if word == "T" { Some(None) } else { dtype(word).map(Some) }
}

/// The text that is still to be read.
#[derive(Clone, Copy)]
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    /// Takes `token` if it comes next. The empty token is the end of the text.
    fn eat(&mut self, token: &str) -> bool {
        let rest = self.0.trim_start().strip_prefix(token).filter(|rest| !token.is_empty() || rest.is_empty());
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.eat(token), Invalid, "expected `{token}` before `{}`", self.0);
        Ok(())
    }

    /// Takes a name or a number, with any single dots inside it.
    fn word(&mut self) -> &'a str {
        let text = self.0.trim_start();
        let inside = |at: usize, letter: char| match letter {
            '.' => at > 0 && !text[at..].starts_with(".."),
            '-' => text.starts_with(|first: char| first.is_ascii_digit()) && text[..at].ends_with('e'),
            _ => letter.is_ascii_alphanumeric() || "_?".contains(letter),
        };
        let end = text.char_indices().find(|&(at, letter)| !inside(at, letter)).map_or(text.len(), |(at, _)| at);
        self.0 = &text[end..];
        &text[..end]
    }

    /// Items with commas between them, and then `end`.
    fn until<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn argument(&mut self) -> Result<Written> {
        let mut ahead = *self;
        let name = Some(ahead.word().to_owned()).filter(|_| ahead.eat("="));
        if name.is_some() {
            *self = ahead;
        }
        Ok((name, if self.eat(".") { None } else { Some(self.value()?) }))
    }

    fn value(&mut self) -> Result<Value> {
        if self.eat("[") {
            return self.until("]", Self::value).map(Value::List);
        }
        if self.eat("{") {
            return Ok(Value::Body(Body {
                parameters: self.until("->", Self::operand)?,
                results: self.until("}", Self::call)?,
            }));
        }
        if self.eat("\"") {
            let Some((text, rest)) = self.0.split_once('"') else { bail!(Invalid, "a string does not end") };
            self.0 = rest;
            return Ok(Value::Text(text.into()));
        }
        let mut ahead = *self;
        let sign = if ahead.eat("-") { -1.0 } else { 1.0 };
        let value = match ahead.word() {
            _ if ahead.0.starts_with(['[', '(']) => return self.operand().map(Value::Tensor),
            "None" => Value::None,
            "cpu" => Value::Cpu,
            truth @ ("true" | "false") => Value::Bool(truth == "true"),
            word => match (element(word), word.parse::<f64>()) {
                (Some(element), _) => Value::DType(element),
                (_, Ok(number)) if word.parse::<i64>().is_err() => Value::Float(sign * number),
                _ => return self.size().map(Value::Int),
            },
        };
        *self = ahead;
        Ok(value)
    }

    fn size(&mut self) -> Result<Dim> {
        let mut sum = if self.eat("-") { -self.term()? } else { self.term()? };
        loop {
            sum = match () {
                () if self.eat("+") => sum + self.term()?,
                () if self.eat("-") => sum - self.term()?,
                () => return Ok(sum),
            };
        }
    }

    fn term(&mut self) -> Result<Dim> {
        let mut product = self.factor()?;
        loop {
            product = match () {
                () if self.eat("*") => product * self.factor()?,
                () if self.eat("/") => product / self.factor()?,
                () => return Ok(product),
            };
        }
    }

    fn factor(&mut self) -> Result<Dim> {
        let word = self.word();
        let named = LETTERS.iter().position(|&name| name == word).map(letter);
        named
            .or(word.parse().ok().map(Dim::new))
            .ok_or_else(|| error!(Invalid, "expected a size at `{word}{}`", self.0))
    }

    fn operand(&mut self) -> Result<Operand> {
        let word = self.word();
        let real = word.strip_suffix('c');
        let Some(element) = element(real.unwrap_or(word)) else { bail!(Invalid, "`{word}` is not a dtype") };
        let (kind, shape) = if self.eat("()") {
            (Kind::Number, Vec::new())
        } else {
            self.expect("[")?;
            (if real.is_some() { Kind::Complex } else { Kind::Real }, self.until("]", Self::size)?)
        };
        let contents = if self.eat("~") { self.contents()? } else { Contents::Ordinary };
        Ok(Operand { element, kind, shape, contents })
    }

    fn contents(&mut self) -> Result<Contents> {
        let start = *self;
        Ok(match self.word() {
            "whole" => Contents::Whole,
            "odd" => Contents::Odd,
            "nonzero" => Contents::Nonzero,
            "distinct" => Contents::Distinct,
            "sorted" => Contents::Sorted,
            "permutation" => Contents::Permutation,
            "position" => Contents::Position,
            "regular" => Contents::Regular,
            "definite" => Contents::Definite,
            _ => {
                *self = start;
                match self.value()? {
                    Value::List(numbers) => Contents::Cycle(numbers),
                    low => self.expect("..").and(self.value()).map(|high| Contents::Range(Box::new([low, high])))?,
                }
            }
        })
    }

    /// `TYPE operator(0, 1)`.
    fn call(&mut self) -> Result<(Operand, String, Vec<usize>)> {
        let result = self.operand()?;
        let operator = super::schema::full_name(self.word());
        self.expect("(")?;
        let positions = self.until(")", Self::size)?;
        Ok((result, operator, positions.iter().filter_map(Dim::size).collect_vec()))
    }
}
