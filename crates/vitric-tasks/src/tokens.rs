//! Texts as tokens and back, by the model's own `tokenizer.json`.

use tokenizers::{Encoding, TruncationParams};
use vitric::{Error, Model, Result};
use vitric_ir::error;

pub const TOKENIZER_ASSET: &str = "tokenizer.json";

pub struct Tokenizer(tokenizers::Tokenizer);

fn failure(cause: tokenizers::Error) -> Error {
    error!(File, "{TOKENIZER_ASSET}: {cause}")
}

impl Tokenizer {
    /// It pads nothing, and cuts a text only at `limit` tokens.
    pub fn of(model: &Model, limit: Option<usize>) -> Result<Self> {
        let json = model.asset(TOKENIZER_ASSET).ok_or_else(|| error!(File, "it has no {TOKENIZER_ASSET}"))?;
        let mut tokenizer = tokenizers::Tokenizer::from_bytes(json).map_err(failure)?;
        let marks = tokenizer.encode_fast("", true).map_err(failure)?.get_special_tokens_mask().len();
        let marks = if tokenizer.get_padding().is_some() { 0 } else { marks };
        crate::task::check_settings(limit.is_none_or(|limit| limit > marks))?;
        let truncation = limit.map(|max_length| TruncationParams { max_length, ..TruncationParams::default() });
        tokenizer.with_padding(None).with_truncation(truncation).map_err(failure)?;
        Ok(Self(tokenizer))
    }

    /// With `marked`, it adds the tokens that the model expects around a text.
    pub fn encode(&self, text: &str, marked: bool) -> Result<Encoding> {
        self.0.encode_fast(text, marked).map_err(failure)
    }

    /// The text, without special tokens.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.0.decode(tokens, true).map_err(failure)
    }
}

/// Decodes tokens as they come. A character may span several, and a token's text depend on the one before.
#[derive(Default)]
pub struct Pieces {
    recent: Vec<u32>,
    /// The text of those recent tokens that have been given out, and their number.
    given: String,
    given_tokens: usize,
}

impl Pieces {
    /// For tokens that continue these.
    pub fn after(tokenizer: &Tokenizer, before: &[u32]) -> Result<Self> {
        /// No character has more bytes.
        const OVERLAP: usize = 4;
        let recent = before[before.len().saturating_sub(OVERLAP)..].to_vec();
        Ok(Self { given: tokenizer.decode(&recent)?, given_tokens: recent.len(), recent })
    }

    /// The text that this token completes, which may be none.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Result<String> {
        self.recent.push(token);
        let piece = self.rest(tokenizer)?;
        if piece.is_empty() || piece.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.recent.drain(..self.given_tokens);
        (self.given, self.given_tokens) = (tokenizer.decode(&self.recent)?, self.recent.len());
        Ok(piece)
    }

    /// All that has not been given out.
    pub fn rest(&self, tokenizer: &Tokenizer) -> Result<String> {
        let text = tokenizer.decode(&self.recent)?;
        let shared = text.chars().zip(self.given.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8());
        Ok(text[shared.sum()..].into())
    }
}
