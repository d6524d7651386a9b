//! Affine maps over symbols, such as `()[s0] -> (s0 * 2, 3)`.

use itertools::Itertools;
use vitric_ir::{Dim, Result, bail, ensure};

/// A longer map is refused, which bounds the recursion.
const MOST_TOKENS: usize = 500;

struct Parser<'a> {
    /// In reverse order.
    tokens: Vec<&'a str>,
    symbols: Vec<&'a str>,
    value: &'a mut dyn FnMut(usize) -> Result<Dim>,
}

fn tokens(text: &str) -> Vec<&str> {
    let is_mark = |letter: char| !letter.is_alphanumeric() && letter != '_';
    let pieces = text.split_inclusive(is_mark).flat_map(|piece| {
        let (word, mark) = piece.split_at(piece.find(is_mark).unwrap_or(piece.len()));
        [word, mark.trim()]
    });
    pieces.filter(|token| !token.is_empty()).collect()
}

/// The results of a map, given the value of the symbol at each position.
pub fn results(map: &str, value: &mut dyn FnMut(usize) -> Result<Dim>) -> Result<Vec<Dim>> {
    let Some((head, results)) = map.split_once("->") else { bail!(File, "`{map}` is not an affine map") };
    let symbols = tokens(head).into_iter().filter(|token| token.starts_with(char::is_alphabetic)).collect();
    let mut parser = Parser { tokens: tokens(results).into_iter().rev().collect_vec(), symbols, value };
    ensure!(parser.tokens.len() <= MOST_TOKENS, Unsupported, "an affine map of more than {MOST_TOKENS} tokens");
    parser.expect("(")?;
    let mut sizes = Vec::new();
    while !parser.eat(")") {
        sizes.push(parser.sum()?);
        parser.eat(",");
    }
    Ok(sizes)
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.tokens.pop_if(|next| *next == token).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.eat(token), File, "expected `{token}` in the affine map");
        Ok(())
    }

    fn sum(&mut self) -> Result<Dim> {
        let mut sum = self.product()?;
        while let Some(sign) = self.tokens.pop_if(|next| matches!(*next, "+" | "-")) {
            sum = sum + self.product()? * if sign == "+" { 1 } else { -1 };
        }
        Ok(sum)
    }

    fn product(&mut self) -> Result<Dim> {
        let mut left = self.factor()?;
        while let Some(operator) = self.tokens.pop_if(|next| matches!(*next, "*" | "floordiv" | "ceildiv" | "mod")) {
            let right = self.factor()?;
            let affine =
                if operator == "*" { left.known().or(right.known()).is_some() } else { right.size() > Some(0) };
            ensure!(affine, Unsupported, "`{left} {operator} {right}` as the size of an argument");
            left = match operator {
                "*" => left * right,
                "floordiv" => left / right,
                "ceildiv" => left.div_ceil(right),
                _ => left % right,
            };
        }
        Ok(left)
    }

    fn factor(&mut self) -> Result<Dim> {
        match self.tokens.pop().unwrap_or("the end") {
            "-" => Ok(-self.factor()?),
            "(" => self.sum().and_then(|inner| self.expect(")").map(|()| inner)),
            token => match (token.parse::<i64>(), self.symbols.iter().position(|symbol| *symbol == token)) {
                (Ok(number), _) => Ok(number.into()),
                (_, Some(position)) => (self.value)(position),
                _ => bail!(File, "expected a number or a symbol in the affine map, found `{token}`"),
            },
        }
    }
}
