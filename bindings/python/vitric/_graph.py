"""One of Dynamo's graphs, exported and compiled."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ._errors import UnsupportedError
from ._export import read, summary, trace
from ._model import Model, Target
from ._views import Window, storage_of
from ._weights import Number, Weight

Frozen = Mapping[int, Weight | Number]


class Written(Exception):
    """The graph writes to the weights at these positions. So they must stay inputs, for PyTorch to see that."""


def traced(node: Any) -> Any:
    """The fake value that Dynamo gave a node."""
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node


def _symbol(size: Any) -> str | None:
    return str(size.node.expr) if isinstance(size, torch.SymInt) and not size.node.expr.is_number else None


def _written_memory(graph: Any) -> Iterator[int | None]:
    for node in graph.nodes:
        if schema := getattr(node.target, "_schema", None):
            given = dict(zip((argument.name for argument in schema.arguments), node.args, strict=False)) | node.kwargs
            for argument in schema.arguments:
                if argument.alias_info and argument.alias_info.is_write:
                    operands = pytree.tree_leaves(given.get(argument.name))
                    yield from (storage_of(operand.meta["val"]) for operand in operands if operand is not None)
        elif node.op == "get_attr" and hasattr(region := attrgetter(node.target)(graph.owning_module), "graph"):
            yield from _written_memory(region.graph)


def _with_integers(branch: Any, operands: Sequence[Any]) -> Any:
    """A branch that takes only the operands that are not integers."""

    def bound(*others: Any) -> Any:
        rest = iter(others)
        return branch(*(operand if isinstance(operand, int) else next(rest) for operand in operands))

    return bound


class _Retracer(torch.fx.Interpreter):
    """Runs Dynamo's graph for `export`, so that each operator keeps its line of the user's program."""

    def __init__(self, graph: Any) -> None:
        super().__init__(graph)
        self.extra_traceback = False

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        # `export` loses track of `.data`. Without gradients, that is only another view.
        if getattr(target, "__name__", "") == "_get_data_attr":
            return args[0].detach()
        # Nor can it pass a branch one of Dynamo's sizes once that is a plain number.
        if target is torch.ops.higher_order.cond and any(isinstance(operand, int) for operand in args[3]):
            condition, *branches, operands = args
            others = tuple(operand for operand in operands if not isinstance(operand, int))
            args = (condition, *(_with_integers(branch, operands) for branch in branches), others)
        return super().call_function(target, args, kwargs)

    def run_node(self, node: Any) -> Any:
        try:
            return super().run_node(node)
        except Exception as error:
            error.add_note(node.stack_trace or "")
            raise


class Graph(torch.nn.Module):
    """The graph as a module to export. It takes only the inputs at `passed`, and makes the others itself."""

    def __init__(
        self, graph: Any, args: Sequence[Any], frozen: Frozen, dynamic: bool, windows: Sequence[Window]
    ) -> None:
        super().__init__()
        self.graph, self.windows = graph, windows
        self.autocast: Any = None
        # For a tensor, the symbol of each axis, and for a number its own. A fixed size has none.
        self.symbols: list[Any] = [
            list(map(_symbol, fake.shape)) if isinstance(fake, torch.Tensor) else _symbol(fake)
            for fake in map(traced, graph.graph.find_nodes(op="placeholder"))
        ]
        self.weights: list[int] = []
        self.fixed: dict[int, Any] = {}
        self.passed: list[int] = []
        for position in sorted(set(range(len(args))) - {window.position for window in windows}):
            value, watch = args[position], frozen.get(position)
            if isinstance(watch, Weight):
                self.weights.append(position)
                self.register_buffer(f"weight{position}", value.detach())
            elif watch is not None:
                self.fixed[position] = watch
            elif isinstance(value, torch.Tensor) or (dynamic and self.symbols[position] is not None):
                self.passed.append(position)
            else:
                self.fixed[position] = value
        # A size that is read from its tensor is known to equal that axis, which a second input would not be.
        tensors = [position for position in self.passed if dynamic and isinstance(args[position], torch.Tensor)]
        axes = {symbol: (position, axis) for position in tensors for axis, symbol in enumerate(self.symbols[position])}
        numbers = (position for position in self.passed if not isinstance(args[position], torch.Tensor))
        self.sizes = {position: axes[self.symbols[position]] for position in numbers if self.symbols[position] in axes}
        self.passed = [position for position in self.passed if position not in self.sizes]

    def forward(self, *passed: Any) -> Any:
        weights = {position: getattr(self, f"weight{position}") for position in self.weights}
        args = self.fixed | weights | dict(zip(self.passed, passed, strict=True))
        args |= {position: args[tensor].size(axis) for position, (tensor, axis) in self.sizes.items()}
        args |= {
            view.position: args[view.base].as_strided(view.shape, view.strides, view.offset) for view in self.windows
        }
        autocast = torch.autocast("cpu", self.autocast) if self.autocast else contextlib.nullcontext()
        with autocast, torch.fx.traceback.preserve_node_meta():
            results = _Retracer(self.graph).run(*(args[position] for position in range(len(self.symbols))))
        # PyTorch 2.11 cannot save a program without results.
        return (*results, None)

    def written_weights(self, program: Any) -> set[int]:
        """The positions of the weights whose memory an operator of the exported program writes to."""
        written = set(_written_memory(program.graph))
        buffers = program.graph_signature.inputs_to_buffers
        inputs = (node for node in program.graph.find_nodes(op="placeholder") if node.name in buffers)
        names = {buffers[node.name] for node in inputs if storage_of(node.meta["val"]) in written}
        return {position for position in self.weights if f"weight{position}" in names}

    def dynamic_shapes(self) -> Any:
        auto = torch.export.Dim.AUTO
        shapes = tuple(
            {axis: auto for axis, symbol in enumerate(symbols) if symbol} if isinstance(symbols, list) else auto
            for symbols in (self.symbols[position] for position in self.passed)
        )
        return (shapes,) if any(shapes) else None


class Version:
    """A graph that is compiled with one set of weights, for any sizes or for exact ones."""

    def __init__(
        self, graph: Any, args: Sequence[Any], frozen: Frozen, target: Target, dynamic: bool, windows: Sequence[Window]
    ) -> None:
        # `export` records autocast only if it is entered inside the module.
        autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            args = [value.detach() if isinstance(value, torch.Tensor) else value for value in args]
            module = Graph(graph, args, frozen, dynamic, windows)
            module.autocast = autocast
            examples = tuple(args[position] for position in module.passed)
            try:
                program = trace(module, examples, {}, module.dynamic_shapes() if dynamic else None)
            except MemoryError:
                raise
            except Exception as error:
                place = "".join(getattr(error, "__notes__", ())[:1]).rstrip()
                raise UnsupportedError(f"PyTorch cannot export the graph: {summary(error)}\n{place}") from error
            if written := module.written_weights(program):
                raise Written(written)
            self._model = Model(read(program, "torch.compile", target.fallback), target)
        self._passed = module.passed
        self.written = [module.passed[place] for place in self._model._updated]

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        passed = tuple([args[position] for position in self._passed])
        return list(self._model._build(self._model._call_updating(passed, to_torch=True)))[:-1]
