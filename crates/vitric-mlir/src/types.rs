//! Reads types.

use crate::Type;
use crate::cursor::{Cursor, Result};

impl<'a> Cursor<'a> {
    pub fn ty(&mut self) -> Result<Type<'a>> {
        self.nested(|cursor| {
            if cursor.eat("(") {
                let inputs = cursor.list(")", Self::ty)?;
                cursor.expect("->")?;
                return Ok(Type::Function { inputs, results: cursor.types()? });
            }
            let name = cursor.word("a type")?;
            if name == "tensor" {
                return cursor.tensor();
            }
            let body = if cursor.sees("<") { cursor.enclosed(b'<', b'>')? } else { "" };
            Ok(cursor.aliased_type(name).unwrap_or(Type::Named { name, body }))
        })
    }

    /// One type, or any number in parentheses.
    pub fn types(&mut self) -> Result<Vec<Type<'a>>> {
        if self.eat("(") { self.list(")", Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    fn tensor(&mut self) -> Result<Type<'a>> {
        self.expect("<")?;
        let mut sizes = (!self.eat("*x")).then(Vec::new);
        while let Some(sizes) = &mut sizes
            && self.rest().starts_with(|letter: char| letter == '?' || letter.is_ascii_digit())
        {
            sizes.push(if self.eat("?") { None } else { Some(self.count()?) });
            self.expect("x")?;
        }
        let element = self.ty()?;
        if !matches!(element, Type::Named { .. }) {
            return Err(self.error(format!("{element} cannot be an element of a tensor")));
        }
        self.expect(">")?;
        Ok(Type::Tensor { sizes, element: element.into() })
    }
}
