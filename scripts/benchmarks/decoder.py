"""A decoding step of a language model, whose key/value cache is a pair of buffers in each layer."""

import torch
from torch import Tensor, nn

CAPACITY = 512


class Cache(nn.Module):
    """Stands in for the cache of transformers, of which attention layers only call `update`."""

    def __init__(self, layers: int, heads: int, depth: int) -> None:
        super().__init__()
        self.positions = torch.empty(0)
        for layer in range(layers):
            for kind in ("keys", "values"):
                self.register_buffer(f"{kind}{layer}", torch.zeros(1, heads, CAPACITY, depth))

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: object, **__: object) -> tuple[Tensor, Tensor]:
        return (
            self.get_buffer(f"keys{layer}").index_copy_(2, self.positions, keys),
            self.get_buffer(f"values{layer}").index_copy_(2, self.positions, values),
        )


class Step(nn.Module):
    """Adds tokens to the cache at the given positions, and gives the likeliest token to follow the last."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        config = model.config
        self.cache = Cache(config.num_hidden_layers, config.num_key_value_heads, config.head_dim)

    def forward(self, tokens: Tensor, positions: Tensor) -> dict[str, Tensor]:
        idle, self.cache.positions = self.cache.positions, positions
        visible = positions[:, None] >= torch.arange(CAPACITY)
        logits = self.model(
            input_ids=tokens[None],
            position_ids=positions[None],
            attention_mask=visible[None, None],
            past_key_values=self.cache,
            logits_to_keep=1,
        ).logits
        self.cache.positions = idle
        return {"next": logits[0, 0].argmax()}
