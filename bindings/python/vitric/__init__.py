"""Runs PyTorch, ONNX and TOSA models on any Vulkan GPU or on the CPU.

model = vitric.load("model.pt2")
result = model(x)  # NumPy arrays or PyTorch tensors in, the same kind out
"""

from ._errors import DeviceError, Error, FileError, InvalidError, UnpredictableError, UnsupportedError
from ._function import Function, TensorInfo
from ._model import Model, compile, load
from ._native import VERSION, DeviceTensor
from ._operators import register_operator
from ._report import LayerError, QuantizeReport
from ._session import Session, State

__version__: str = VERSION

__all__ = [
    "DeviceError",
    "DeviceTensor",
    "Error",
    "FileError",
    "Function",
    "InvalidError",
    "LayerError",
    "Model",
    "QuantizeReport",
    "Session",
    "State",
    "TensorInfo",
    "UnpredictableError",
    "UnsupportedError",
    "compile",
    "load",
    "register_operator",
]
