"""What the exporters of all tasks have in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer
from transformers.utils import cached_file

from .. import _native
from .._errors import UnsupportedError

TOLERANCE = 1e-3
"""How far a result in f32 may be from transformers', as a share of that one's length."""


class Task(ABC):
    """One model of transformers, and how it becomes functions and settings."""

    key: str
    """The task's name in `task.json`."""
    description: str
    tokenizer: Any = None
    unquantised: tuple[str, ...] = ()
    """The modules that compute features, and are not the model's layers."""
    group: int | None = None
    """How many weights share a scale, if not as many as usual."""

    def calibration(self) -> tuple[str | None, list[tuple[Any, ...]]]:
        """A function, and the arguments of calls that show which channels of its activations are large."""
        return None, []

    @abstractmethod
    def programs(self) -> dict[str, Any]:
        """The exported program of each function. Buffers of one name are one variable."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The contents of `task.json`."""

    @abstractmethod
    def distance(self, graph: _native.Graph) -> float:
        """How far the outputs of the graph's functions are from transformers', on an example."""

    @abstractmethod
    def check(self, graph: _native.Graph) -> None:
        """Fails unless the task as a whole, from the user's input on, gives what transformers gives."""


def load_model(kind: Any, source: str, **options: Any) -> Any:
    model, report = kind.from_pretrained(
        source, dtype=torch.float32, trust_remote_code=False, output_loading_info=True, **options
    )
    # Some checkpoints of encoders leave out the pooler, which no task here reads.
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise UnsupportedError(f"it lacks {len(missing)} weights of a {type(model).__name__}, such as {missing[0]}")
    return model.eval().requires_grad_(False)


def load_tokenizer(source: str, **options: Any) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False, **options)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UnsupportedError(f"its {type(tokenizer).__name__} is Python code, with no form as a tokenizer.json")
    return tokenizer


def find_file(source: str, name: str) -> Path | None:
    found = cached_file(source, name, _raise_exceptions_for_missing_entries=False)
    return Path(found) if found else None


def read_json(source: str, name: str) -> Any:
    """None if the model has no such file."""
    path = find_file(source, name)
    return json.loads(path.read_bytes()) if path else None


def relative_error(got: Any, expected: Any) -> float:
    got, expected = torch.as_tensor(got).double(), expected.double()
    if got.shape != expected.shape:
        raise differs(f"it gives the shape {list(got.shape)} in place of {list(expected.shape)}")
    return float(((got - expected).norm() / expected.norm().clamp(min=1e-30)).nan_to_num(torch.inf))


def differs(how: str) -> UnsupportedError:
    return UnsupportedError(f"the exported model does not agree with transformers, so nothing was written: {how}")


def check_tokens(got: list[int], expected: list[int], scores: Any) -> None:
    """Greedy tokens must be the same, up to the first step at which two of transformers' scores all but tie."""
    for own, other, row in zip(got, expected, scores, strict=False):
        if own != other and row[0, other] - row[0, own] < TOLERANCE:
            return
        if own != other:
            break
    if got != expected:
        raise differs(f"it generates the tokens {got} in place of {expected}")


def trace(module: Any, examples: Mapping[str, tuple[Any, Any]]) -> Any:
    """Exports a module. Each of its arguments has an example, and what `dynamic_shapes` says of it."""
    arguments = tuple(example for example, _ in examples.values())
    shapes = {name: sizes for name, (_, sizes) in examples.items()}
    return torch.export.export(
        module, arguments, dynamic_shapes=shapes, prefer_deferred_runtime_asserts_over_guards=True
    )
