"""Measures on a GPU a decoding step, dynamic models beside their static twins, and what a change of shape costs.

    pip install torch torchvision transformers safetensors
    python scripts/gpu_steps.py target/release/vitric

The models are in f16, with random weights.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers
from benchmarks.decoder import Step
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.export import Dim

SHAPES, REPEATS = 8, 100


class Encoder(nn.Module):
    """MiniLM-L6."""

    def __init__(self) -> None:
        super().__init__()
        sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
        self.model = transformers.BertModel(transformers.BertConfig.from_dict(sizes))

    def forward(self, tokens: Tensor, mask: Tensor) -> Any:
        return self.model(input_ids=tokens, attention_mask=mask).pooler_output


def decoder() -> Any:
    """SmolLM2-135M over a cache."""
    sizes = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": True}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig.from_dict(sizes | heads))
    return Step(model)


@dataclass
class Case:
    """A model, and its inputs for a batch and a size. It is timed at batch 1 and `size`."""

    name: str
    module: Callable[[], nn.Module]
    inputs: Callable[[int, int], tuple[Tensor, ...]]
    size: int
    dynamic: dict[int, Any]


def cases() -> Iterator[Case]:
    batch, side, length = Dim("batch", min=1, max=64), Dim.DYNAMIC(min=64, max=1024), Dim("length", min=1, max=512)
    yield Case("smollm2 step", decoder, lambda _, size: (torch.arange(size), torch.arange(size)), 1, {0: length})
    yield Case(
        "minilm",
        Encoder,
        lambda batch, size: (torch.randint(30000, (batch, size)), torch.ones(batch, size, dtype=torch.int64)),
        128,
        {0: batch, 1: Dim("tokens", min=2, max=512)},
    )
    yield Case(
        "resnet18",
        torchvision.models.resnet18,
        lambda batch, size: (torch.randn(batch, 3, size, size).half(),),
        224,
        {0: batch, 2: side, 3: side},
    )


def save(path: Path, inputs: tuple[Tensor, ...]) -> Path:
    save_file({f"input{number}": tensor for number, tensor in enumerate(inputs)}, path)
    return path


def milliseconds(vitric: Path, model: Path, inputs: Path) -> float:
    command: list[str | Path] = [vitric, "bench", model, "--device", "vulkan", "--inputs", inputs, "--json"]
    return float(json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["device_ms"])


def change_cost(vitric: Path, model: Path, inputs: list[Path]) -> float:
    """The same calls are made in two orders. In one, each changes the shape, and in the other hardly any does."""

    def seconds(order: list[Path]) -> float:
        calls = [word for path in order for word in ("--inputs", path, "--outputs", model.with_name("outputs"))]
        started = time.perf_counter()
        subprocess.run([vitric, "run", model, "--device", "vulkan", *calls], check=True)
        return time.perf_counter() - started

    changing, steady = (min(seconds(order) for _ in range(2)) for order in (inputs * REPEATS, sorted(inputs * REPEATS)))
    return 1e3 * (changing - steady) / (len(inputs) * (REPEATS - 1))


def measure(vitric: Path, case: Case, folder: Path) -> str:
    module, static, dynamic = (
        case.module().eval().half().requires_grad_(False),
        folder / "static.pt2",
        folder / "dynamic.pt2",
    )
    torch.export.save(torch.export.export(module, case.inputs(1, case.size)), static)
    example = case.inputs(2, case.size + 3)
    torch.export.save(torch.export.export(module, example, dynamic_shapes=(case.dynamic,) * len(example)), dynamic)
    inputs = [save(folder / f"inputs{step}.safetensors", case.inputs(1, case.size + step)) for step in range(SHAPES)]
    fixed, free = (milliseconds(vitric, model, inputs[0]) for model in (static, dynamic))
    change = change_cost(vitric, dynamic, inputs)
    return f"static {fixed:.3f} ms, dynamic {free:.3f} ms ({free / fixed:.2f}x), a change of shape {change:.2f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("vitric", type=Path)
    vitric = parser.parse_args().vitric.resolve()
    for case in cases():
        with tempfile.TemporaryDirectory() as folder:
            print(f"{case.name:<14}{measure(vitric, case, Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
