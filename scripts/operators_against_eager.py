"""Times each case of `vitric ops bench` beside eager PyTorch, on one CPU thread, and lists the slowest against it.

    python scripts/operators_against_eager.py target/release/vitric [--elements N] [FILTER...]

The options after the command's path are those of `ops bench`. Where PyTorch gives a view, its time includes a copy,
since a model's output is one too.
"""

import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import IO

import torch
from aten_cases import DTYPES, Json, call

LEAST_MICROSECONDS = 1000
"""Faster cases are counted, and not listed."""
LISTED_RATIO = 2
RUNS = 3


def read_operand(stream: IO[bytes], described: Json) -> torch.Tensor:
    dtype, shape = DTYPES[described["dtype"]], described["shape"]
    data = bytearray(stream.read(math.prod(shape) * dtype.itemsize))
    return torch.frombuffer(data, dtype=dtype).reshape(shape) if data else torch.empty(shape, dtype=dtype)


def eager_microseconds(test: Json, operands: list[torch.Tensor]) -> float:
    times = []
    for _ in range(RUNS):
        own = [operand.clone() for operand in operands]
        memory = {operand.untyped_storage().data_ptr() for operand in own}
        start = time.perf_counter()
        for result in call(test["operator"], test["calls"][0], own):
            if isinstance(result, torch.Tensor) and result.untyped_storage().data_ptr() in memory:
                result.clone(memory_format=torch.contiguous_format)
        times.append(time.perf_counter() - start)
    return 1e6 * min(times)


def race(vitric: str, options: list[str]) -> Iterator[tuple[float, float, str]]:
    """vitric's time, PyTorch's, and the name of each case that both can run."""
    command = [vitric, "ops", "bench", "--device", "cpu", "--threads", "1", "--time", "0", "--json", "--take-turns"]
    with subprocess.Popen([*command, *options], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        while (line := process.stdout.readline()) and "calls" in (test := json.loads(line)):
            operands = [read_operand(process.stdout, operand) for operand in test["calls"][0]["operands"]]
            try:
                yield test["time_us"], eager_microseconds(test, operands), test["name"]
            except (RuntimeError, IndexError, ValueError) as cause:
                print(f"PyTorch cannot run {test['name']}: {str(cause).splitlines()[0]}", file=sys.stderr)
            process.stdin.write(b"\n")
            process.stdin.flush()


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    torch.set_num_threads(1)
    rows = sorted(race(sys.argv[1], sys.argv[2:]), key=lambda row: row[1] / max(row[0], 1e-3))
    print("  slower  vitric, µs   eager, µs  case")
    for ours, theirs, name in rows:
        if ours > max(LEAST_MICROSECONDS, LISTED_RATIO * theirs):
            print(f"{ours / theirs:7.1f}x {ours:11.0f} {theirs:11.0f}  {name}")
    mean = statistics.geometric_mean(theirs / ours for ours, theirs, _ in rows if ours > 0)
    print(f"{len(rows)} cases, at a geometric mean of {mean:.2f}x eager PyTorch's speed")


if __name__ == "__main__":
    main()
