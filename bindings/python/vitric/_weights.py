"""The inputs of a `torch.compile` graph that are worth compiling in, and how to notice that one has changed."""

from typing import Any

import numpy as np
import torch

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_SAMPLES = 16


def is_python_float(node: Any) -> bool:
    """Dynamo passes a float that it takes to be dynamic as a tensor, and calls `item` on it."""
    return bool(getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)) and all(
        user.target == "item" for user in node.users
    )


def is_weight(node: Any) -> bool:
    """A parameter or a buffer."""
    marked = "_dynamo_static_input_type" in node.meta.get("tensor_dict", {})
    return marked or isinstance(node.meta.get("example_value"), torch.nn.Parameter)


class Weight:
    """A tensor as it was when it was compiled in.

    PyTorch counts every change but those made through `.data` or another library's view. Comparing a few elements
    catches such a change if it is to the whole tensor. Comparing all would cost as much as running the model.
    """

    def __init__(self, tensor: Any) -> None:
        self._address, self._version = tensor.data_ptr(), tensor._version
        each_axis = round(_SAMPLES ** (1 / max(1, sum(size > 1 for size in tensor.shape))))
        steps = [slice(None, None, max(1, size // each_axis)) for size in tensor.shape]
        # This view also keeps the memory alive, so that no other tensor can take its address.
        self._samples = np.from_dlpack(tensor.detach().view(_INTEGERS[tensor.element_size()])[*steps, ...])
        self._seen = self._samples.tobytes()

    @staticmethod
    def can_watch(tensor: Any) -> bool:
        """A tensor that was made in inference mode keeps no count of its changes."""
        return tensor.is_cpu and not tensor.is_inference() and tensor.element_size() in _INTEGERS

    def matches(self, tensor: Any) -> bool:
        return (
            tensor.data_ptr() == self._address
            and tensor._version == self._version
            and self._samples.tobytes() == self._seen
        )


class Number:
    """A Python float as it was when it was compiled in. It stands in for Dynamo's tensor while the graph is traced."""

    def __init__(self, tensor: Any) -> None:
        self._value = tensor.item()

    def item(self) -> Any:
        return self._value

    def matches(self, tensor: Any) -> bool:
        return repr(tensor.item()) == repr(self._value)
