"""Quantising with vitric, and running what torchao has quantised."""

import copy

import pytest
import torch
from support import BUILT, run
from torch import nn
from torchao import quantization

import vitric


def error(got, expected):
    return ((got - expected).norm() / expected.norm()).item()


@pytest.fixture
def net():
    return nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 64)).eval().requires_grad_(False)


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
@pytest.mark.parametrize("activations", [None, "dynamic", "static"])
@pytest.mark.parametrize(("weights", "share", "limit"), [("int8", 0.29, 0.03), ("int4", 0.16, 0.12)])
def test_the_report_tells_the_size_and_the_error(net, tmp_path, weights, share, limit, activations, device):
    calls = [torch.randn(16, 128) for _ in range(4)]
    model = vitric.compile(net, calls[0], device=device)
    small, report = model.quantize(weights, activations=activations, calibration=calls)
    measured = error(torch.cat([small(x) for x in calls]), net(torch.cat(calls)))
    assert measured < limit
    assert list(report.outputs.values()) == [pytest.approx(measured, rel=0.05)]
    assert report.bytes_after < share * report.bytes_before
    small.save(tmp_path / "small.vitric")
    assert (tmp_path / "small.vitric").stat().st_size < share * report.bytes_before + 20_000
    torch.testing.assert_close(vitric.load(tmp_path / "small.vitric", device)(calls[0]), small(calls[0]))


class Tied(nn.Module):
    """A table that is also the output layer, and a norm whose weights make a few channels large."""

    def __init__(self):
        super().__init__()
        self.table, self.norm, self.inner = nn.Embedding(4096, 128), nn.RMSNorm(128), nn.Linear(128, 128)
        self.norm.weight.data[::32] = 60
        self.inner.weight.data[:, ::32] /= 60

    def forward(self, tokens):
        hidden = self.inner(self.norm(self.table(tokens)))
        return hidden, nn.functional.linear(self.norm(hidden), self.table.weight)


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_calibration_keeps_large_channels_from_coarsening_their_blocks(dtype, device):
    net = Tied().to(dtype).requires_grad_(False)
    *calls, unseen = torch.randint(4096, (5, 2, 16))
    model = vitric.compile(net, unseen, device=device)
    plain, smoothed = (
        model.quantize("int8", activations="dynamic", group=32, calibration=given)[0](unseen) for given in ([], calls)
    )
    expected = net.float()(unseen)
    assert error(smoothed[0], expected[0]) < error(plain[0], expected[0]) / 3
    assert error(smoothed[1], expected[1]) < error(plain[1], expected[1]) / 3


def test_a_layer_can_be_left_out(net):
    model = vitric.compile(net, torch.randn(2, 128), device="cpu")
    _, report = model.quantize("int8")
    _, fewer = model.quantize("int8", skip=[report.layers[0].name])
    assert [layer.name for layer in fewer.layers] == [report.layers[1].name]


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
@pytest.mark.parametrize(
    "config",
    [
        quantization.Int8WeightOnlyConfig(),
        quantization.Int8DynamicActivationInt8WeightConfig(),
        quantization.Int8DynamicActivationIntxWeightConfig(torch.int4, quantization.PerGroup(32)),
    ],
    ids=["w8", "8da8w", "8da4w"],
)
def test_torchao_configurations(net, config, device):
    quantised, x = copy.deepcopy(net), torch.randn(16, 128)
    quantization.quantize_(quantised, config)
    assert error(vitric.compile(quantised, x, device=device)(x), quantised(x)) < 2e-3


def test_a_float_model_becomes_tosa_of_integers_alone(tmp_path):
    net = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 8, 3)).eval()
    x = torch.randn(1, 3, 12, 12)
    small, _ = vitric.compile(net, x, device="cpu").quantize("int8", activations="static", calibration=[x])
    small.save(tmp_path / "net.vitric")
    lower = [BUILT / "vitric", "lower", tmp_path / "net.vitric", "--profile", "pro_int", "-o", tmp_path / "net.mlir"]
    assert "--integer-io" in run(*lower, status=4)
    assert "scale" in run(*lower, "--integer-io")
    assert "f32" not in (tmp_path / "net.mlir").read_text()
