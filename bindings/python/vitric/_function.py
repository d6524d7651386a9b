"""One function of a model, and its calls."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._structure import Tree, bind, builder, flatten


class TensorInfo(NamedTuple):
    """An input, an output or a variable. Nested arguments and results are flattened."""

    name: str
    dtype: str
    """As in messages: `f32`, `bf16`, `i64`, `bool`."""
    shape: tuple[int | str, ...]
    """A dynamic size is a formula, such as `2*s0`."""

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]"


def describe(tensors: list[Any]) -> tuple[TensorInfo, ...]:
    return tuple(TensorInfo(name, dtype, tuple(shape)) for name, dtype, shape, _ in tensors)


class Function:
    """A function of a model, with working memory of its own. Several threads may call it at once.

    If it has state, such as a key/value cache, its calls take turns with all others on that state.
    """

    name: str
    device: str
    """Where it runs: `cpu`, `vulkan:N` or `reference`."""
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]

    def __init__(self, function: _native.Function, signature: Any, device: _native.Device) -> None:
        self._function, self._device, self.device = function, device, device.id
        self.name, inputs, outputs, updated, parameters, result = signature
        self.inputs, self.outputs = describe(inputs), describe(outputs)
        self._parameters = {name: Tree.of(tree) for name, tree in parameters}
        self._result = Tree.of(result)
        self._build = builder(self._result, [is_number for *_, is_number in outputs])
        self._is_flat = all(tree.kind == "leaf" for tree in self._parameters.values())
        leaves = [leaf for tree in self._parameters.values() for leaf in tree.leaves()]
        places = {leaf.value: place for place, leaf in enumerate(leaves) if leaf.kind == "leaf"}
        self._updated = {places[position]: self.inputs[position].name for position in updated}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the model on the arguments that its `forward` takes, and returns what that returns.

        The results are new PyTorch tensors if any argument is one, and otherwise new NumPy arrays. An argument that the
        model changes in place is changed here too. The GIL is released meanwhile.
        """
        if kwargs or not self._is_flat:
            args = self._bind(args, kwargs)
        return self._build(self._call_updating(args) if self._updated else self._function.call(args))

    def call_into(self, out: Any, /, *args: Any, **kwargs: Any) -> None:
        """As a call, but writes the result into `out`, which is nested as the result is.

        Its tensors may be strided, and must overlap neither an input nor each other.
        """
        args = self._bind(args, kwargs)
        parts = zip(self._result.leaves(), flatten(self._result, out, f"{self.name}: `out`"), strict=True)
        destinations = tuple([part for leaf, part in parts if leaf.kind == "leaf"])
        self._call_updating(args, destinations)

    def call_on_device(self, /, *args: Any, **kwargs: Any) -> Any:
        """As a call, but each tensor in the result is a `DeviceTensor`. Later calls leave those as they are."""
        results = self._updating(self._bind(args, kwargs), self._function.call_on_device)
        return self._build(results)

    def upload(self, tensor: Any) -> _native.DeviceTensor:
        """A copy of a NumPy array or a PyTorch tensor that stays on the device, for any function there to take."""
        return self._device.upload(tensor)

    def _call_updating(
        self, args: tuple[Any, ...], destinations: tuple[Any, ...] | None = None, to_torch: bool = False
    ) -> list[Any]:
        return self._updating(args, lambda given: self._function.call(given, destinations, to_torch))

    def _updating(self, args: tuple[Any, ...], call: Callable[[tuple[Any, ...]], list[Any]]) -> list[Any]:
        """Makes a call, which writes to the inputs that the model changes."""
        self._check_writable(args)
        # A view that stands for the negation of its memory cannot be written through DLPack.
        places = [place for place in self._updated if place < len(args) and getattr(args[place], "is_neg", bool)()]
        copies = {place: args[place].resolve_neg() for place in places}
        results = call(tuple(copies.get(place, argument) for place, argument in enumerate(args)))
        for place, copy in copies.items():
            args[place][...] = copy
        return results

    def _check_writable(self, args: tuple[Any, ...]) -> None:
        """Writes no elements to each input that the model changes, so that a refusal comes before anything changes."""
        for place, name in self._updated.items():
            # The native call refuses what is missing, or is neither a tensor nor a number.
            if place < len(args) and (hasattr(args[place], "__dlpack__") or np.isscalar(args[place])):
                try:
                    if np.isscalar(args[place]):
                        raise TypeError("it must be a tensor")
                    args[place][None][:0] = 0
                except (TypeError, ValueError, RuntimeError) as cause:
                    raise ValueError(f"{self.name}: input `{name}` is changed in place, but: {cause}") from None

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        return bind(self.name, self._parameters, args, kwargs)

    def _describe(self) -> str:
        inputs, outputs = (", ".join(map(str, tensors)) for tensors in (self.inputs, self.outputs))
        return f"{self.name}({inputs}) -> ({outputs})"

    def __repr__(self) -> str:
        return f"<vitric.Function {self._describe()} on {self.device}>"
