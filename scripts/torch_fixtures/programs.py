"""Fixtures about whole programs: sizes, state, control flow, arguments, weights and quantisation."""

from dataclasses import replace
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # registers quantized_decomposed
import torch.nn.functional as F
from fixture import Fixture, Formula
from torch import Tensor, nn, randn, tensor
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import Dim

AUTO = Dim.AUTO


def dynamic_sizes() -> Fixture:
    def run(x: Tensor, image: Tensor) -> Any:
        n = x.shape[1]
        positions = torch.arange(n)
        return (
            *(x[:, -1], x[:, 1:], x[:, ::3], x.flatten(0, 1), x.reshape(-1, 2), x.transpose(0, 1), x.roll(1, 1)),
            *(torch.cat([x, x[:, :1]], 1), x.repeat(1, 2, 1), F.pad(x, (0, 0, 1, -n % 4)), x.flip(1), x.cumsum(1)),
            *(
                x.mean(1),
                x / n**0.5,
                x.softmax(1),
                x.sort(1)[0],
                x.logcumsumexp(1),
                n * 2,
                positions[:, None] > positions,
            ),
            F.scaled_dot_product_attention(x, x, x, is_causal=True),
            F.scaled_dot_product_attention(x.mT, x.mT, x.mT),
            *(
                F.max_pool2d(image, 3, 2, 1),
                F.avg_pool2d(image, 3, 2, 1, False, False),
                F.adaptive_avg_pool2d(image, 2),
            ),
            *(F.interpolate(image, scale_factor=2), F.interpolate(image, (4, 5), mode="bilinear")),
            F.conv_transpose2d(F.conv2d(image, torch.ones(3, 2, 3, 3), stride=2), torch.ones(3, 1, 2, 2), stride=2),
        )

    sizes = [(2, 6, 9, 8), (3, 11, 12, 13), (1, 4, 5, 7), (1, 3, 5, 7)]
    calls = [{"x": randn(b, n, 4), "image": randn(1, 2, h, w)} for b, n, h, w in sizes]
    refused = {"// 3) != 1, but x.shape[1] is 3": calls.pop()}
    return Fixture(Formula(run), calls, [{0: AUTO, 1: AUTO}, {2: AUTO, 3: AUTO}], refused=refused)


def conditions() -> Fixture:
    def run(x: Tensor, index: Tensor, count: int) -> Any:
        torch._assert_async((x < 99).all(), "x is too large")
        return x + 1 if x.shape[0] % 3 == 0 else x - 1, F.embedding(index, x), x[count], x[:count]

    def call(rows: int, index: int = 1, count: int = 2, shift: float = 0) -> dict[str, Any]:
        return {"x": randn(rows, 2) + shift, "index": tensor([0, index]), "count": count}

    refused = {
        "% 3": call(7),
        "index 6": call(6, index=6),
        "index -1": call(6, index=-1),
        "too large": call(6, shift=200),
    }
    refused["out of range for size 6 at dimension 0"] = call(6, count=6)
    return Fixture(Formula(run), [call(6), call(9, 8, 4)], [{0: AUTO}, None, Dim.DYNAMIC], refused=refused)


