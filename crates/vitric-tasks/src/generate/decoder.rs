//! Feeds tokens to a language model, and keeps count of what its key/value cache holds.

use itertools::Itertools;
use vitric::{Argument, Compiled, Device, DeviceId, DeviceTensor, Session, TensorView};
use vitric::{Result, Signature};

use super::passed_cache::PassedCache;
use crate::task::check_settings;

/// How many tokens of a prompt run at once. This bounds working memory, and the wait for a cancellation.
const CPU_CHUNK: usize = 256;
const GPU_CHUNK: usize = 1024;
/// Attention reads the cache up to a multiple of this. A GPU records its commands again when that changes.
const CPU_STEP: usize = 32;
const GPU_STEP: usize = 256;

enum Cache {
    /// It is the state of a session with `prefill(tokens, start, seen)` and, for one token, `decode(...)`. After an
    /// encoder of texts, both also take the length of its text.
    State {
        session: Session,
        source_length: Option<usize>,
    },
    Passed(PassedCache),
}

pub struct Decoder {
    cache: Cache,
    device: Device,
    context: usize,
    /// The tokens whose keys and values are in the cache.
    held: Vec<u32>,
    /// Those of the token after them, as the last row. They stay on the device.
    logits: Option<DeviceTensor>,
}

pub fn as_integers(tokens: &[u32]) -> Vec<i64> {
    tokens.iter().copied().map_into().collect()
}

impl Decoder {
    /// `passed_cache` is as in `TextSettings`.
    pub fn new(compiled: &Compiled, context: usize, passed_cache: Option<[usize; 2]>) -> Result<Self> {
        let cache = match passed_cache {
            Some(sizes) => Cache::Passed(PassedCache::new(compiled.instantiate()?, sizes)?),
            None => Cache::State { session: compiled.session()?, source_length: None },
        };
        Ok(Self { cache, device: compiled.device().clone(), context, held: Vec::new(), logits: None })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Runs the encoder, which leaves its keys and values in the state. The decoder starts afresh.
    pub fn encode(&mut self, arguments: &[Argument<'_>], length: Option<usize>) -> Result<()> {
        let Cache::State { session, source_length } = &mut self.cache else { return check_settings(false) };
        self.held.clear();
        *source_length = length;
        session.function("encode")?.call(arguments).map(drop)
    }

    /// Forgets all but the start that the cache shares with `tokens`, and gives its length. Their last is left to
    /// feed, for its logits.
    pub fn rewind(&mut self, tokens: &[u32]) -> usize {
        let shared = self.held.iter().zip(tokens).take_while(|(held, token)| held == token).count();
        let mut kept = shared.min(tokens.len().saturating_sub(1));
        if let Cache::Passed(cache) = &mut self.cache
            && kept < self.held.len()
        {
            cache.clear();
            kept = 0;
        }
        self.held.truncate(kept);
        kept
    }

    /// Feeds the next chunk of `tokens`, which start with those that are held. After the last, it gives the logits.
    pub fn advance(&mut self, tokens: &[u32]) -> Result<Option<&DeviceTensor>> {
        let is_gpu = matches!(self.device.id(), DeviceId::Vulkan(_));
        let (most, step) = if is_gpu { (GPU_CHUNK, GPU_STEP) } else { (CPU_CHUNK, CPU_STEP) };
        let start = self.held.len();
        let chunk = &tokens[start..tokens.len().min(start + most)];
        let integers = as_integers(chunk);
        match &mut self.cache {
            Cache::Passed(cache) => self.logits = Some(cache.feed(&integers, start)?),
            Cache::State { session, source_length } => {
                let seen = (start + chunk.len()).next_multiple_of(step).min(self.context);
                let shape = [chunk.len()];
                let mut arguments = vec![TensorView::new(&integers, &shape)?.into()];
                let numbers = [start, seen].into_iter().chain(*source_length);
                arguments.extend(numbers.map(|number| Argument::Int(number as i64)));
                let function = session.function(if chunk.len() == 1 { "decode" } else { "prefill" })?;
                check_settings(gives_logits(function.signature()))?;
                match &mut self.logits {
                    Some(logits) => drop(function.call_into(&arguments, &mut [logits.into()])?),
                    None => self.logits = function.call_on_device(&arguments)?.pop(),
                }
            }
        }
        self.held.extend(chunk);
        Ok(self.logits.as_ref().filter(|_| self.held.len() == tokens.len()))
    }
}

fn gives_logits(signature: &Signature) -> bool {
    matches!(signature.outputs(), [logits] if logits.shape().len() == 1) && signature.updated_inputs().is_empty()
}
