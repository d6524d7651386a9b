"""Tiny models of transformers with random weights, saved as the Hub has them."""

import json
import string

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

TEMPLATE = """{% for message in messages %}
    {% if message.role not in ['system', 'user', 'assistant'] %}{{ raise_exception('no such role') }}{% endif %}
{{ bos_token + message['role'] + ':' + message.content.strip() + eos_token }}
{% endfor %}
{% if add_generation_prompt %}{{ bos_token }}assistant:{% endif %}"""


def tokenizer(special=("<pad>", "<s>", "</s>"), marks=None, letters=None):
    """A token for each byte, so that a character can span several. With `letters`, only for those."""
    alphabet = sorted(letters or pre_tokenizers.ByteLevel.alphabet())
    own = Tokenizer(models.BPE({token: number for number, token in enumerate([*alphabet, *special])}, []))
    own.pre_tokenizer, own.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    own.add_special_tokens(list(special))
    if marks:
        own.post_processor = processors.TemplateProcessing(
            marks, special_tokens=[(it, own.token_to_id(it)) for it in special]
        )
    return transformers.TokenizersBackend(
        tokenizer_object=own, pad_token=special[0], bos_token=special[1], eos_token=special[2]
    )


TOKENS = {"vocab_size": 259, "pad_token_id": 256, "bos_token_id": 257, "eos_token_id": 258}
LAYERS = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
BOTH_HALVES = {"d_model": 32, "init_std": 0.3} | {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
}


def chat():
    """Its window of 24 tokens is shorter than most prompts."""
    config = transformers.MistralConfig(
        **TOKENS, **LAYERS, num_key_value_heads=1, sliding_window=24, max_position_embeddings=400, initializer_range=0.3
    )
    words = tokenizer()
    words.chat_template = TEMPLATE
    return transformers.MistralForCausalLM(config), words


def translator():
    model = transformers.BartForConditionalGeneration(
        transformers.BartConfig(**TOKENS, **BOTH_HALVES, max_position_embeddings=80, decoder_start_token_id=258)
    )
    model.generation_config.update(
        forced_bos_token_id=257, forced_eos_token_id=258, no_repeat_ngram_size=2, min_length=6
    )
    return model, tokenizer(marks="<s> $A </s>")


def embedder():
    config = transformers.BertConfig(**TOKENS, **LAYERS, max_position_embeddings=64, initializer_range=0.3)
    return transformers.BertModel(config), tokenizer(marks="<s> $A </s>")


def add_pooling(folder):
    modules = [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")]
    (folder / "1_Pooling").mkdir()
    files = {
        "modules.json": [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in modules],
        "1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": 40},
    }
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))


def listener():
    """Its window is two seconds."""
    special = [
        "<|endoftext|>",
        "<|startoftranscript|>",
        "<|en|>",
        "<|de|>",
        "<|translate|>",
        "<|transcribe|>",
        "<|notimestamps|>",
    ]
    words = tokenizer(special, letters=string.ascii_letters)
    end, start, english, german, translate, transcribe, no_timestamps = words.convert_tokens_to_ids(special)
    ends = {"pad_token_id": end, "bos_token_id": end, "eos_token_id": end, "decoder_start_token_id": start}
    config = transformers.WhisperConfig(
        **ends,
        **BOTH_HALVES,
        vocab_size=no_timestamps + 102,
        max_source_positions=100,
        max_target_positions=32,
        begin_suppress_tokens=None,
    )
    model = transformers.WhisperForConditionalGeneration(config)
    with torch.no_grad():
        # Otherwise the many timestamps together are always likelier than any word.
        model.proj_out.weight[no_timestamps:] *= 0.7
    model.generation_config = transformers.GenerationConfig(
        **ends,
        max_length=32,
        is_multilingual=True,
        lang_to_id={"<|en|>": english, "<|de|>": german},
        task_to_id={"translate": translate, "transcribe": transcribe},
        no_timestamps_token_id=no_timestamps,
        max_initial_timestamp_index=10,
        suppress_tokens=[start, english, german, translate, transcribe],
        begin_suppress_tokens=[end],
    )
    return model, words, transformers.WhisperFeatureExtractor(chunk_length=2)


LABELS = {"id2label": dict(enumerate(["cat", "dog", "boat", "bird", "tree", "cup"]))}


def classifier():
    config = transformers.ViTConfig(**LAYERS, **LABELS, image_size=32, patch_size=8, initializer_range=0.1)
    processor = transformers.BitImageProcessor(size={"shortest_edge": 36}, crop_size={"height": 32, "width": 32})
    return transformers.ViTForImageClassification(config), processor


def detector():
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"])
    config = transformers.DetrConfig(**BOTH_HALVES, **LABELS, backbone_config=backbone, num_queries=6)
    return transformers.DetrForObjectDetection(config), transformers.DetrImageProcessor(
        size={"shortest_edge": 64, "longest_edge": 100}
    )
