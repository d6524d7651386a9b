"""The fixtures of operators.txt."""

import ast
import re
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from fixture import Fixture, Formula
from torch.utils import _pytree as pytree

NAMES = {
    "torch": torch,
    "F": F,
    "aten": torch.ops.aten,
    "special": torch.special,
    "fft": torch.fft,
    "vision": torchvision.ops,
    "z": torch.complex,
    "pairs": torch.view_as_real,
    "attend": F.scaled_dot_product_attention,
    "resize": F.interpolate,
}


def tensors() -> dict[str, torch.Tensor]:
    """What the expressions may use. Most are 3 by 4."""
    torch.manual_seed(0)
    inf = torch.inf
    i = torch.tensor([[-7, 2, 2, 0], [5, -3, 5, 1], [-1, -1, 6, -4]])
    return {
        "a": torch.randn(3, 4),
        "b": torch.randn(3, 4),
        "p": torch.rand(3, 4) * 2 + 0.1,
        "unit": torch.rand(3, 4) * 1.98 - 0.99,
        "v": torch.randn(4),
        "t": torch.randn(2, 3, 4),
        "s": torch.tensor(1.75),
        "e": torch.zeros(0, 3),
        "deep": torch.randn(2, 1, 1, 2, 2, 1, 3, 2),
        "h": torch.randn(3, 4).half(),
        "bf": torch.randn(3, 4).bfloat16(),
        "long": (torch.rand(5000) + 0.5).half(),
        "halves": torch.arange(-6, 6) / 2,
        "odd": torch.tensor([torch.nan, inf, -inf, 0.0, -1.5, 2.0, 1e30]),
        "wide": torch.tensor([-1e4, -100, -20, -3, 0, 3, 20, 100, 1e4]),
        "hidden": torch.tensor([[0.5, -inf, 1, 2], [-inf, -inf, -inf, -inf], [3, 1, -inf, 0]]),
        "m": i > 0,
        "i": i,
        "j": torch.tensor([[2, -1, 3, 4], [-2, 2, 1, -3], [3, -2, -4, -3]]),
        "idx": torch.tensor([2, 0, 1]),
        "big": i * 343597383724 + 5,
        "i32": i.int() * 1000,
        "i16": i.short() * 100,
        "i8": i.to(torch.int8) * 17,
        "u8": (i * 36).abs().to(torch.uint8),
        "image": torch.randn(1, 4, 7, 6),
        "volume": torch.randn(1, 2, 4, 3, 5),
        "kernel": torch.randn(4, 4, 3, 2),
    }


def fixture(expressions: list[str]) -> Fixture:
    """A model whose outputs are named after the expressions."""

    def evaluate(**arguments: torch.Tensor) -> dict[str, Any]:
        results = {text: pytree.tree_leaves(eval(text, NAMES | arguments)) for text in expressions}
        return {text: leaves[0] if len(leaves) == 1 else leaves for text, leaves in results.items()}

    words = set(re.findall(r"\w+", " ".join(expressions)))
    return Fixture(Formula(evaluate), [{name: x for name, x in tensors().items() if name in words}])


def groups() -> dict[str, list[str]]:
    """The expressions of each group. Commas at the top level of a line separate them."""
    found = {}
    for name, text in re.findall(
        r"^\[(\w+)\]\n(.*?)(?=^$|\Z)", Path(__file__).with_suffix(".txt").read_text(), re.M | re.S
    ):
        lines = (ast.parse(line + ",", mode="eval").body for line in text.splitlines())
        found[name] = [ast.unparse(item) for line in lines if isinstance(line, ast.Tuple) for item in line.elts]
    return found


def fixtures() -> dict[str, Fixture]:
    return {name: fixture(expressions) for name, expressions in groups().items()}
