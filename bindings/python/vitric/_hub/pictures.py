"""Image classifiers and detectors, with their processors' resizing, cropping and normalisation."""

from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.export import Dim
from transformers import AutoImageProcessor, AutoModelForImageClassification, AutoModelForObjectDetection

from .. import _native
from .._errors import UnsupportedError
from .._model import Model, Target
from .task import Task, differs, load_model, relative_error, trace

_FILTERS = {Image.Resampling.BILINEAR: "bilinear", Image.Resampling.BICUBIC: "bicubic"}
_CONVNEXT_UNCROPPED = 384
"""From this size on, processors with a `crop_pct` stretch a picture instead."""
_LEVELS = 2.5
"""How many of its 256 levels a prepared pixel may be from the processor's, which resizes in fixed point."""


@dataclass
class _Recipe:
    resize: dict[str, Any]
    """As in `task.json`."""
    mode: str
    crop: tuple[int, int] | None
    scale: float
    mean: Any
    deviation: Any
    rounds_margin: bool = False
    """Whether half of an odd margin is rounded to even, as torchvision does, and not down."""


def _timm_recipe(config: dict[str, Any]) -> _Recipe:
    _, height, width = config["input_size"]
    sizes = [int(size / config["crop_pct"]) for size in (height, width)]
    if config.get("crop_mode") not in ("center", "squash") or config["interpolation"] not in _FILTERS.values():
        raise UnsupportedError(f"vitric cannot prepare pictures as timm does for {config}")
    resize = {"shortest": sizes[0]} if config["crop_mode"] == "center" else {"exactly": sizes}
    return _Recipe(resize, config["interpolation"], (height, width), 1 / 255, config["mean"], config["std"], True)


def _recipe(processor: Any) -> _Recipe:
    if hasattr(processor, "data_config"):
        return _timm_recipe(processor.data_config)
    if not processor.do_resize or processor.resample not in _FILTERS:
        raise UnsupportedError("its processor does not resize pictures with a bilinear or a bicubic filter")
    crop = (processor.crop_size["height"], processor.crop_size["width"]) if processor.do_center_crop else None
    share = getattr(processor, "crop_pct", None)
    resize: dict[str, Any]
    match {name: size for name, size in dict(processor.size).items() if size}:
        case {"height": height, "width": width}:
            resize = {"exactly": [height, width]}
        case {"shortest_edge": edge, "longest_edge": longest}:
            resize = {"shortest_and_longest": [edge, longest]}
        case {"shortest_edge": edge} if share and crop is None and edge >= _CONVNEXT_UNCROPPED:
            resize = {"exactly": [edge, edge]}
        case {"shortest_edge": edge} if share:
            resize, crop = {"shortest": int(edge / share)}, crop or (edge, edge)
        case {"shortest_edge": edge}:
            resize = {"shortest": edge}
        case {"max_height": height, "max_width": width}:
            resize = {"within": [height, width]}
        case other:
            raise UnsupportedError(f"vitric cannot resize pictures to {other}")
    mean, deviation = (processor.image_mean, processor.image_std) if processor.do_normalize else (0.0, 1.0)
    scale = processor.rescale_factor if processor.do_rescale else 1.0
    return _Recipe(resize, _FILTERS[processor.resample], crop, scale, mean, deviation)


