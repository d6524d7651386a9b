"""Between a model's own nested arguments and results, and the flat ones of a call."""

import sys
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from keyword import iskeyword
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from . import _classes
from ._native import DeviceTensor


class Tree(NamedTuple):
    """An argument or a result, or a part of one."""

    kind: str
    """leaf, constant, tuple, list, dict, namedtuple or object."""
    value: Any
    """A leaf's position, a constant, or a class as `_classes` describes it."""
    children: dict[Any, "Tree"]

    @staticmethod
    def of(native: tuple[str, Any, list[tuple[Any, Any]]]) -> "Tree":
        kind, value, children = native
        if len({key for key, _ in children}) < len(children):
            children = [(str(position), child) for position, (_, child) in enumerate(children)]
        return Tree(kind, value, {key: Tree.of(child) for key, child in children})

    def leaves(self) -> Iterator["Tree"]:
        """Its tensors and constants, in order."""
        if self.kind in ("leaf", "constant"):
            yield self
        for child in self.children.values():
            yield from child.leaves()


class Record(dict[str, Any]):
    """Stands for a result whose class this process lacks. Its fields are both keys and attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


_COMPLEX = "torch.complex"
"""The class of a complex tensor. A flat call takes and gives it as real numbers, paired along one more axis."""


def _as_pairs(value: Any, place: str) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind == "c":
        return value[..., None].view(value.real.dtype)
    if hasattr(value, "resolve_conj") and value.is_complex():
        return sys.modules["torch"].view_as_real(value.resolve_conj())
    if isinstance(value, DeviceTensor):
        return value
    raise TypeError(f"{place}: expected a complex tensor, got {getattr(value, 'dtype', type(value).__name__)}")


def _from_pairs(pairs: Any) -> Any:
    if isinstance(pairs, np.ndarray):
        return pairs.view(f"c{2 * pairs.itemsize}")[..., 0]
    return pairs if isinstance(pairs, DeviceTensor) else sys.modules["torch"].view_as_complex(pairs)


def _parts(tree: Tree, value: Any, place: str) -> Iterator[Any]:
    """The parts of a caller's container, in the tree's order."""
    keys = list(tree.children)
    if tree.value == _COMPLEX:
        return iter([_as_pairs(value, place)])
    if tree.kind in ("tuple", "list", "namedtuple") and isinstance(value, tuple | list):
        if len(value) != len(keys):
            raise TypeError(f"{place}: expected {len(keys)} items, got {len(value)}")
        return iter(value)
    if tree.kind == "object" and (fields := _classes.take_apart(tree.value, keys, value, place)) is not None:
        return iter(fields)
    if tree.kind in ("dict", "namedtuple", "object") and isinstance(value, Mapping):
        if value.keys() != set(keys):
            raise TypeError(f"{place}: expected the keys {keys}, got {list(value)}")
        return (value[key] for key in keys)
    if tree.kind == "object" and all(hasattr(value, key) for key in keys):
        return (getattr(value, key) for key in keys)
    name = _classes.name_of(tree.value)
    raise TypeError(f"{place}: expected a {name} with {keys}, got an object of type {type(value).__name__}")


def flatten(tree: Tree, value: Any, place: str) -> Iterator[Any]:
    """What a value holds at each of the tree's leaves. The binder checks those."""
    if tree.kind in ("leaf", "constant"):
        yield value
        return
    for (key, child), part in zip(tree.children.items(), _parts(tree, value, place), strict=True):
        yield from flatten(child, part, f"{place}[{key!r}]")


def bind(function: str, parameters: dict[str, Tree], args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Matches a call to the model's parameters as Python would. One that was a constant at export may be left out."""
    expected = f"({', '.join(parameters)})"
    if len(args) > len(parameters):
        raise TypeError(f"{function}: expected {len(parameters)} arguments {expected}, got {len(args)}")
    given = dict(zip(parameters, args, strict=False))
    for name in kwargs:
        if name in given:
            raise TypeError(f"{function}: the argument `{name}` is given twice")
        if name not in parameters:
            raise TypeError(f"{function}: expected the arguments {expected}, got `{name}`")
    given |= kwargs
    flat: list[Any] = []
    for name, tree in parameters.items():
        if name in given:
            flat.extend(flatten(tree, given[name], f"{function}: argument `{name}`"))
        elif all(leaf.kind == "constant" for leaf in tree.leaves()):
            flat.extend(leaf.value for leaf in tree.leaves())
        else:
            raise TypeError(f"{function}: expected the arguments {expected}, but `{name}` is missing")
    return tuple(flat)


@cache
def _stand_in_tuple(name: str, fields: tuple[str, ...]) -> Any:
    def reduce(self: Any) -> Any:
        return _named_tuple, (name, dict(zip(fields, self, strict=True)))

    short = name.rpartition(".")[2]
    short = short if short.isidentifier() and not iskeyword(short) else "Result"
    return type(short, (namedtuple(short, fields, rename=True),), {"__slots__": (), "__reduce__": reduce})


def _named_tuple(name: str, fields: dict[str, Any]) -> Any:
    own = _classes.registered(name)
    if getattr(own, "_fields", None) != tuple(fields):
        own = _stand_in_tuple(name, tuple(fields))
    return own(*fields.values())


def _object(description: str, fields: dict[str, Any], flat: Sequence[Any]) -> Any:
    holds_arrays = any(isinstance(output, np.ndarray | DeviceTensor) for output in flat)
    made = _classes.put_together(description, fields, holds_arrays)
    return Record(fields) if made is None else made


def builder(tree: Tree, is_number: Sequence[bool]) -> Callable[[Sequence[Any]], Any]:
    """A function from a call's flat outputs to the model's own result."""
    kind, value, children = tree
    parts = {key: builder(child, is_number) for key, child in children.items()}
    match kind:
        case "leaf":
            return (lambda flat: flat[value].item()) if is_number[value] else itemgetter(value)
        case "constant":
            return lambda _: value
        case "tuple":
            return lambda flat: tuple([part(flat) for part in parts.values()])
        case "list":
            return lambda flat: [part(flat) for part in parts.values()]
        case "dict":
            return lambda flat: {key: part(flat) for key, part in parts.items()}
        case "namedtuple":
            return lambda flat: _named_tuple(value, {key: part(flat) for key, part in parts.items()})
        case _ if value == _COMPLEX:
            return lambda flat: _from_pairs(parts["pairs"](flat))
        case _:
            return lambda flat: _object(value, {key: part(flat) for key, part in parts.items()}, flat)
