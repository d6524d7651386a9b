"""Whole tasks over a file from `export`: text, embeddings, speech and pictures. None needs PyTorch."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._model import Precision, Target

File = str | os.PathLike[str]


class _Task:
    _NATIVE: Any

    device: str
    """The device that it runs on."""

    def __init__(
        self, path: File, device: str = "auto", *, threads: int | None = None, precision: Precision = "model"
    ) -> None:
        """Reads a file from `export`. The other arguments are as for `load`."""
        os.stat(path)  # for Python's own FileNotFoundError
        opened = Target(device, threads, precision).open()
        self._native = self._NATIVE(self._read(path), opened, precision == "half")
        taken = self._native.device()
        self.device = taken.id
        if reasons := "; and ".join(taken.passed_over):
            warnings.warn(f"{path} runs on {self.device}, since `auto` passed over {reasons}", stacklevel=2)

    @staticmethod
    def _read(path: File) -> _native.Graph:
        return _native.Graph.load(path, True, False, False, None)


class Generation(Iterator[str]):
    """The pieces of one text, as the model makes them. To cancel, stop asking for them."""

    tokens: list[int]
    """The new tokens so far. If the model has ended the text, the last is the one that says so."""
    finish: str | None
    """Once the text has ended, why: `stop`, `max_tokens` or `context`."""
    prompt_tokens: int
    reused_tokens: int
    """How many of the prompt's tokens were already in the cache."""

    def __init__(self, native: _native.TextGenerator, started: tuple[int, int, int]) -> None:
        self._native, self.tokens, self.finish = native, [], None
        self._job, self.prompt_tokens, self.reused_tokens = started

    def __next__(self) -> str:
        while self.finish is None:
            piece, tokens, self.finish = self._native.step(self._job)
            self.tokens += tokens
            if piece is None:
                break
            if piece:
                return piece
        raise StopIteration

    def text(self) -> str:
        """Runs to the end, and gives the pieces that are left as one text."""
        return "".join(self)


class TextGenerator(_Task):
    """A causal or encoder-decoder language model. It also takes the folder of an ONNX language model.

    It keeps its cache from one prompt to the next, so the next turn of a conversation costs only its new tokens.
    """

    _NATIVE = _native.TextGenerator

    @staticmethod
    def _read(path: File) -> _native.Graph:
        return _native.Graph.load_language_model(path)

    def generate(
        self,
        prompt: str | Iterable[Mapping[str, str]],
        *,
        raw: bool = False,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int | None = None,
    ) -> Generation:
        """Starts an answer, and ends any earlier one. A setting that is `None` is the model's own.

        Args:
            prompt: A text, or messages that each have a `role` and a `content`.
            raw: Whether a text is continued as it is, without the chat template.
            max_tokens: The most new tokens. Without it, they go on until the model stops or its context is full.
            temperature: 0 always takes the likeliest token.
            top_k: Chooses among this many of the likeliest tokens. 0 means all.
            top_p: Chooses among the likeliest tokens whose probabilities add up to this.
            repetition_penalty: Above 1, makes the tokens that have occurred less likely.
            seed: With one, the same prompt gives the same text on the same device.
        """
        if raw and not isinstance(prompt, str):
            raise TypeError("messages need the chat template, so `raw` takes only a text")
        for name, count in (("max_tokens", max_tokens), ("top_k", top_k), ("seed", seed)):
            if count is not None and not 0 <= count < 2**64:
                raise ValueError(f"expected a `{name}` from 0 to 2**64 - 1, got {count}")
        turns = prompt if isinstance(prompt, str) else [_turn(message) for message in prompt]
        sampling = (max_tokens, temperature, top_k, top_p, repetition_penalty, seed)
        return Generation(self._native, self._native.start(turns, raw, sampling))


