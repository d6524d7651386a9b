"""`torch.compile(backend="vitric")`, against eager PyTorch."""

import ctypes
import math
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
from support import module
from torch import nn
from torch.testing import assert_close

import vitric
from vitric import _graph

FLOATS = ctypes.POINTER(ctypes.c_float)


@pytest.fixture(autouse=True)
def exports(monkeypatch: pytest.MonkeyPatch) -> Iterator[list[Any]]:
    """The tensors and sizes that each graph took, when it was compiled."""
    seen, read = [], vars(_graph)["read"]

    def recording(program: Any, *settings: Any) -> Any:
        graph = read(program, *settings)
        seen.append(program.graph_signature.user_inputs)
        return graph

    monkeypatch.setattr(_graph, "read", recording)
    torch.compiler.reset()
    with torch.no_grad():
        yield seen


def network() -> Any:
    layers = (nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))
    return nn.Sequential(*layers, nn.LayerNorm(2), nn.Dropout()).eval()


@pytest.mark.parametrize(("dynamic", "device", "versions"), [(None, "cpu", 2), (True, "vulkan", 1)])
def test_sizes_become_dynamic(exports: list[Any], dynamic: bool | None, device: str, versions: int) -> None:
    model = network()
    compiled = torch.compile(model, backend="vitric", dynamic=dynamic, options={"device": device})
    for shape in [(2, 3, 8, 9), (4, 3, 9, 12), (5, 3, 11, 7), (7, 3, 6, 6)]:
        x = torch.randn(shape)
        assert_close(compiled(x), model(x), rtol=1e-3, atol=1e-4)
    assert [len(args) for args in exports] == [1] * versions  # The weights are compiled in.


def test_python_numbers_may_change() -> None:
    def scale(x: Any, count: int, factor: float) -> Any:
        return x * factor + count, x.shape[0] * count

    compiled = torch.compile(scale, backend="vitric")
    for size, count, factor in [
        (2, 5, 0.5),
        (3, 1, 1.5),
        (4, 0, 2.5),
        (5, -3, 3.5),
        (1, 9, 4.5),
        (6, 9, 5.5),
        (6, 2, 6.5),
    ]:
        x = torch.randn(size)
        assert_close(compiled(x, count, factor), scale(x, count, factor))


def test_graph_breaks_keep_views_and_writes() -> None:
    def program(x: Any) -> Any:
        row, doubled = x[1], x * 2
        column, spread = doubled[:, 1], doubled[0].expand(2, -1)
        x.add_(1)
        if doubled.sum() > 0:
            row.mul_(3)
        torch._dynamo.graph_break()
        column.neg_()
        return doubled + 0, spread + 0

    compiled = torch.compile(program, backend="vitric")
    for rows in (3, 4, 6):
        ours = torch.rand(rows + 1, rows)
        theirs = ours.clone()
        assert_close(compiled(ours[1:]), program(theirs[1:]))
        assert_close(ours, theirs)


def test_a_write_shows_in_an_input_that_overlaps() -> None:
    compiled = torch.compile(lambda a, b: a.add_(1) * b, backend="vitric")
    x = torch.ones(4)
    assert compiled(torch.ones(3), torch.ones(3)).tolist() == [2, 2, 2]
    assert (compiled(x[:3], x[1:]).tolist(), x.tolist()) == ([4, 4, 2], [2, 2, 2, 1])


def test_follows_weights_that_change(exports: list[Any]) -> None:
    model, x = nn.Linear(40, 50), torch.randn(2, 40)
    compiled = torch.compile(model, backend="vitric")
    changes: list[Callable[[], Any]] = [
        lambda: None,
        lambda: model.weight.data.mul_(2),
        lambda: model.weight[7, 13].add_(1),
        lambda: model.load_state_dict(nn.Linear(40, 50).state_dict()),
        lambda: setattr(model, "weight", nn.Parameter(torch.randn(50, 40))),
        lambda: model.bias.zero_(),
    ]
    for change in changes:
        change()
        assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)
    assert [len(args) for args in exports] == [1, 1, 1, 3]


def fused_adam_step(model: Any) -> None:
    model.weight.grad = torch.zeros_like(model.weight)
    model.weight.grad[7, 13] = 1
    torch.optim.Adam([model.weight], lr=1, fused=True).step()


@pytest.mark.parametrize("features", [41, 1024])
@pytest.mark.parametrize("way", ["data", "numpy", "pointer", "adam", "inference", "transposed"])
def test_sees_every_write_to_a_weight(exports: list[Any], way: str, features: int) -> None:
    with torch.inference_mode(way == "inference"):
        model, x = nn.Linear(features, 301), torch.randn(2, features)
        if way == "transposed":
            model.weight = nn.Parameter(torch.randn(features, 301).t())
        array, address = model.weight.detach().numpy(), model.weight.data_ptr()
        compiled = torch.compile(model, backend="vitric")
        before = compiled(x)
        assert compiled(x).equal(before) and len(exports) == 1
        match way:
            case "numpy":
                array[7, 13] += 1
            case "pointer":
                ctypes.cast(address, FLOATS)[model.weight.numel() - 1] = 5
            case "adam":
                fused_adam_step(model)
            case _:
                model.weight.data[-1, -1] += 1
        assert not model(x).allclose(before, atol=1e-3)
        assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)
    assert [len(args) for args in exports] == [1, 1]


