//! Reads attributes.

use crate::cursor::{Cursor, Result};
use crate::{Attribute, Dictionary};

impl<'a> Cursor<'a> {
    pub fn attribute(&mut self) -> Result<Attribute<'a>> {
        self.nested(|cursor| match cursor.rest().bytes().next() {
            Some(b'"') => cursor.string().map(Attribute::String),
            Some(b'@') => cursor.symbol(),
            Some(b'{') => cursor.dictionary().map(Attribute::Dictionary),
            Some(b'[') => cursor.expect("[").and_then(|()| cursor.list("]", Self::attribute)).map(Attribute::List),
            Some(b'(' | b'!') => cursor.ty().map(Attribute::Type),
            Some(b'-' | b'0'..=b'9') => {
                let number = cursor.take(cursor.run(1, b".+-").len());
                if cursor.eat(":") {
                    cursor.ty()?;
                }
                Ok(Attribute::Number(number))
            }
            _ if cursor.peek_word() == "tensor" => cursor.ty().map(Attribute::Type),
            _ => cursor.worded(),
        })
    }

    fn worded(&mut self) -> Result<Attribute<'a>> {
        let word = self.word("an attribute")?;
        if word == "array" {
            self.expect("<")?;
            self.ty()?;
            self.eat(":");
            return self.list(">", Self::attribute).map(Attribute::List);
        }
        if word == "loc" {
            return self.enclosed(b'(', b')').map(Attribute::Word);
        }
        if !self.sees("<") {
            return Ok(self.aliases.get(word).cloned().unwrap_or(Attribute::Word(word)));
        }
        let body = self.enclosed(b'<', b'>')?;
        let mut ty = || self.expect(":").and_then(|()| self.ty());
        Ok(match word {
            "dense" => Attribute::Dense { body, ty: ty()? },
            "dense_resource" => Attribute::Resource { key: body.trim_matches('"'), ty: ty()? },
            _ => Attribute::Word(body),
        })
    }

    pub fn symbol(&mut self) -> Result<Attribute<'a>> {
        let quoted = self.sees("@\"") && self.eat("@");
        Ok(Attribute::String(if quoted { self.string()? } else { self.name("@")?.into() }))
    }

    pub fn dictionary(&mut self) -> Result<Dictionary<'a>> {
        self.expect("{")?;
        self.list("}", |cursor| {
            let name = match cursor.sees("\"") {
                true => String::from_utf8_lossy(&cursor.string()?).into_owned(),
                false => cursor.word("the name of an attribute")?.to_owned(),
            };
            Ok((name, if cursor.eat("=") { cursor.attribute()? } else { Attribute::Unit }))
        })
    }
}
