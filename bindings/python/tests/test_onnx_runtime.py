"""What ONNX's own tests leave out, beside ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

from graphrun import UnsupportedError, backend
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


def grouped(tokens, past, lengths, packed=False, rotary=False, positions=None, sinks=None, **attributes):
    batch, total = len(lengths), max(lengths)
    qkv = (
        [normal(batch, tokens, 128), None, None] if packed else [normal(batch, tokens, width) for width in (64, 32, 32)]
    )
    caches = [normal(batch, 2, past, 16), normal(batch, 2, past, 16)]
    inputs = [*qkv, *caches, i32(lengths) - 1, i32(total), *(tables(32, 8) if rotary else [])]
    if positions is not None:
        inputs.append(np.array(positions))
    if sinks is not None:
        inputs += [None] * (11 - len(inputs)) + [sinks]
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


def recurrent(op, gates, directions=1, **attributes):
    weights = [normal(directions, 5 * gates, width) / 4 for width in (16, 5)]
    return standard(op, X, *weights, normal(directions, 10 * gates), outputs=["y", "h"], hidden_size=5, **attributes)


def resize(x, sizes, **attributes):
    return standard("Resize", x, None, None, np.array(sizes), constants=[3], **attributes)


def coded(*shape, dtype=np.uint8):
    """Codes, with their scale and their zero point."""
    info = np.iinfo(dtype)
    return [codes(*shape, dtype=dtype, low=info.min, high=info.max + 1), *coding(0.031, 120 + info.min, dtype)]


def coding(scale, zero, dtype=np.uint8):
    return [np.array(scale, np.float32), np.array(zero, dtype)]


X, ROW, PADDING = normal(2, 3, 16), normal(16), i32([[1, 1, 1], [1, 1, 0]])
EMBEDDINGS = [i32([[1, 4, 2], [0, 3, 3]]), PADDING, normal(5, 16), normal(8, 16), normal(2, 16), ROW, ROW, PADDING]
IMAGE, FILTERS, STATISTICS = normal(2, 4, 7, 9), normal(6, 4, 3, 3), [normal(4), normal(4), normal(4), small(4)]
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
    "einsum_broadcasts": standard("Einsum", normal(3, 1, 2), normal(1, 4, 1), equation="abc,abc->c"),
    "einsum_broadcasts_a_sum": standard("Einsum", normal(2, 1), normal(3, 4), equation="ij,jk"),
    "heads_causal_more_keys": heads(X, normal(2, 5, 16), normal(2, 5, 16), unidirectional=1),
    "heads_causal_fewer_keys": heads(X, normal(2, 2, 16), normal(2, 2, 16), unidirectional=1),
    "grouped_not_causal": grouped(4, 0, [4, 2], causal=0),
    "grouped_sinks": grouped(3, 6, [9], sinks=np.array([-1, 0, 2, 5], np.float32)),
    "grouped_smooth": grouped(3, 6, [9], smooth_softmax=1),
    "grouped_not_causal_past": grouped(2, 4, [6], causal=0, rotary=True),
    "grouped_prompt_positions": grouped(3, 0, [3, 3], rotary=True, positions=[[4, 1, 0], [9, 9, 2]]),
    "grouped_later_positions": grouped(2, 4, [6], rotary=True, positions=[[7, 3]]),
    "valid_with_pads": standard("MaxPool", IMAGE, kernel_shape=[3, 3], pads=[1] * 4, auto_pad="VALID"),
    "old_mean_variance": standard("MeanVarianceNormalization", IMAGE, version=8, across_channels=1),
    "old_mean_only": standard("MeanVarianceNormalization", IMAGE, version=8, normalize_variance=0),
    "batch_norm_training": standard(
        "BatchNormalization", IMAGE, *STATISTICS, outputs=["y", "mean", "var"], training_mode=1, momentum=0.7
    ),
    "batch_norm_by_element": standard("BatchNormalization", X, *[small(3, 16)] * 4, version=7, spatial=0),
    "skip_norm_statistics": single("SkipLayerNormalization", [X, X[::-1], ROW], ["y", "mean", "inverse", "sum"]),
    "skip_rms_statistics": single("SkipSimplifiedLayerNormalization", [X, X[::-1], ROW], ["y", "mean", "inverse"]),
    "fused_conv": single("FusedConv", [IMAGE, FILTERS], ["y"], activation="Clip", activation_params=[0.0, 6.0]),
    "fused_conv_sum": single(
        "FusedConv",
        [IMAGE, FILTERS, normal(6), normal(2, 6, 5, 7)],
        ["y"],
        activation="HardSigmoid",
        activation_params=[0.1, 0.4],
    ),
    "fused_gemm": single(
        "FusedGemm", [X[0], normal(16, 5), normal(5)], ["y"], alpha=0.5, activation="LeakyRelu", activation_alpha=0.3
    ),
    "lstm_activations": recurrent(
        "LSTM",
        4,
        2,
        direction="bidirectional",
        activations=["HardSigmoid", "Tanh", "Softsign", "Sigmoid", "ScaledTanh", "Elu"],
        activation_alpha=[0.3, 0.8, 1.2],
        activation_beta=[0.4, 0.6],
    ),
    "gru_activations": recurrent("GRU", 3, activations=["HardSigmoid", "LeakyRelu"]),
    "rnn_activations": recurrent("RNN", 1, activations=["Affine"], activation_alpha=[0.5], activation_beta=[0.1]),
    "gru_of_no_steps": standard(
        "GRU",
        *[X, normal(1, 15, 16) / 4, normal(1, 15, 5), None, i32([2, 0, 1]), normal(1, 3, 5)],
        outputs=["y", "h"],
        hidden_size=5,
    ),
    "resize_10_shrinks": standard("Resize", normal(1, 1, 7, 170), np.float32([1, 1, 1.5, 0.7]), version=10),
    "resize_as_tensorflow": resize(
        IMAGE, [2, 4, 10, 5], version=13, coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor"
    ),
    "resize_bytes": resize(codes(1, 3, 17, 19), [1, 3, 23, 11], mode="linear"),
    "resize_bytes_channels_last": resize(codes(1, 17, 19, 3), [1, 23, 11, 3], mode="linear"),
    "resize_bytes_antialias": resize(codes(1, 17, 19, 3), [1, 7, 11, 3], mode="linear", antialias=1),
    "resize_bytes_cubic": resize(codes(1, 2, 31, 9), [1, 2, 8, 14], mode="cubic", antialias=1, exclude_outside=1),
    "resize_empty_batch": resize(IMAGE[:0], [0, 4, 3, 3], mode="linear"),
    "resize_to_nothing": standard("Resize", IMAGE, None, np.float32([1, 1, 0.1, 2])),
    "conv_empty_batch": standard("Conv", IMAGE[:0], FILTERS, normal(6), strides=[2, 1]),
    "conv_only_padding": standard("Conv", IMAGE[:, :, :0], FILTERS, pads=[2] * 4),
    "conv_transpose_empty_batch": standard("ConvTranspose", IMAGE[:0], normal(4, 2, 3, 3), strides=[2, 1]),
    "quantize_empty_batch": standard("DynamicQuantizeLinear", IMAGE[:0], outputs=["y", "scale", "zero"]),
    "pool_empty_batch": standard("MaxPool", IMAGE[:0], kernel_shape=[2, 2]),
    "conv_integer_large_sums": standard("ConvInteger", codes(1, 90, 3, 6, low=200), codes(4, 90, 3, 3, low=200)),
    "dequantize_int16": standard("DequantizeLinear", np.int16([-32768, 5, 32767]), *coding(0.01, 30000, np.int16)),
    "quantize_int16": standard("QuantizeLinear", X * 100, *coding(1 / 256, -300, np.int16)),
    "qgemm_to_floats": single(
        "QGemm",
        [*coded(8, 3), codes(5, 8), small(5), codes(5), codes(5, dtype=np.int32)],
        ["y"],
        transA=1,
        transB=1,
        alpha=0.5,
    ),
}
RESULT = coding(0.047, 100)
# Their results are codes, which may round the other way at a tie.
QUANTISED = {
    "add": single("QLinearAdd", [*coded(2, 4, 5), *coded(4, 1), *RESULT], ["y"]),
    "mul_signed": single(
        "QLinearMul", [*coded(9, dtype=np.int8), *coded(9, dtype=np.int8), *coding(0.1, -9, np.int8)], ["y"]
    ),
    "sigmoid": single("QLinearSigmoid", [*coded(40), *coding(1 / 256, 0)], ["y"]),
    "leaky_relu": single("QLinearLeakyRelu", [*coded(40), *RESULT], ["y"], alpha=0.2),
    "softmax": single("QLinearSoftmax", [*coded(2, 3, 4), *coding(1 / 256, 0)], ["y"], axis=1, opset=13),
    "softmax_of_old": single("QLinearSoftmax", [*coded(2, 3, 4), *coding(1 / 256, 0)], ["y"], axis=1, opset=11),
    "pool": single("QLinearAveragePool", [*coded(1, 3, 6, 7), *RESULT], ["y"], kernel_shape=[3, 2], pads=[1] * 4),
    "global_pool": single("QLinearGlobalAveragePool", [*coded(2, 3, 3, 5), *RESULT], ["y"], channels_last=1),
    "max_pool": single("NhwcMaxPool", [codes(1, 6, 7, 3)], ["y"], kernel_shape=[3, 2]),
    "conv": single("QLinearConv", [*coded(1, 5, 6, 3), *coded(4, 3, 2, 2), *coding(0.4, 90)], ["y"], channels_last=1),
    "concat": single("QLinearConcat", [*RESULT, *coded(2, 3), codes(2, 4), *coding(0.02, 7)], ["y"], axis=-1),
    "where": single("QLinearWhere", [normal(3, 4) > 0, *coded(3, 4), *coded(4), *RESULT], ["y"]),
    "gemm": single("QGemm", [*coded(3, 8), *coded(8, 5), codes(5, dtype=np.int32), *coding(0.4, 90)], ["y"]),
}


def beside_onnx_runtime(model, inputs):
    """Each output's name, and what each of the two gives for it."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    found = backend.prepare(model).session.run(inputs)
    names = [port.name for port in session.get_outputs()]
    return [(name, found[name], expected) for name, expected in zip(names, session.run(None, inputs), strict=True)]


