"""Times the checked call of a trivial model through each door, on the CPU.

    cargo build --release && pip install . torch apache-tvm-ffi
    python scripts/call_speed.py [FOLDER_OF_LIBVITRIC]

The model adds two vectors of one dynamic size, here 4. Each figure is the median of 9 rounds.
"""

import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import tvm_ffi

import vitric

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
ROUNDS, CALLS = 9, 20_000


class Add(torch.nn.Module):
    def forward(self, x: Any, y: Any) -> Any:
        return x + y


def report(name: str, call: Callable[[Any, Any], Any], x: Any, y: Any) -> None:
    assert torch.from_dlpack(call(x, y)).tolist() == (x + y).tolist()
    rounds = timeit.repeat("call(x, y)", globals=locals(), repeat=ROUNDS, number=CALLS)
    print(f"{name:34} {statistics.median(rounds) / CALLS * 1e6:.2f} us", flush=True)


def time_c(folder: Path, built: Path) -> None:
    def run(*words: str | Path) -> None:
        subprocess.run(words, cwd=folder, check=True)

    run(
        sys.executable, "-m", "vitric", "compile", "add.pt2", "--device", "cpu", "-o", "add.vitric", "--header", "add.h"
    )
    library = (f"-I{ROOT}/bindings/c/include", f"-L{built}", f"-Wl,-rpath,{built}", "-lvitric")
    run("cc", "-O2", "-I.", HERE / "call_speed.c", *library, "-o", "call")
    run("./call")


def main() -> None:
    built = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else ROOT / "target/release"
    x, y, size = torch.randn(4), torch.randn(4), {0: torch.export.Dim("size")}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        torch.export.save(torch.export.export(Add(), (x, y), dynamic_shapes=(size, size)), folder / "add.pt2")
        time_c(folder, built)
        packed = tvm_ffi.load_module(built / "libvitric.so").load(str(folder / "add.vitric"), "cpu")
        for door, call in [("Python", vitric.load(folder / "add.vitric", "cpu")), ("TVM FFI", packed)]:
            report(f"{door}, NumPy arrays", call, x.numpy(), y.numpy())
            report(f"{door}, PyTorch tensors", call, x, y)
        report("for scale: eager PyTorch", Add(), x, y)


if __name__ == "__main__":
    main()
