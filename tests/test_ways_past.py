"""Registered functions, decomposition, and operators that are left to PyTorch."""

import numpy as np
import pytest
import torch
from support import module

import vitric

DEVICES = ["reference", "cpu", "vulkan"]


@torch.library.custom_op("ways::shift", mutates_args=())
def shift(x: torch.Tensor, by: float, flip: bool = False) -> torch.Tensor:
    return (x.flip(-1) if flip else x) + by


shift.register_fake(lambda x, by, flip=False: torch.empty_like(x))
SHIFTED = module(lambda _, x: shift(x.sin(), 2.5, True).cos() * x)


@pytest.fixture
def registered():
    yield lambda function: vitric.register_operator("ways::shift", function)
    vitric.register_operator("ways::shift", None)


def test_a_refusal_names_the_ways_past():
    with pytest.raises(vitric.UnsupportedError, match=r"(?s)ways\.shift.*register_operator.*fallback=True"):
        vitric.compile(SHIFTED, torch.ones(3), device="cpu")


@pytest.mark.parametrize("device", DEVICES)
def test_a_registered_function_runs_between_kernels_at_any_size(registered, device):
    registered(lambda x, by, flip: x[..., ::-1] + np.float32(by) if flip else None)
    model = vitric.compile(SHIFTED, torch.ones(3, 4), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), device=device)
    for rows in (2, 9):
        x = torch.randn(rows, 4)
        torch.testing.assert_close(model(x), SHIFTED(x))


def test_what_a_function_raises_or_gets_wrong_fails_the_call(registered):
    registered(lambda *_: 1 / 0)
    model = vitric.compile(SHIFTED, torch.ones(3), device="cpu")
    with pytest.raises(ZeroDivisionError):
        model(torch.ones(3))
    registered(lambda x, *_: x[:2])
    with pytest.raises(ValueError, match=r"gave f32\[2\], not f32\[3\]"):
        model(torch.ones(3))


def test_fallback_lists_what_pytorch_runs_and_leaves_other_models_refused():
    net = module(lambda _, x: torch.linalg.eigvalsh(x @ x.T) + shift(x, 1.0).sum(1))
    x = torch.randn(4, 6)
    with pytest.warns(UserWarning, match=r"leaves aten\.\w*eig\w*\.default, ways\.shift\.default to PyTorch"):
        model = vitric.compile(net, x, device="vulkan", fallback=True)
    torch.testing.assert_close(model(x), net(x), rtol=1e-4, atol=1e-4)
    with pytest.raises(vitric.UnsupportedError):
        vitric.compile(net, x, device="cpu")
    with pytest.warns(UserWarning, match="to PyTorch"):
        result = torch.compile(net, backend="vitric", options={"device": "cpu", "fallback": True})(x)
    torch.testing.assert_close(result, net(x), rtol=1e-4, atol=1e-4)


def test_an_operator_that_pytorch_can_decompose_needs_no_rule():
    net = module(lambda _, gradient, x: torch.ops.aten.gelu_backward(gradient, x))
    operands = torch.randn(5), torch.randn(5)
    torch.testing.assert_close(vitric.compile(net, operands, device="cpu")(*operands), net(*operands))


@pytest.mark.parametrize("layer", [torch.nn.Dropout(), torch.nn.BatchNorm1d(3)])
def test_no_way_leads_past_training_mode(layer):
    with pytest.raises(vitric.UnsupportedError, match="training mode"):
        vitric.compile(layer, torch.ones(2, 3), device="cpu", fallback=True)
