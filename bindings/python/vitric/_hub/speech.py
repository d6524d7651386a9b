"""Speech models of Whisper's kind: a log-mel spectrogram, an encoder of fixed length, and a decoder of text."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoFeatureExtractor, AutoModelForSpeechSeq2Seq, WhisperFeatureExtractor

from .. import _native
from .._errors import UnsupportedError
from .._model import Model, Target
from .._tasks import Transcription
from .cache import Decoder, Function, logits_in_steps
from .language import generation_settings
from .task import Task, differs, load_model, load_tokenizer, relative_error, trace

_DECADES = 8.0
"""How far below its loudest value the spectrogram is cut off."""


class _Listen(nn.Module):
    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.frame, self.hop = extractor.n_fft, extractor.hop_length
        self.mel = nn.Linear(extractor.mel_filters.shape[0], extractor.mel_filters.shape[1], bias=False)
        self.mel.weight = nn.Parameter(torch.from_numpy(extractor.mel_filters.T.copy()).float(), requires_grad=False)

    def forward(self, samples: Tensor) -> dict[str, Tensor]:
        """The logarithms of each frame's energy in each band."""
        spectrum = torch.fft.rfft(samples.unfold(0, self.frame, self.hop) * torch.hann_window(self.frame))
        return {"spectrogram": self.mel(spectrum.real.square() + spectrum.imag.square()).clamp(min=1e-10).log10()}


class _Encode(Function):
    def forward(self, spectrogram: Tensor, loudest: Tensor, frames: Tensor) -> None:
        """`loudest` is of the whole recording, which ends after `frames` of this window."""
        features = (torch.maximum(spectrogram, loudest - _DECADES) + 4.0) / 4.0
        is_heard = torch.arange(spectrogram.shape[0])[:, None] < frames
        self.encode(torch.where(is_heard, features, 0.0).T[None])


class Speech(Task):
    key = "speech"
    description = "a speech model"
    unquantised = ("mel",)

    def __init__(self, source: str) -> None:
        self.extractor = AutoFeatureExtractor.from_pretrained(source, trust_remote_code=False)
        self.model, self.tokenizer = load_model(AutoModelForSpeechSeq2Seq, source), load_tokenizer(source)
        has_timestamps = hasattr(self.model.generation_config, "no_timestamps_token_id")
        if not isinstance(self.extractor, WhisperFeatureExtractor) or not has_timestamps:
            raise UnsupportedError("it lacks Whisper's spectrogram, or its tokens in generation_config.json")
        self.window, self.positions = self.extractor.nb_max_frames, self.model.config.max_source_positions
        # Two seconds of a rising tone that swells.
        time = torch.arange(2 * self.extractor.sampling_rate) / self.extractor.sampling_rate
        self.sound = torch.sin(2000 * time * (1 + time)) * torch.sin(7 * time) / 2
        heard = self.extractor(self.sound.numpy(), sampling_rate=self.extractor.sampling_rate, return_tensors="pt")
        self.features = heard.input_features

    def programs(self) -> dict[str, Any]:
        decoder = Decoder(self.model, self.model.config.max_target_positions, self.features, self.positions)
        samples = torch.zeros((self.window - 1) * self.extractor.hop_length + self.extractor.n_fft)
        heard = {"spectrogram": self.features[0].T.clone(memory_format=torch.contiguous_format)}
        heard |= {"loudest": torch.tensor(0.0), "frames": torch.tensor(1)}
        return {
            "listen": trace(_Listen(self.extractor), {"samples": (samples, None)}),
            "encode": trace(_Encode(decoder), {name: (example, None) for name, example in heard.items()}),
            **decoder.programs(),
        }

    def settings(self) -> dict[str, Any]:
        config = self.model.generation_config
        is_multilingual = getattr(config, "is_multilingual", hasattr(config, "lang_to_id"))
        languages = config.lang_to_id if is_multilingual else {}
        return {
            "context": self.model.config.max_target_positions,
            "sample_rate": self.extractor.sampling_rate,
            "frame": self.extractor.n_fft,
            "hop": self.extractor.hop_length,
            "window": self.window,
            "frames_per_timestamp": self.window // self.positions,
            "languages": {name.strip("<|>"): token for name, token in languages.items()},
            "tasks": config.task_to_id if is_multilingual else {},
            "no_timestamps": config.no_timestamps_token_id,
            "latest_first_timestamp": getattr(config, "max_initial_timestamp_index", None),
            "generation": generation_settings(self.model),
        }

    def distance(self, graph: _native.Graph) -> float:
        session, frame, hop = Model(graph, Target("cpu")).session(), self.extractor.n_fft, self.extractor.hop_length
        padded = nn.functional.pad(self.sound, (0, self.window * hop - len(self.sound)))
        padded = nn.functional.pad(padded[None], (frame // 2, frame // 2), mode="reflect")[0, :-hop]
        spectrogram = session["listen"](padded)["spectrogram"]
        session["encode"](spectrogram, spectrogram.max(), self.window)
        start = self.model.generation_config.decoder_start_token_id
        tokens = torch.tensor([start, *self.tokenizer(" One, two, three, four.", add_special_tokens=False).input_ids])
        expected = self.model(self.features, decoder_input_ids=tokens[None]).logits[0, -4:]
        return relative_error(logits_in_steps(session, tokens), expected)

    def check(self, graph: _native.Graph) -> None:
        transcriber = _native.Transcriber(graph, Target("cpu").open(), False)
        sound = (self.sound.numpy().tobytes(), self.extractor.sampling_rate)
        got = Transcription(transcriber, transcriber.start(sound, None, False))
        text = got.text()
        spoken = {"language": got.language, "task": "transcribe"} if self.settings()["languages"] else {}
        once = {"num_beams": 1, "return_timestamps": False, "force_unique_generate_call": True}
        tokens = self.model.generate(self.features, max_new_tokens=8, **once, **spoken)[0]
        words = tokens[tokens < self.model.generation_config.decoder_start_token_id]
        expected = self.tokenizer.decode(words, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        if not text.startswith(expected.strip().rstrip("\N{REPLACEMENT CHARACTER}")):
            raise differs(f"it hears {text[:80]!r} in place of {expected!r}")
