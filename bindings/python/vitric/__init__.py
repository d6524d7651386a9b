"""Runs PyTorch and TOSA models on any Vulkan GPU or on the CPU.

model = vitric.load("model.pt2")
result = model(x)  # NumPy arrays or PyTorch tensors in, the same kind out
"""

from ._errors import DeviceError, Error, FileError, InvalidError, UnpredictableError, UnsupportedError
from ._model import Model, TensorInfo, compile, load
from ._native import VERSION

__version__: str = VERSION

__all__ = [
    "DeviceError",
    "Error",
    "FileError",
    "InvalidError",
    "Model",
    "TensorInfo",
    "UnpredictableError",
    "UnsupportedError",
    "compile",
    "load",
]
