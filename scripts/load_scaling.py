"""Times the loading of long models in each format, to show that it is linear in the number of nodes.

python scripts/load_scaling.py target/release/vitric [COUNT...]
"""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

WIDTH = 8
# Each step is an operator of the last value and, if it takes two, of an earlier one or a weight.
STEPS = [("add", "earlier"), ("tanh", None), ("matmul", "weight"), ("sub", "weight"), ("abs", None)]


def steps(count: int) -> list[tuple[str, str, list[str]]]:
    """Each node's result, operator and operands. The inputs are `v0` and `w`."""
    nodes = []
    for n in range(count):
        operator, other = STEPS[n % len(STEPS)]
        second = {"earlier": [f"v{max(n - 3, 0)}"], "weight": ["w"], None: []}[other]
        nodes.append((f"v{n + 1}", operator, [f"v{n}", *second]))
    return nodes


def write_pt2(path: Path, count: int) -> None:
    def tensor(name: str) -> dict[str, Any]:
        return {"as_tensor": {"name": name}}

    def sizes(*numbers: int) -> list[dict[str, int]]:
        return [{"as_int": number} for number in numbers]

    meta = {"dtype": 7, "layout": 7, "storage_offset": {"as_int": 0}}
    meta |= {"sizes": sizes(1, WIDTH, WIDTH), "strides": sizes(WIDTH * WIDTH, WIDTH, 1)}
    nodes = [
        {
            "target": f"torch.ops.aten.{operator}.{'Tensor' if operator in ('add', 'sub') else 'default'}",
            "inputs": [{"name": "", "arg": tensor(operand), "kind": 1} for operand in operands],
            "outputs": [tensor(result)],
            "metadata": {},
        }
        for result, operator, operands in steps(count)
    ]
    graph = {
        "inputs": [tensor("v0"), tensor("w")],
        "outputs": [tensor(f"v{count}")],
        "nodes": nodes,
        "tensor_values": {"w": meta} | {f"v{n}": meta for n in range(count + 1)},
        "sym_int_values": {},
        "sym_bool_values": {},
    }
    signature: dict[str, Any] = {"input_specs": [{"user_input": {}}] * 2, "output_specs": [{"user_output": {}}]}
    module = {"graph": graph, "signature": signature}
    with zipfile.ZipFile(path, "w") as archive:
        program = {"graph_module": module, "range_constraints": {}, "schema_version": {"major": 8}}
        archive.writestr("model/models/model.json", json.dumps(program))
        for kind in ("weights", "constants"):
            archive.writestr(f"model/data/{kind}/model_{kind}_config.json", '{"config": {}}')


def write_mlir(path: Path, count: int, torch: bool) -> None:
    ty = f"!torch.vtensor<[1,{WIDTH},{WIDTH}],f32>" if torch else f"tensor<1x{WIDTH}x{WIDTH}xf32>"
    lines = [f"func.func @main(%v0: {ty}, %w: {ty}) -> {ty} {{"]
    extra_type = "!torch.int" if torch else "tensor<1xf32>"
    zero = f'"tosa.const"() <{{values = dense<0.0> : {extra_type}}}> : () -> {extra_type}'
    lines.append(f"%extra = {'torch.constant.int 1' if torch else zero}")
    for result, operator, operands in steps(count):
        extras = int(operator in ("add", "sub")) if torch else 2 * int(operator == "matmul")
        values = ", ".join([f"%{operand}" for operand in operands] + ["%extra"] * extras)
        types = ", ".join([ty] * len(operands) + [extra_type] * extras)
        name = f"torch.aten.{operator}{'.Tensor' * extras}" if torch else f"tosa.{operator}"
        lines.append(f"%{result} = {name} {values} : {types if torch else f'({types})'} -> {ty}")
    path.write_text("\n".join([*lines, f"return %v{count} : {ty}", "}"]))


def measure(command: list[str | Path]) -> str:
    """The processor time of a command."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    outcome = f" (status {os.waitstatus_to_exitcode(status)})" if status else ""
    return f"{usage.ru_utime + usage.ru_stime:7.2f} s{outcome}"


def main(vitric: str, counts: list[int]) -> None:
    for count in counts:
        with tempfile.TemporaryDirectory() as name:
            files = [Path(name) / file for file in ("m.pt2", "torch.mlir", "tosa.mlir", "m.tosa", "m.json", "m.vitric")]
            write_pt2(files[0], count)
            write_mlir(files[1], count, torch=True)
            write_mlir(files[2], count, torch=False)
            for file in files[3:5]:
                subprocess.run([vitric, "lower", files[2], "-o", file], check=True)
            subprocess.run([vitric, "compile", files[0], "--neutral", "-o", files[5]], check=True)
            for file in files:
                read = measure([vitric, "inspect", file])
                ready = measure([vitric, "compile", file, "--device", "cpu", "-o", Path(name) / "out.vitric"])
                print(f"{count:7} nodes  {file.name:10}  read {read}  read and compiled {ready}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], [int(count) for count in sys.argv[2:]] or [10_000, 100_000])
