"""From a PyTorch module to a graph, by way of a `.pt2` file in memory."""

import copy
import io
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from . import _native


def _register_named_tuples(spec: Any) -> None:
    """PyTorch exports any named tuple, but saves only those that have been given a name."""
    own = spec.context
    if pytree.is_namedtuple_class(own) and own not in pytree.SUPPORTED_SERIALIZED_TYPES:
        name = f"{own.__module__}.{own.__qualname__}"
        pytree._register_namedtuple(own, serialized_type_name=name)
    for child in spec.children():
        _register_named_tuples(child)


def export(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any) -> _native.Graph:
    if isinstance(module, torch.export.ExportedProgram):
        program, name = copy.copy(module), "program"
    else:
        args, kwargs = pytree.tree_map_only(np.ndarray, lambda array: torch.from_numpy(array.copy()), (args, kwargs))
        program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
        name = type(module).__name__
    for spec in program.call_spec:
        _register_named_tuples(spec)
    program.example_inputs = None
    file = io.BytesIO()
    torch.export.save(program, file)
    return _native.Graph.from_bytes(file.getvalue(), name)
