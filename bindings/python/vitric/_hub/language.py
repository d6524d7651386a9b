"""Causal and encoder-decoder language models."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from .. import _native
from .._errors import UnsupportedError
from .._model import Model, Target
from .._tasks import Generation
from .cache import Decoder, Function, logits_in_steps
from .task import Task, check_tokens, differs, load_model, load_tokenizer, relative_error, trace

_USUAL_CONTEXT = 4096
_PROMPT = "Translate to German: The 2 cafés opened at 9:30."
_NEW_TOKENS = 8

_FOLLOWED = (
    *("do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "no_repeat_ngram_size"),
    *("min_length", "min_new_tokens", "max_new_tokens", "decoder_start_token_id", "eos_token_id"),
    *("forced_bos_token_id", "forced_eos_token_id", "suppress_tokens", "begin_suppress_tokens", "bad_words_ids"),
)
_NOT_FOLLOWED = {
    "num_beams": 1,
    "typical_p": 1.0,
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
    "encoder_repetition_penalty": 1.0,
    "encoder_no_repeat_ngram_size": 0,
    "sequence_bias": None,
    "stop_strings": None,
}
"""Each with the value that turns it off."""


def generation_settings(model: Any) -> dict[str, Any]:
    config = model.generation_config
    if others := [name for name, off in _NOT_FOLLOWED.items() if getattr(config, name, None) not in (None, off)]:
        warnings.warn(f"vitric generates one sequence, without the model's {', '.join(others)}", stacklevel=2)
    settings = {name: getattr(config, name, None) for name in _FOLLOWED}
    if model.config.is_encoder_decoder and settings["decoder_start_token_id"] is None:
        settings["decoder_start_token_id"] = config.bos_token_id
    return {name: value for name, value in settings.items() if value is not None}


class _Encode(Function):
    def forward(self, tokens: Tensor) -> None:
        self.encode(tokens[None])


class Language(Task):
    key = "text"
    group = 32

    def __init__(self, source: str, has_encoder: bool, context: int | None) -> None:
        self.model = load_model(AutoModelForSeq2SeqLM if has_encoder else AutoModelForCausalLM, source)
        self.tokenizer, self.has_encoder = load_tokenizer(source), has_encoder
        limit = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        if limit and context and context > limit:
            raise UnsupportedError(f"it has positions for {limit} tokens, so its context cannot be {context}")
        self.context = context or min(limit or _USUAL_CONTEXT, _USUAL_CONTEXT)
        self.description = f"a language model with a context of {self.context} tokens"
        self.example = self.tokenizer(_PROMPT, return_tensors="pt").input_ids[:, :24]

    def programs(self) -> dict[str, Any]:
        if not self.has_encoder:
            return Decoder(self.model, self.context).programs()
        decoder = Decoder(self.model, self.context, self.example, self.context)
        tokens = (self.example[0].clone(), {0: Dim("tokens", min=1, max=self.context)})
        return {"encode": trace(_Encode(decoder), {"tokens": tokens}), **decoder.programs(source_varies=True)}

    def calibration(self) -> tuple[str | None, list[tuple[Any, ...]]]:
        """Which channels are large depends little on the text, so random tokens do nearly as well as any."""
        if self.has_encoder:
            return None, []
        tokens = torch.randint(self.tokenizer.vocab_size, (16, 32), generator=torch.Generator().manual_seed(0))
        return "prefill", [(row, 0, len(row)) for row in tokens]

    def settings(self) -> dict[str, Any]:
        special = self.tokenizer.special_tokens_map.items()
        return {
            "context": self.context,
            "source_context": self.context if self.has_encoder else None,
            "chat_template": self.tokenizer.get_chat_template() if self.tokenizer.chat_template else None,
            "special_tokens": {name: token for name, token in special if isinstance(token, str)},
            "generation": generation_settings(self.model),
        }

    def distance(self, graph: _native.Graph) -> float:
        session, tokens = Model(graph, Target("cpu")).session(), self.example
        if not self.has_encoder:
            return relative_error(logits_in_steps(session, tokens[0]), self.model(input_ids=tokens).logits[0, -4:])
        session["encode"](tokens[0])
        expected = self.model(input_ids=tokens, decoder_input_ids=tokens.flip(1)).logits[0, -4:]
        return relative_error(logits_in_steps(session, tokens[0].flip(0), tokens.shape[1]), expected)

    def check(self, graph: _native.Graph) -> None:
        if self.tokenizer.chat_template:
            messages = [{"role": "user", "content": _PROMPT}]
            prompt = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        else:
            prompt = self.tokenizer(_PROMPT, return_tensors="pt")
        length = prompt.input_ids.shape[1]
        if length + _NEW_TOKENS > self.context:
            raise UnsupportedError(f"a context of {self.context} is too short to check it; give one of {2 * length}")
        expected = self.model.generate(
            input_ids=prompt.input_ids,
            attention_mask=torch.ones_like(prompt.input_ids),
            max_new_tokens=_NEW_TOKENS,
            do_sample=False,
            output_scores=True,
            return_dict_in_generate=True,
            **_NOT_FOLLOWED,
        )
        generator = _native.TextGenerator(graph, Target("cpu").open(), False)
        got = Generation(generator, generator.start(_PROMPT, False, (_NEW_TOKENS, 0.0, None, None, None, None)))
        got.text()
        if got.prompt_tokens != length:
            raise differs(f"its prompt has {got.prompt_tokens} tokens in place of {length}")
        check_tokens(got.tokens, expected.sequences[0, 1 if self.has_encoder else length :].tolist(), expected.scores)
