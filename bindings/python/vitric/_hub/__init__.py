"""From a model of the Hugging Face Hub to one `.vitric` file with all that its task needs.

Only this module is imported with the package. The others need PyTorch and transformers.
"""

import os
from typing import Literal


def export(
    source: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    weights: Literal["int8", "int4"] | None = None,
    activations: Literal["dynamic", "float"] = "dynamic",
    context: int | None = None,
) -> str:
    """Does what `vitric export` does, and gives its report. Nothing is written unless transformers agrees with it.

    Args:
        source: A name on the Hub, or a folder from `save_pretrained`. Code that comes with a model is never run.
        path: The `.vitric` file to write.
        weights: What the weights become. By default they are f32.
        activations: What those of quantised layers are: 8 bits with scales that each call finds, or floats.
        context: How many tokens a language model's cache holds. The default is the model's limit, and at most 4096.
    """
    try:
        from .steps import run
    except ModuleNotFoundError as error:
        raise ImportError(f"`export` needs {error.name}; install vitric with its `export` extra") from error
    return run(os.fspath(source), os.fspath(path), weights, activations, context)
