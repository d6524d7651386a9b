import os
from pathlib import Path
from typing import Any

import pytest
import torch
from support import module

import vitric


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory: pytest.TempPathFactory) -> None:
    """Keeps the tests' pipelines out of the user's cache."""
    os.environ["VITRIC_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded() -> None:
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def models(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder of small compiled models, for the doors that take a file."""
    folder = tmp_path_factory.mktemp("models")
    rows = torch.export.Dim("rows", max=100)

    def add(_: Any, x: Any, y: Any) -> Any:
        return x + y

    def count(self: Any, x: Any, step: Any) -> Any:
        self.total.add_(x.sum())
        x.add_(step)
        return self.total + 0, step + 1

    pair = (torch.ones(2, 3), torch.ones(2, 3))
    vitric.compile(module(add), pair, dynamic_shapes=({0: rows}, {0: rows}), device="cpu").save(folder / "add.vitric")
    counter = module(count, total=torch.nn.Buffer(torch.zeros(())))
    shapes = (None, torch.export.Dim.DYNAMIC)
    vitric.compile(counter, (torch.ones(2), 3), dynamic_shapes=shapes, device="cpu").save(folder / "count.vitric")
    return folder
