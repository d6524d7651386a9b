"""A decoder of transformers as functions whose key/value cache is state.

Each layer has buffers of a fixed capacity. A step writes its tokens at `start`, and attention reads only the first
`seen` slots, so that its time follows the tokens so far. The causal mask hides the slots between.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim
from transformers.cache_utils import Cache, CacheLayerMixin, DynamicCache, DynamicLayer, EncoderDecoderCache

from .._errors import UnsupportedError
from .task import trace


class _Slots(nn.Module):
    """The buffers of one layer. With one slot to spare, no slice is all of them, which PyTorch would tell apart."""

    def __init__(self, like: Any, capacity: int) -> None:
        super().__init__()
        for name, example in (("keys", like.keys), ("values", like.values)):
            self.register_buffer(name, torch.zeros(1, example.shape[1], capacity + 1, example.shape[3]))


class _Layer(CacheLayerMixin):
    """What transformers sees of one layer's buffers during one call."""

    is_compileable = True

    def __init__(self, slots: Any, start: Any, seen: Any) -> None:
        super().__init__()
        self.slots, self.start, self.seen, self.is_initialized = slots, start, seen, True
        self.keys, self.values = slots.keys[:, :, :seen], slots.values[:, :, :seen]

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        """The buffers are there already."""

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        positions = self.start + torch.arange(key_states.shape[2])
        keys = self.slots.keys.index_copy_(2, positions, key_states)
        values = self.slots.values.index_copy_(2, positions, value_states)
        return keys[:, :, : self.seen], values[:, :, : self.seen]

    def get_mask_sizes(self, query_length: int) -> tuple[Any, int]:
        return self.seen, 0

    def get_seq_length(self) -> Any:
        return self.start

    def get_max_length(self) -> Any:
        return self.seen


def _buffers(cache: Any, capacity: int) -> nn.ModuleList:
    """Buffers like the layers of a cache that a call has filled."""
    for layer in getattr(cache, "layers", None) or [cache]:
        if not isinstance(layer, DynamicLayer) or getattr(layer.keys, "ndim", 0) != 4:
            raise UnsupportedError(f"its state is a {type(layer).__name__}, and not a cache of keys and values")
    return nn.ModuleList(_Slots(layer, capacity) for layer in cache.layers)


class Decoder:
    """A model with its buffers. `source` is an example of what its encoder takes, if it has one."""

    def __init__(self, model: Any, context: int, source: Tensor | None = None, source_context: int = 0) -> None:
        self.model, self.context, self.source_context = model, context, source_context
        tokens = torch.zeros(1, 2, dtype=torch.int64)
        if source is None:
            self.own, self.cross = _buffers(model(input_ids=tokens, use_cache=True).get("cache"), context), None
            return
        encoded = model.get_encoder()(source)[0]
        cache = self.first_step(encoded)
        self.own = _buffers(cache.self_attention_cache, context)
        self.cross, self.width = _buffers(cache.cross_attention_cache, source_context), encoded.shape[2]

    def first_step(self, encoded: Tensor) -> Any:
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        tokens = torch.zeros(1, 1, dtype=torch.int64)
        self.model(encoder_outputs=(encoded,), decoder_input_ids=tokens, cache=cache, use_cache=True)
        return cache

    def programs(self, source_varies: bool = False) -> dict[str, Any]:
        step = (_StepAfterText if source_varies else _Step)(self)
        numbers = {"start": (torch.tensor(3), None), "seen": (16, Dim.DYNAMIC)}
        numbers |= {"source_length": (7, Dim.DYNAMIC)} if source_varies else {}
        several = (torch.zeros(5, dtype=torch.int64), {0: Dim("tokens", min=2, max=self.context)})
        one = (torch.zeros(1, dtype=torch.int64), None)
        return {
            "prefill": trace(step, {"tokens": several, **numbers}),
            "decode": trace(step, {"tokens": one, **numbers}),
        }


class Function(nn.Module):
    """Every function has this as its base, so that their buffers have the same names."""

    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        self.decoder, self.model, self.cache, self.cross_cache = decoder, decoder.model, decoder.own, decoder.cross

    def encode(self, source: Tensor) -> None:
        """Leaves the keys and values that each layer of the decoder makes of the encoder's output in the buffers."""
        filled = self.decoder.first_step(self.model.get_encoder()(source)[0]).cross_attention_cache
        for slots, layer in zip(self.cross_cache or (), filled.layers, strict=True):
            _Layer(slots, 0, 0).update(layer.keys, layer.values)

    def step(self, tokens: Tensor, start: Tensor, seen: int, source_length: int) -> dict[str, Tensor]:
        """Adds tokens to the cache, and gives the logits of the one to follow."""
        torch._check(seen <= self.decoder.context)
        cache = Cache(layers=[_Layer(slots, start, seen) for slots in self.cache])
        if self.cross_cache is None:
            positions = (start + torch.arange(tokens.shape[0]))[None]
            result = self.model(
                input_ids=tokens[None], position_ids=positions, cache=cache, use_cache=True, logits_to_keep=1
            )
            return {"logits": result.logits[0, -1]}
        torch._check(source_length <= self.decoder.source_context)
        cross = Cache(layers=[_Layer(slots, 1, source_length) for slots in self.cross_cache])
        # Only its shape is read, since the cache has all that comes of it.
        encoded = torch.zeros(1, source_length, self.decoder.width)
        both = EncoderDecoderCache(cache, cross)
        result = self.model(encoder_outputs=(encoded,), decoder_input_ids=tokens[None], cache=both, use_cache=True)
        return {"logits": result.logits[0, -1]}


class _Step(Function):
    def forward(self, tokens: Tensor, start: Tensor, seen: int) -> dict[str, Tensor]:
        return self.step(tokens, start, seen, self.decoder.source_context)


class _StepAfterText(Function):
    def forward(self, tokens: Tensor, start: Tensor, seen: int, source_length: int) -> dict[str, Tensor]:
        return self.step(tokens, start, seen, source_length)


def logits_in_steps(session: Any, tokens: Tensor, *source_length: int) -> Tensor:
    """The last four rows of logits, from two chunks and then single tokens, with unused slots in sight."""
    count = len(tokens)
    edges = [0, 2, *range(count - 3, count + 1)]
    rows = [
        session["decode" if end - start == 1 else "prefill"](tokens[start:end], start, end + 3, *source_length)
        for start, end in zip(edges, edges[1:], strict=False)
    ]
    return torch.stack([row["logits"] for row in rows[1:]])
