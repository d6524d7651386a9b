"""What quantisation has saved and lost. An error is a root mean square, over that of the right values."""

from typing import NamedTuple


class LayerError(NamedTuple):
    """What one layer has lost: in its result or, without calibration inputs, in its weights."""

    name: str
    format: str
    error: float


class QuantizeReport(NamedTuple):
    """The size of the weights, the error of each output over the calibration inputs, and the layers, worst first."""

    bytes_before: int
    bytes_after: int
    outputs: dict[str, float]
    layers: tuple[LayerError, ...]
    text: str

    def __str__(self) -> str:
        return self.text
