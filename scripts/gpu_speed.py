"""Measures single large kernels on a GPU: products in TFLOP/s, and memory-bound kernels against a plain copy.

    python scripts/gpu_speed.py target/release/vitric

The copy is PyTorch's, so this needs PyTorch with CUDA. Each time is one call and the wait for it.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

SIDE = 4096
TENSOR_BYTES = 1 << 28
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


class Function(nn.Module):
    """A plain function as a module."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


@dataclass
class Case:
    """One kernel. It is judged by its operations if it has any, and otherwise by its bytes."""

    name: str
    module: nn.Module
    shapes: list[tuple[int, int]]
    dtype: torch.dtype
    operations: int = 0

    def export(self, path: Path) -> None:
        inputs = tuple(torch.empty(shape, dtype=self.dtype) for shape in self.shapes)
        program = torch.export.export(self.module.to(self.dtype), inputs)
        program.example_inputs = None
        torch.export.save(program, path)


def cases() -> Iterator[Case]:
    square = (SIDE, SIDE)
    for name, dtype in DTYPES.items():
        yield Case(f"linear-{name}", nn.Linear(SIDE, SIDE, bias=False), [square], dtype, 2 * SIDE**3)
        yield Case(f"matmul-{name}", Function(torch.matmul), [square, square], dtype, 2 * SIDE**3)
    for name in ("f32", "f16"):
        dtype = DTYPES[name]
        wide, narrow = ((TENSOR_BYTES // dtype.itemsize // length, length) for length in (4096, 1024))
        yield Case(f"add-{name}", Function(torch.add), [wide, wide], dtype)
        yield Case(f"gelu-{name}", Function(functional.gelu), [wide], dtype)
        for shape in (narrow, wide):
            yield Case(f"layer_norm{shape[1]}-{name}", nn.LayerNorm(shape[1]), [shape], dtype)
            yield Case(f"softmax{shape[1]}-{name}", nn.Softmax(-1), [shape], dtype)


def copy_rate() -> float:
    """The bytes that a copy on the device reads and writes in a second."""
    source = torch.randn(TENSOR_BYTES // 4, device="cuda")
    target, times = torch.empty_like(source), []
    for _ in range(200):
        started = time.perf_counter()
        target.copy_(source)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return 2 * TENSOR_BYTES / statistics.median(times)


def seconds(vitric: Path, model: Path) -> float:
    command: list[str | Path] = [vitric, "bench", model, "--device", "vulkan", "--json"]
    return float(json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["device_ms"]) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("vitric", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="only the cases whose names match")
    options = parser.parse_args()
    copy = copy_rate()
    print(f"{'copy':<20}{copy / 1e9:8.0f} GB/s")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.pt2"
        for case in (case for case in cases() if re.search(options.only, case.name)):
            case.export(model)
            taken = seconds(options.vitric.resolve(), model)
            if case.operations:
                print(f"{case.name:<20}{case.operations / taken / 1e12:8.1f} TFLOP/s", flush=True)
            else:
                rate = (len(case.shapes) + 1) * TENSOR_BYTES / taken
                print(f"{case.name:<20}{rate / 1e9:8.0f} GB/s {rate / copy:5.0%} of the copy", flush=True)


if __name__ == "__main__":
    main()
