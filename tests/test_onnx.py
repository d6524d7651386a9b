"""ONNX models against the standard's own cases and against ONNX Runtime, and files that are wrong."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from support import COMMAND, DEVICES, run

import vitric
import vitric.onnx

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def bytes_of(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def parsed(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> {text}')


def session(model, device="cpu"):
    return vitric.onnx.InferenceSession(model.SerializeToString(), device=device)


def check(model, *feeds, device="cpu", atol=1e-4):
    ours, theirs = session(model, device), onnxruntime.InferenceSession(model.SerializeToString())
    for feed in feeds:
        for got, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
            np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol=1e-4, atol=atol)


def test_the_standards_node_cases_pass_or_are_refused():
    from onnx.backend.test.loader import load_model_tests

    # Their expected values hold the rounding errors of the standard's own f32 transform and f16 softmax.
    rounded = ("dft_inverse", "causal_fp16_expanded")
    by_chance = ("training", "bernoulli", "random")
    passed = refused = 0
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    for case in cases:
        given, expected = case.data_sets[0]
        is_plain = all(isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "bif" for x in (*given, *expected))
        if not is_plain or any(x.dtype.isbuiltin != 1 for x in (*given, *expected)):
            continue
        if any(word in case.name for word in by_chance):
            continue
        try:
            got = session(case.model).run(
                None, {own.name: np.asarray(x) for own, x in zip(case.model.graph.input, given, strict=True)}
            )
        except vitric.UnsupportedError:
            refused += 1
            continue
        atol = 1e-3 if any(word in case.name for word in rounded) else case.atol
        for own, other in zip(got, expected, strict=True):
            np.testing.assert_allclose(own, other, rtol=case.rtol, atol=atol, err_msg=case.name, strict=True)
        passed += 1
    assert passed > 1400
    assert refused < passed / 20


def microsoft(operator, given, stored, outputs=1, **attributes):
    """A model of one node and its feed. `given` and `stored` have its inputs by position."""
    count = max(given | stored) + 1
    names = [f"x{at}" if at in given | stored else "" for at in range(count)]
    domain = "" if operator == "SimplifiedLayerNormalization" else "com.microsoft"
    results = [f"y{at}" for at in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, domain=domain, **attributes)],
        operator,
        [
            helper.make_tensor_value_info(f"x{at}", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for at, x in given.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(np.asarray(x), f"x{at}") for at, x in stored.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), {f"x{at}": x for at, x in given.items()}


def grouped_query(tokens, past, rotary=False, **attributes):
    total = past + tokens
    given = dict(enumerate([floats(1, tokens, 64), floats(1, tokens, 32), floats(1, tokens, 32)]))
    given |= {3: floats(1, 2, past, 16), 4: floats(1, 2, past, 16)}
    given |= {5: np.array([total - 1], np.int32), 6: np.array(total, np.int32)}
    tables = {7: floats(32, 8), 8: floats(32, 8)} if rotary else {}
    return microsoft(
        "GroupQueryAttention", given, tables, 3, num_heads=4, kv_num_heads=2, do_rotary=rotary, **attributes
    )


def few_bits(bits, block, zeros, rows=3, depth=128):
    blocks = -(-depth // block)
    stored = {1: bytes_of(np.uint8, 24, blocks, block * bits // 8), 2: floats(24 * blocks) / 2**bits}
    stored |= {3: bytes_of(np.uint8, 24 * -(-blocks * bits // 8))} if zeros else {}
    return microsoft("MatMulNBits", {0: floats(2, rows, depth)}, stored, K=depth, N=24, bits=bits, block_size=block)


F, U8 = np.float32, np.uint8
X, ROW = floats(2, 5, 32), floats(32)
PADDING = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32)
SCALED = {1: F(0.05), 2: U8(120)}
MICROSOFT = {
    "prompt": grouped_query(5, 0),
    "step": grouped_query(1, 6),
    "rotated step": grouped_query(1, 6, rotary=True),
    "second prompt": grouped_query(3, 4, rotary=True, rotary_interleaved=1),
    "window": grouped_query(9, 0, local_window_size=3, softcap=2.0, scale=0.3),
    "four bits": few_bits(4, 32, False),
    "four bits with zeros": few_bits(4, 32, True, rows=1, depth=96),
    "ragged blocks": few_bits(4, 16, True, depth=40),
    "eight bits": few_bits(8, 64, True),
    "heads": microsoft("MultiHeadAttention", {0: X, 1: X + 1, 2: -X, 4: PADDING}, {3: floats(96)}, num_heads=4),
    "causal heads": microsoft("MultiHeadAttention", {0: X, 1: X + 1, 2: -X}, {}, num_heads=2, unidirectional=1),
    "projected": microsoft("Attention", {0: X, 3: PADDING}, {1: floats(32, 96) / 6, 2: floats(96)}, num_heads=4),
    "rotary": microsoft(
        "RotaryEmbedding", {0: X, 1: np.arange(10).reshape(2, 5)}, {2: floats(12, 4), 3: floats(12, 4)}
    ),
    "skip": microsoft("SkipLayerNormalization", {0: X, 1: X * X}, {2: ROW, 3: -ROW, 4: ROW * 2}, epsilon=1e-5),
    "skip rms": microsoft("SkipSimplifiedLayerNormalization", {0: X, 1: X * X}, {2: ROW}, epsilon=1e-5),
    "rms": microsoft("SimplifiedLayerNormalization", {0: X}, {1: ROW}, epsilon=1e-5),
    "embedding": microsoft(
        "EmbedLayerNormalization",
        {0: PADDING * 3, 1: 1 - PADDING, 7: PADDING},
        {2: floats(4, 32), 3: floats(8, 32), 4: floats(2, 32), 5: ROW, 6: -ROW},
        2,
    ),
    "bias gelu": microsoft("BiasGelu", {0: X}, {1: ROW}),
    "fast gelu": microsoft("FastGelu", {0: X}, {1: ROW}),
    "quick gelu": microsoft("QuickGelu", {0: X}, {}),
    "fused product": microsoft("FusedMatMul", {0: X, 1: X + 1}, {}, alpha=0.5, transB=1),
    "dynamic product": microsoft(
        "DynamicQuantizeMatMul", {0: X}, {1: bytes_of(np.int8, 32, 8) // 2, 2: F(0.01), 3: np.int8(0)}
    ),
    "gathered blocks": microsoft(
        "GatherBlockQuantized", {1: np.array([[2, 0, 5]])}, {0: bytes_of(U8, 6, 32), 2: floats(6, 2)}, block_size=32
    ),
}
ROUNDED = {
    "add": microsoft(
        "QLinearAdd",
        {0: bytes_of(U8, 4, 9), 3: bytes_of(U8, 9)},
        SCALED | {4: F(0.02), 5: U8(7), 6: F(0.08), 7: U8(99)},
    ),
    "sigmoid": microsoft("QLinearSigmoid", {0: bytes_of(U8, 4, 9)}, SCALED | {3: F(1 / 256), 4: U8(0)}),
    "pool": microsoft("QLinearGlobalAveragePool", {0: bytes_of(U8, 1, 4, 5, 5)}, SCALED | {3: F(0.02), 4: U8(128)}),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MICROSOFT | ROUNDED)
def test_microsofts_operators_agree_with_onnx_runtime(name, device):
    check(*(MICROSOFT | ROUNDED)[name], device=device, atol=1 if name in ROUNDED else 2e-4)


RESHAPED = """
sizes (float[batch, length, 8] x) => (float[batch, ?] y) {
    shape = Shape(x)
    batch = Gather(shape, zero)
    rest = Constant<value = int64[1] {-1}>()
    zero = Constant<value = int64[1] {0}>()
    wanted = Concat<axis = 0>(batch, rest)
    y = Reshape(x, wanted)
}"""


@pytest.mark.parametrize("device", DEVICES)
def test_sizes_that_travel_as_tensors_become_symbolic_and_keep_their_names(device):
    model = parsed(RESHAPED)
    check(model, {"x": floats(2, 3, 8)}, {"x": floats(5, 1, 8)}, device=device)
    assert session(model).get_inputs() == [("x", "tensor(float)", ["batch", "length", 8])]
    assert session(model).get_outputs()[0].shape[0] == "batch"


def test_a_program_for_onnx_runtime_changes_one_import(tmp_path):
    onnx.save(parsed(RESHAPED), tmp_path / "model.onnx")
    results = []
    for runtime in (onnxruntime, vitric.onnx):
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
        own = runtime.InferenceSession(tmp_path / "model.onnx", options, providers=["CPUExecutionProvider"])
        results.append((own.get_providers(), own.run(["y"], {own.get_inputs()[0].name: [[[1.0] * 8]]})[0].tolist()))
        with pytest.raises(ValueError, match="missing"):
            own.run(None, {})
    assert results[0] == results[1]
    assert vitric.load(tmp_path / "model.onnx", "cpu")(floats(2, 2, 8)).shape == (2, 16)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = torch.nn.Conv1d(8, 16, 3, padding=1)
        self.layer = torch.nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
        self.recurrence = torch.nn.LSTM(16, 4, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.recurrence(self.layer(self.convolution(x).transpose(1, 2)))[0].softmax(2)


@pytest.mark.filterwarnings("ignore")
def test_written_out_norms_and_attention_are_raised(tmp_path):
    path = tmp_path / "block.onnx"
    torch.onnx.export(Block().eval(), (torch.randn(1, 8, 5),), path, dynamo=False, input_names=["x"], opset_version=14)
    check(onnx.load(path), {"x": floats(1, 8, 5)})
    assert "attention" in run(*COMMAND, "inspect", path, "--emit", "plan", "--device", "cpu").lower()


def with_external_data(folder, location):
    model = parsed("own (float[4] x) => (float[4] y) { y = Add(x, w) }")
    weight = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[4], data_location=1)
    weight.external_data.add(key="location", value=location)
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read_through_the_links_of_a_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(with_external_data(blobs, "model.data"))
    np.arange(4, dtype=F).tofile(blobs / "5f3a")
    (snapshot / "model.data").symlink_to(blobs / "5f3a")
    assert vitric.load(snapshot / "model.onnx", "cpu")(np.ones(4, F)).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("location", ["../other", "{}/other", "link"])
def test_external_data_cannot_lie_outside_the_folder(tmp_path, location):
    np.zeros(4, F).tofile(tmp_path / "other")
    path = with_external_data(tmp_path / "model", location.format(tmp_path))
    (tmp_path / "model/link").symlink_to(tmp_path / "other")
    with pytest.raises(vitric.FileError, match="outside the model's folder"):
        vitric.load(path, "cpu")


def test_external_data_that_is_missing_or_short_is_named(tmp_path):
    path = with_external_data(tmp_path, "model.data")
    with pytest.raises(vitric.FileError, match=r"model\.data.*put it beside the model"):
        vitric.load(path, "cpu")
    (tmp_path / "model.data").write_bytes(b"123")
    with pytest.raises(vitric.Error, match="`w`"):
        vitric.load(path, "cpu")


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        (
            "[first] a = own.Blur(x) [second] y = own.Sharpen(a)",
            vitric.UnsupportedError,
            r"(?s)Blur.*own, version 1.*first.*Sharpen.*second",
        ),
        ("[first] a = Add(x, y) [second] y = Neg(a)", vitric.InvalidError, r"cycle"),
        ("a = Cast<to = 7>(x) [sum] y = Add(x, a)", vitric.InvalidError, r"sum"),
        ("[sum] y = Add(x, nothing)", vitric.InvalidError, r"nothing"),
        ("[odd] y = Relu<slope = 2.0>(x)", vitric.UnsupportedError, r"slope.*odd"),
    ],
)
def test_a_wrong_graph_is_refused_with_its_place(body, kind, message):
    with pytest.raises(kind, match=message):
        session(parsed(f"own (float[4] x) => (float[4] y) {{ {body} }}"))


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    whole = parsed(RESHAPED).SerializeToString()
    for length in range(0, len(whole) - 12, 7):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        with pytest.raises(vitric.Error, match=r"cut\.onnx"):
            vitric.load(tmp_path / "cut.onnx", "cpu")


@pytest.mark.parametrize("device", DEVICES)
def test_the_real_frequencies_of_an_stft_lie_above_the_branch_cut(device):
    model = parsed("g (float[1, 60, 1] x, float[20] w) => (float[1, 9, 11, 2] y) <int64 s = {5}> { y = STFT(x, s, w) }")
    feed = {"x": floats(1, 60, 1), "w": floats(20)}
    check(model, feed, device=device)
    ends = session(model, device).run(None, feed)[0][0, :, ::10, 1]
    assert ((ends > 0) & (ends < 1e-37)).all()
