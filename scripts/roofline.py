"""Sweeps each kind of kernel over shapes and layouts, and lists those that are furthest below the roofline.

    python scripts/roofline.py target/release/vitric [--device cpu --dtype f32] [--only REGEX]

A case's least time is that of its arithmetic at the best rate of any product here, or of its bytes at the rate of a
copy, whichever is longer. Times are the device's own, from `vitric profile`. It needs PyTorch, to export the cases.
"""

import argparse
import math
import multiprocessing
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
COPY, SQUARE = "copy", "product 4096x4096x4096"
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    name: str
    formula: Callable[..., Tensor]
    """It takes the inputs, and then the weights."""
    inputs: tuple[Shape, ...]
    weights: tuple[Shape, ...] = ()
    visible: float = 1.0
    """The share of its arithmetic that a causal mask leaves."""


def sizes(shape: Shape) -> str:
    return "x".join(map(str, shape))


def products() -> Iterator[Case]:
    shapes = [(4096, 4096, 4096), (1024, 8192, 2048), (1024, 2048, 8192), (4096, 768, 768), (128, 3072, 768)]
    for rows, columns, depth in [*shapes, (65536, 96, 96), (16, 8192, 4096), (1, 8192, 4096), (1000, 1001, 1003)]:
        yield Case(f"product {rows}x{columns}x{depth}", functional.linear, ((rows, depth),), ((columns, depth),))
    yield Case("product of inputs 4096x4096x4096", torch.matmul, ((4096, 4096),) * 2)
    yield Case("product of inputs, 64 of 512x512x64", torch.matmul, ((64, 512, 64), (64, 64, 512)))


def convolutions() -> Iterator[Case]:
    kinds = {3: functional.conv1d, 4: functional.conv2d, 5: functional.conv3d}
    for image, filters, settings in [
        ((1, 128, 256, 256), (128, 128, 3, 3), {"padding": 1}),
        ((1, 512, 32, 32), (512, 512, 3, 3), {"padding": 1}),
        ((1, 32, 320, 320), (64, 32, 3, 3), {"padding": 1, "stride": 2}),
        ((1, 256, 64, 64), (256, 256, 3, 3), {"padding": 6, "dilation": 6}),
        ((8, 3, 224, 224), (64, 3, 7, 7), {"padding": 3, "stride": 2}),
        ((8, 96, 112, 112), (96, 1, 3, 3), {"padding": 1, "groups": 96}),
        ((8, 96, 56, 56), (96, 1, 7, 7), {"padding": 3, "groups": 96}),
        ((1, 128, 32768), (128, 128, 7), {"padding": 9, "dilation": 3}),
        ((1, 64, 16, 56, 56), (64, 64, 3, 3, 3), {"padding": 1}),
    ]:
        name = f"convolution {sizes(image)} by {sizes(filters)}"
        yield Case(name, partial(kinds[len(image)], **settings), (image,), (filters,))


def attentions() -> Iterator[Case]:
    attend = functional.scaled_dot_product_attention
    for shape in [(2, 32, 2048, 64), (1, 32, 4096, 128), (32, 12, 197, 64)]:
        plain = Case(f"attention {sizes(shape)}", attend, (shape,) * 3)
        yield plain
        yield replace(plain, name=f"causal {plain.name}", formula=partial(attend, is_causal=True), visible=0.5)
        yield replace(plain, name=f"biased {plain.name}", inputs=(*plain.inputs, (1, 1, shape[2], shape[2])))
    yield Case("attention of one query over 8192", attend, ((1, 32, 1, 128), *[(1, 32, 8192, 128)] * 2))