def _turn(message: Any) -> tuple[str, str]:
    match message:
        case {"role": str(role), "content": str(content), **others} if not others:
            return role, content
    raise TypeError(f"expected a message with just a `role` and a `content`, both strings, got {message!r}")


class Embedder(_Task):
    """A sentence embedder, with the model's own pooling and normalisation."""

    _NATIVE = _native.Embedder

    def embed(self, texts: str | Iterable[str], progress: Callable[[int, int], object] | None = None) -> Any:
        """An array with a row of float32 for each text, or just the row for one string.

        A text that is too long is cut as the model's settings say, with a warning. `progress` gets how many texts
        are done and how many there are, and cancels the job by raising an exception.
        """
        vectors, cut, limit = self._native.embed([texts] if isinstance(texts, str) else list(texts), progress)
        if cut:
            message = (
                f"cut {len(cut)} of {len(vectors)} texts to the model's {limit} tokens, first that at index {cut[0]}"
            )
            warnings.warn(message, stacklevel=2)
        return vectors[0] if isinstance(texts, str) else vectors


class Segment(NamedTuple):
    """A phrase, or all of a short recording. Its times are in seconds."""

    text: str
    start: float
    end: float


class Transcription(Iterator[Segment]):
    """The segments of one recording, as the model hears them. To cancel, stop asking for them."""

    language: str | None
    """The code of the language, once the first segment has been asked for."""

    def __init__(self, native: _native.Transcriber, job: int) -> None:
        self._native, self._job, self.language = native, job, None

    def __next__(self) -> Segment:
        segment, self.language = self._native.step(self._job)
        if segment is None:
            raise StopIteration
        return Segment(*segment)

    def text(self) -> str:
        """Runs to the end, and gives the segments that are left as one text."""
        return "".join(segment.text for segment in self).strip()


class Transcriber(_Task):
    """A speech model of Whisper's kind."""

    _NATIVE = _native.Transcriber

    def transcribe(
        self, sound: Any, rate: int | None = None, *, language: str | None = None, translate: bool = False
    ) -> Transcription:
        """Starts on a recording of any rate and length, and ends any earlier one.

        Args:
            sound: A WAV, FLAC or MP3 file, or one channel of floats from -1 to 1.
            rate: For floats, how many there are to a second.
            language: A code such as `en`. Without it, the model tells.
            translate: Whether to translate into English.
        """
        if not isinstance(sound, str | os.PathLike):
            samples = np.asarray(sound)
            if samples.ndim != 1 or samples.dtype.kind != "f":
                raise TypeError(f"expected a path or one channel of floats, got {samples.dtype}{list(samples.shape)}")
            if rate is None or not 0 < rate < 2**32:
                raise ValueError(f"expected the `rate` of the samples, got {rate}")
            sound = (samples.astype(np.float32, copy=False).tobytes(), rate)
        return Transcription(self._native, self._native.start(sound, language, translate))


class Finding(NamedTuple):
    """One label, or one thing that a detector found."""

    label: str
    class_id: int
    score: float
    box: tuple[float, float, float, float] | None
    """Its left, top, right and bottom, in the picture's pixels."""


class Recognizer(_Task):
    """An image classifier or a detector."""

    _NATIVE = _native.Recognizer

    def recognize(self, picture: Any, threshold: float | None = None) -> list[Finding]:
        """The five likeliest labels, or the boxes whose scores are above 0.5. The likeliest is first.

        Args:
            picture: A PNG or JPEG file, or an array of uint8 with the shape `[height, width, 3]`.
            threshold: Gives every label or box whose score is above this instead.
        """
        if not isinstance(picture, str | os.PathLike):
            pixels = np.asarray(picture)
            if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
                raise TypeError(f"expected a path or uint8[height, width, 3], got {pixels.dtype}{list(pixels.shape)}")
            picture = (pixels.tobytes(), pixels.shape[1], pixels.shape[0])
        return [Finding(*found) for found in self._native.recognize(picture, threshold)]
