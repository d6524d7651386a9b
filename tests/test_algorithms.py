"""Operators that have an algorithm of their own, at sizes that bring it into play."""

import numpy as np
import pytest
import torch
import torchvision
from support import module
from torch.nn import functional

import vitric


def square(size, batch=()):
    return torch.randn(*batch, size, size) + 4 * torch.eye(size)


def positive(size):
    return (lambda a: a @ a.T)(square(size))


def shuffled(size):
    """Well conditioned, but only with pivoting."""
    return (square(size) / 8 + 2 * torch.eye(size))[torch.randperm(size)]


def boxes(count):
    corner = torch.rand(count, 2) * 20
    return torch.cat([corner, corner + 1 + torch.rand(count, 2) * 9], 1)


def written_row_by_row(x):
    out = torch.zeros(6, 40)
    for row in range(6):
        out[row] = x[row] + out[row - 1]
    return out


def into(x):
    out = torch.empty(4)
    torch.mul(x, 3, out=out)
    return out


def bags(table, rows, starts):
    modes = [{"mode": "sum"}, {"mode": "mean"}, {"mode": "mean", "padding_idx": 7}, {"mode": "max", "padding_idx": -1}]
    return tuple(functional.embedding_bag(rows, table, starts, **mode) for mode in modes)


def index(count, limit):
    return torch.randint(0, limit, (count,))


