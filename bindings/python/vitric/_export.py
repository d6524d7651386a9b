"""From a PyTorch module to a graph, by way of a `.pt2` file."""

import copy
import io
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch._functorch._aot_autograd.subclass_parametrization import unwrap_tensor_subclass_parameters
from torch.export.pt2_archive._package import package_pt2
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from . import _native
from ._classes import register_dynamic_cache
from ._errors import UnsupportedError
from ._lacking import get_past


def _name_classes(spec: Any) -> None:
    """PyTorch exports any named tuple or registered class, but saves only those that have been given a name."""
    if pytree.is_namedtuple_class(own := spec.context) and own not in pytree.SUPPORTED_SERIALIZED_TYPES:
        pytree._register_namedtuple(own, serialized_type_name=f"{own.__module__}.{own.__qualname__}")
    entry = pytree.SUPPORTED_SERIALIZED_TYPES.get(spec.type)
    if entry and entry.serialized_type_name == pytree.NO_SERIALIZED_TYPE_NAME_FOUND:
        name = f"{spec.type.__module__}.{spec.type.__qualname__}"
        pytree.SUPPORTED_SERIALIZED_TYPES[spec.type] = entry._replace(serialized_type_name=name)
        pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[name] = spec.type
    for child in spec.children():
        _name_classes(child)


def summary(error: BaseException) -> str:
    """The first line of what started it. PyTorch's own messages go on with whole graphs and tracebacks."""
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}"


def trace(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any) -> Any:
    # Putting a container together again may copy its tensors, by which `dynamic_shapes` may know them.
    if pytree.tree_any(lambda leaf: isinstance(leaf, np.ndarray), (args, kwargs)):
        args, kwargs = pytree.tree_map_only(np.ndarray, lambda array: torch.from_numpy(array.copy()), (args, kwargs))
    return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)


def _savable(program: Any) -> Any:
    program = copy.copy(program)
    for spec in program.call_spec:
        _name_classes(spec)
    program.example_inputs = None
    return program


@contextmanager
def _saving(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise UnsupportedError(f"{name}: PyTorch cannot save the exported program: {summary(error)}") from error


def _size_names(program: Any) -> dict[str, str]:
    """The name of each `Dim`, by the axis of an input that has it. A program knows those only until it is saved."""
    names = {}
    for node in program.graph.find_nodes(op="placeholder"):
        for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
            if isinstance(size, torch.SymInt):
                sizes = size.node.shape_env
                for source in sizes.var_to_sources.get(size.node.expr, ()):
                    place = source.name() if callable(source.name) else source.name
                    if (name := sizes.source_name_to_debug_name.get(place, "")).isidentifier():
                        names[f"{node.name}.shape[{axis}]"] = name
    return names


def read(program: Any, name: str, fallback: bool = False) -> _native.Graph:
    return get_past(program, lambda program: _read_as_it_is(program, name), fallback)


def _read_as_it_is(program: Any, name: str) -> _native.Graph:
    savable, file = _savable(program), io.BytesIO()
    with _saving(name):
        torch.export.save(savable, file)
    return _native.Graph.from_bytes(file.getvalue(), name).with_size_names([_size_names(program)])


def read_programs(programs: Mapping[str, Any], share_state: bool) -> _native.Graph:
    if not programs:
        raise ValueError("expected at least one exported program, got an empty dict")
    for name, program in programs.items():
        if not isinstance(name, str) or not isinstance(program, torch.export.ExportedProgram):
            given = f"{name!r}: an object of type {type(program).__name__}"
            raise TypeError(f"expected a dict of names and results of `torch.export.export`, got {given}")
    savable = {name: _savable(program) for name, program in programs.items()}
    # The archive has the weights again for each program, so it is kept out of memory.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "programs.pt2")
        with _saving(path.stem):
            package_pt2(path, exported_programs=savable)
        graph = _native.Graph.load(path, True, False, share_state, None)
    return graph.with_size_names([_size_names(programs[name]) for name, _ in graph.functions()])


def _with_plain_weights(module: Any) -> Any:
    """torchao's quantised weights are subclasses of tensors, which a `.pt2` file could hold only as pickles."""
    parameters = list(module.parameters()) if isinstance(module, torch.nn.Module) else []
    if not any(map(is_traceable_wrapper_subclass, parameters)):
        return module
    shared = {id(tensor): tensor for tensor in (*parameters, *module.buffers())}
    return unwrap_tensor_subclass_parameters(copy.deepcopy(module, shared))


def export(
    module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any, fallback: bool
) -> _native.Graph:
    if isinstance(module, torch.export.ExportedProgram):
        return read(module, "program", fallback)
    register_dynamic_cache()
    return read(trace(_with_plain_weights(module), args, kwargs, dynamic_shapes), type(module).__name__, fallback)