class _Prepare(nn.Module):
    def __init__(self, recipe: _Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.mean, self.deviation = (torch.tensor(x).reshape(-1, 1, 1) for x in (recipe.mean, recipe.deviation))

    def forward(self, picture: Tensor, height: int, width: int) -> dict[str, Tensor]:
        """Takes `uint8[rows, columns, 3]`. As in Pillow, rows are resized first, and each pass is rounded to bytes."""
        height, width = self.recipe.resize.get("exactly", (height, width))
        pixels = picture.permute(2, 0, 1)[None].float()
        for size in ((picture.shape[0], width), (height, width)):
            pixels = nn.functional.interpolate(pixels, size, mode=self.recipe.mode, antialias=True)
            pixels = (pixels + 0.5).floor().clamp(0, 255)
        for axis, kept in enumerate(self.recipe.crop or (), 2):
            margin = pixels.shape[axis] - kept
            start = margin // 2 + (margin % 4 // 3 if self.recipe.rounds_margin else 0)
            pixels = pixels.index_select(axis, torch.arange(kept) + start)
        return {"pixel_values": (pixels * self.recipe.scale - self.mean) / self.deviation}


class _Classify(nn.Module):
    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        self.model, self.processor = model, processor

    def forward(self, pixel_values: Tensor) -> dict[str, Tensor]:
        logits, config = self.model(pixel_values=pixel_values).logits, self.model.config
        are_apart = config.num_labels == 1 or getattr(config, "problem_type", None) == "multi_label_classification"
        return {"logits": logits, "scores": logits[0].sigmoid() if are_apart else logits[0].softmax(0)}


class _Detect(_Classify):
    def forward(self, pixel_values: Tensor) -> dict[str, Tensor]:
        """Gives every box, as shares of the picture's width and height."""
        outputs = self.model(pixel_values=pixel_values)
        # The processor would drop a box whose score is not a number, and so hide an overflow.
        logits, outputs.logits = outputs.logits, outputs.logits.nan_to_num()
        found = self.processor.post_process_object_detection(outputs, threshold=-1.0)[0]
        return {"logits": logits, **found, "scores": torch.where(logits.isnan().any(), torch.nan, found["scores"])}


def _example(height: int, width: int) -> Tensor:
    """Rings and stripes, so that a wrong size, crop or filter shows."""
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    waves = torch.stack([torch.sin((x * x + y * y) / 900), torch.sin(x / 3), torch.cos(y / 5 + x / 11)], 2)
    return (127.5 + 127 * waves).to(torch.uint8)


class Pictures(Task):
    key = "picture"

    def __init__(self, source: str, detects: bool) -> None:
        self.detects, self.description = detects, "a detector" if detects else "an image classifier"
        self.processor = AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        self.recipe = _recipe(self.processor)
        model = load_model(AutoModelForObjectDetection if detects else AutoModelForImageClassification, source)
        self.module = (_Detect if detects else _Classify)(model, self.processor)

    def _processed(self, picture: Tensor) -> Any:
        return self.processor(Image.fromarray(picture.numpy()), return_tensors="pt")["pixel_values"]

    def programs(self) -> dict[str, Any]:
        picture = _example(333, 500)
        pixels = self._processed(picture).contiguous()
        is_fixed = "exactly" in self.recipe.resize
        size = None if is_fixed else Dim.DYNAMIC
        sizes = self.recipe.resize["exactly"] if is_fixed else (2 * pixels.shape[2] + 1, 2 * pixels.shape[3] + 3)
        examples = {"picture": (picture, {0: Dim("rows", min=1), 1: Dim("columns", min=1)})}
        varying = None if is_fixed or self.recipe.crop else {2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
        return {
            "prepare": trace(
                _Prepare(self.recipe), {**examples, "height": (sizes[0], size), "width": (sizes[1], size)}
            ),
            "model": trace(self.module, {"pixel_values": (pixels, varying)}),
        }

    def settings(self) -> dict[str, Any]:
        config = self.module.model.config
        labels = [str(config.id2label.get(label, label)) for label in range(max(config.id2label) + 1)]
        return {"resize": self.recipe.resize, "labels": labels, "detects": self.detects}

    def distance(self, graph: _native.Graph) -> float:
        pixels = self._processed(_example(420, 131))
        got, expected = Model(graph, Target("cpu"))(pixels), self.module(pixels)
        errors = [relative_error(got["logits"], expected["logits"])]
        # A detector may order its boxes by score, and those that all but tie either way.
        for name in ("scores", "boxes") if self.detects else ():
            errors.append(relative_error(got[name].sort(0).values, expected[name].sort(0).values))
        return max(errors)

    def check(self, graph: _native.Graph) -> None:
        level = self.recipe.scale / torch.tensor(self.recipe.deviation).min()
        for height, width in ((333, 500), (901, 407), (37, 37)):
            picture = _example(height, width)
            got = torch.as_tensor(_native.prepare_picture(graph, (picture.numpy().tobytes(), width, height)))
            expected = self._processed(picture)
            if got.shape != expected.shape or (got - expected).abs().max() > _LEVELS * level:
                raise differs(
                    f"it prepares a picture of {width} by {height} unlike its {type(self.processor).__name__}"
                )
