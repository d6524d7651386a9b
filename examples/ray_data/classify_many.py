"""Classifies many pictures of digits with Ray Data, on one machine or on a cluster.

    pip install . "ray[data]"
    python examples/ray_data/classify_many.py --pictures 100000 [--address auto]

The model travels to the workers as a pickle, so they need vitric, but neither the file nor PyTorch. Each prepares it
once, for the best device of its own machine.
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import ray

import vitric

DIGITS = Path(__file__).parent.parent / "digits"
Batch = dict[str, Any]


class Classify:
    """Ray makes one of these in each worker, and passes it batch after batch."""

    def __init__(self, model: vitric.Model) -> None:
        self.model = model

    def __call__(self, batch: Batch) -> Batch:
        return {"id": batch["id"], "digit": self.model(image=batch["image"])["digit"]}


def draw(batch: Batch, seven: Any) -> Batch:
    """Stands in for reading a data set: a picture with an even number is a seven, and the others are a stroke."""
    stroke = np.zeros_like(seven)
    stroke[..., 3:5] = 1
    return {"id": batch["id"], "image": np.concatenate([seven, stroke])[batch["id"] % 2]}


def main() -> None:
    parser = argparse.ArgumentParser(description="Classifies many pictures of digits with Ray Data.")
    parser.add_argument("--pictures", type=int, default=10_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--address", default="local", help="a running cluster, instead of a new local one")
    arguments = parser.parse_args()

    if arguments.address == "local":
        # The workers hold a processor each, and drawing needs one more.
        ray.init("local", num_cpus=arguments.workers + 1, include_dashboard=False)
    else:
        ray.init(arguments.address)

    model = vitric.load(DIGITS / "digits.pt2", threads=1)  # Ray gives each worker one processor.
    results = (
        ray.data.range(arguments.pictures)
        .map_batches(draw, fn_kwargs={"seven": np.load(DIGITS / "seven.npy")})
        .map_batches(
            Classify,
            fn_constructor_args=(model,),
            batch_size=256,
            num_cpus=1,
            compute=ray.data.ActorPoolStrategy(size=arguments.workers),
        )
    )
    counts = Counter(digit for batch in results.iter_batches() for digit in batch["digit"].tolist())
    for digit, count in sorted(counts.items()):
        print(f"digit {digit}: {count} pictures")


if __name__ == "__main__":
    main()
