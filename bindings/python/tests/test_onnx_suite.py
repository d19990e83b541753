"""ONNX's own node tests, under its own runner. onnx_passing.txt lists those that must pass."""

import warnings
from pathlib import Path

import onnx.backend.test
import pytest

import graphrun.backend

PASSING = Path(__file__).with_name("onnx_passing.txt").read_text().split()


@pytest.fixture(scope="module")
def node_tests():
    with warnings.catch_warnings(action="ignore"):
        return onnx.backend.test.BackendTest(graphrun.backend, __name__).test_cases["OnnxBackendNodeModelTest"]


@pytest.mark.parametrize("name", PASSING)
def test_a_listed_case_passes(node_tests, name):
    result = node_tests(f"{name}_cpu").run()
    assert [problem[1] for problem in result.errors + result.failures + result.skipped] == []
