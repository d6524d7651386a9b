"""A short run of the fuzzer of PyTorch programs, and the fuzzer's own soundness."""

import math
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support import ROOT, run
from torch_fuzz.draw import draw
from torch_fuzz.oracle import Oracle, Unsound
from torch_fuzz.outcome import Verdict
from torch_fuzz.program import Data, Input, Kind, Program, Step
from torch_fuzz.shrink import shrink
from torch_fuzz.worker import Worker


def program(*steps: Step, values: str = "real") -> Program:
    x = Input("x0", (Data((50, 20), "torch.float32", values, "dense", 0),))
    return Program("export", (x,), steps=steps, outputs=(steps[-1].name,))


def test_random_programs_agree_with_eager_pytorch() -> None:
    printed = run(
        sys.executable, "-m", "torch_fuzz", "--count=36", "--jobs=2", "--device", "cpu", "vulkan", cwd=ROOT / "scripts"
    )
    assert "\n36 programs" in printed
    assert int(next(line for line in printed.splitlines() if line.endswith("  agrees")).split()[0]) >= 24, printed


def test_the_oracle_allows_rounding_and_no_more() -> None:
    oracle = Oracle(program(Step("v1", "x0.sum(0)", Kind.SUM)))
    x = oracle.call([0]).values["x0"]
    assert oracle.difference([0], "v1", x.flip(0).cumsum(0)[-1]) is None
    for wrong in (x.sum(0) + 1e-3, x[1:].sum(0), x.sum(0) * math.nan, x.sum(0).double(), x.sum(0)[None]):
        assert oracle.difference([0], "v1", wrong)


def test_only_exact_values_reach_a_comparison() -> None:
    steps = Step("v1", "x0[1:]", Kind.MOVE), Step("", "v1.mul_(3)", Kind.SUM), Step("v2", "x0 > 1", Kind.JUMP)
    assert Oracle(program(*steps, values="whole")).call([0]).is_exact("x0")
    with pytest.raises(Unsound):
        Oracle(program(*steps)).call([0])


def test_shrinks_to_the_step_that_matters() -> None:
    codes = "-x0", "v1.flip(0)", "v2.abs()", "v3.t()"
    long = program(*(Step(f"v{at}", code, Kind.MOVE) for at, code in enumerate(codes, 1)))
    short = shrink(long, lambda candidate: "flip" in candidate.definitions(), 50)
    assert [step.line for step in short.steps] == ["v2 = x0.flip(0)"]


def test_a_worker_outlives_a_crash() -> None:
    worker, plain = Worker(600), program(Step("v1", "-x0", Kind.MOVE))
    killer = Step("v1", "__import__('os')._exit(9)", Kind.MOVE)
    try:
        assert "status 9" in worker.judge(replace(plain, steps=(killer,)), ["cpu"]).detail
        assert worker.judge(plain, ["cpu"]).verdict == Verdict.AGREES
    finally:
        worker.close()


@pytest.mark.parametrize("route", ["export", "compile"])
def test_a_printed_program_stands_alone(tmp_path: Path, route: str) -> None:
    with torch.no_grad():
        (tmp_path / "failure.py").write_text(draw("3", route).standalone("cpu"))
    printed = run(sys.executable, "failure.py", cwd=tmp_path)
    assert "call 0, PyTorch:\n(" in printed and "call 0, vitric:\n(" in printed
