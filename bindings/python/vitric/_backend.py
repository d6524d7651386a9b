"""`torch.compile(module, backend="vitric")`. PyTorch finds `backend` through an entry point.

Dynamo splits a program into graphs at its graph breaks, and hands each one over as a function of tensors, weights
included, and of sizes. A graph is exported at its first call, when those are real.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from ._errors import Error, UnsupportedError
from ._fork import Lock
from ._graph import Version, Written, traced
from ._model import Target
from ._observed import Observer
from ._results import Layouts
from ._views import Window, join, uses_strides
from ._weights import ComparedWeight, FrozenWeight, Number, Weight, is_python_float, is_weight

_RECOMPILES = 2
"""How often changed weights are compiled in anew. Those that change after that become ordinary inputs."""
_EXACT_VERSIONS = 16
"""How many versions for exact sizes a graph keeps."""


class _NoGradient(torch.autograd.Function):
    """Stands where PyTorch would have recorded operators, so that `backward` fails instead of skipping them."""

    @staticmethod
    def forward(context: Any, result: list[Any], anchor: Any) -> Any:
        return result[0]

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise UnsupportedError("vitric only does inference, so no gradient flows through a graph that it has run")


def _form(args: Sequence[Any]) -> tuple[Any, ...]:
    """All that tracing may learn of the arguments, but for their dtypes, which Dynamo keeps the same."""
    return tuple([(value.shape, value.stride()) if isinstance(value, torch.Tensor) else value for value in args])


class _Runner:
    """One of Dynamo's graphs, and what it has been compiled to.

    The *general* version takes all the sizes and numbers that Dynamo has made dynamic. Where there is none, or it does
    not accept a call, an *exact* version is compiled for that call's sizes, strides and numbers.
    """

    def __init__(self, graph: Any, target: Target, freeze: bool) -> None:
        nodes = graph.graph.find_nodes(op="placeholder")
        results = [traced(node) for node in graph.graph.output_node().args[0]]
        self._graph, self._target, self._lock = graph, target, Lock()
        self._floats = [position for position, node in enumerate(nodes) if is_python_float(node)]
        self._sizes = [position for position, node in enumerate(nodes) if isinstance(traced(node), torch.SymInt)]
        # What to compile in, and as what.
        self._watchers: dict[int, type[Weight | Number]] = {
            position: FrozenWeight if freeze else ComparedWeight
            for position, node in enumerate(nodes)
            if is_weight(node)
        } | dict.fromkeys(self._floats, Number)
        self._uses_strides = uses_strides(graph)
        self._layouts = Layouts([traced(node) for node in nodes], results)
        varying = [position for position, node in enumerate(nodes) if not is_weight(node)]
        self._observer = Observer(graph, self._layouts, varying)
        self._recorded = [at for at, result in enumerate(results) if getattr(result, "requires_grad", False)]
        self._constants: dict[int, Weight | Number] | None = None
        self._recompiles = 0
        self._general: Version | None = None
        self._exact: dict[Any, Version] = {}

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        results = self._run(args)
        for position in self._recorded:
            with torch.enable_grad():
                results[position] = _NoGradient.apply([results[position]], torch.empty(0, requires_grad=True))
        return tuple(results)

    def _run(self, args: Sequence[Any]) -> list[Any]:
        # Another thread may come with other weights, so this call keeps to the versions that it found.
        with self._lock:
            self._follow_weights(args)
            general = self._general
            joined, windows = join(args, (), self._uses_strides)
            version = self._exact_version(joined, windows) if windows or not general else general
            written = [position for position in version.written if position < len(args)]
            joined, windows = join(args, written, self._uses_strides)
            if windows:
                version = self._exact_version(joined, windows)
            places = self._observer.before(args, [*written, *(window.position for window in windows)])
        try:
            results = version(joined)
        except ValueError:
            # `export` may have assumed more of the sizes or strides than Dynamo. If not, the exact version fails alike.
            if version is not general or not (self._sizes or self._floats):
                raise
            with self._lock:
                self._follow_weights(args)
                version = self._exact_version(args)
            results = version(args)
        if places:
            self._observer.restore(places, args, results)
        else:
            self._layouts.restore(args, results)
        return results

    def _exact_version(self, args: Sequence[Any], windows: tuple[Window, ...] = ()) -> Version:
        numbers = {position: Number(args[position]) for position in self._floats}
        key = (windows, _form(args), *(repr(number.item()) for number in numbers.values()))
        version = self._exact.pop(key, None) or self._compile(args, False, windows, numbers)
        self._exact[key] = version
        if len(self._exact) > _EXACT_VERSIONS:
            del self._exact[next(iter(self._exact))]
        return version

    def _follow_weights(self, args: Sequence[Any]) -> None:
        """Compiles the general version, unless that has been tried for these weights."""
        if self._constants is not None:
            changed = [position for position, watch in self._constants.items() if not watch.matches(args[position])]
            if not changed:
                return
            self._recompiles += 1
            if self._recompiles > _RECOMPILES:
                self._make_inputs(changed)
        self._general, self._exact, self._constants = None, {}, None
        self._constants = {position: watcher(args[position]) for position, watcher in self._watchers.items()}
        try:
            self._general = self._compile(args, bool(self._sizes), (), {})
        except Error:
            # Some operators run only at fixed sizes, and PyTorch cannot export or save all arithmetic on numbers.
            if not (self._sizes or self._floats or self._uses_strides):
                raise

    def _make_inputs(self, positions: Iterable[int]) -> None:
        assert self._constants is not None
        for position in positions:
            del self._watchers[position], self._constants[position]

    def _compile(
        self, args: Sequence[Any], dynamic: bool, windows: tuple[Window, ...], numbers: Mapping[int, Number]
    ) -> Version:
        assert self._constants is not None
        try:
            return Version(self._graph, args, {**self._constants, **numbers}, self._target, dynamic, windows)
        except Written as error:
            self._make_inputs(error.args[0])
        return self._compile(args, dynamic, windows, numbers)


def backend(
    graph: Any, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: Any = None
) -> Any:
    """The options are `freeze` and a `Target`'s fields. Of the modes, which are Inductor's, `max-autotune` tunes."""
    settings: dict[str, Any] = {"tune": str(mode).startswith("max-autotune"), **(options or {})}
    freeze = settings.pop("freeze", False)
    if unknown := settings.keys() - set(Target._fields):
        raise ValueError(
            f"expected the options device, threads, precision, tune, fallback and freeze, got {sorted(unknown)}"
        )
    target = Target(**settings)
    target.open()
    return _Runner(graph, target, freeze).__call__
