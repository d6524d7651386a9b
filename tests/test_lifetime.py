"""What a model keeps and gives back over its life: its file, its state, its memory, and all of these across a fork."""

import pickle
import signal
import sys
import textwrap
import threading
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from support import ctrl_c, module, run

import vitric

DEVICES = ["cpu", "vulkan", "reference"]
PRELUDE = """
import os, signal, sys, threading, time
import numpy as np, vitric
signal.alarm(300)

def megabytes(field):
    return next(int(line.split()[1]) >> 10 for line in open("/proc/self/status") if line.startswith(field))

def in_child(work):
    if not os.fork():
        signal.alarm(60)
        work()
        sys.exit(0)
    assert os.wait()[1] == 0, "the child hung or failed"

def refusal(work):
    try:
        work()
    except vitric.DeviceError as error:
        return str(error)
    return ""
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it forks, or reads /proc")


def script(code: str, folder: Path) -> None:
    """Runs assertions in a process of their own."""
    assert "panicked" not in run(sys.executable, "-c", PRELUDE + textwrap.dedent(code), cwd=folder)


def save(net: Any, path: Path, *examples: Any, **options: Any) -> None:
    torch.export.save(torch.export.export(net.eval(), examples, **options), path)


def counter(work: Any) -> Any:
    """Counts its calls, and then gives the count and `work` of its argument."""
    return module(lambda self, x: (self.calls.add_(1) + 0, work(x)), calls=torch.nn.Buffer(torch.zeros(())))


def test_a_model_and_its_pickle_outlast_the_file_and_hold_no_paths(tmp_path: Path) -> None:
    def forward(self: Any, ids: Any) -> Any:
        return self.words(ids) * 2

    words, ids = torch.nn.Embedding(30_000, 64), torch.tensor([29_000])
    save(module(forward, words=words), tmp_path / "m.pt2", ids)
    model, mapped = vitric.load(tmp_path / "m.pt2", "cpu"), vitric.load(tmp_path / "m.pt2", "cpu", map=True)
    assert torch.equal(mapped(ids), words(ids) * 2)
    del mapped
    (tmp_path / "m.pt2").write_bytes(b"")
    pickled = pickle.dumps(model)
    assert torch.equal(model(ids), words(ids) * 2) and torch.equal(pickle.loads(pickled)(ids), words(ids) * 2)
    assert b"test_lifetime.py" in pickled and str(Path(__file__).parent).encode() not in pickled


@linux_only
def test_memory_holds_one_copy_of_the_weights(tmp_path: Path) -> None:
    layers = [torch.nn.Linear(1024, 1024) for _ in range(32)]
    save(torch.nn.Sequential(*layers), tmp_path / "m.pt2", torch.ones(1, 1024))
    code = """
        before = megabytes("VmRSS")
        model = vitric.load("m.pt2", "cpu")
        model(np.ones((1, 1024), "f4"))
        assert megabytes("VmHWM") - before < 128 * 1.3, megabytes("VmHWM") - before
    """
    script(code, tmp_path)


@linux_only
@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_the_memory_of_a_huge_call_goes_back(device: str, tmp_path: Path) -> None:
    net = counter(lambda x: (x[:, None] * x).softmax(-1).cumsum(0))
    save(net, tmp_path / "m.pt2", torch.ones(8), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    code = f"""
        model, small = vitric.load("m.pt2", "{device}"), np.ones(8, "f4")
        expected, before = model(small)[1], megabytes("VmRSS")
        model(np.ones(3500, "f4"))
        assert megabytes("VmRSS") - before > 80
        for calls in range(3, 200):
            count, result = model(small)
            assert count == calls and (result == expected).all()
        assert megabytes("VmRSS") - before < 20, megabytes("VmRSS") - before
    """
    script(code, tmp_path)


@linux_only
def test_so_does_that_of_calls_from_several_threads(tmp_path: Path) -> None:
    net = module(lambda _, x: (x[:, None] * x).softmax(-1).cumsum(0).amax(0))
    save(net, tmp_path / "m.pt2", torch.ones(8), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    code = """
        model, before = vitric.load("m.pt2", "cpu", threads=1), megabytes("VmRSS")
        threads = [threading.Thread(target=model, args=[np.ones(4000, "f4")]) for _ in range(3)]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))
        for _ in range(300):
            model(np.ones(8, "f4"))
        assert megabytes("VmRSS") - before < 20, megabytes("VmRSS") - before
    """
    script(code, tmp_path)


@pytest.mark.parametrize("device", DEVICES)
def test_ctrl_c_in_a_loop_leaves_the_state_as_it_was(device: str) -> None:
    net = counter(lambda x: torch.while_loop(lambda x: x.sum() > 0, lambda x: (x * 1,), (x,)))
    model = vitric.compile(net, torch.zeros(2), device=device)
    assert model(torch.zeros(2))[0] == 1
    with ctrl_c(), pytest.raises(KeyboardInterrupt):
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        model(torch.ones(2))
    assert model(torch.zeros(2))[0] == 2


def test_ctrl_c_that_loses_a_result_needs_a_reset() -> None:
    x = torch.ones(1500, 1500)
    model = vitric.compile(counter(lambda x: x @ x @ x), x, device="cpu", threads=1)
    # A signal that comes between two calls loses nothing, so there is more than one attempt.
    with ctrl_c(), pytest.raises(vitric.DeviceError, match="interrupted.*call `reset`"):
        for _ in range(5):
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
                while True:
                    model(x)
            model(x)
    model.reset()
    assert model(x)[0] == 1


def test_an_input_that_cannot_be_written_changes_nothing(models: Path) -> None:
    count, frozen = vitric.load(models / "count.vitric", "cpu"), np.ones(2, np.float32)
    frozen.flags.writeable = False
    for x in (frozen, torch.ones(2, requires_grad=True)):
        with pytest.raises(ValueError, match="input `x` is changed in place"):
            count(x, 2)
    assert count(torch.ones(2), 2)[0] == 2


@linux_only
def test_a_forked_child_works_on_the_cpu_and_is_refused_vulkan(tmp_path: Path) -> None:
    # The child would hang if it ran the exit handler of the validation layer.
    save(torch.nn.Linear(256, 256), tmp_path / "m.pt2", torch.ones(64, 256))
    code = """
        x = np.ones((64, 256), "f4")
        cpu, gpu = vitric.load("m.pt2", "cpu", threads=2), vitric.load("m.pt2", "vulkan")
        expected, on_gpu = cpu(x), gpu(x)

        def child():
            for model in (cpu, vitric.load("m.pt2", "cpu", threads=2)):
                assert (model(x) == expected).all()
            for work in (lambda: gpu(x), gpu.reset, lambda: vitric.load("m.pt2", "vulkan")):
                assert "does not survive a fork" in refusal(work)

        in_child(child)
        assert (gpu(x) == on_gpu).all()
    """
    script(code, tmp_path)


@linux_only
def test_a_fork_during_a_call_loses_the_state_until_a_reset(tmp_path: Path) -> None:
    net = counter(lambda x: torch.while_loop(lambda x: x.sum() > 0, lambda x: (x * 1,), (x,)))
    save(net, tmp_path / "m.pt2", torch.zeros(2))
    code = """
        model, zeros = vitric.load("m.pt2", "cpu"), np.zeros(2, "f4")
        model(zeros)

        def between_calls():
            assert model(zeros)[0] == 2

        def during_a_call():
            assert "forked during a call" in refusal(lambda: model(zeros))
            model.reset()
            assert model(zeros)[0] == 1

        in_child(between_calls)
        endless = threading.Thread(target=model, args=[zeros + 1], daemon=True)
        endless.start()
        while time.clock_gettime(time.pthread_getcpuclockid(endless.ident)) < 0.05:
            time.sleep(0.01)
        in_child(during_a_call)
        os._exit(0)
    """
    script(code, tmp_path)


@linux_only
def test_a_forked_child_can_call_what_torch_compile_has_made(tmp_path: Path) -> None:
    code = """
        import torch
        from vitric._backend import backend
        torch.set_num_threads(2)
        x, layer = torch.ones(1, 1024), torch.nn.Linear(1024, 1024).requires_grad_(False)
        calls = []

        def recording(graph, examples):
            run = backend(graph, examples, options={"device": "cpu"})
            return lambda *arguments: calls.append((run, arguments)) or run(*arguments)

        fast = torch.compile(layer, backend=recording)
        expected = fast(x)

        # This passes Dynamo by, since a fork while a thread is inside that can leave the child hanging there.
        def serve():
            run, arguments = calls[0]
            while True:
                run(*arguments)

        def child():
            os._exit(fast(x).tolist() != expected.tolist())

        fast(x)
        threading.Thread(target=serve, daemon=True).start()
        for _ in range(5):
            time.sleep(0.05)
            in_child(child)
        os._exit(0)
    """
    script(code, tmp_path)
