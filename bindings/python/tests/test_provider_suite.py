"""ONNX's node tests through ONNX Runtime: what its CPU passes also passes with all claimed that can be."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case.node import collect_testcases

from test_provider import LAYER, open_session

PARTS = 4


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def passes(session, case):
    inputs, expected = ([as_array(value) for value in values] for values in case.data_sets[0])
    names = [port.name for port in case.model.graph.input]
    feed = {name: np.asarray(x) if isinstance(x, np.generic) else x for name, x in zip(names, inputs, strict=False)}
    return is_close(session.run(None, feed), expected, case)


def is_close(found, expected, case):
    if isinstance(expected, list):
        return len(found) == len(expected) and all(is_close(a, b, case) for a, b in zip(found, expected, strict=True))
    found, expected = np.asarray(found), np.asarray(expected)
    if expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    # ONNX's own tolerance is below a step of f16.
    rtol = max(case.rtol, 2 * np.finfo(expected.dtype).eps)
    return found.shape == expected.shape and np.allclose(found, expected, rtol, case.atol, equal_nan=True)


def passes_on_cpu(model, case):
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 4, 1
    try:
        return passes(onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"]), case)
    except Exception:
        return False


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


@pytest.mark.parametrize("part", range(PARTS))
def test_what_passes_on_the_cpu_passes_with_the_provider(provider, cases, part):
    _keeps_the_device_open, tried, failed = open_session(LAYER), 0, []
    for case in cases[part::PARTS]:
        model = case.model.SerializeToString()
        if passes_on_cpu(model, case):
            tried += 1
            try:
                if not passes(open_session(model, fallback=True, small_groups=True), case):
                    failed.append(case.name)
            except Exception as error:
                failed.append(f"{case.name}: {error}")
    assert tried > 200
    assert failed == []
