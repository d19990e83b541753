"""Products of 8-bit codes, beside ONNX's reference evaluator."""

import re

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import graphrun
from support import single

random = np.random.default_rng(0)


def codes(dtype, *shape):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def scales(*shape):
    return np.array(random.uniform(0.01, 0.02, shape), np.float32)


def run(model, inputs, **options):
    """What graphrun gives, what it should, and the dtypes of the matmuls and convolutions that it runs."""
    session = graphrun.Session(model.SerializeToString(), **options)
    [found] = session.run(inputs).values()
    [expected] = ReferenceEvaluator(model).run(None, inputs)
    return found, expected, re.findall(r"\d+ +(?:Conv2d|MatMul|Linear) \S+ (\w+) ", str(session.plan(inputs)))


def model_of(nodes, stored, x):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> g ({x.dtype}{list(x.shape)} x) => (float y) {{ {nodes} }}'
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in stored.items())
    return model


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("constants", [(), (1, 2, 3)])
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (40, 1), (24, 2), (6, 6), (8, 2)])
def test_an_integer_convolution_is_exact_up_to_its_edges(dtype, constants, channels, groups):
    x, w = codes(dtype, 2, channels, 7, 6), codes(dtype, 6, channels // groups, 3, 3)
    operands = [x, w, codes(dtype), codes(dtype, 6)]
    model, inputs = single("ConvInteger", operands, ["y"], constants, "", pads=[1, 2, 0, 1], group=groups)
    found, expected, _ = run(model, inputs, float="f16")
    np.testing.assert_array_equal(found, expected, strict=True)


QDQ = {
    "conv": ((2, 16, 9, 9), (8, 16, 3, 3), 0, "y = Conv <pads = [1, 1, 1, 1]> (a, b, bias)"),
    "matmul": ((2, 9, 40), (40, 8), 1, "y = MatMul (a, b)"),
    "gemm": ((40, 9), (8, 40), 0, "y = Gemm <transA = 1, transB = 1, alpha = 0.5> (a, b, bias)"),
}


def dequantised(dtype, x_shape, w_shape, axis, node):
    x, columns = codes(dtype, *x_shape), w_shape[axis]
    stored = {"xs": scales(), "xz": codes(dtype), "bias": scales(8)}
    stored |= {"w": codes(dtype, *w_shape), "ws": scales(columns), "wz": codes(dtype, columns)}
    nodes = f"a = DequantizeLinear (x, xs, xz) b = DequantizeLinear <axis = {axis}> (w, ws, wz) {node}"
    return model_of(nodes, stored, x), {"x": x}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("name", QDQ)
def test_a_product_of_dequantised_operands_is_summed_in_integers(name, dtype):
    found, expected, products = run(*dequantised(dtype, *QDQ[name]))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, strict=True)
    assert products and set(products) == {"I32"}


@pytest.mark.parametrize(
    "case",
    [
        ((2, 16, 9, 9), (8, 16, 3, 3), 1, "y = Conv (a, b)"),
        ((9, 40), (40, 8), 0, "y = MatMul (a, b)"),
        ((9, 8), (8, 8), 1, "y = Gemm <transB = 1> (a, b)"),
        ((2, 4, 6, 6), (8, 1), 0, "y = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (a)"),
    ],
)
def test_scales_along_a_sum_and_a_pool_of_codes_give_the_right_values(case):
    found, expected, _ = run(*dequantised(np.uint8, *case))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_residual_block_stays_in_bytes_between_its_convolutions(dtype):
    stored = {"s": scales() * 4, "z": codes(dtype), "w": codes(np.int8, 16, 16, 3, 3), "ws": scales(16) / 20}
    nodes = """a = DequantizeLinear (x, s, z) b = DequantizeLinear <axis = 0> (w, ws)
        c = Conv <pads = [1, 1, 1, 1]> (a, b) r = Relu (c) q = QuantizeLinear (r, s, z) d = DequantizeLinear (q, s, z)
        e = Conv <pads = [1, 1, 1, 1]> (d, b) sum = Add (e, d) t = QuantizeLinear (sum, s, z)
        y = DequantizeLinear (t, s, z)"""
    x = codes(dtype, 2, 16, 9, 9)
    found, expected, products = run(model_of(nodes, stored, x), {"x": x})
    steps = np.abs(found - expected) / stored["s"]
    assert steps.max() < 1.01 and steps.mean() < 0.01 and np.ptp(expected) > 50 * stored["s"]
    assert products == ["I32", "I32"]