CASES = {
    "index_add": (lambda x, i: torch.zeros(50, 8).index_add(0, i, x), lambda: (torch.randn(3000, 8), index(3000, 50))),
    "scatter_max": (
        lambda x, i: torch.zeros(99).scatter_reduce(0, i, x, "amax"),
        lambda: (torch.randn(5000), index(5000, 99)),
    ),
    "embedding_bag": (bags, lambda: (torch.randn(90, 40), index(700, 90), torch.tensor([0, 0, 3, 500, 500, 699]))),
    "narrow_bags": (bags, lambda: (torch.randn(90, 3), index(70, 90), torch.tensor([0, 9, 70]))),
    "wide_bags": (bags, lambda: (torch.randn(9, 5001), index(7, 9), torch.tensor([0, 1, 5]))),
    "empty_bags": (bags, lambda: (torch.randn(9, 5), index(0, 9), torch.tensor([0, 0]))),
    "segment_reduce": (
        lambda x, n: tuple(
            torch.segment_reduce(x, how, lengths=n, axis=1, initial=1) for how in ("sum", "min", "mean")
        ),
        lambda: (torch.randn(2, 300, 5, 4), torch.tensor([[0, 299, 1], [100, 100, 100]])),
    ),
    "bincount": (lambda i: torch.bincount(i, minlength=70), lambda: (index(9000, 64),)),
    "fold": (lambda x: functional.fold(x, (9, 11), 3, padding=1), lambda: (torch.randn(2, 18, 99),)),
    "channels": (lambda x: (x.softmax(1), x.log_softmax(0), x.argmax(1)), lambda: (torch.randn(2, 21, 19, 30),)),
    "erfinv": (torch.erfinv, lambda: (torch.cat([torch.linspace(-1, 1, 999), 1 - 0.5 ** torch.arange(25.0)]),)),
    "complex": (
        lambda a, b: (a * b, torch.cat([a, -b])),
        lambda: torch.randn(2, 99, 99, dtype=torch.complex64).unbind(),
    ),
    "topk": (lambda x: tuple(x.topk(7)), lambda: (torch.randn(3, 9000),)),
    "median": (lambda x: x.median(1).values + x.kthvalue(5, 1).values, lambda: (torch.randn(3, 2001),)),
    "quantile": (lambda x: torch.quantile(x, torch.tensor([0.1, 0.75]), 1), lambda: (torch.randn(3, 50),)),
    "isin": (torch.isin, lambda: (index(900, 2000), index(700, 2000))),
    "unique": (lambda x: torch.unique(x, return_inverse=True, return_counts=True), lambda: (index(900, 300),)),
    "nms": (lambda b, s: torchvision.ops.nms(b, s, 0.4), lambda: (boxes(150), torch.rand(150))),
    "roi_pool": (
        lambda x, b: torchvision.ops.roi_pool(x, [b], 3) + torchvision.ops.roi_align(x, [b], 3),
        lambda: (torch.randn(1, 4, 30, 30), boxes(9)),
    ),
    "cdist": (torch.cdist, lambda: (torch.randn(40, 9), torch.randn(50, 9))),
    "fft_of_a_prime_length": (torch.fft.fft, lambda: (torch.randn(2, 10007, dtype=torch.complex64) / 100,)),
    "long_rfft": (lambda x: torch.fft.irfft(torch.fft.rfft(x) * 1j), lambda: (torch.randn(48000),)),
    "solve": (torch.linalg.solve, lambda: (square(7, (3,)), torch.randn(3, 7, 2))),
    "inverse_and_determinant": (lambda a: (torch.linalg.inv(a), torch.linalg.det(a / 4)), lambda: (square(6),)),
    "cholesky": (torch.linalg.cholesky, lambda: (positive(6),)),
    "triangular": (
        lambda a, b: torch.linalg.solve_triangular(a, b, upper=True),
        lambda: (square(5), torch.randn(5, 3)),
    ),
    "large_solve": (torch.linalg.solve, lambda: (shuffled(70), torch.randn(2, 70, 3))),
    "large_determinant": (lambda a: tuple(torch.linalg.slogdet(a)), lambda: (shuffled(53),)),
    "large_cholesky": (lambda a: torch.linalg.cholesky(a @ a.T), lambda: (shuffled(67),)),
    "large_triangular": (
        lambda a, b: torch.linalg.solve_triangular(a, b, upper=True, left=False),
        lambda: (square(50) + 20 * torch.eye(50), torch.randn(3, 50)),
    ),
    "vmap_of_an_fft": (torch.vmap(lambda x: torch.fft.rfft(x).abs()), lambda: (torch.randn(3, 2, 400),)),
    "vmap": (lambda x, w: torch.vmap(lambda row: (row @ w).softmax(0))(x), lambda: (torch.randn(5, 4), square(4))),
    "rows": (written_row_by_row, lambda: (torch.randn(6, 40),)),
    "out": (into, lambda: (torch.randn(4),)),
    "doubles": (torch.matmul, lambda: (square(70).double(), square(70).double())),
}


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_pytorch_and_with_itself(name, device):
    function, make = CASES[name]
    operands = make()
    model = vitric.compile(module(lambda _, *operands: function(*operands)), operands, device=device)
    result = model(*operands)
    torch.testing.assert_close(result, function(*operands), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(model(*operands), result, rtol=0, atol=0)


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_an_fft_of_dynamic_length_on_numpy_arrays(device):
    net, length = module(lambda _, x: torch.fft.fft(x)), torch.export.Dim.DYNAMIC
    model = vitric.compile(net, torch.ones(8, dtype=torch.complex64), dynamic_shapes=({0: length},), device=device)
    for points in (5, 64, 97):
        x = torch.randn(points, dtype=torch.complex64).numpy()
        np.testing.assert_allclose(model(x), np.fft.fft(x), atol=1e-4)


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
@pytest.mark.parametrize("starts", [[0, 5, 2], [0, 2, 10], [-1, 2, 3]])
def test_bags_out_of_order_or_range_fail_the_call(starts, device):
    operands = (torch.randn(9, 16), index(9, 9), torch.tensor([0, 2, 5]))
    model = vitric.compile(module(lambda _, *operands: bags(*operands)), operands, device=device)
    with pytest.raises(ValueError, match="offsets decrease, or lie outside"):
        model(*operands[:2], torch.tensor(starts))


def test_a_singular_matrix_fails_the_call():
    model = vitric.compile(module(lambda _, a: torch.linalg.inv(a)), square(3), device="cpu")
    with pytest.raises(ValueError, match="singular"):
        model(torch.zeros(3, 3))


@pytest.mark.parametrize("layer", [torch.nn.LSTM, torch.nn.GRU])
def test_both_directions_of_a_layer_that_overflows_the_cache(layer):
    net, x = module(lambda self, x: self.layer(x)[0], layer=layer(8, 400, bidirectional=True)), torch.randn(5, 1, 8)
    torch.testing.assert_close(vitric.compile(net, x, device="cpu", threads=2)(x), net(x), rtol=1e-5, atol=1e-5)
