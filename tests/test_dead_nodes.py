"""An operator that vitric lacks refuses a model only if a result depends on it."""

import pytest
import torch
from support import check_agrees, module

import vitric


@torch.library.custom_op("test_dead_nodes::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> torch.Tensor:
    return x.add_(1).clone()


bump.register_fake(torch.empty_like)


def in_no_grad(x):
    with torch.no_grad():
        return torch.linalg.matrix_exp(x).sum() + 1


DEAD = {
    "alone": lambda x: torch.linalg.svd(x),
    "chain": lambda x: torch.linalg.matrix_exp(x).t().add_(1).sum().item(),
    "random": lambda x: torch.empty_like(x).cauchy_().mul_(2),
    "data_size": lambda x: torch.linalg.matrix_exp(x).nonzero().shape[0] + 1,
    "region": in_no_grad,
    "custom": lambda x: bump(x + 1),
}
ALIVE = {
    "in_place": lambda x: x[0].cauchy_(),
    "operand": lambda x: x.t().copy_(torch.linalg.matrix_exp(x)),
    "out": lambda x: torch.linalg.pinv(x + 0, out=x),
    "unknown_view": lambda x: torch._neg_view(x).add_(1),
    "custom": bump,
    "assertion": lambda x: torch._assert_async(torch.linalg.matrix_exp(x).sum() > 0),
}


def beside(aside):
    def forward(x):
        y = x * 2
        aside(y)
        return y + 1

    return forward


@pytest.mark.parametrize("name", DEAD)
def test_a_dead_node_is_no_reason_to_refuse(name):
    check_agrees(beside(DEAD[name]), [torch.eye(2)])


@pytest.mark.parametrize("name", ALIVE)
def test_a_node_with_an_effect_is_not_dead(name, tmp_path):
    # A file is read as it is, where `vitric.compile` would try to decompose what it lacks.
    net = module(lambda _, x: beside(ALIVE[name])(x))
    torch.export.save(torch.export.export(net, (torch.eye(2),)), tmp_path / "alive.pt2")
    with pytest.raises(vitric.UnsupportedError):
        vitric.load(tmp_path / "alive.pt2", "cpu")