@pytest.mark.parametrize("name", CASES)
def test_a_node_gives_what_onnx_runtime_does(name):
    for output, found, expected in beside_onnx_runtime(*CASES[name]):
        tolerance = 1e-4 if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, strict=True, err_msg=output)


@pytest.mark.parametrize("name", QUANTISED)
def test_a_quantised_node_is_within_a_step_of_onnx_runtime(name):
    [(_, found, expected)] = beside_onnx_runtime(*QUANTISED[name])
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    steps = np.abs(found.astype(int) - expected)
    assert steps.max() <= 1 and steps.mean() < 0.1


@pytest.mark.parametrize("scales", [(2,), (2, 20)])
def test_a_quantised_lstm_is_near_onnx_runtime(scales):
    weights = [codes(2, rows, 20, dtype=np.int8, low=-64, high=64) for rows in (16, 5)]
    codings = [small(*scales) / 4, np.zeros(scales, np.int8)] * 2
    inputs = [X, *weights, normal(2, 40), None, None, None, None, *codings]
    model = single("DynamicQuantizeLSTM", inputs, ["y", "h", "c"], hidden_size=5, direction="bidirectional")
    for output, found, expected in beside_onnx_runtime(*model):
        np.testing.assert_allclose(found, expected, atol=5e-3, strict=True, err_msg=output)


