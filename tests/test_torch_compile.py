"""`torch.compile(backend="vitric")`, against eager PyTorch."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import vitric
from vitric import _graph


@pytest.fixture(autouse=True)
def exports(monkeypatch: pytest.MonkeyPatch) -> Iterator[list[Any]]:
    """The tensors and sizes that each graph took, when it was compiled."""
    seen, export = [], vars(_graph)["export"]

    def recording(module: Any, args: Any, *rest: Any) -> Any:
        graph = export(module, args, *rest)
        seen.append(args)
        return graph

    monkeypatch.setattr(_graph, "export", recording)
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


def test_without_freezing_sees_every_write() -> None:
    model, x = nn.Linear(40, 50), torch.randn(2, 40)
    compiled = torch.compile(model, backend="vitric", options={"freeze": False})
    compiled(x)
    model.weight.data[7, 13] += 1
    assert_close(compiled(x), model(x))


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