class State(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cache, self.history = nn.Buffer(torch.zeros(2, 5, 4)), nn.Buffer(randn(4, 3).T)
        self.calls = nn.Buffer(tensor(0), persistent=False)

    def forward(self, x: Tensor, scratch: Tensor) -> Any:
        before, row = self.history + 0, self.history[1]
        self.cache.index_copy_(1, self.calls[None], x[:, None])
        self.calls.add_(1)
        self.history[1:, ::2] += x[:, :2]
        scratch.T[1].mul_(2)
        return before, row + 0, self.cache.sum(1), self.calls * 1


def aliases() -> Fixture:
    def run(x: Tensor) -> Any:
        y = x + 1
        flat, copied, turned, column = y.reshape(-1), y.T.reshape(-1), y.T, y[:, 1]
        same, other = y.to(torch.float32), y.to(torch.float32, copy=True)
        flat[2:7] = 5
        copied.zero_()
        turned.contiguous().add_(7)
        y.diagonal().neg_()
        y.chunk(2, 1)[1].relu_()
        y[y > 4] -= 1
        y[tensor([0, 2]), 1:3] = x[:2, :2]
        return y, flat, copied, turned, column, same, other, y, x

    return Fixture(Formula(run), [{"x": randn(3, 4)}])


class Control(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x: Tensor) -> Any:
        def inner(y: Tensor) -> Tensor:
            return torch.cond(y[0, 0] > 0, self.layer, torch.cos, (y,))

        branch = torch.cond(x.sum() > 0, inner, lambda y: y * y.shape[0], (x,))
        uneven = torch.cond(x.sum() > 0, lambda y: y[:1, :3] + 1, lambda y: y * 2, (x,))
        by_size = torch.cond(x.shape[0] > 3, torch.sin, torch.tanh, (x,))
        loop = torch.while_loop(lambda n, y: y.abs().sum() > 1, lambda n, y: (n + 1, y / 2), (tensor(0), x))
        rows = map_rows(lambda row, whole: (whole @ row).sum(), x, x + 1)
        running = scan(lambda total, row: (total / 2 + row, total * row), x[0] * 2, x)
        with torch.no_grad():
            frozen = self.layer(x)
        return branch, uneven, by_size, loop, rows, running, frozen


class Autocast(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(4, 4, bias=False)

    def forward(self, x: Tensor) -> Any:
        with torch.autocast("cpu", torch.bfloat16):
            y = self.layer(x)
            with torch.autocast("cpu", enabled=False):
                return y, self.layer(x)


def arguments() -> Fixture:
    def run(pair: list[Tensor], named: dict[str, Tensor], absent: None, factor: float) -> Any:
        return pair[0] * factor, absent, {"sum": pair[1] + named["w"], "parts": [pair[0], {"last": named["w"]}]}, 7

    call = {"pair": [randn(2), randn(3)], "named": {"w": randn(3)}, "absent": None, "factor": 1.5}
    return Fixture(Formula(run), [call])


class Weights(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        storage = randn(6, 8)
        self.turned, self.part = nn.Parameter(storage.T), nn.Parameter(storage[1:4, 2::3])
        self.tied, self.spread = self.turned, nn.Buffer(randn(3, 1).expand(3, 2))
        self.empty, self.plain = nn.Buffer(torch.zeros(0, 2)), randn(2)
        self.convolution = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Any:
        joined = torch.cat([self.part + self.spread, self.empty]) * self.plain
        return self.turned @ self.tied.T, joined, self.convolution(x)


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            [
                nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2),
                nn.GRU(3, 4, batch_first=True),
                nn.RNN(3, 4, bias=False),
            ]
        )
        self.cells = nn.ModuleList([nn.LSTMCell(3, 4), nn.GRUCell(3, 4), nn.RNNCell(3, 4, nonlinearity="relu")])

    def forward(self, x: Tensor) -> Any:
        return (
            [layer(x) for layer in self.layers],
            [cell(x[0]) for cell in self.cells],
            self.layers[2](x.repeat(90, 1, 1))[1],
        )


class Quantized(nn.Module):
    """Scales are powers of two, so that floats and integers round alike."""

    def __init__(self) -> None:
        super().__init__()
        self.kernel = nn.Buffer(torch.randint(-127, 128, (4, 2, 3, 3), dtype=torch.int8))
        self.matrix = nn.Buffer(torch.randint(-127, 128, (4, 64), dtype=torch.int8))
        self.nibbles = nn.Buffer(torch.randint(-8, 8, (4, 64), dtype=torch.int8))
        self.scales, self.zeros = nn.Buffer(2.0 ** -torch.arange(6, 10)), nn.Buffer(torch.zeros(4, dtype=torch.int64))
        self.group_scales, self.group_zeros = (
            nn.Buffer(torch.rand(4, 2)),
            nn.Buffer(torch.randint(-3, 3, (4, 2)).float()),
        )

    def forward(self, x: Tensor) -> Any:
        ops, bytes_ = torch.ops.quantized_decomposed, (-128, 127, torch.int8)
        rounded = ops.dequantize_per_tensor(ops.quantize_per_tensor(x, 1 / 32, -9, *bytes_), 1 / 32, -9, *bytes_)
        kernel = ops.dequantize_per_channel(self.kernel, self.scales, self.zeros, 0, *bytes_)
        matrix = ops.dequantize_per_channel(self.matrix, self.scales, self.zeros, 0, *bytes_)
        groups = (self.nibbles, self.group_scales, self.group_zeros, -8, 7, torch.int8, 32, torch.float32)
        return (
            ops.quantize_per_tensor(
                F.conv2d(rounded, kernel, self.scales, padding=1).relu(), 1 / 8, 3, 0, 255, torch.uint8
            ),
            F.linear(rounded.flatten(1), ops.dequantize_per_tensor(self.matrix, 1 / 64, 2, *bytes_)),
            F.linear(x.flatten(1), matrix),
            F.linear(x.flatten(1), ops.dequantize_per_channel_group(*groups)),
            x.flatten(1).mm(self.matrix.t().to(x.dtype)) * self.scales,  # as torchao spells int8 weights
        )


class Decoder(nn.Module):
    """One layer of a language model, with rotary embeddings, shared key heads and a cache."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.norms = nn.Embedding(20, 64), nn.ModuleList(nn.RMSNorm(64, 1e-5) for _ in range(2))
        self.query, self.key, self.value, self.out = (nn.Linear(64, size, False) for size in (64, 32, 32, 64))
        self.gate, self.up, self.down = nn.Linear(64, 24, False), nn.Linear(64, 24, False), nn.Linear(24, 64, False)
        self.keys, self.values = (nn.Buffer(torch.zeros(1, 1, 16, 32)) for _ in range(2))

    def forward(self, ids: Tensor, positions: Tensor) -> Any:
        angles = (positions[:, None] / 100 ** (torch.arange(16) / 16)).repeat(1, 2)

        def heads(x: Tensor) -> Tensor:
            return x.view(1, ids.shape[0], -1, 32).transpose(1, 2)

        def rotated(x: Tensor) -> Tensor:
            return x * angles.cos() + torch.cat([-x[..., 16:], x[..., :16]], -1) * angles.sin()

        x = self.words(ids)
        normed = self.norms[0](x)
        query = rotated(heads(self.query(normed)))
        self.keys.index_copy_(2, positions, rotated(heads(self.key(normed))))
        self.values.index_copy_(2, positions, heads(self.value(normed)))
        mask = torch.arange(16) <= positions[:, None]
        mixed = F.scaled_dot_product_attention(query, self.keys, self.values, mask, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).reshape(-1, 64))
        normed = self.norms[1](x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


def decoder() -> Fixture:
    calls = [{"ids": torch.arange(*span) + 3, "positions": torch.arange(*span)} for span in [(0, 5), (5, 6), (6, 9)]]
    tokens = {0: Dim("tokens", max=16)}
    return Fixture(Decoder(), calls, [tokens, tokens])


class Unsupported(nn.Module):
    """Left in training mode, and with operators that have no rule."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Dropout(), nn.BatchNorm1d(4), nn.Dropout())

    def forward(self, x: Tensor) -> Any:
        return torch.linalg.matrix_exp(self.layers(x)) + 1


def fixtures() -> dict[str, Fixture]:
    torch.manual_seed(0)
    state = Fixture(State(), [{"x": randn(2, 4), "scratch": randn(2, 3)} for _ in range(3)])
    rows = [{"x": randn(n, 4).abs() * tensor(signs)} for n, signs in [(3, 1), (5, -1), (2, [-0.1, 1, 1, 1])]]
    quantized = Fixture(Quantized(), [{"x": randn(2, 2, 4, 8)}])
    return {
        "dynamic_sizes": dynamic_sizes(),
        "conditions": conditions(),
        "state": state,
        "state_core": replace(state, decompose=True),
        "aliases": aliases(),
        "control": Fixture(Control(), rows, [{0: AUTO}]),
        "autocast": Fixture(Autocast(), rows[:1]),
        "arguments": arguments(),
        "weights": Fixture(Weights(), [{"x": randn(1, 2, 3, 3)}]),
        "recurrent": Fixture(Recurrent().eval(), [{"x": randn(3, 2, 3)}]),
        "quantized": quantized,
        "quantized_core": replace(quantized, decompose=True),
        "unsupported": Fixture(Unsupported(), [{"x": randn(4, 4)}]),
        "decoder": decoder(),
    }
