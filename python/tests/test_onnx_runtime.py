"""What ONNX's own tests leave out, beside ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

from graphrun import backend
from support import single

random = np.random.default_rng(0)


def normal(*shape):
    return random.normal(size=shape).astype(np.float32)


def small(*shape):
    return np.abs(normal(*shape)) / 50 + np.float32(0.01)


def codes(*shape, dtype=np.uint8, low=0, high=256):
    return random.integers(low, high, shape).astype(dtype)


def i32(values):
    return np.array(values, np.int32)


def tables(positions, pairs):
    angles = normal(positions, pairs)
    return [np.cos(angles), np.sin(angles)]


def grouped(tokens, past, lengths, packed=False, rotary=False, **attributes):
    batch, total = len(lengths), max(lengths)
    qkv = (
        [normal(batch, tokens, 128), None, None] if packed else [normal(batch, tokens, width) for width in (64, 32, 32)]
    )
    caches = [normal(batch, 2, past, 16), normal(batch, 2, past, 16)]
    inputs = [*qkv, *caches, i32(lengths) - 1, i32(total), *(tables(32, 8) if rotary else [])]
    return single(
        "GroupQueryAttention", inputs, ["y", "k", "v"], num_heads=4, kv_num_heads=2, do_rotary=int(rotary), **attributes
    )


def four_bits(width, block, zeros=None, bias=None, bits=4, rows=3):
    blocks = -(-width // block)
    inputs = [normal(rows, width), codes(24, blocks, block * bits // 8), small(24 * blocks), zeros, None, bias]
    constants = [index for index in range(1, 6) if inputs[index] is not None]
    return single("MatMulNBits", inputs, ["y"], constants, K=width, N=24, bits=bits, block_size=block)


def packed(mask=None, past=None, bias=None, outputs=("y",), **attributes):
    inputs = [normal(2, 3, 16), normal(16, 48) / 4, normal(48), mask, past, bias]
    return single("Attention", inputs, list(outputs), [1, 2], num_heads=2, **attributes)


def heads(*inputs, outputs=("y",), **attributes):
    return single("MultiHeadAttention", list(inputs), list(outputs), num_heads=2, **attributes)


def standard(op, *inputs, outputs=("y",), constants=(), **attributes):
    return single(op, list(inputs), list(outputs), constants, "", **attributes)


X, ROW, PADDING = normal(2, 3, 16), normal(16), i32([[1, 1, 1], [1, 1, 0]])
EMBEDDINGS = [i32([[1, 4, 2], [0, 3, 3]]), PADDING, normal(5, 16), normal(8, 16), normal(2, 16), ROW, ROW, PADDING]
CASES = {
    "gelu": single("Gelu", [X], ["y"]),
    "bias_gelu": single("BiasGelu", [X, ROW], ["y"]),
    "fast_gelu": single("FastGelu", [X, ROW], ["y"]),
    "quick_gelu": single("QuickGelu", [X], ["y"]),
    "skip_norm": single("SkipLayerNormalization", [X, X[::-1], ROW, -ROW, ROW], ["y", "", "", "sum"], epsilon=1e-5),
    "skip_rms": single("SkipSimplifiedLayerNormalization", [X, X[::-1], ROW], ["y", "", "", "sum"], epsilon=1e-5),
    "simplified_norm": standard("SimplifiedLayerNormalization", X, ROW),
    "embed_norm": single("EmbedLayerNormalization", EMBEDDINGS, ["y", "lengths", "sum"], epsilon=1e-5),
    "fused_matmul": single("FusedMatMul", [normal(2, 4, 3), normal(2, 5, 4)], ["y"], transA=1, transB=1, alpha=0.5),
    "fused_batches": single("FusedMatMul", [normal(3, 2, 4), normal(2, 4, 5)], ["y"], transBatchA=1),
    "4_bits": four_bits(64, 32),
    "4_bits_many_rows": four_bits(256, 128, bias=normal(24), rows=40),
    "4_bits_ragged": four_bits(80, 32, zeros=codes(24 * 2)),
    "4_bits_float_zeros": four_bits(64, 64, zeros=normal(24) + 8),
    "4_bits_short_blocks": four_bits(48, 16),
    "8_bits": four_bits(64, 32, bits=8),
    "gather_blocks": single(
        "GatherBlockQuantized", [codes(6, 32), i32([[5, 0]]), small(6, 2), codes(6, 1)], ["y"], [0, 2, 3], block_size=32
    ),
    "gather_int4": single(
        "GatherBlockQuantized",
        [codes(6, 64, low=-8, high=8, dtype=np.int8).astype(ml_dtypes.int4), i32([1, 4]), small(6, 2)],
        ["y"],
        [0, 2],
        block_size=32,
    ),
    "dynamic_matmul": single(
        "DynamicQuantizeMatMul", [X, codes(16, 5), small(5), codes(5), normal(5)], ["y"], [1, 2, 3]
    ),
    "integer_to_float": single(
        "MatMulIntegerToFloat", [codes(3, 8), codes(8, 5), small(1), small(5), codes(1), codes(5)], ["y"]
    ),
    "attention": packed(),
    "attention_lengths": packed(i32([3, 2]), scale=0.2),
    "attention_ends_and_starts": packed(i32([3, 2, 1, 0])),
    "attention_mask_and_bias": packed(PADDING, bias=normal(1, 2, 3, 3)),
    "attention_past": packed(past=normal(2, 2, 2, 4, 8), outputs=["y", "present"], unidirectional=1),
    "attention_widths": packed(qkv_hidden_sizes=[12, 12, 24]),
    "attention_quantised": single(
        "QAttention",
        [codes(2, 3, 16), codes(16, 48), normal(48), small(1), small(1) / 8, i32([3, 2]), codes(1), codes(1)],
        ["y"],
        num_heads=2,
    ),
    "heads": heads(X, normal(2, 3, 16), normal(2, 3, 8), normal(40), PADDING),
    "heads_cross": heads(X, normal(2, 2, 5, 8), normal(2, 2, 5, 8), None, None, normal(2, 1, 3, 5)),
    "heads_past": heads(
        X, -X, X, None, None, None, normal(2, 2, 4, 8), normal(2, 2, 4, 8), outputs=["y", "k", "v"], unidirectional=1
    ),
    "grouped_prompt": grouped(5, 0, [5, 5], rotary=True),
    "grouped_token": grouped(1, 6, [7], rotary=True, packed=True, rotary_interleaved=1),
    "grouped_window": grouped(3, 6, [9], local_window_size=4, softcap=2.0),
    "rotary": single("RotaryEmbedding", [X, np.array([[0, 1, 2], [3, 5, 7]]), *tables(8, 4)], ["y"]),
    "rotary_offset": single(
        "RotaryEmbedding",
        [normal(1, 2, 3, 8), np.array([2]), *tables(8, 2)],
        ["y"],
        num_heads=2,
        rotary_embedding_dim=4,
    ),
    "lstm_both_ways": standard(
        "LSTM",
        X,
        normal(2, 20, 16) / 4,
        normal(2, 20, 5),
        normal(2, 40),
        i32([2, 1, 2]),
        normal(2, 3, 5),
        normal(2, 3, 5),
        outputs=["y", "h", "c"],
        hidden_size=5,
        direction="bidirectional",
    ),
    "gru_backwards": standard(
        "GRU",
        X,
        normal(1, 15, 16) / 4,
        normal(1, 15, 5),
        normal(1, 30),
        outputs=["y", "h"],
        hidden_size=5,
        direction="reverse",
        linear_before_reset=1,
    ),
    "resize_channels_last": standard("Resize", normal(1, 3, 4, 2), None, np.float32([1, 2, 1.5, 1]), mode="linear"),
    "same_padding": standard("Conv", normal(1, 2, 7, 8), normal(3, 2, 4, 3), auto_pad="SAME_LOWER", strides=[2, 3]),
    "einsum_of_three": standard(
        "Einsum", normal(2, 3, 4), normal(4, 5), normal(2, 5, 5), equation="...ij,jk,...kk->i..."
    ),
    "integer_powers": standard("Pow", i32([3, -7, 1, -1, 2]), i32([19, 11, 40, 41, 0])),
    "negative_pads": standard("Pad", X, np.array([0, -1, 2, 0, 1, -3]), constants=[1]),
    "by_channel_qdq": standard("DequantizeLinear", codes(4, 3), small(4), codes(4), axis=0, constants=[0, 1, 2]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_node_gives_what_onnx_runtime_does(name):
    model, inputs = CASES[name]
    session = onnxruntime.InferenceSession(model.SerializeToString())
    found = backend.prepare(model).session.run(inputs)
    for port, expected in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        np.testing.assert_allclose(found[port.name], expected, rtol=1e-4, atol=1e-4, strict=True, err_msg=port.name)


def test_a_silent_or_real_bin_has_the_phase_that_pytorch_gives_it():
    signals = np.float32([[0] * 8, [-1] * 8])[..., None]
    model, inputs = standard("STFT", signals, np.array(8), None, np.array(8), constants=[1, 3])
    real, imaginary = backend.prepare(model).session.run(inputs)["y"][:, 0, 0].T
    phase = np.arctan(imaginary / real) + np.where(real < 0, np.where(imaginary > 0, np.pi, -np.pi), 0)
    np.testing.assert_allclose(phase, [0, np.pi], atol=1e-5)


def test_sequences_within_a_model():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        lists (float[2, 3, 16] x) => (float[] row, float[] stacked, float[] joined, int64 length)
        <int64 five = {5}, int64 one = {1}, int64 last = {-1}> {
            rows = SplitToSequence <axis = 1, keepdims = 0> (x)
            row = SequenceAt (rows, last)
            longer = SequenceInsert (rows, row, one)
            shorter = SequenceErase (longer)
            stacked = ConcatFromSequence <axis = -1, new_axis = 1> (shorter)
            parts = SplitToSequence <axis = -1> (x, five)
            length = SequenceLength (parts)
            rest = SequenceErase (parts, one)
            joined = ConcatFromSequence <axis = 2> (rest)
        }""")
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})
    for found, wanted in zip(backend.run_model(model, [X]), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
