"""Tensors that share memory, among the inputs and the results of a `torch.compile` graph.

To vitric every input and output is a tensor of its own. Across a graph break, though, a program may write to a view of
one, and expect to see that in another.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ._errors import UnsupportedError


def _storage(value: Any) -> int | None:
    return value.untyped_storage()._cdata if isinstance(value, torch.Tensor) else None


def _evaluate(size: Any, symbols: dict[Any, int]) -> int:
    return int(size.node.expr.xreplace(symbols)) if isinstance(size, torch.SymInt) else int(size)


class Window(NamedTuple):
    """The input at `position`, as a view of the one at `base`, which has `length` elements."""

    position: int
    base: int
    length: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


def join(args: Sequence[Any], written: Sequence[int]) -> tuple[Sequence[Any], tuple[Window, ...]]:
    """Where a written input shares its memory with others, appends that memory as one input and describes them all."""
    if not written:
        return args, ()
    joined, windows, storages = list(args), [], list(map(_storage, args))
    for storage in dict.fromkeys(storages[position] for position in written):
        sharers = {position: args[position] for position, own in enumerate(storages) if own == storage}
        if len(sharers) == 1:
            continue
        first = next(iter(sharers.values()))
        length = first.untyped_storage().nbytes() // first.element_size()
        for position, view in sharers.items():
            if view.dtype != first.dtype:
                raise UnsupportedError(f"the graph writes to memory that it takes as {first.dtype} and as {view.dtype}")
            windows.append(
                Window(position, len(joined), length, tuple(view.shape), view.stride(), view.storage_offset())
            )
        joined.append(first.as_strided((length,), (1,), 0))
    return joined, tuple(windows)


class Views:
    """Makes results the views that they would be in PyTorch, as the fake values that Dynamo traced with show."""

    def __init__(self, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        self._inputs, self._results = inputs, results
        self._owners = {_storage(value): position for position, value in enumerate(inputs)}
        uses = Counter(map(_storage, results))
        self._shared = {
            position: storage
            for position, storage in enumerate(map(_storage, results))
            if storage is not None and (storage in self._owners or uses[storage] > 1)
        }

    def restore(self, args: Sequence[Any], results: list[Any]) -> None:
        if not self._shared:
            return
        pairs = zip(self._inputs, args, strict=True)
        symbols = {fake.node.expr: value for fake, value in pairs if isinstance(fake, torch.SymInt)}
        made: dict[int, Any] = {}
        for position, key in self._shared.items():
            fake, result = self._results[position], results[position]
            offset, *strides = (_evaluate(size, symbols) for size in (fake.storage_offset(), *fake.stride()))
            if (owner := self._owners.get(key)) is not None:
                moved = args[owner].storage_offset() - _evaluate(self._inputs[owner].storage_offset(), symbols)
                offset += moved * args[owner].element_size() // result.element_size()
                storage = args[owner].untyped_storage()
            else:
                # `set_` grows a storage to fit each view.
                storage = made.setdefault(key, torch.UntypedStorage())
            results[position] = result.new_empty(0).set_(storage, offset, result.shape, strides)
            if owner is None:
                once = (*(slice(None if stride else 1) for stride in strides), ...)
                results[position][once] = result[once]
