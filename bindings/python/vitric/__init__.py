"""Runs PyTorch, ONNX and TOSA models on any Vulkan GPU or on the CPU.

model = vitric.load("model.pt2")
result = model(x)  # NumPy arrays or PyTorch tensors in, the same kind out
"""

from ._errors import DeviceError, Error, FileError, InvalidError, UnpredictableError, UnsupportedError
from ._function import Function, TensorInfo
from ._hub import export
from ._model import Model, compile, load
from ._native import VERSION, DeviceTensor
from ._operators import register_operator
from ._report import LayerError, QuantizeReport
from ._session import Session, State
from ._tasks import Embedder, Finding, Generation, Recognizer, Segment, TextGenerator, Transcriber, Transcription

__version__: str = VERSION

__all__ = [
    "DeviceError",
    "DeviceTensor",
    "Embedder",
    "Error",
    "FileError",
    "Finding",
    "Function",
    "Generation",
    "InvalidError",
    "LayerError",
    "Model",
    "QuantizeReport",
    "Recognizer",
    "Segment",
    "Session",
    "State",
    "TensorInfo",
    "TextGenerator",
    "Transcriber",
    "Transcription",
    "UnpredictableError",
    "UnsupportedError",
    "compile",
    "export",
    "load",
    "register_operator",
]
