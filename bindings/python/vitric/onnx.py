"""The part of ONNX Runtime's Python interface that runs a model. A program for that changes one import.

import vitric.onnx as onnxruntime
"""

import os
import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._function import TensorInfo
from ._model import Model, Precision, Target

__all__ = ["ExecutionMode", "GraphOptimizationLevel", "InferenceSession", "NodeArg", "SessionOptions"]
__all__ += ["get_available_providers"]

_CPU = "CPUExecutionProvider"
_VULKAN = "VulkanExecutionProvider"
_TYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float", "f64": "double", "u8": "uint8", "bool": "bool"}
_TYPES |= {"f8e4m3": "float8e4m3fn", "f8e5m2": "float8e5m2"} | {f"i{bits}": f"int{bits}" for bits in (4, 8, 16, 32, 64)}


class GraphOptimizationLevel(IntEnum):
    """It has no effect: vitric always optimises."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """It has no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Any attribute may be set. Only the number of threads has an effect."""

    intra_op_num_threads: int = 0


class NodeArg(NamedTuple):
    """An input or an output."""

    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str | None]
    """A dynamic size is its name in the file or a formula over those, and `None` if it has none."""


def get_available_providers() -> list[str]:
    """The names of vitric's two kinds of device."""
    return [_VULKAN, _CPU]


class InferenceSession:
    """An ONNX model that is ready for one device. Several threads may call `run` at once."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Any]] | None = None,
        provider_options: Any = None,
        *,
        device: str | None = None,
        precision: Precision = "model",
    ) -> None:
        """`device` and `precision` are as for `vitric.load`.

        Without a device, `providers` decide: the CPU if that is first, any Vulkan GPU if it is not among them, and
        otherwise `auto`.
        """
        names = [own if isinstance(own, str) else own[0] for own in providers or (_VULKAN, _CPU)]
        device = device or ("cpu" if names[0] == _CPU else "auto" if _CPU in names else "vulkan")
        if isinstance(path_or_bytes, bytes):
            graph = _native.Graph.from_bytes(path_or_bytes, "model")
        else:
            os.stat(path_or_bytes)  # for Python's own FileNotFoundError
            graph = _native.Graph.load(path_or_bytes, True, False, False, None)
        threads = (sess_options and sess_options.intra_op_num_threads) or None
        self._model, self._size_names = Model(graph, Target(device, threads, precision)), dict(graph.size_names())

    def _describe(self, info: TensorInfo) -> NodeArg:
        def named(size: int | str) -> int | str | None:
            if isinstance(size, int):
                return size
            is_named = all(symbol in self._size_names for symbol in re.findall(r"\bs\d+", size))
            return re.sub(r"\bs\d+", lambda symbol: self._size_names[symbol[0]], size) if is_named else None

        return NodeArg(info.name, f"tensor({_TYPES[info.dtype]})", [named(size) for size in info.shape])

    def get_inputs(self) -> list[NodeArg]:
        return [self._describe(info) for info in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [self._describe(info) for info in self._model.outputs]

    def get_providers(self) -> list[str]:
        """The one that it runs on."""
        return [_VULKAN if self._model.device.startswith("vulkan") else _CPU]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The outputs with these names, or all of them, as new NumPy arrays."""
        outputs = [info.name for info in self._model.outputs]
        inputs = [info.name for info in self._model.inputs]
        for kind, given, known in (("output", output_names or (), outputs), ("input", input_feed, inputs)):
            if unknown := [name for name in given if name not in known]:
                raise ValueError(f"the model has no {kind} `{unknown[0]}`, only {known}")
        if missing := [name for name in inputs if name not in input_feed]:
            raise ValueError(f"the inputs {missing} are missing")
        arguments = tuple(_as_array(input_feed[info.name], info) for info in self._model.inputs)
        results = dict(zip(outputs, self._model._function.call(arguments), strict=True))
        return [results[name] for name in output_names or outputs]


def _as_array(value: Any, info: TensorInfo) -> Any:
    """A list takes the input's dtype, as in ONNX Runtime."""
    dtype = "float32" if info.dtype == "f32" else _TYPES[info.dtype]
    return np.array(value, dtype) if isinstance(value, list) else value
