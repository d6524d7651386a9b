"""Trains a small network on handwritten digits, and exports it with one digit that it has not seen.

    pip install torch scikit-learn
    python examples/digits/train.py

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository,
CC BY 4.0), as scikit-learn ships it: 1,797 pictures of 8 by 8 pixels.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

FOLDER = Path(__file__).parent
HELD_OUT = 360
EPOCHS = 30


class Digits(nn.Module):
    """Takes pictures of shape [batch, 1, 8, 8], with ink from 0 to 1."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Linear(32 * 4 * 4, 10),
        )

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        scores = self.layers(image)
        return {"digit": scores.argmax(1), "probabilities": scores.softmax(1)}


def train(images: Tensor, labels: Tensor) -> Digits:
    model = Digits()
    optimiser = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(64):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model.layers(images[batch]), labels[batch]).backward()
            optimiser.step()
    return model.eval()


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    data = load_digits()
    images, labels = torch.tensor(data.images / 16, dtype=torch.float32)[:, None], torch.tensor(data.target)
    model = train(images[:-HELD_OUT], labels[:-HELD_OUT])

    images, labels = images[-HELD_OUT:], labels[-HELD_OUT:]
    print(f"right on {(model(images)['digit'] == labels).float().mean():.1%} of {HELD_OUT} held-out digits")
    seven = images[labels == 7][:1]
    np.save(FOLDER / "seven.npy", seven.numpy())
    print("PyTorch on seven.npy:", model(seven))

    batch = torch.export.Dim("batch", min=1, max=4096)
    program = torch.export.export(model, (images[:2].clone(),), dynamic_shapes=({0: batch},))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # these hold the paths of the machine that ran the export
    torch.export.save(program, FOLDER / "digits.pt2")


if __name__ == "__main__":
    main()
