"""Exports ResNet-50 from PyTorch, and classifies a picture with the vitric command.

    pip install torch timm pillow
    python examples/resnet50/classify.py PICTURE

The first run downloads the weights from huggingface.co and writes resnet50.pt2. Python then only decodes the picture
and names the classes: the model runs in vitric.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from timm.data import ImageNetInfo, create_transform, resolve_data_config
from torch import Tensor, nn

WEIGHTS = "resnet50.a1_in1k"


class Classifier(nn.Module):
    """Gives its result a name, which becomes the name of vitric's output file."""

    def __init__(self) -> None:
        super().__init__()
        self.net = timm.create_model(WEIGHTS, pretrained=True)

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        return {"probabilities": self.net(image).softmax(1)}


def export(path: Path) -> None:
    program = torch.export.export(Classifier().eval(), (torch.zeros(1, 3, 224, 224),))
    partial = path.with_suffix(".partial.pt2")
    torch.export.save(program, partial)
    partial.replace(path)


def read_picture(path: Path) -> np.ndarray:
    """The picture, upright, cropped and normalised as the model was trained."""
    config = resolve_data_config(timm.models.get_pretrained_cfg(WEIGHTS).to_dict())
    with Image.open(path) as picture:
        return np.asarray(create_transform(**config)(ImageOps.exif_transpose(picture).convert("RGB"))[None])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--model", type=Path, default=Path("resnet50.pt2"), help="exported here unless it exists")
    parser.add_argument("--vitric", default="vitric", help="the vitric command")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()

    try:
        image = read_picture(options.picture)
        if not options.model.exists():
            export(options.model)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            np.save(folder / "image.npy", image)
            files: list[str | Path] = ["--input", folder / "image.npy", "--output-dir", folder]
            subprocess.run([options.vitric, "run", options.model, "--device", options.device, *files], check=True)
            probabilities = np.load(folder / "probabilities.npy")[0]
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")

    classes = ImageNetInfo()
    for index in probabilities.argsort()[::-1][:5]:
        print(f"{probabilities[index]:6.1%}  {classes.index_to_description(int(index))}")


if __name__ == "__main__":
    main()
