"""Sentence embedders: an encoder, and the modules that sentence-transformers' `modules.json` puts after it."""

from collections.abc import Callable
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.export import Dim
from transformers import AutoModel

from .. import _native
from .._errors import UnsupportedError
from .._model import Target
from .task import TOLERANCE, Task, differs, find_file, load_model, load_tokenizer, read_json, relative_error, trace

_TEXTS = ("The 2 cafés opened at 9:30, and closed when the last of their guests had gone.", "Hi", "It may rain today.")


def _mean(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


def _last(states: Tensor, mask: Tensor) -> Tensor:
    return (states * mask * (mask.cumsum(1) == mask.sum(1, keepdim=True))).sum(1)


# In the order in which several are joined. Each takes the tokens' states, and a mask with an axis for their channels.
_POOLINGS: dict[tuple[str, str], Callable[[Tensor, Tensor], Tensor]] = {
    ("cls", "cls_token"): lambda states, _: states[:, 0],
    ("max", "max_tokens"): lambda states, mask: states.masked_fill(mask == 0, -1e9).amax(1),
    ("mean", "mean_tokens"): _mean,
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"): lambda states, mask: (states * mask).sum(1) / mask.sum(1).sqrt(),
    ("weightedmean", "weightedmean_tokens"): lambda states, mask: _mean(states, mask * mask.cumsum(1)),
    ("lasttoken", "lasttoken"): _last,
}


def _poolings(config: dict[str, Any]) -> list[Callable[[Tensor, Tensor], Tensor]]:
    """Newer files name the modes, and older ones have a flag for each."""
    if not (modes := config.get("pooling_mode")):
        return [pool for (_, flag), pool in _POOLINGS.items() if config.get(f"pooling_mode_{flag}")]
    by_name = {name: pool for (name, _), pool in _POOLINGS.items()}
    return [by_name[mode] for mode in ([modes] if isinstance(modes, str) else modes)]


class _Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors, dim=1)


def _dense(source: str, folder: str) -> nn.Module:
    config, weights = read_json(source, f"{folder}/config.json"), find_file(source, f"{folder}/model.safetensors")
    home, _, name = config["activation_function"].rpartition(".")
    if weights is None or not home.startswith("torch.nn.") or config.get("use_residual"):
        raise UnsupportedError(f"its {folder} is not a plain layer of torch.nn with its weights in model.safetensors")
    linear = nn.Linear(config["in_features"], config["out_features"], config["bias"])
    linear.load_state_dict({key.removeprefix("linear."): value for key, value in load_file(weights).items()})
    return nn.Sequential(linear, getattr(nn, name)())


class _Embed(nn.Module):
    def __init__(self, model: Any, pooling: dict[str, Any], after: list[nn.Module]) -> None:
        super().__init__()
        self.model, self.poolings, self.after = model, _poolings(pooling), nn.Sequential(*after)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> dict[str, Tensor]:
        states = self.model(input_ids=input_ids, attention_mask=attention_mask)[0]
        mask = attention_mask[:, :, None].float()
        return {"embeddings": self.after(torch.cat([pool(states, mask) for pool in self.poolings], 1))}


class Embedding(Task):
    key = "embedding"

    def __init__(self, source: str) -> None:
        # As in sentence-transformers, a bare encoder gets the mean of its tokens.
        folder, pooling, after = "", {"pooling_mode": "mean"}, list[nn.Module]()
        for module in read_json(source, "modules.json") or ():
            match module["type"].rpartition(".")[2]:
                case "Transformer":
                    folder = module["path"]
                case "Pooling":
                    pooling = read_json(source, f"{module['path']}/config.json")
                case "Dense":
                    after.append(_dense(source, module["path"]))
                case "Normalize":
                    after.append(_Normalize())
                case other:
                    raise UnsupportedError(f"its modules.json has a {other}, which vitric does not know")
        self.config = read_json(source, f"{folder}/sentence_bert_config.json".lstrip("/")) or {}
        prompts = read_json(source, "config_sentence_transformers.json") or {}
        self.prefix = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or ""
        if self.prefix and not pooling.get("include_prompt", True):
            raise UnsupportedError("it leaves its prompt out of the pooling, which vitric cannot do")

        model, self.tokenizer = (
            load_model(AutoModel, source, subfolder=folder),
            load_tokenizer(source, subfolder=folder),
        )
        encoder = model.get_encoder() if model.config.is_encoder_decoder else model
        self.module = _Embed(encoder, pooling, after).eval().requires_grad_(False)
        positions = getattr(model.config, "max_position_embeddings", None) or 512
        self.max_tokens = self.config.get("max_seq_length") or min(self.tokenizer.model_max_length, positions)
        self.description = f"an embedding model for up to {self.max_tokens} tokens"

    def programs(self) -> dict[str, Any]:
        sizes = {0: Dim("texts", min=1), 1: Dim("tokens", min=1, max=self.max_tokens)}
        examples = {name: (torch.ones(3, 7, dtype=torch.int64), sizes) for name in ("input_ids", "attention_mask")}
        return {"model": trace(self.module, examples)}

    def settings(self) -> dict[str, Any]:
        return {
            "max_tokens": self.max_tokens,
            "pad_token": self.tokenizer.pad_token_id or 0,
            "lower_case": bool(self.config.get("do_lower_case")),
            "prefix": self.prefix,
        }

    def _distance(self, graph: _native.Graph, texts: list[str]) -> float:
        """From the vectors that transformers gives for each text alone, and so without padding."""
        expected = []
        for text in texts:
            text = (self.prefix + text).lower() if self.config.get("do_lower_case") else self.prefix + text
            tokens = self.tokenizer(text, truncation=True, max_length=self.max_tokens, return_tensors="pt")
            expected.append(self.module(tokens.input_ids, tokens.attention_mask)["embeddings"])
        got, _, _ = _native.Embedder(graph, Target("cpu").open(), False).embed(texts, None)
        return relative_error(got, torch.cat(expected))

    def distance(self, graph: _native.Graph) -> float:
        return self._distance(graph, list(_TEXTS))

    def check(self, graph: _native.Graph) -> None:
        if (distance := self._distance(graph, [" ".join(_TEXTS * 24)])) > TOLERANCE:
            raise differs(f"the vector of a long text is {distance:.1e} away")
