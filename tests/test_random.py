"""Random numbers: their distributions, their seeds, and that all devices draw the same."""

import numpy as np
import pytest
import torch
from scipy import stats
from support import module

import vitric

COUNT = 20_000
UNLIKELY = 1e-4


def drawing(draw, device="cpu"):
    model = vitric.compile(module(lambda _, x: draw(x)), torch.zeros(COUNT), device=device)
    return model, lambda: model(np.zeros(COUNT, np.float32))


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (torch.rand_like, stats.uniform()),
        (torch.randn_like, stats.norm()),
        (lambda x: torch.randn(x.shape, dtype=torch.float64) * 2 + 1, stats.norm(1, 2)),
        (lambda x: x.clone().exponential_(4), stats.expon(scale=0.25)),
    ],
)
def test_continuous_distributions(draw, law):
    _, sample = drawing(draw)
    first, second = sample(), sample()
    assert stats.kstest(first, law.cdf).pvalue > UNLIKELY
    assert stats.pearsonr(first, second).pvalue > UNLIKELY
    assert stats.pearsonr(first[1:], first[:-1]).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("draw", "shares"),
    [
        (lambda x: torch.randint(0, 5, x.shape), [0.2] * 5),
        (lambda x: torch.bernoulli(x + 0.3), [0.7, 0.3]),
        (lambda x: torch.multinomial(x[:3] + torch.tensor([1.0, 2.0, 5.0]), COUNT, True), [0.125, 0.25, 0.625]),
        (lambda x: torch.multinomial(x[:, None] + torch.tensor([1.0, 3.0]), 1)[:, 0], [0.25, 0.75]),
    ],
)
def test_discrete_distributions(draw, shares):
    counts = np.bincount(drawing(draw)[1]().astype(np.int64))
    assert stats.chisquare(counts, COUNT * np.array(shares)).pvalue > UNLIKELY


def test_a_seed_gives_the_same_numbers_on_every_device():
    samples = []
    for device in ("reference", "cpu", "vulkan"):
        model, sample = drawing(torch.rand_like, device)
        unseeded = sample()
        model.state.seed(7)
        samples.append(sample())
        assert not np.array_equal(unseeded, samples[-1])
        model.reset()
        np.testing.assert_array_equal(sample(), unseeded)
    np.testing.assert_array_equal(samples[0], samples[1])
    np.testing.assert_array_equal(samples[0], samples[2])
