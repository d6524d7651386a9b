"""Operators that a Python function computes, for those that vitric lacks."""

import json
from collections.abc import Callable
from typing import Any

from . import _native


def decode(arguments: str, tensors: list[Any], dtype: Callable[[str], Any] = str) -> tuple[list[Any], dict[str, Any]]:
    """The positional and the keyword arguments of one use."""

    def value(described: Any) -> Any:
        match described:
            case list():
                return [value(item) for item in described]
            case {"tensor": position}:
                return tensors[position]
            case {"number": position}:
                return tensors[position].item()
            case {"float": text}:
                return float(text)
            case {"dtype": name}:
                return dtype(name)
        return described

    call = json.loads(arguments)
    return value(call["args"]), {name: value(described) for name, described in call["kwargs"].items()}


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple | list) else [results]


def register_operator(name: str, function: Callable[..., Any] | None) -> None:
    """Has `function` compute an operator that vitric lacks, in every model that is loaded afterwards.

    Args:
        name: `library::operator` for PyTorch, and `domain.operator` for ONNX and for TOSA's `CUSTOM`.
        function: It gets the operator's arguments, with NumPy arrays for tensors and attributes as keywords, and gives
            an array or a tuple of them. It must depend on nothing else. A GPU waits for it. What it raises, the model's
            call raises. `None` takes the registration back.
    """
    if function is not None and not callable(function):
        raise TypeError(f"expected a function or None, got an object of type {type(function).__name__}")

    def call(arguments: str, tensors: list[Any]) -> list[Any]:
        assert function is not None
        args, kwargs = decode(arguments, tensors)
        return as_list(function(*args, **kwargs))

    _native.register_operator(name, None if function is None else call)
