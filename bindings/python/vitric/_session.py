"""Sessions: all functions of a model over one state."""

from collections.abc import Iterator, Mapping
from typing import Any

from . import _native
from ._function import Function, TensorInfo, describe


class State(Mapping[str, Any]):
    """The variables of a session by name, such as a key/value cache. They stay on the device.

    Reading one gives a copy: a NumPy array, or a PyTorch tensor where NumPy lacks the dtype. The name is that of the
    buffer in the module. If a model's functions do not share their state, it is `FUNCTION/BUFFER`.
    """

    variables: tuple[TensorInfo, ...]

    def __init__(self, state: _native.State) -> None:
        self._state = state
        self.variables = describe(state.variables())
        self._names = dict.fromkeys(variable.name for variable in self.variables)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self._state.read(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def snapshot(self) -> dict[str, Any]:
        """A copy of every variable. No call of another thread comes between them."""
        return dict(self._state.read_all())

    def update(self, values: Mapping[str, Any]) -> None:
        """Overwrites variables with tensors of their dtypes and shapes. If any is refused, none changes.

        Another `State` must have the same variables, and is copied without a trip through the host.
        """
        if isinstance(values, State):
            self._state.copy_from(values._state)
        else:
            self._state.write_all(list(values.items()))

    def seed(self, seed: int) -> None:
        """Starts the model's random numbers afresh from a seed, which is 0 at first. All devices draw alike."""
        self._state.seed(seed)

    def reset(self) -> None:
        """Sets every variable back to what the model's file holds."""
        self._state.reset()

    def __repr__(self) -> str:
        return f"<vitric.State {', '.join(map(str, self.variables))}>"


class Session(Mapping[str, Function]):
    """The functions of a model by name, over state of their own. It shares the model's weights.

    `Model.session` makes one. The calls that use its state take turns, and other sessions run beside them.
    """

    state: State
    device: str

    def __init__(self, compiled: _native.Compiled, signatures: dict[str, Any], device: _native.Device) -> None:
        self._compiled, self._signatures, self._device = compiled, signatures, device
        state = compiled.new_state()
        self.state, self.device = State(state), device.id
        self._functions = {
            name: Function(compiled.function(name, state), signature, device) for name, signature in signatures.items()
        }

    def __getitem__(self, name: str) -> Function:
        if name not in self._functions:
            raise KeyError(f"there is no function `{name}`, only {', '.join(f'`{own}`' for own in self)}")
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def fork(self) -> "Session":
        """A new session that starts with a copy of this one's state. `copy.copy` and `copy.deepcopy` give that too."""
        fork = Session(self._compiled, self._signatures, self._device)
        fork.state.update(self.state)
        return fork

    def __copy__(self) -> "Session":
        return self.fork()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Session":
        return self.fork()

    def __reduce__(self) -> Any:
        raise TypeError("a session cannot be pickled; pickle its model and `session.state.snapshot()`")

    def reset(self) -> None:
        """Sets the state back to what the model's file holds."""
        self.state.reset()

    def __repr__(self) -> str:
        return f"<vitric.Session {', '.join(self)} on {self.device}>"
