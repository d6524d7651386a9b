"""Ways past the operators of an exported program that vitric lacks: decomposing them, and leaving them to PyTorch."""

import copy
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils import _pytree as pytree

from . import _native
from ._operators import as_list, decode

_LIBRARY = torch.library.Library("vitric_fallback", "FRAGMENT")
_ROUNDS = 3
"""How often a program is decomposed: the parts of an operator may be lacking too."""
_DTYPES = {"bool": "bool", "u8": "uint8", "bf16": "bfloat16"}


def _calls(program: Any) -> Iterator[Any]:
    for module in program.graph_module.modules():
        nodes = module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ()
        yield from (node for node in nodes if isinstance(node.target, torch._ops.OpOverload))


def _lacking(program: Any, graph: _native.Graph, with_rules: bool) -> set[Any]:
    """`with_rules` adds the operators whose rule refuses these arguments. Training mode is refused on purpose."""
    reasons = (what.partition(": ") for what in graph.lacking())
    names = {name for name, _, why in reasons if not why or (with_rules and not why.startswith("training mode"))}
    return {node.target for node in _calls(program) if str(node.target) in names}


def _decomposed(program: Any, operators: set[Any]) -> Any:
    """None if PyTorch knows no other way to write any of them."""
    known = {**decomposition_table, **torch.export.default_decompositions().materialize()}
    table = {operator: known[operator] for operator in operators if operator in known}
    return program.run_decompositions(table) if table else None


def _dtype(name: str) -> Any:
    return getattr(torch, _DTYPES.get(name) or {"f": "float", "i": "int"}[name[0]] + name[1:])


@cache
def _in_pytorch(operator: Any) -> Any:
    """An operator like this one, which vitric hands to PyTorch. It has its own name, so other models stay refused."""
    name = str(operator).replace(".", "_")
    schema = str(operator._schema)
    _LIBRARY.define(name + schema[schema.index("(") :])
    _LIBRARY.impl(name, operator, "CompositeExplicitAutograd")

    def call(arguments: str, arrays: list[Any]) -> list[Any]:
        args, kwargs = decode(arguments, [torch.as_tensor(array) for array in arrays], _dtype)
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return pytree.tree_leaves(as_list(operator(*args, **kwargs)))

    _native.register_operator(f"vitric_fallback.{name}", call)
    return getattr(torch.ops.vitric_fallback, name).default


def _is_pure(operator: Any) -> bool:
    schema = operator._schema
    shares_memory = schema.is_mutable or any(result.alias_info for result in schema.returns)
    return not shares_memory and torch.Tag.nondeterministic_seeded not in operator.tags


def get_past(program: Any, read: Callable[[Any], _native.Graph], fallback: bool) -> _native.Graph:
    """Reads a program. If something stays lacking, the graph is of the program as it was, whose refusal says so."""
    first = graph = read(program)
    for _ in range(_ROUNDS):
        operators = _lacking(program, graph, with_rules=False)
        try:
            rewritten = _decomposed(program, operators) if operators else None
        except (RuntimeError, AssertionError, NotImplementedError):
            break  # PyTorch's decompositions do not cover all arguments. The operator is then still lacking.
        if rewritten is None:
            break
        program, graph = rewritten, read(rewritten)
    left = set(filter(_is_pure, _lacking(program, graph, with_rules=True))) if fallback else set()
    if left:
        program = copy.copy(program)
        program._graph_module = copy.deepcopy(program.graph_module)
        for node in _calls(program):
            node.target = _in_pytorch(node.target) if node.target in left else node.target
        graph = read(program)
        if not graph.lacking():
            warnings.warn(f"{graph.name()} leaves {', '.join(sorted(map(str, left)))} to PyTorch", stacklevel=4)
    return first if graph.lacking() else graph
