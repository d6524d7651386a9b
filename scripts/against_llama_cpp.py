"""Compares a model of the Llama family on vitric's CPU device and on llama.cpp, in f32, int8 and int4.

    pip install ".[export]" gguf
    python scripts/against_llama_cpp.py HuggingFaceTB/SmolLM2-135M-Instruct --folder /tmp/llama

llama.cpp's programs must be on the PATH. Both sides score the second half of each window of Python's documentation, as
`llama-perplexity` does. The divergence is Kullback and Leibler's, from the same side's f32. Models stay in the folder.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, Literal

import gguf
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import vitric

WINDOW = 512
PROMPT = WINDOW // 2
GENERATED = 64
ROUNDS = 5
# As in `vitric generate`, attention reads the cache up to a multiple of this.
CACHE_STEP = 32
TYPES: dict[Literal["int8", "int4"] | None, str] = {None: "F32", "int8": "Q8_0", "int4": "Q4_0"}


@dataclass
class Contestant:
    name: str
    file: Path
    perplexity: float = 0.0
    divergence: float = 0.0


def output_of(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def write_gguf(source: str, path: Path) -> None:
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32),
        AutoTokenizer.from_pretrained(source),
    )
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(config.vocab_size)))
    writer.add_token_merges(
        [" ".join(pair) for pair in json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]]
    )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weights in model.named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbours together, and transformers the two halves of a head.
            weights = weights.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, (".weight",)), weights.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def score_theirs(contestants: list[Contestant], text: Path, windows: int) -> None:
    """The first one writes the probabilities that the others are compared with."""
    common = ("-c", WINDOW, "-b", WINDOW, "--chunks", windows, "--kl-divergence-base", text.with_suffix(".logits"))

    def figure(label: str, report: str) -> float:
        return float(re.findall(rf"{label}\s*[:=]\s*([\d.]+)", report)[0])

    exact, *others = contestants
    exact.perplexity = figure("estimate: PPL", output_of("llama-perplexity", "-m", exact.file, "-f", text, *common))
    for other in others:
        report = output_of("llama-perplexity", "-m", other.file, "--kl-divergence", *common)
        other.perplexity, other.divergence = figure(r"Mean PPL\(Q\)", report), figure(r"Mean\s+KLD", report)


def step(session: Any, tokens: torch.Tensor, start: int, end: int) -> Any:
    seen = math.ceil(end / CACHE_STEP) * CACHE_STEP
    return session["decode" if end - start == 1 else "prefill"](tokens[start:end], start, seen)["logits"]


def score_ours(contestants: list[Contestant], windows: torch.Tensor) -> None:
    sessions = [vitric.load(contestant.file, "cpu").session() for contestant in contestants]
    surprises, divergences = [], []
    for tokens in windows:
        steps = [(0, PROMPT + 1), *((start, start + 1) for start in range(PROMPT + 1, WINDOW - 1))]
        logs = torch.stack([torch.stack([step(it, tokens, *edges) for edges in steps]) for it in sessions]).log_softmax(
            2
        )
        surprises.append(-logs[:, range(len(steps)), tokens[PROMPT + 1 :]])
        divergences.append((logs[0].exp() * (logs[0] - logs)).sum(2))
    for contestant, surprise, divergence in zip(
        contestants, torch.cat(surprises, 1), torch.cat(divergences, 1), strict=True
    ):
        contestant.perplexity, contestant.divergence = surprise.mean().exp().item(), divergence.mean().item()


def our_rates(file: Path, tokens: torch.Tensor) -> list[float]:
    session, rounds = vitric.load(file, "cpu").session(), []
    for _ in range(1 + ROUNDS):
        start = time.perf_counter()
        step(session, tokens, 0, PROMPT)
        middle = time.perf_counter()
        for position in range(GENERATED):
            step(session, tokens, position, position + 1)
        rounds.append((PROMPT / (middle - start), GENERATED / (time.perf_counter() - middle)))
    return [statistics.median(rates) for rates in zip(*rounds[1:], strict=True)]


def their_rates(file: Path) -> list[float]:
    options = [
        "-p",
        PROMPT,
        "-n",
        GENERATED,
        "-r",
        ROUNDS,
        "-t",
        len(os.sched_getaffinity(0)),
        "-ngl",
        0,
        "-o",
        "jsonl",
    ]
    lines = output_of("llama-bench", "-m", file, *options).splitlines()
    return [statistics.median(json.loads(line)["samples_ts"]) for line in lines if line.startswith("{")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="a model on the Hub, with SmolLM's tokenizer")
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--windows", type=int, default=16, help=f"how many of {WINDOW} tokens to score")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)

    ours = [Contestant(f"vitric {it or 'f32'}", options.folder / f"{it or 'f32'}.vitric") for it in TYPES]
    theirs = [Contestant(f"llama.cpp {it}", options.folder / f"{it}.gguf") for it in TYPES.values()]
    for (weights, kind), our, their in zip(TYPES.items(), ours, theirs, strict=True):
        if not our.file.exists():
            vitric.export(options.source, our.file, weights=weights)
        if not their.file.exists() and weights:
            output_of("llama-quantize", theirs[0].file, their.file, kind)
        elif not their.file.exists():
            write_gguf(options.source, their.file)

    text = options.folder / "text.txt"
    text.write_text("\n".join(topics.values()), "utf-8")
    tokens = AutoTokenizer.from_pretrained(options.source)(text.read_text("utf-8"), return_tensors="pt").input_ids[0]
    score_theirs(theirs, text, options.windows)
    score_ours(ours, tokens[: options.windows * WINDOW].reshape(-1, WINDOW))

    print(
        "| weights | MB | prompt, tokens/s | generation, tokens/s | perplexity | divergence |\n" + "| --- " * 6 + "|",
        flush=True,
    )
    for our, their in zip(ours, theirs, strict=True):
        for it, (prompt, generation) in ((our, our_rates(our.file, tokens)), (their, their_rates(their.file))):
            speeds = f"{it.file.stat().st_size / 1e6:.0f} | {prompt:.0f} | {generation:.0f}"
            print(f"| {it.name} | {speeds} | {it.perplexity:.3f} | {it.divergence:.4f} |", flush=True)


if __name__ == "__main__":
    main()