def memory_bound() -> Iterator[Case]:
    yield Case(COPY, torch.neg, ((1 << 26,),))
    yield Case("GELU", functional.gelu, ((1 << 25,),))
    yield Case("transpose", lambda x: x.T.contiguous(), ((4096, 8192),))
    shape: Shape
    for shape in [(524288, 64), (32768, 1024), (256, 131072)]:
        yield Case(f"layer norm {sizes(shape)}", partial(functional.layer_norm, normalized_shape=shape[1:]), (shape,))
    for shape in [(1, 128, 512, 512), (16, 512, 64, 64)]:
        yield Case(f"group norm {sizes(shape)}", partial(functional.group_norm, num_groups=32), (shape,))
    for shape, axis in [((32768, 1024), 1), ((256, 131072), 1), ((8, 64, 65536), 1), ((4096, 8192), 0)]:
        for name, formula in (("softmax", torch.softmax), ("sum", torch.sum), ("argmax", torch.argmax)):
            yield Case(f"{name} {sizes(shape)} along {axis}", partial(formula, dim=axis), (shape,))
    yield Case("sum of all", torch.sum, ((1 << 25,),))


CASES = {case.name: case for kind in (memory_bound, products, convolutions, attentions) for case in kind()}


class Module(nn.Module):
    def __init__(self, case: Case, dtype: torch.dtype) -> None:
        super().__init__()
        self.formula = case.formula
        weights = (torch.randn(shape, dtype=dtype) / math.prod(shape[1:]) ** 0.5 for shape in case.weights)
        self.weights = nn.ParameterList(weights).requires_grad_(False)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.formula(*inputs, *self.weights)


def export(name: str, path: Path, dtype: str) -> tuple[float, int]:
    """Gives its floating-point operations, and the bytes that it must read and write."""
    case = CASES[name]
    inputs = tuple(torch.empty(shape, dtype=DTYPES[dtype]) for shape in case.inputs)
    program = torch.export.export(Module(case, DTYPES[dtype]), inputs)
    program.example_inputs = None
    torch.export.save(program, path)
    operands = [torch.empty(shape, dtype=DTYPES[dtype], device="meta") for shape in case.inputs + case.weights]
    with FlopCounterMode(display=False) as counter:
        result = case.formula(*operands)
    return counter.get_total_flops() * case.visible, sum(tensor.nbytes for tensor in (*operands, result))


def seconds(vitric: str, device: str, path: Path) -> float:
    command = [vitric, "profile", str(path), "--device", device]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout
    return float(re.findall(r"([\d.]+) µs in \d+ kernel", printed)[-1]) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("vitric", help="a release build of the command")
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--dtype", choices=DTYPES, default="f16")
    parser.add_argument("--only", default="", metavar="REGEX", help="these cases, besides the two that set the roof")
    options = parser.parse_args()
    names = [name for name in CASES if name in (COPY, SQUARE) or re.search(options.only, name)]

    with tempfile.TemporaryDirectory() as folder, multiprocessing.Pool() as pool:
        paths = {name: Path(folder, f"{number}.pt2") for number, name in enumerate(names)}
        work = dict(zip(names, pool.starmap(partial(export, dtype=options.dtype), paths.items()), strict=True))
        times = {}
        for name, path in paths.items():
            times[name] = seconds(options.vitric, options.device, path)
            print(f"{len(times)} of {len(paths)}: {name} takes {times[name] * 1e6:.1f} µs", file=sys.stderr)
    peak = max(work[name][0] / times[name] for name in names)
    bandwidth = work[COPY][1] / times[COPY]
    shares = {name: max(work[name][0] / peak, work[name][1] / bandwidth) / times[name] for name in names}
    print(f"the roof: {peak / 1e12:.3g} TFLOP/s and {bandwidth / 1e9:.0f} GB/s")
    print("share        µs  TFLOP/s    GB/s  case")
    for name in sorted(names, key=shares.__getitem__):
        flops, moved = (amount / times[name] for amount in work[name])
        print(f"{shares[name]:5.0%} {times[name] * 1e6:9.1f} {flops / 1e12:8.3g} {moved / 1e9:7.0f}  {name}")


if __name__ == "__main__":
    main()
