"""`torch.compile(module, backend="vitric")`. PyTorch finds `backend` through an entry point.

Dynamo splits a program into graphs at its graph breaks, and hands each one over as a function of tensors, weights
included, and of sizes. A graph is exported at its first call, when those are real.
"""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ._errors import UnsupportedError
from ._graph import Version, Written, traced
from ._model import Target
from ._views import Views, Window, join
from ._weights import Number, Weight, is_python_float, is_weight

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


class _Runner:
    """One of Dynamo's graphs, and what it has been compiled to."""

    def __init__(self, graph: Any, target: Target, freeze: bool) -> None:
        nodes = graph.graph.find_nodes(op="placeholder")
        results = [traced(node) for node in graph.graph.output_node().args[0]]
        self._graph, self._target, self._lock = graph, target, threading.RLock()
        self._numbers = {position for position, node in enumerate(nodes) if is_python_float(node)}
        self._weights = {position for position, node in enumerate(nodes) if freeze and is_weight(node)}
        self._sizes = [position for position, node in enumerate(nodes) if isinstance(traced(node), torch.SymInt)]
        self._views = Views([traced(node) for node in nodes], results)
        self._recorded = [at for at, result in enumerate(results) if getattr(result, "requires_grad", False)]
        self._frozen: dict[int, Weight | Number] | None = None
        self._recompiles = 0
        self._general: Version | None = None
        self._exact: dict[Any, Version] = {}

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        results = self._run(args)
        self._views.restore(args, results)
        for position in self._recorded:
            with torch.enable_grad():
                results[position] = _NoGradient.apply([results[position]], torch.empty(0, requires_grad=True))
        return tuple(results)

    def _run(self, args: Sequence[Any]) -> list[Any]:
        with self._lock:
            self._follow_weights(args)
            version = self._general or self._exact_version(args)
        joined, windows = join(args, version.written)
        if windows:
            return self._exact_version(joined, windows)(joined)
        try:
            return version(args)
        except ValueError:
            # `export` may have narrowed a size further than Dynamo did. If not, the exact version fails alike.
            if not self._sizes or version is not self._general:
                raise
        return self._exact_version(args)(args)

    def _exact_version(self, args: Sequence[Any], windows: tuple[Window, ...] = ()) -> Version:
        key = (windows, *(args[position] for position in self._sizes))
        with self._lock:
            self._follow_weights(args)
            if key not in self._exact:
                self._exact[key] = self._compile(args, False, windows)
                if len(self._exact) > _EXACT_VERSIONS:
                    del self._exact[next(iter(self._exact))]
            return self._exact[key]

    def _follow_weights(self, args: Sequence[Any]) -> None:
        """Compiles the graph, unless that has been done for these weights."""
        if self._frozen is not None:
            changed = {position for position, watch in self._frozen.items() if not watch.matches(args[position])}
            if not changed:
                return
            self._recompiles += 1
            if self._recompiles > _RECOMPILES:
                self._weights -= changed
                self._numbers -= changed
        self._general, self._exact = None, {}
        self._frozen = {at: Weight(args[at]) for at in self._weights if Weight.can_watch(args[at])}
        self._frozen.update((at, Number(args[at])) for at in self._numbers)
        try:
            self._general = self._compile(args, dynamic=bool(self._sizes))
        except UnsupportedError:
            # Some operators run only at fixed sizes.
            if not self._sizes:
                raise

    def _compile(self, args: Sequence[Any], dynamic: bool, windows: tuple[Window, ...] = ()) -> Version:
        assert self._frozen is not None
        try:
            return Version(self._graph, args, self._frozen, self._target, dynamic, windows)
        except Written as error:
            self._weights -= error.args[0]
            self._frozen = {at: watch for at, watch in self._frozen.items() if at not in error.args[0]}
        return self._compile(args, dynamic, windows)


def backend(
    graph: Any, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: Any = None
) -> Any:
    """The options are `freeze` and a `Target`'s fields. Of the modes, which are Inductor's, `max-autotune` tunes."""
    settings: dict[str, Any] = {"tune": str(mode).startswith("max-autotune"), **(options or {})}
    freeze = settings.pop("freeze", True)
    if unknown := settings.keys() - set(Target._fields):
        raise ValueError(f"expected the options device, threads, precision, tune and freeze, got {sorted(unknown)}")
    target = Target(**settings)
    target.open()
    return _Runner(graph, target, freeze).__call__
