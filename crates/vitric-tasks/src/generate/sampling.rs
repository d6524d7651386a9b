//! The settings of one generation, and the model's own rules for which token may come next.

use vitric::Result;
use vitric_ir::ensure;

use super::sampler::{Allowed, Method};
use crate::task::{GenerationConfig, Tokens};

/// What transformers takes where a model that samples does not say.
const USUAL_TOP_K: usize = 50;

/// How tokens are chosen. Whatever is `None` is as the model's own settings say.
#[derive(Clone, Debug, Default)]
pub struct Sampling {
    /// The most new tokens. Without it, the text ends where the model ends it, or the context is full.
    pub max_tokens: Option<usize>,
    /// 0 always takes the likeliest token. More makes unlikely ones likelier.
    pub temperature: Option<f32>,
    /// Chooses among this many of the likeliest tokens. 0 means all.
    pub top_k: Option<usize>,
    /// Chooses among the likeliest tokens whose probabilities add up to this.
    pub top_p: Option<f32>,
    /// Above 1, makes the tokens that have occurred less likely.
    pub repetition_penalty: Option<f32>,
    /// With one, the same prompt gives the same text on the same device. Without, it is random.
    pub seed: Option<u64>,
}

impl Sampling {
    pub(super) fn method(&self, config: &GenerationConfig) -> Result<Method> {
        let samples = config.do_sample == Some(true) || self.top_k.is_some() || self.top_p.is_some();
        let method = Method {
            temperature: self.temperature.unwrap_or(if samples { config.temperature.unwrap_or(1.0) } else { 0.0 }),
            top_k: self.top_k.or(config.top_k).unwrap_or(USUAL_TOP_K),
            top_p: self.top_p.or(config.top_p).unwrap_or(1.0),
            min_p: config.min_p.unwrap_or(0.0).min(1.0),
            repetition_penalty: self.repetition_penalty.or(config.repetition_penalty).unwrap_or(1.0),
            restricts: config.restricts(),
        };
        let Method { temperature, top_p, repetition_penalty: penalty, .. } = method;
        let is_temperature = temperature == 0.0 || temperature.is_normal() && temperature > 0.0;
        ensure!(is_temperature, Argument, "expected a temperature of 0 or more, got {temperature}");
        ensure!((0.0..=1.0).contains(&top_p), Argument, "expected a top-p from 0 to 1, got {top_p}");
        ensure!(penalty.is_normal() && penalty > 0.0, Argument, "expected a repetition penalty above 0, got {penalty}");
        Ok(method)
    }
}

impl GenerationConfig {
    pub fn stops_at(&self, token: u32) -> bool {
        Tokens::of(&self.eos_token_id).contains(&token)
    }

    fn restricts(&self) -> bool {
        let counts = [self.min_length, self.min_new_tokens, self.no_repeat_ngram_size];
        let lists = [&self.suppress_tokens, &self.begin_suppress_tokens, &self.forced_eos_token_id];
        counts.iter().any(|count| count.unwrap_or(0) > 0)
            || lists.into_iter().any(|list| !Tokens::of(list).is_empty())
            || self.forced_bos_token_id.is_some()
            || self.bad_words_ids.is_some()
    }

    /// What may follow `tokens`, of which the first `prompt` were given.
    pub fn allowed(&self, tokens: &[u32], prompt: usize, is_last: bool) -> Allowed {
        let first = self.forced_bos_token_id.filter(|_| tokens.len() == 1);
        let last = Tokens::of(&self.forced_eos_token_id).first().copied().filter(|_| is_last);
        if let Some(forced) = last.or(first) {
            return Allowed { words: forced..forced.saturating_add(1), ..Allowed::default() };
        }
        let mut banned = Tokens::of(&self.suppress_tokens).to_vec();
        if tokens.len() == prompt {
            banned.extend(Tokens::of(&self.begin_suppress_tokens));
        }
        let least = self.min_new_tokens.map(|new| new.saturating_add(prompt)).or(self.min_length);
        if tokens.len() < least.unwrap_or(0) {
            banned.extend(Tokens::of(&self.eos_token_id));
        }
        let ngrams =
            self.no_repeat_ngram_size.filter(|&size| size > 0).into_iter().flat_map(|size| tokens.windows(size));
        let words = self.bad_words_ids.iter().flatten().map(Vec::as_slice);
        let words = words.filter(|word| !matches!(word, [only] if self.stops_at(*only)));
        let endings = ngrams.chain(words).filter_map(<[u32]>::split_last);
        banned.extend(endings.filter(|(_, start)| tokens.ends_with(start)).map(|(last, _)| last));
        Allowed { banned, ..Allowed::default() }
    }
}
