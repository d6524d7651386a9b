"""Makes the calls of `vitric ops cases` in eager PyTorch.

As a script, it records what vitric's tests need to know of PyTorch: the operators' schemas, and the types of the
results of each case. That needs torchvision, torchao and transformers too.

    python scripts/aten_cases.py [PATH_OF_VITRIC]
"""

import importlib
import json
import subprocess
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

RECORDED = Path(__file__).parents[1] / "crates/vitric-selftest/cases/recorded"
DTYPES = {
    "bool": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}
LIBRARIES = {
    "higher_order": "torch._higher_order_ops.wrap",
    "quantized_decomposed": "torch.ao.quantization.fx._decomposed",
    "torchao": "torchao.quantization.quant_primitives",
    "torchvision": "torchvision",
    "transformers": "transformers.integrations.moe",
}
"""The module that registers the operators of each namespace."""

CUDA_KERNELS = [f"aten._scaled_dot_product_{kind}_attention.default" for kind in ("flash", "efficient", "cudnn")]

Json = dict[str, Any]


@cache
def function(name: str) -> Any:
    """The operator that an exported program calls by this name."""
    namespace, *rest = name.split(".")
    if namespace in ("_operator", "builtins", "math", "torch"):
        return getattr(importlib.import_module(namespace), rest[0])
    importlib.import_module(LIBRARIES.get(namespace, "torch"))
    return reduce(getattr, rest, getattr(torch.ops, namespace))


def tensor(described: Json) -> torch.Tensor:
    dtype, data = DTYPES[described["dtype"]], bytearray.fromhex(described["bytes"])
    # Some of PyTorch's kernels crash on memory that is not aligned as its own is, hence the copy.
    return (torch.frombuffer(data, dtype=dtype).clone() if data else torch.empty(0, dtype=dtype)).reshape(
        described["shape"]
    )


def number(value: float) -> torch.Tensor:
    """A Python number as a model gives it."""
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def argument(value: Any, operands: Sequence[torch.Tensor]) -> Any:
    match value:
        case list():
            return [argument(item, operands) for item in value]
        case {"float": text}:
            return float(text)
        case {"dtype": name}:
            return DTYPES[name]
        case {"device": name}:
            return torch.device(name)
        case {"tensor": position}:
            # An operator such as `t_` changes the shape of this alias, and not that of the operand.
            return operands[position].detach()
        case {"complex": position}:
            return torch.view_as_complex(operands[position])
        case {"number": position}:
            return operands[position].item()
        case {"body": calls}:
            return body(calls)
    return value


def body(calls: list[tuple[str, list[int]]]) -> Callable[..., Any]:
    """The function that a higher-order operator is given. A condition gives its one bool alone."""

    def run(*given: torch.Tensor) -> Any:
        results = tuple(function(name)(*(given[position] for position in positions)) for name, positions in calls)
        return results[0] if results[0].dtype == torch.bool else results

    return run


def attention_on_the_cpu(attn_bias: torch.Tensor | None = None, compute_log_sumexp: bool = True, **shared: Any) -> Any:
    """Stands in for a CUDA kernel, with the two results that mean something outside the backward pass."""
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(attn_mask=attn_bias, **shared)


def call(operator: str, described: Json, operands: Sequence[torch.Tensor]) -> list[Any]:
    """The flattened results of one call, which may change its operands."""
    given = [(name, argument(value, operands)) for name, value in described["arguments"]]
    run = attention_on_the_cpu if operator in CUDA_KERNELS else function(operator)
    with warnings.catch_warnings(action="ignore"):
        results = run(*(x for name, x in given if not name), **{name: x for name, x in given if name})
    return [result for result in pytree.tree_leaves(results) if result is not None]


def read_cases(vitric: Sequence[str], *options: str) -> Iterator[Json]:
    with subprocess.Popen([*vitric, "ops", "cases", *options], stdout=subprocess.PIPE) as process:
        yield from map(json.loads, process.stdout or ())
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)


def size_text(sizes: Sequence[int], letters: Sequence[Sequence[int]]) -> str:
    """A size of a result as the tables spell it, from its value in each call."""
    if len(set(sizes)) == 1:
        return str(sizes[0])
    return next((name for name, own in zip("nmk", zip(*letters, strict=True), strict=True) if own == tuple(sizes)), "?")


def type_text(test: Json, results: Sequence[Any]) -> str:
    """The type of a result, from its value in each call."""
    if not isinstance(results[0], torch.Tensor):
        return f"{NAMES[number(results[0]).dtype]}()"
    name, letters = NAMES[results[0].dtype.to_real()], [each["sizes"] for each in test["calls"]]
    axes = zip(*(result.shape for result in results), strict=True)
    shape = ["?" if test["flags"]["open"] else size_text(sizes, letters) for sizes in axes]
    return f"{'T' if name == test['dtype'] else name}{'c' * results[0].is_complex()}[{','.join(shape)}]"


def types_text(test: Json) -> str | None:
    """The types of a test's results, or nothing if PyTorch refuses it."""
    operator = test["operator"]
    function(operator)
    try:
        calls = [call(operator, each, [tensor(x) for x in each["operands"]]) for each in test["calls"]]
    except Exception as error:
        return "" if test["flags"]["fails"] and not isinstance(error, NotImplementedError) else None
    return ", ".join(type_text(test, results) for results in zip(*calls, strict=True))


def record_schemas(vitric: Sequence[str]) -> None:
    """Python's own functions and higher-order operators have no overload in their names, and no schema."""
    names = subprocess.check_output([*vitric, "ops", "list"], text=True).split()
    schemas = (function(name)._schema for name in names if name.count(".") == 2)
    (RECORDED / "schemas.txt").write_text("".join(f"{schema}\n" for schema in schemas))


def record_results(vitric: Sequence[str]) -> None:
    """Writes a line for each case and outcome, with all the operators that have both."""
    outcomes: dict[tuple[str, str], dict[str | None, list[str]]] = defaultdict(lambda: defaultdict(list))
    for test in read_cases(vitric, "--calls-only"):
        outcomes[test["case"], test["operator"].removeprefix("aten.")][types_text(test)].append(test["dtype"])
    lines = defaultdict(list)
    for (case, operator), outcome in sorted(outcomes.items()):
        groups = "".join(f"\t{' '.join(dtypes)}:{types}" for types, dtypes in outcome.items() if types is not None)
        lines[case, groups].append(operator)
    text = "".join(f"{case}\t{' '.join(operators)}{groups}\n" for (case, groups), operators in lines.items())
    (RECORDED / "results.txt").write_text(text)


if __name__ == "__main__":
    # Cargo builds the command again once the schemas have changed.
    command = sys.argv[1:] or ["cargo", "run", "--quiet", "--bin", "vitric", "--"]
    torch.set_num_threads(1)
    record_schemas(command)
    record_results(command)
