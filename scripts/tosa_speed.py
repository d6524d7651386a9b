"""Times a convolution and a matrix product on vitric's CPU device and on Arm's TOSA reference model, one thread each.

    pip install tosa-tools==2026.11.0
    python scripts/tosa_speed.py target/release/vitric

Arm's model is a program that runs a graph once, so its figure is the CPU time of that whole process.
"""

import importlib.resources
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

ARM = str(importlib.resources.files("tosa_tools") / "bin/tosa_reference_model")
ELEMENTS = {"float32": "f32", "int8": "i8", "int32": "i32"}


def spelt(array: Array) -> str:
    return f"tensor<{'x'.join(map(str, array.shape))}x{ELEMENTS[array.dtype.name]}>"


def graph(operator: str, attributes: str, inputs: list[Array], constants: list[Array], result: Array) -> str:
    """MLIR for one operator, whose operands are the inputs and then the constants."""
    arguments = ", ".join(f"%{n}: {spelt(x)}" for n, x in enumerate(inputs))
    lines = [f"func.func @main({arguments}) -> {spelt(result)} {{"]
    for n, x in enumerate(constants, len(inputs)):
        lines.append(f'%{n} = tosa.const values(dense<"0x{x.tobytes().hex()}"> : {spelt(x)}) : () -> {spelt(x)}')
    operands = inputs + constants
    names, types = ", ".join(f"%{n}" for n in range(len(operands))), ", ".join(map(spelt, operands))
    lines.append(f"%y = tosa.{operator} {names} {attributes} : ({types}) -> {spelt(result)}")
    return "\n".join([*lines, f"return %y : {spelt(result)}", "}"])


def cases(dtype: str, sums: str) -> dict[str, tuple[str, list[Array]]]:
    generator = np.random.default_rng(0)

    def random(*shape: int) -> Array:
        return generator.uniform(-127, 127, shape).astype(dtype)

    zero, point = np.zeros(1, dtype), np.full(1, 3 if dtype == "int8" else 0, dtype)
    image, matrices = [random(1, 56, 56, 64)], [random(1, 512, 512), random(1, 512, 512)]
    window = f"pad([1, 1, 1, 1]) stride([1, 1]) dilation([1, 1]) acc_type({ELEMENTS[sums]})"
    constants = [random(64, 3, 3, 64), random(64).astype(sums), point, zero]
    return {
        f"CONV2D {dtype}": (graph("conv2d", window, image, constants, image[0].astype(sums)), image),
        f"MATMUL {dtype}": (graph("matmul", "", matrices, [point, point], matrices[0].astype(sums)), matrices),
    }


def run(folder: Path, *command: str) -> str:
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True, text=True).stdout


def arm_milliseconds(folder: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(folder, ARM, "--test_desc", str(folder / "desc.json"))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def compare(vitric: str, folder: Path, text: str, inputs: list[Array]) -> tuple[float, float]:
    """Milliseconds on Arm's model and on vitric, after checking that the two agree."""
    names = [f"input{n}" for n in range(len(inputs))]
    files = [f"{name}.npy" for name in names]
    for file, array in zip(files, inputs, strict=True):
        np.save(folder / file, array)
    test = {"tosa_file": "model.tosa", "ifm_name": names, "ifm_file": files, "expected_failure": False}
    (folder / "desc.json").write_text(json.dumps(test | {"ofm_name": ["output0"], "ofm_file": ["arm.npy"]}))
    (folder / "model.mlir").write_text(text)
    run(folder, vitric, "lower", "model.mlir", "-o", "model.tosa")
    theirs = min(arm_milliseconds(folder) for _ in range(3))

    options = ["model.tosa", "--device", "cpu", "--threads", "1", *(f"--input={file}" for file in files)]
    run(folder, vitric, "run", *options, "--output-dir", ".")
    expected = np.load(folder / "arm.npy")
    allowed = 1e-5 * np.abs(expected).max() if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(np.load(folder / "output0.npy"), expected, rtol=0, atol=allowed)
    return theirs, json.loads(run(folder, vitric, "bench", *options, "--json"))["median_ms"]


def main() -> None:
    vitric = str(Path(sys.argv[1]).resolve())
    print("| operator | Arm's model, ms | vitric, ms | ratio |\n| --- | --- | --- | --- |")
    for name, (text, inputs) in (cases("float32", "float32") | cases("int8", "int32")).items():
        with tempfile.TemporaryDirectory() as folder:
            theirs, ours = compare(vitric, Path(folder), text, inputs)
        print(f"| {name} | {theirs:.0f} | {ours:.2f} | {theirs / ours:.0f}x |")


if __name__ == "__main__":
    main()