def test_frozen_weights_stay_compiled_in() -> None:
    first, second, x = nn.Linear(40, 50), nn.Linear(40, 50), torch.randn(2, 40)
    compiled = torch.compile(lambda model, x: model(x), backend="vitric", options={"freeze": True})
    before = compiled(first, x)
    first.bias.data += 1
    assert compiled(first, x).equal(before)
    assert_close(compiled(second, x), second(x))


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_have_eager_strides(dynamic: bool) -> None:
    def program(x: Any) -> Any:
        image = x.expand(2, 3, -1, -1).contiguous(memory_format=torch.channels_last)
        return x.t() * 2, image + 1, (x * 3)[1:, ::2], (x * 4)[0].expand(3, -1), (x * 5).unfold(1, 2, 1), x.t()

    compiled = torch.compile(program, backend="vitric", dynamic=dynamic)
    for x in (torch.randn(3, 4), torch.randn(6, 5), torch.randn(5, 7).t(), torch.randn(9, 11)[1::2, 2:]):
        for got, expected in zip(compiled(x), program(x), strict=True):
            assert_close(got, expected, check_stride=True)


def test_strides_where_a_size_depends_on_data() -> None:
    def program(x: Any) -> Any:
        rows = x[x[:, 0] > 0]
        return rows.t() * 2, torch.cat([x[x[:, 1] > 0]] * 2, 0).t() * 2

    x = torch.randn(20, 3)
    assert_close(torch.compile(program, backend="vitric", fullgraph=True)(x), program(x), check_stride=True)


def test_as_strided_reaches_beyond_an_input() -> None:
    compiled, x = torch.compile(lambda x: x.as_strided((2,), (1,), 1) * 1, backend="vitric"), torch.arange(9.0)
    assert [compiled(x[start : start + 4]).tolist() for start in (0, 3, 1)] == [[1, 2]] * 3


def test_writes_follow_the_strides_of_each_call() -> None:
    def program(x: Any) -> Any:
        x.reshape(-1)[0] = 7
        return x + 1

    compiled = torch.compile(program, backend="vitric", dynamic=True)
    views: list[Callable[[Any], Any]] = [lambda x: x, lambda x: x[:, :3], lambda x: x[:, :4], lambda x: x.t()]
    for view in views:
        ours, theirs = torch.zeros(6, 5), torch.zeros(6, 5)
        assert_close((compiled(view(ours)), ours), (program(view(theirs)), theirs))


def test_arithmetic_that_pytorch_cannot_save_runs_at_exact_sizes() -> None:
    def program(x: Any, share: float) -> Any:
        x = torch.cond(x[0] > 0, lambda y: y.abs(), lambda y: -y, (x,))
        return x.sum() * round(x.shape[0] / 3), torch.arange(x.shape[0]) < math.floor(x.shape[0] * share)

    compiled = torch.compile(program, backend="vitric")
    for size, share in [(10, 0.1), (20, 0.2), (30, 0.3), (40, 0.4), (50, 0.5), (100, 0.57), (100, 0.58)]:
        x = torch.randn(size)
        assert_close(compiled(x, share), program(x, share))


def test_errors_name_the_users_line() -> None:
    def lacking(x: Any) -> Any:
        return torch.linalg.svdvals(x + 1)

    def picking(x: Any, at: Any) -> Any:
        return x[at] + 1

    def line(function: Any) -> str:
        return rf"test_torch_compile.py:{function.__code__.co_firstlineno + 1}\b"

    with pytest.raises(vitric.UnsupportedError, match=line(lacking)):
        torch.compile(lacking, backend="vitric")(torch.eye(2))
    with pytest.raises(ValueError, match=line(picking)):
        torch.compile(picking, backend="vitric")(torch.eye(2), torch.tensor([5]))


class Accumulate(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.total, self.scale = nn.Buffer(torch.zeros(3)), nn.Buffer(torch.tensor(2.0))

    def forward(self, x: Any) -> Any:
        self.total[1:] += x * self.scale
        return self.total.sum()


def test_buffers_change_in_the_module() -> None:
    model = Accumulate()
    compiled = torch.compile(model, backend="vitric")
    with torch.inference_mode():
        assert [compiled(torch.ones(2)).item() for _ in range(3)] == [4, 8, 12]
    assert model.total.tolist() == [0, 6, 6]


@pytest.mark.parametrize("way", ["data", "no_grad", "autocast", "split"])
def test_the_graph_may_write_to_a_weight_in_any_way(way: str) -> None:
    def forward(self: Any, x: Any) -> Any:
        if way == "data":
            self.total.data[1:].add_(x[1:])
        elif way == "no_grad":
            with torch.enable_grad(), torch.no_grad():
                self.total[1:].add_(x[1:])
        elif way == "autocast":
            with torch.autocast("cpu"):
                self.total[1:].add_(x[1:])
        else:
            self.total.split([1, 2])[1].add_(x[1:])
        return self.total * 1

    model = module(forward, total=nn.Buffer(torch.zeros(3)))
    compiled = torch.compile(model, backend="vitric")
    assert [compiled(torch.ones(3))[1].item() for _ in range(2)] == [1, 2]
    assert model.total.tolist() == [0, 2, 2]


def test_autocast_around_the_call() -> None:
    model, x = nn.Linear(4, 4), torch.randn(2, 4)
    with torch.autocast("cpu"):
        assert_close(torch.compile(model, backend="vitric")(x), model(x))


def test_refuses_gradients_and_what_it_lacks() -> None:
    model, x = nn.Linear(3, 2), torch.randn(2, 3)
    with torch.enable_grad():
        result = torch.compile(model, backend="vitric")(x)
        assert_close(result, model(x))
        with pytest.raises(vitric.UnsupportedError, match="inference"):
            result.relu_().sum().backward()
    with pytest.raises(vitric.UnsupportedError, match="svd"):
        torch.compile(lambda x: torch.linalg.svdvals(x), backend="vitric")(x)
