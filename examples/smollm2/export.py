"""Exports SmolLM2 with a key/value cache, for generate.rs, and prints what PyTorch makes of a prompt.

    pip install torch transformers
    python examples/smollm2/export.py FOLDER [--prompt TEXT] [--tokens N]

It downloads the weights from huggingface.co, and writes model.pt2 and tokenizer.json into the folder. The cache is a
pair of buffers in each layer, which vitric keeps on the device from call to call.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

WEIGHTS = "HuggingFaceTB/SmolLM2-135M-Instruct"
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--prompt", default="The three primary colours are")
    parser.add_argument("--tokens", type=int, default=40, help="the most tokens to generate")
    options = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(WEIGHTS, dtype=torch.float32).eval().requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(WEIGHTS)
    length = {0: torch.export.Dim("length", min=1, max=CAPACITY)}
    program = torch.export.export(Step(model), (torch.arange(4), torch.arange(4)), dynamic_shapes=(length, length))
    options.folder.mkdir(parents=True, exist_ok=True)
    torch.export.save(program, options.folder / "model.pt2")
    tokenizer.backend_tokenizer.save(str(options.folder / "tokenizer.json"))

    prompt = tokenizer(options.prompt, return_tensors="pt")
    tokens = model.generate(**prompt, do_sample=False, max_new_tokens=options.tokens)
    print(tokenizer.decode(tokens[0], skip_special_tokens=True))


if __name__ == "__main__":
    main()
