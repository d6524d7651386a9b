"""Models that are ready to call."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

from . import _native
from ._function import Function
from ._report import LayerError, QuantizeReport
from ._session import Session, State

Precision = Literal["model", "half"]


@cache
def _open(name: str, threads: int | None, process: int) -> _native.Device:
    """Models share a device, and so its threads or its Vulkan context. A forked process needs its own."""
    return _native.Device(name, threads)


class Target(NamedTuple):
    """Where and how to run, as the user asked: `auto` stays `auto`, so that a pickle suits the machine it lands on."""

    device: str = "auto"
    threads: int | None = None
    precision: Precision = "model"
    tune: bool = False
    fallback: bool = False

    def open(self) -> _native.Device:
        if self.precision not in ("model", "half"):
            raise ValueError(f"expected the precision 'model' or 'half', got {self.precision!r}")
        if self.threads is not None and self.threads < 0:
            raise ValueError(f"expected a positive number of threads, got {self.threads}")
        return _open(self.device, self.threads, os.getpid())


def _as_tuple(arguments: Any) -> tuple[Any, ...]:
    return tuple(arguments) if isinstance(arguments, tuple | list) else (arguments,)


class Model(Function):
    """A model that is ready for one device, with its weights there. `load` and `compile` make one.

    It has one or more named functions, which `session` gives. Calling the model itself calls its default function (the
    only one, or the one named `model`) on state of its own. A pickle or a copy holds the graphs, the weights and the
    initial state. `name` is the file's stem, or the module's class.
    """

    functions: tuple[str, ...]
    """The names of its functions."""

    def __init__(self, graph: _native.Graph, target: Target) -> None:
        self._graph, self._target = graph, target
        self._compiled = graph.compile(target.open(), target.precision == "half", target.tune)
        self._device = self._compiled.device
        if reasons := "; and ".join(self._device.passed_over):
            warnings.warn(f"{graph.name()} runs on {self._device.id}, since `auto` passed over {reasons}", stacklevel=3)
        self._signatures = dict(graph.functions())
        self._state: State | None = None
        if (default := graph.default_function()) is None:
            # Arguments that are not flat go to `_bind`, which refuses them.
            self.device, self.inputs, self.outputs, self._is_flat = self._device.id, (), (), False
        else:
            state = self._compiled.new_state()
            super().__init__(self._compiled.function(default, state), self._signatures[default], self._device)
            self._state = State(state)
        self.name, self.functions = graph.name(), tuple(self._signatures)

    def _no_default(self) -> TypeError:
        names = ", ".join(f"`{name}`" for name in self.functions)
        return TypeError(f"{self.name}: the model has several functions ({names}); use `model.session()[name]`")

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if self._state is None:
            raise self._no_default()
        return super()._bind(args, kwargs)

    def session(self) -> Session:
        """Its functions, over new state and working memory. Make one for each conversation."""
        return Session(self._compiled, self._signatures, self._device)

    @property
    def state(self) -> State:
        """The variables that calls of the model itself work on."""
        if self._state is None:
            raise self._no_default()
        return self._state

    def reset(self) -> None:
        """Sets those back to what the model's file holds. Sessions keep theirs."""
        self.state.reset()

    def quantize(
        self,
        weights: Literal["int8", "int4"],
        *,
        activations: Literal["dynamic", "static"] | None = None,
        calibration: Iterable[Any] = (),
        group: int | None = None,
        skip: Sequence[str] = (),
    ) -> tuple["Model", QuantizeReport]:
        """A copy with integer weights, as `vitric quantize` makes it, for the same device. And what that has cost.

        Args:
            weights: `int4` has a scale for each group, and leaves filters and embeddings at 8 bits.
            activations: `dynamic` finds their scales in each call, and `static` in the calibration.
                `None` keeps floats.
            calibration: For each call a tuple of arguments, a dict of them, or the only one.
            group: How many neighbouring weights share a scale: a multiple of 32.
            skip: Layers or modules to leave as floats.
        """
        calls = [
            self._bind((), dict(call)) if isinstance(call, Mapping) else self._bind(_as_tuple(call), {})
            for call in calibration
        ]
        settings = (weights, activations, group, [skip] if isinstance(skip, str) else list(skip), None)
        graph, (text, before, after, outputs, layers) = self._graph.quantize(settings, calls)
        report = QuantizeReport(before, after, dict(outputs), tuple(LayerError(*layer) for layer in layers), text)
        return Model(graph, self._target), report

    def save(self, path: str | os.PathLike[str], *, prepared: bool = False) -> None:
        """Writes a `.vitric` file, as `vitric compile` does.

        With `prepared` it is ready sooner for this model's device and precision, and for the CPU about twice as large.
        """
        self._graph.save(path, self._device if prepared else None, self._target.precision == "half")

    def __getstate__(self) -> dict[str, Any]:
        return {"file": self._graph.to_bytes(), "name": self.name, "target": self._target._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Model.__init__(self, _native.Graph.from_bytes(state["file"], state["name"]), Target(**state["target"]))

    def __repr__(self) -> str:
        several = f"{self.name} with {', '.join(self.functions)}"
        return f"<vitric.Model {several if len(self.functions) > 1 else self._describe()} on {self.device}>"


def load(
    path: str | os.PathLike[str],
    device: str = "auto",
    *,
    threads: int | None = None,
    precision: Precision = "model",
    tune: bool = False,
    verify_weights: bool = True,
    map: bool = False,
    function: str | None = None,
    share_state: bool = False,
) -> Model:
    """Reads a `.vitric`, `.pt2`, `.onnx`, `.tosa`, `.json` or `.mlir` file, and prepares it for a device.

    Args:
        path: The file. The model does not depend on it afterwards, unless `map` is set.
        device: `auto` (the best GPU that suits the model, else the CPU), `cpu`, `vulkan`, `vulkan:N` or `reference`.
        threads: The number of CPU threads. The default is one for each fast core.
        precision: `half` stores the f32 operands of products, convolutions and attention as f16.
        tune: Whether to time several forms of each GPU kernel, and keep the fastest in the cache.
        verify_weights: Whether to check the checksums of the weights in a `.pt2` or `.vitric` file.
        map: Whether to map the file instead of copying it. It must then not be written while the model is in use.
        function: The only function to take. By default a `.pt2` or `.vitric` file gives all that it has.
        share_state: Whether the buffers of one name in a `.pt2` file's programs are one variable. A `.vitric` file
            remembers this.
    """
    os.stat(path)  # for Python's own FileNotFoundError
    graph = _native.Graph.load(path, verify_weights, map, share_state, function)
    return Model(graph, Target(device, threads, precision, tune))


def compile(
    module: Any,
    example_inputs: Any = (),
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    device: str = "auto",
    threads: int | None = None,
    precision: Precision = "model",
    tune: bool = False,
    share_state: bool = False,
    fallback: bool = False,
) -> Model:
    """Exports a PyTorch module with a copy of its present weights, and prepares it for a device.

    An operator that vitric lacks is decomposed into others, if PyTorch knows how.

    Args:
        module: A `torch.nn.Module` in `eval()` mode, or a `torch.export.ExportedProgram`, which needs no examples. Or
            a dict of exported programs, which become the model's functions and share the weights that are equal.
        example_inputs: A tuple or list of positional arguments, or the only one.
        example_kwargs: Keyword arguments.
        dynamic_shapes: The sizes that may vary, as for `torch.export.export`. Others are those of the examples.
        device: As for `load`, and so are `threads`, `precision`, `tune` and `share_state`.
        fallback: Whether PyTorch runs the operators that are still lacking, on the CPU. A warning lists them.
    """
    from ._export import export, read_programs  # Only this needs PyTorch.

    target = Target(device, threads, precision, tune)
    target.open()
    args = _as_tuple(example_inputs)
    if isinstance(module, Mapping):
        if args or example_kwargs or dynamic_shapes is not None:
            raise TypeError("a dict of exported programs takes no examples and no dynamic shapes")
        return Model(read_programs(module, share_state), target)
    return Model(export(module, args, dict(example_kwargs or {}), dynamic_shapes, fallback), target)
