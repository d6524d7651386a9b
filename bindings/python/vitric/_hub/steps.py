"""The steps of an export: find the task, trace its functions, check them, quantise, and write."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import transformers
from transformers.models.auto import modeling_auto

from .. import _native
from .._errors import Error, FileError, UnsupportedError
from .._export import read_programs, summary
from .embedding import Embedding
from .language import Language
from .pictures import Pictures
from .speech import Speech
from .task import TOLERANCE, Task, differs, find_file

_LEAST_CONTEXT = 32


def _find_task(source: str, context: int | None) -> Task:
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    saved_as = next(iter(config.architectures or ()), None)

    def is_for(kind: str) -> bool:
        names = getattr(modeling_auto, f"MODEL{kind}_MAPPING_NAMES").get(config.model_type, ())
        names = (names,) if isinstance(names, str) else names
        return saved_as in names if saved_as else bool(names)

    is_embedder = find_file(source, "modules.json") is not None
    if not is_embedder and (is_for("_FOR_CAUSAL_LM") or is_for("_FOR_SEQ_TO_SEQ_CAUSAL_LM")):
        return Language(source, config.is_encoder_decoder, context)
    if not is_embedder and config.is_encoder_decoder and is_for("") and hasattr(config, "vocab_size"):
        return Language(source, True, context)
    if context is not None:
        raise ValueError("only a language model has a `context` to choose")
    if is_for("_FOR_SPEECH_SEQ_2_SEQ"):
        return Speech(source)
    if is_for("_FOR_OBJECT_DETECTION") or is_for("_FOR_IMAGE_CLASSIFICATION") or config.model_type == "timm_wrapper":
        return Pictures(source, detects=is_for("_FOR_OBJECT_DETECTION"))
    if is_embedder or (hasattr(config, "vocab_size") and (is_for("") or is_for("_FOR_MASKED_LM"))):
        return Embedding(source)
    raise UnsupportedError(
        f"a {saved_as or config.model_type} is not a language model, an embedder, a speech model of Whisper's kind, "
        "an image classifier or a detector. Export its graph with `torch.export`, and call that with `vitric run`"
    )


@contextmanager
def _step(source: str, doing: str) -> Iterator[None]:
    """PyTorch and transformers raise many kinds of exception, often with pages of text."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{source}: {error}") from error
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        kind = FileError if doing == "load" else UnsupportedError
        cause = str(error).strip().partition("\n")[0] if isinstance(error, OSError) else summary(error)
        raise kind(f"{source}: cannot {doing} the model: {cause}") from error


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers warns of what the checks settle."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)


def _with_assets(graph: _native.Graph, task: Task) -> _native.Graph:
    if task.tokenizer is not None:
        graph = graph.with_asset("tokenizer.json", task.tokenizer.backend_tokenizer.to_str().encode())
    return graph.with_asset("task.json", json.dumps({task.key: task.settings()}).encode())


def _check_arguments(source: str, path: Path, weights: str | None, activations: str, context: int | None) -> None:
    if weights not in (None, "int8", "int4"):
        raise ValueError(f"expected the weights None, 'int8' or 'int4', got {weights!r}")
    if activations not in ("dynamic", "float"):
        raise ValueError(f"expected the activations 'dynamic' or 'float', got {activations!r}")
    if context is not None and context < _LEAST_CONTEXT:
        raise ValueError(f"expected a context of at least {_LEAST_CONTEXT} tokens, got {context}")
    if os.path.isfile(source):
        raise FileError(f"{source}: it is a file; give the model's folder, or its name on the Hub")
    if path.suffix != ".vitric" or path.is_dir():
        raise FileError(f"{path}: expected the name of a file that ends in .vitric")


def run(source: str, path: str, weights: str | None, activations: str, context: int | None) -> str:
    _check_arguments(source, Path(path), weights, activations, context)
    with torch.no_grad(), _quietly():
        with _step(source, "load"):
            task = _find_task(source, context)
        with _step(source, "trace"):
            graph = _with_assets(read_programs(task.programs(), share_state=True), task)
        with _step(source, "check"):
            if (distance := task.distance(graph)) > TOLERANCE:
                raise differs(f"its outputs are {distance:.1e} away")
            task.check(graph)
            lines = [f"relative error against transformers: {distance:.1e}"]
            if weights:
                function, calls = task.calibration()
                rounding = None if activations == "float" else activations
                graph, _ = graph.quantize((weights, rounding, task.group, list(task.unquantised), function), calls)
                if not math.isfinite(distance := task.distance(graph)) or distance > 1e30:
                    raise differs(f"in {weights} its outputs are not finite")
                lines.append(f"with {weights} weights: {distance:.1e}")
    graph.save(path, None, False)
    return "\n".join([f"{path}: {task.description}, {os.path.getsize(path) / 1e6:.1f} MB", *lines])
