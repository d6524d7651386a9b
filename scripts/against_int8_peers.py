"""Races int8 models on the CPU. vitric, ONNX Runtime and OpenVINO each quantise the same model from the same inputs.

    pip install torch torchvision transformers onnxscript onnxruntime openvino nncf
    python scripts/against_int8_peers.py target/release/vitric --threads 2

The contestants take turns. A cell has the median of a contestant's rounds in milliseconds, and its error against f32 on
an input that the calibration did not see.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from benchmarks import models
from benchmarks.onnx_once import open_session
from benchmarks.peers import Call, Peers
from benchmarks.races import TITLES, Case

CALIBRATION_CALLS = 4
ROUNDS = 7
SECONDS_IN_A_ROUND = 0.4


@dataclass
class Contestant:
    output: Any
    one_round: Callable[[], float]


def in_process(call: Call) -> Contestant:
    def one_round() -> float:
        times: list[float] = []
        while len(times) < 5 or sum(times) < SECONDS_IN_A_ROUND:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return 1e3 * statistics.median(times)

    return Contestant(np.array(call()[0]), one_round)


@dataclass
class Race:
    command: str
    peers: Peers
    calibration: list[list[Any]]

    def __post_init__(self) -> None:
        self.arrays = [tensor.numpy() for tensor in self.peers.inputs]
        self.is_transformer = self.arrays[0].dtype.kind == "i"
        self.exported = self.peers.folder / "model.pt2"
        models.export(self.peers.model, self.peers.inputs, self.exported)

    def run(self, *words: str | Path) -> str:
        return subprocess.run([self.command, *words], check=True, stdout=subprocess.PIPE, text=True).stdout

    def saved(self, name: str, arrays: list[Any]) -> Path:
        path = self.peers.folder / f"{name}.npz"
        np.savez(path, **{f"input{position}": array for position, array in enumerate(arrays)})
        return path

    def vitric(self, model: Path) -> Contestant:
        options: tuple[str | Path, ...] = ("--device", "cpu", "--threads", str(self.peers.threads))
        options += ("--inputs", self.saved("inputs", self.arrays))
        self.run("run", model, *options, "--output-dir", self.peers.folder / model.stem)
        output = np.load(min((self.peers.folder / model.stem).iterdir()))
        return Contestant(output, lambda: json.loads(self.run("bench", model, *options, "--json"))["device_ms"])

    def vitric_f32(self) -> Contestant:
        return self.vitric(self.exported)

    def vitric_int8(self) -> Contestant:
        files = [self.saved(f"calibration{number}", arrays) for number, arrays in enumerate(self.calibration)]
        path, kind = self.peers.folder / "int8.vitric", ("--weights", "int8", "--activations", "static")
        self.run("quantize", self.exported, *kind, "-o", path, "--calibration", *files)
        return self.vitric(path)

    def onnxruntime(self) -> Contestant:
        """As its manual advises: dynamic for transformers, and static for convolutional networks."""
        from onnxruntime import quantization

        source, path = self.peers.onnx_file, self.peers.folder / "int8.onnx"
        names = [input.name for input in open_session(source, 1).get_inputs()]
        feeds = (dict(zip(names, arrays, strict=True)) for arrays in self.calibration)
        if self.is_transformer:
            quantization.quantize_dynamic(source, path, ["MatMul"], per_channel=True)
        else:
            reader, unsigned = SimpleNamespace(get_next=lambda: next(feeds, None)), quantization.QuantType.QUInt8
            quantization.quantize_static(source, path, reader, per_channel=True, activation_type=unsigned)
        session, feed = open_session(path, self.peers.threads), dict(zip(names, self.arrays, strict=True))
        return in_process(lambda: session.run(None, feed))

    def openvino(self) -> Contestant:
        import nncf
        import openvino

        kind = nncf.ModelType.TRANSFORMER if self.is_transformer else None
        model, data = openvino.convert_model(self.peers.onnx_file), nncf.Dataset(self.calibration)
        quantised = nncf.quantize(model, data, subset_size=CALIBRATION_CALLS, model_type=kind)
        compiled = openvino.compile_model(quantised, "CPU", {"INFERENCE_NUM_THREADS": self.peers.threads})
        return in_process(lambda: compiled(self.arrays, share_inputs=True, share_outputs=True).to_tuple())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("vitric")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--models", nargs="+", default=["resnet50", "mobilenet_v2", "minilm"], choices=TITLES)
    parser.add_argument("--peers", nargs="+", default=["onnxruntime", "openvino"])
    options = parser.parse_args()
    names = ["vitric_f32", "vitric_int8", *options.peers]
    lines = [["model", *names], ["---"] * (1 + len(names))]
    for name in options.models:
        model, inputs = models.build(Case(name, "f32", 1))
        calibration = [[tensor.numpy() for tensor in model.draw(1)] for _ in range(CALIBRATION_CALLS)]
        with tempfile.TemporaryDirectory() as folder:
            race = Race(options.vitric, Peers(model, inputs, options.threads, Path(folder)), calibration)
            contestants = [getattr(race, name)() for name in names]
            rounds = [[contestant.one_round() for contestant in contestants] for _ in range(ROUNDS)]
        expected = model(*inputs)[0].numpy()
        errors = [np.linalg.norm(it.output - expected) / np.linalg.norm(expected) for it in contestants]
        times = map(statistics.median, zip(*rounds, strict=True))
        lines.append([TITLES[name], *(f"{ms:.3g} ({error:.1%})" for ms, error in zip(times, errors, strict=True))])
    print("\n".join(f"| {' | '.join(cells)} |" for cells in lines))


if __name__ == "__main__":
    main()