def test_quantised_embeddings():
    weights = [codes(5, 16), codes(8, 16), codes(2, 16), codes(16), codes(16)]
    scales, zeros = zip(*(coding(0.01 * step, 20 * step) for step in range(1, 6)), strict=True)
    inputs = [*EMBEDDINGS[:2], *weights, PADDING, *scales, *zeros]
    model = single("QEmbedLayerNormalization", inputs, ["y", "lengths"], epsilon=1e-5)
    for output, found, expected in beside_onnx_runtime(*model):
        np.testing.assert_allclose(found, expected, atol=1e-4, strict=True, err_msg=output)


def test_a_group_norm_has_its_channels_last():
    x = normal(2, 3, 5, 16)
    groups = x.reshape(2, 15, 4, 4)
    normalised = (groups - groups.mean((1, 3), keepdims=True)) / groups.std((1, 3), keepdims=True)
    expected = normalised.reshape(x.shape) * ROW - ROW
    [y] = backend.run_model(*single("GroupNorm", [x, ROW, -ROW], ["y"], groups=4, activation=1))
    np.testing.assert_allclose(y, expected / (1 + np.exp(-expected)), atol=1e-4)


def test_codes_of_uint16_saturate_at_their_own_range():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        wide (float[2, 3, 16] x) => (float[] y, float[] z) <float scale = {0.00003}, uint16 zero = {20000}> {
            by_zero = QuantizeLinear (x, scale, zero)
            y = DequantizeLinear (by_zero, scale, zero)
            by_name = QuantizeLinear <output_dtype = 4> (x, scale)
            z = DequantizeLinear (by_name, scale)
        }""")
    y, z = backend.run_model(model, [X])
    np.testing.assert_allclose(y, X.clip(-20000 * 3e-5, 45535 * 3e-5), atol=2e-5)
    np.testing.assert_allclose(z, X.clip(0, 65535 * 3e-5), atol=2e-5)


def test_a_mask_of_one_key_is_broadcast_in_opset_23_and_padded_later():
    q, k, v = normal(3, 1, 2, 4, 8)
    mask = normal(4, 1)
    [unmasked] = backend.run_model(*standard("Attention", q, k, v, version=23))
    [broadcast] = backend.run_model(*standard("Attention", q, k, v, mask, version=23))
    [padded] = backend.run_model(*standard("Attention", q, k, v, mask, version=24))
    np.testing.assert_allclose(broadcast, unmasked, atol=1e-5)
    np.testing.assert_allclose(padded, v[:, :, [0] * 4], atol=1e-5)


def test_a_cache_that_slides_is_refused_as_the_session_opens():
    model, _ = grouped(1, 4, [9], local_window_size=4, sliding_window_cache=1)
    with pytest.raises(UnsupportedError, match="sliding_window_cache"):
        backend.prepare(model)


def test_a_value_for_an_input_takes_the_place_of_its_initializer():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        scaled (float[2] x, float[2] w) => (float[2] y) <float[2] w = {2, 3}> { y = Mul (x, w) }""")
    session, x = backend.prepare(model).session, np.float32([1, 10])
    assert session.run({"x": x, "w": x})["y"].tolist() == [1, 100]
    assert session.run({"x": x})["y"].tolist() == [2, 30]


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
