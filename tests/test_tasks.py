"""`vitric export`, and each task against transformers."""

import io
import json
import shutil
import subprocess
import sys
from collections import Counter
from functools import cache
from types import SimpleNamespace

import hub
import numpy as np
import pytest
import soundfile
import torch
import transformers
from PIL import Image
from support import COMMAND, DIGITS, run

import vitric
from vitric import _native

DEVICES = ["cpu", "vulkan"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Gives the file, the folder and the parts of one of the models in `hub`."""

    @cache
    def export(name):
        torch.manual_seed(0)
        folder = tmp_path_factory.mktemp(name)
        model, *parts = getattr(hub, name)()
        for part in (model, *parts):
            part.save_pretrained(folder)
        if name == "embedder":
            hub.add_pooling(folder)
        vitric.export(folder, folder / "model.vitric")
        return SimpleNamespace(file=folder / "model.vitric", folder=folder, model=model.eval(), parts=parts)

    return export


def greedy(own, prompt, **settings):
    (words,) = own.parts
    if isinstance(prompt, str):
        given = words(prompt, return_tensors="pt")
    else:
        given = words.apply_chat_template(prompt, add_generation_prompt=True, return_tensors="pt")
    tokens = own.model.generate(input_ids=given.input_ids, do_sample=False, **settings)
    return tokens[0, 1 if own.model.config.is_encoder_decoder else given.input_ids.shape[1] :].tolist()


@pytest.mark.parametrize("device", DEVICES)
def test_a_chat_has_transformers_tokens_and_reuses_its_cache(exported, device):
    own = exported("chat")
    generator, messages = vitric.TextGenerator(own.file, device), []
    for turn, text in enumerate(["Grüß dich ☃", "long " * 55]):
        messages.append({"role": "user", "content": text})
        answer = generator.generate(messages, max_tokens=12, repetition_penalty=1.3)
        said = answer.text()
        assert answer.tokens == greedy(own, messages, max_new_tokens=12, repetition_penalty=1.3)
        assert said == own.parts[0].decode(answer.tokens, skip_special_tokens=True)
        assert (answer.reused_tokens > 20) == bool(turn)
        messages.append({"role": "assistant", "content": "Yes."})


@pytest.mark.parametrize("device", DEVICES)
def test_an_encoder_decoder_follows_the_models_own_rules(exported, device):
    own = exported("translator")
    generator = vitric.TextGenerator(own.file, device)
    for prompt in ("A rather long sentence, first.", "x"):
        answer = generator.generate(prompt, max_tokens=40)
        answer.text()
        assert answer.tokens == greedy(own, prompt, max_new_tokens=40)


@pytest.mark.parametrize("settings", [{"top_k": 3}, {"top_k": 0, "top_p": 0.5}, {"top_k": 0}])
def test_sampled_tokens_have_transformers_distribution(exported, settings):
    own, draws = exported("chat"), 1500
    generator = vitric.TextGenerator(own.file, "cpu")

    def first_token(seed):
        answer = generator.generate("Hi", raw=True, max_tokens=1, temperature=0.7, seed=seed, **settings)
        answer.text()
        return answer.tokens[0]

    counts = Counter(map(first_token, range(draws)))
    prompt = own.parts[0]("Hi", return_tensors="pt").input_ids
    asked = {"output_scores": True, "return_dict_in_generate": True}
    scores = own.model.generate(prompt, do_sample=True, max_new_tokens=1, temperature=0.7, **settings, **asked).scores
    for token, share in enumerate(scores[0][0].softmax(0).tolist()):
        assert abs(counts[token] - draws * share) <= 4 * (draws * share) ** 0.5 + 2 * (share > 0)
    assert first_token(7) == first_token(7)


def test_a_stream_can_be_dropped_and_ends_with_the_context(exported):
    own = exported("chat")
    generator = vitric.TextGenerator(own.file, "cpu")
    first = generator.generate("Hi", raw=True)
    next(first)
    second = generator.generate("b" * 397, raw=True)
    with pytest.raises(ValueError, match="later call"):
        next(first)
    second.text()
    assert (second.finish, second.tokens) == ("context", greedy(own, "b" * 397, max_new_tokens=3))


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ("a" * 400, {"raw": True}, "400 tokens.*room for 399"),
        ("", {"raw": True}, "empty"),
        (" ", {}, "empty"),
        ("Hi", {"temperature": -1}, "temperature"),
        ("Hi", {"top_p": 1.5}, "top-p"),
        ("Hi", {"max_tokens": -1}, "max_tokens"),
        ([{"role": "cook", "content": "Hi"}], {}, "no such role"),
    ],
)
def test_a_wrong_prompt_is_refused(exported, prompt, settings, message):
    with pytest.raises(ValueError, match=message):
        vitric.TextGenerator(exported("chat").file, "cpu").generate(prompt, **settings)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "too many steps"),
        ("{% for a in range(9999) %}{{ 'x' * 9999 }}{% endfor %}", "writes more than"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
        ("{% include 'config.json' %}", "include"),
    ],
)
def test_a_chat_template_is_only_data(exported, tmp_path, template, message):
    settings = {"context": 400, "chat_template": template, "special_tokens": {}, "generation": {}}
    graph = _native.Graph.load(exported("chat").file, True, False, False, None)
    graph.with_asset("task.json", json.dumps({"text": settings}).encode()).save(tmp_path / "own.vitric", None, False)
    with pytest.raises(ValueError, match=f"chat template.*{message}"):
        vitric.TextGenerator(tmp_path / "own.vitric", "cpu").generate("Hi")


def test_the_command_chats_and_exports_quantised(exported, tmp_path):
    own = exported("chat")
    printed = run(
        *COMMAND, "generate", own.file, "--device", "cpu", "--max-tokens", "4", "--json", input="Hi\r\n\nBye\n"
    )
    first, second = map(json.loads, printed.splitlines())
    assert first["tokens"] == greedy(own, [{"role": "user", "content": "Hi"}], max_new_tokens=4)
    assert second["reused_tokens"] >= first["prompt_tokens"] - 1
    report = run(
        *COMMAND, "export", own.folder, "--weights", "int8", "--context", "128", "-o", tmp_path / "small.vitric"
    )
    assert float(report.split("with int8 weights:")[1]) < 0.1
    described = run(*COMMAND, "inspect", tmp_path / "small.vitric")
    assert " MB  i8" in described
    assert "(tokens): from 0 to 128" in described
    timed = ("bench", own.file, "--device", "cpu", "--function", "prefill", "--shape", "tokens=8")
    assert "--shape" in run(*COMMAND, *timed, status=1)
    assert "whole call" in run(*COMMAND, *timed, "--shape", "seen=32")


class WithPassedCache(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, mask, positions, *past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(*past[2 * layer : 2 * layer + 2], layer)
        behind = positions[0, :, None] - (mask.cumsum(1) - 1)
        hidden = torch.where((behind >= 0) & (behind < 24), 0.0, -1e30)[None, None]
        logits = self.model(tokens, attention_mask=hidden, position_ids=positions, cache=cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("device", DEVICES)
def test_the_folder_of_an_onnx_language_model_generates(exported, tmp_path, device):
    own = exported("chat")
    shutil.copytree(own.folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "onnx").mkdir()
    parts = [f".{layer}.{kind}" for layer in range(2) for kind in ("key", "value")]
    axes = {"input_ids": {1: "new"}, "attention_mask": {1: "total"}, "position_ids": {1: "new"}}
    axes |= {f"past_key_values{part}": {2: "past"} for part in parts}
    given = (torch.ones(1, 3).long(), torch.ones(1, 8).long(), torch.arange(5, 8)[None], *torch.randn(4, 1, 1, 5, 16))
    names = {"input_names": list(axes), "output_names": ["logits", *(f"present{part}" for part in parts)]}
    module = WithPassedCache(own.model).eval()
    torch.onnx.export(module, given, tmp_path / "onnx/model.onnx", dynamo=False, dynamic_axes=axes, **names)
    generator = vitric.TextGenerator(tmp_path, device)
    for text in ("Hello there", "Bye"):
        answer = generator.generate(text, max_tokens=10)
        answer.text()
        assert answer.tokens == greedy(own, [{"role": "user", "content": text}], max_new_tokens=10)


TEXTS = ["Hi", "A text that is longer than the model's forty tokens allow.", "Ünïcode ☃", "x"]


@pytest.mark.parametrize("device", DEVICES)
def test_embeddings_are_pooled_as_the_model_says_and_cuts_are_reported(exported, device):
    own = exported("embedder")
    with pytest.warns(match="cut 30 of 120 texts to the model's 40 tokens"):
        got = vitric.Embedder(own.file, device).embed(TEXTS * 30)
    for row, text in zip(got[-4:], TEXTS, strict=True):
        states = own.model(own.parts[0](text, truncation=True, max_length=40, return_tensors="pt").input_ids)[0][0]
        expected = torch.nn.functional.normalize(torch.cat([states[0], states.mean(0)]), dim=0)
        np.testing.assert_allclose(row, expected.detach(), atol=1e-5)


def test_embedding_can_be_cancelled(exported):
    embedder = vitric.Embedder(exported("embedder").file, "cpu")
    with pytest.raises(ZeroDivisionError):
        embedder.embed(["Hi"] * 999, lambda done, total: done / 0)
    with pytest.raises(ValueError, match="text 2: it is empty"):
        embedder.embed(["Hi", " "])


def test_text_files_read_the_same_however_they_are_saved(exported, tmp_path):
    embed = (*COMMAND, "embed", exported("embedder").file, "--device", "cpu", "--texts", tmp_path / "texts")
    results = []
    for ending, encoding in (("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")):
        (tmp_path / "texts").write_bytes(ending.join([*TEXTS, "", ""]).encode(encoding))
        assert "cut 1 of 4 texts to the model's 40 tokens: line 2" in run(*embed, "-o", tmp_path / "out.npy")
        results.append(np.load(tmp_path / "out.npy").tolist())
    assert results[0] == results[1] == results[2]
    for contents, message in ((b"Hi\n\nx", "line 2 is empty"), (b"Hi\n\xfcber", "line 2 is not UTF-8"), (b"", "empty")):
        (tmp_path / "texts").write_bytes(contents)
        assert message in run(*embed, "-o", tmp_path / "other.npy", status=1)
    assert not (tmp_path / "other.npy").exists()


def tones(seconds, rate):
    time = np.arange(int(seconds * rate)) / rate
    return (
        sum(np.sin(time * pitch + 40 * np.sin(time * 3)) for pitch in (900, 4100, 13000)) * np.sin(time * 5) / 4
    ).astype("f")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seconds", [1.3, 7.1])
def test_a_transcript_is_transformers(exported, device, seconds):
    own, sound, is_long = exported("listener"), tones(seconds, 16000), seconds > 2
    words, extractor = own.parts
    whole = {"truncation": False, "padding": "longest", "return_attention_mask": True} if is_long else {}
    features = extractor(sound, sampling_rate=16000, return_tensors="pt", **whole)
    settings = {"return_timestamps": is_long, "force_unique_generate_call": not is_long, "task": "transcribe"}
    tokens = own.model.generate(**features, **settings, max_new_tokens=29 if is_long else 28)
    expected = words.decode([token for token in tokens[0].tolist() if token < 52])
    assert len(expected) > 5
    assert vitric.Transcriber(own.file, device).transcribe(sound, 16000).text() == expected


@pytest.mark.parametrize(("suffix", "rate"), [("wav", 16000), ("flac", 44100), ("mp3", 48000)])
def test_sound_files_are_read_and_damaged_ones_refused(exported, tmp_path, suffix, rate):
    transcriber, path = vitric.Transcriber(exported("listener").file, "cpu"), tmp_path / f"sound.{suffix}"
    soundfile.write(path, np.stack([tones(1.5, rate), tones(1.5, rate) / 2], 1), rate)
    (segment,) = transcriber.transcribe(path, language="de")
    assert segment.end == pytest.approx(1.5, abs=0.05)
    assert segment.text == transcriber.transcribe(soundfile.read(path)[0].mean(1), rate, language="de").text()
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(vitric.FileError, match="cut short"):
        transcriber.transcribe(path)
    with pytest.raises(ValueError, match="no language `fr`, only de, en"):
        transcriber.transcribe(tones(1, rate), rate, language="fr")


def blotches(width, height):
    small = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(small).resize((width, height))


@pytest.mark.parametrize("device", DEVICES)
def test_labels_are_transformers_and_exif_is_followed(exported, tmp_path, device):
    own, picture = exported("classifier"), blotches(90, 61)
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    picture.rotate(90, expand=True).save(tmp_path / "turned.jpg", exif=exif, quality=100, subsampling=0)
    expected = own.model(**own.parts[0](picture, return_tensors="pt")).logits[0].softmax(0).topk(5)
    found = vitric.Recognizer(own.file, device).recognize(tmp_path / "turned.jpg")
    assert [it.class_id for it in found] == expected.indices.tolist()
    assert [it.score for it in found] == pytest.approx(expected.values.tolist(), abs=5e-3)
    printed = run(*COMMAND, "run", own.file, "--input", tmp_path / "turned.jpg", "--device", device)
    assert printed.split()[1] == found[0].label == hub.LABELS["id2label"][found[0].class_id]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [(64, 80), (100, 25)])
def test_boxes_are_transformers(exported, device, size):
    own, picture = exported("detector"), blotches(*size)
    (processor,) = own.parts
    outputs = own.model(**processor(picture, return_tensors="pt"))
    expected = processor.post_process_object_detection(outputs, 0.0, [size[::-1]])[0]
    order = expected["scores"].argsort(descending=True)
    recognizer = vitric.Recognizer(own.file, device)
    found = recognizer.recognize(picture, threshold=0.0)
    assert [it.class_id for it in found] == expected["labels"][order].tolist()
    np.testing.assert_allclose([it.box for it in found], expected["boxes"][order].detach(), atol=1e-2)
    assert recognizer.recognize(picture, threshold=1.0) == []


@pytest.mark.parametrize("kind", ["png", "jpeg"])
def test_a_damaged_picture_is_refused(exported, tmp_path, kind):
    blotches(200, 200).save(file := io.BytesIO(), kind)
    (tmp_path / "cut").write_bytes(file.getvalue()[: file.tell() * 2 // 3])
    printed = run(*COMMAND, "run", exported("classifier").file, "--input", tmp_path / "cut", status=1)
    assert "damaged or cut short" in printed


def test_a_bare_model_takes_a_picture_of_its_size(tmp_path):
    stroke = np.zeros((8, 8), np.uint8)
    stroke[:, 3:5] = 255
    Image.fromarray(stroke).save(tmp_path / "one.png")
    assert "digit: i64[1] = [1]" in run(*COMMAND, "run", DIGITS, "--input", tmp_path / "one.png", "--device", "cpu")
    blotches(9, 8).save(tmp_path / "wide.png")
    assert "9 by 8 does not fit" in run(*COMMAND, "run", DIGITS, "--input", tmp_path / "wide.png", status=1)


def test_a_model_of_another_task_is_named(exported, tmp_path):
    with pytest.raises(ValueError, match="an embedding model, not a language model; use `vitric embed`"):
        vitric.TextGenerator(exported("embedder").file)
    with pytest.raises(ValueError, match=r"bare graph.*vitric export"):
        vitric.Transcriber(DIGITS)
    transformers.BertForTokenClassification(exported("embedder").model.config).save_pretrained(tmp_path)
    with pytest.raises(vitric.UnsupportedError, match="BertForTokenClassification is not"):
        vitric.export(tmp_path, tmp_path / "model.vitric")
    assert not (tmp_path / "model.vitric").exists()


def test_tasks_need_no_pytorch(exported):
    program = "import sys, vitric; vitric.Embedder(sys.argv[1], 'cpu').embed('Hi'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, exported("embedder").file], check=True)
